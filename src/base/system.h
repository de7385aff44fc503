/* The clock, the machine's size, pages, threads, the environment and shared libraries. */
#ifndef GESSO_BASE_SYSTEM_H
#define GESSO_BASE_SYSTEM_H

#include "base/memory.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

double os_seconds(void); /* monotonic */

/* The calendar's clock: in milliseconds since 1970, and as the user reads it. */
int64_t os_unix_milliseconds(void);
struct tm os_local_time(void);

/* Physical cores that this process may run on. */
int os_cores(void);

/* Linux lets a process use AMX's registers only once it has asked. Its signal stacks must then hold them. */
bool os_allow_amx(void);

/* Memory that can be taken without swapping, within the limits on the process's address space and control
 * group; INT64_MAX if the system does not say. */
int64_t os_available_bytes(void);
int64_t os_total_bytes(void);
int64_t os_page_bytes(void);

/* Zeroed whole pages, each touched once so that it is really there; NULL on failure. */
void *os_pages_reserve(int64_t bytes);
void os_pages_release(void *pages, int64_t bytes);

/* The thread takes no signals but its own faults, so the application's threads get them. */
bool os_start_thread(pthread_t *thread, void *(*work)(void *), void *argument);

/* Has this thread read and write numbers with a point, whatever locale the application has set, until the
 * result is given to the second function. */
typedef struct os_locale {
    void *before;
    int mode;
} os_locale;
os_locale os_use_c_locale(void);
void os_restore_locale(os_locale saved);

/* At most 256 bytes that cannot be guessed. Sets errno on failure. */
bool os_random(void *data, size_t bytes);

/* UTF-8 that lasts as long as the arena. NULL if it is unset, or memory runs out. */
const char *os_variable_as_set(mem_arena *arena, const char *name);

/* The same, but NULL if it is empty too. */
static inline const char *os_variable(mem_arena *arena, const char *name)
{
    const char *value = os_variable_as_set(arena, name);
    return value && *value ? value : NULL;
}

/* Likewise: the user's home, and where programs keep caches and data by custom. These need not exist. */
const char *os_home(mem_arena *arena);
const char *os_cache_folder(mem_arena *arena);
const char *os_data_folder(mem_arena *arena);

/* A library's file name on this system. */
#ifdef _WIN32
#define OS_LIBRARY(posix, windows) windows
#else
#define OS_LIBRARY(posix, windows) posix
#endif

/* NULL if the library is missing. Libraries stay loaded: drivers leave threads and exit handlers behind. */
void *os_library_open(const char *name);
typedef void (*os_function)(void);
os_function os_library_function(void *library, const char *name);

#endif
