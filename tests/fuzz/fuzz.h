/* What the fuzz targets share. libFuzzer calls a target, or else replay.c does. */
#ifndef GESSO_TESTS_FUZZ_H
#define GESSO_TESTS_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each target defines it. Gives whether the parser took the input, as it must take every seed. */
bool fuzz_target(const uint8_t *data, size_t bytes);

/* A property of the code under test. Breaking it ends the process, which both callers report. */
#define require(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* Memory of just this size, so that AddressSanitizer sees a stray byte. Never NULL; for free. */
void *fuzz_alloc(size_t bytes);

/* A copy with a zero after it, for free. */
char *fuzz_text(const void *data, size_t bytes);

/* The same without zeros and whatever is not UTF-8, of which few random inputs are free. */
char *fuzz_valid_text(const void *data, size_t bytes);

/* The first call moves the process into a new temporary folder, which goes at exit, and gives true. */
bool fuzz_enter_folder(void);

/* Writes a file in that folder, and makes the folders of its path. */
void fuzz_save(const char *path, const void *data, size_t bytes);

#endif
