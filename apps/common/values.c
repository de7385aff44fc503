#include "common/values.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t\n\v\f\r");
}

static bool took_all(const char *text, const char *end)
{
    return end != text && !*skip_blanks(end);
}

gesso_status value_int(const char *flag, const char *text, int low, int high, int *result, gesso_error *err)
{
    char *end;
    const long long value = strtoll(text, &end, 10); /* saturates, and so fails the range check */
    if (!took_all(text, end))
        return app_fail(err, GESSO_BAD_ARGUMENT, "%s needs a whole number, not '%s'", flag, text);
    if (value < low || value > high)
        return app_fail(err, GESSO_BAD_ARGUMENT, "%s must be from %d to %d, not %s", flag, low, high, text);
    *result = (int)value;
    return GESSO_OK;
}

gesso_status value_real(const char *flag, const char *text, double low, double high, double *result,
                        gesso_error *err)
{
    char *end;
    const double value = strtod(text, &end);
    if (!took_all(text, end) || !isfinite(value))
        return app_fail(err, GESSO_BAD_ARGUMENT, "%s needs a finite number such as 1.5, not '%s'", flag,
                        text);
    if (value < low || value > high)
        return app_fail(err, GESSO_BAD_ARGUMENT, "%s must be from %g to %g, not %s", flag, low, high, text);
    *result = value;
    return GESSO_OK;
}

gesso_status value_seed(const char *flag, const char *text, uint64_t *result, gesso_error *err)
{
    const bool has_minus = *skip_blanks(text) == '-';
    char *end;
    errno = 0;
    *result = has_minus ? (uint64_t)strtoimax(text, &end, 10) : strtoumax(text, &end, 10);
    if (!took_all(text, end) || errno == ERANGE)
        return app_fail(err, GESSO_BAD_ARGUMENT,
                        "%s needs a whole number from 0 to %" PRIu64 ", or -1 for a random one, not '%s'",
                        flag, UINT64_MAX, text);
    if (has_minus && *result != 0) {
        uint32_t drawn;
        if (getentropy(&drawn, sizeof drawn) != 0)
            return app_fail(err, GESSO_IO_ERROR, "cannot draw a random seed: %s", strerror(errno));
        *result = drawn >> 1; /* 31 bits survive any front end's number type */
    }
    return GESSO_OK;
}

gesso_status value_reals(const char *flag, const char *text, float **result, int *count, gesso_error *err)
{
    free(*result);
    *count = 0;
    *result = malloc((strlen(text) / 2 + 1) * sizeof **result); /* a digit and a comma for each, at least */
    if (!*result)
        return app_no_memory(err);

    const char *at = skip_blanks(text);
    const bool bracketed = *at == '[';
    for (at += bracketed;; at++) {
        char *end;
        const double value = strtod(at, &end);
        if (end == at || !(fabs(value) <= FLT_MAX))
            break;
        (*result)[(*count)++] = (float)value;
        at = skip_blanks(end);
        if (bracketed ? *at == ']' && !*skip_blanks(at + 1) : !*at)
            return GESSO_OK;
        if (*at != ',')
            break;
    }
    return app_fail(err, GESSO_BAD_ARGUMENT, "%s needs finite numbers separated by commas, not '%s'", flag,
                    text);
}
