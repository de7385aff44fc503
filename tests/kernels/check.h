/* The library's kernel cases on a back end's first device, with each failure printed (library kernel_cases).
 *
 *     check *c = check_open(&be_cpu, "avx512", 2);
 *     check_all(c);
 *     check_op(c, &(check_case){OP_LINEAR, DT_F32, .rows = 97, .in = 513, .cols = 65, .weight = DT_BF16});
 *     assert_int_equal(check_close(c), 0);
 */
#ifndef GESSO_TESTS_KERNELS_CHECK_H
#define GESSO_TESTS_KERNELS_CHECK_H

#include "check/check.h"

/* Prints why not and returns NULL if the device does not open. */
check *check_open(const backend *be, const char *without, int threads);
const be_info *check_info(const check *c);

/* Returns how many cases failed; 1 if none ran. */
int check_close(check *c);

#endif
