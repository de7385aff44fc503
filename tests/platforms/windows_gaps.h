/* What the test programs use of POSIX, and MinGW lacks. */
#ifndef GESSO_TESTS_WINDOWS_GAPS_H
#define GESSO_TESTS_WINDOWS_GAPS_H

char *_mktemp(char *pattern);
int _mkdir(const char *path);

static inline char *mkdtemp(char *pattern)
{
    return _mktemp(pattern) && _mkdir(pattern) == 0 ? pattern : (char *)0;
}

#endif
