/* What the files for Windows share. */
#ifndef GESSO_BASE_WIN32_H
#define GESSO_BASE_WIN32_H

#include <stdbool.h>
#include <windows.h>

enum { FILE_WIDE_PATH_UNITS = 8192 };

/* The whole path in UTF-16, in a form that may be longer than 260 characters, and with room for a short name
 * after it. Sets the last error on failure. */
bool file_wide_path(const char *path, wchar_t wide[FILE_WIDE_PATH_UNITS]);

#endif
