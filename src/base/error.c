#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append(gesso_error *err, const char *text)
{
    size_t used = strlen(err->message);
    size_t length = MIN(strlen(text), sizeof err->message - 1 - used);
    memcpy(err->message + used, text, length);
    err->message[used + length] = '\0';
}

void err_set(gesso_error *err, gesso_status status, const char *format, ...)
{
    if (!err)
        return;
    va_list args;
    va_start(args, format);
    err->status = status;
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
}

void err_prefix(gesso_error *err, const char *format, ...)
{
    if (!err)
        return;
    gesso_error cause = *err;
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message / 2, format, args); /* the cause always has room */
    va_end(args);
    append(err, ": ");
    append(err, cause.message);
}

void err_advise(gesso_error *err, const char *format, ...)
{
    if (!err)
        return;
    char advice[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(advice, sizeof advice, format, args);
    va_end(args);
    append(err, util_ends_with(err->message, ".") ? " " : ". ");
    append(err, advice);
}
