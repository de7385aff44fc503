/* The clock, the machine's size, pages and shared libraries. */
#ifndef GESSO_BASE_SYSTEM_H
#define GESSO_BASE_SYSTEM_H

#include <stdint.h>

double os_seconds(void); /* monotonic */

/* Physical cores that this process may run on. */
int os_cores(void);

/* Memory that can be taken without swapping, within the limits on the process's address space and control
 * group; INT64_MAX if the system does not say. */
int64_t os_available_bytes(void);
int64_t os_total_bytes(void);
int64_t os_page_bytes(void);

/* Zeroed whole pages, each touched once so that it is really there; NULL on failure. */
void *os_pages_reserve(int64_t bytes);
void os_pages_release(void *pages, int64_t bytes);

/* NULL if the library is missing. Libraries stay loaded: drivers leave threads and exit handlers behind. */
void *os_library_open(const char *name);
typedef void (*os_function)(void);
os_function os_library_function(void *library, const char *name);

#endif
