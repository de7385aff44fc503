/* What the files for Windows share. */
#ifndef GESSO_APPS_WIN32_H
#define GESSO_APPS_WIN32_H

#include "system/system.h"

#include <winsock2.h> /* which must come first */

#include <windows.h>

enum { WIN_PATH_UNITS = 2 * PATH_MAX };

/* The whole path in UTF-16, in a form that may be longer than 260 characters. */
bool win_path(const char *path, wchar_t wide[WIN_PATH_UNITS]);

bool win_to_utf8(const wchar_t *wide, char *text, int capacity);

/* Sets errno from the last error, and gives false. */
bool win_fail(void);

#endif
