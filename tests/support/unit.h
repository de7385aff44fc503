/* cmocka, with the headers that it needs first. */
#ifndef GESSO_TESTS_UNIT_H
#define GESSO_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "gesso.h"

/* Fails the test with the error's message. cmocka leaves by longjmp; abort tells analysers so. */
#define assert_ok(call, err)               \
    do {                                   \
        if ((call) != GESSO_OK) {          \
            fail_msg("%s", (err).message); \
            abort();                       \
        }                                  \
    } while (0)

#endif
