/* Numbers as they are typed. Each parser takes the whole text, give or take blanks around it, and names
 * `flag` when it fails. */
#ifndef GESSO_APPS_VALUES_H
#define GESSO_APPS_VALUES_H

#include "common/util.h"

gesso_status value_int(const char *flag, const char *text, int low, int high, int *result, gesso_error *err);
gesso_status value_real(const char *flag, const char *text, double low, double high, double *result,
                        gesso_error *err);

/* 0 to 2^64 - 1. A negative number draws one at random. */
gesso_status value_seed(const char *flag, const char *text, uint64_t *result, gesso_error *err);

/* "a,b,c" or "[a, b, c]". Replaces *result, which the caller frees, after a failure too. */
gesso_status value_reals(const char *flag, const char *text, float **result, int *count, gesso_error *err);

#endif
