/* What the test programs use of POSIX, and MinGW lacks. */
#ifndef GESSO_TESTS_WINDOWS_GAPS_H
#define GESSO_TESTS_WINDOWS_GAPS_H

char *_mktemp(char *pattern);
int _mkdir(const char *path);

static inline char *mkdtemp(char *pattern)
{
    return _mktemp(pattern) && _mkdir(pattern) == 0 ? pattern : (char *)0;
}

static inline void *memmem(const void *text, __SIZE_TYPE__ bytes, const void *wanted,
                           __SIZE_TYPE__ wanted_bytes)
{
    for (__SIZE_TYPE__ at = 0; at + wanted_bytes <= bytes; at++)
        if (__builtin_memcmp((const char *)text + at, wanted, wanted_bytes) == 0)
            return (char *)text + at;
    return (void *)0;
}

#endif
