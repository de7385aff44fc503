#define _GNU_SOURCE
#include "base/system.h"

#include <dlfcn.h>
#include <locale.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"

struct tm os_local_time(void)
{
    const time_t now = time(NULL);
    struct tm local = {0};
    localtime_r(&now, &local);
    return local;
}

double os_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* The number that follows `label` at the start of a line of a small text file, or `otherwise`. */
static int64_t read_number(const char *path, const char *label, int64_t otherwise)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return otherwise;
    char line[256];
    int64_t number = otherwise;
    while (fgets(line, sizeof line, file)) {
        if (util_starts_with(line, label)) {
            number = strtoll(line + strlen(label), NULL, 10);
            break;
        }
    }
    fclose(file);
    return number;
}

int os_cores(void)
{
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return (int)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
    CPU_ZERO(&cores);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        char path[96];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", cpu);
        size_t first_sibling = (size_t)read_number(path, "", (int64_t)cpu);
        CPU_SET(first_sibling, &cores);
    }
    return MAX(CPU_COUNT(&cores), 1);
}

bool os_allow_amx(void)
{
#ifdef SYS_arch_prctl
    enum { ARCH_REQ_XCOMP_PERM = 0x1023, XFEATURE_XTILEDATA = 18 }; /* the kernel's xstate.rst */
    return syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0;
#else
    return false;
#endif
}

int64_t os_page_bytes(void)
{
    return sysconf(_SC_PAGESIZE);
}

int64_t os_total_bytes(void)
{
    return sysconf(_SC_PHYS_PAGES) * os_page_bytes();
}

int64_t os_available_bytes(void)
{
    int64_t kib = read_number("/proc/meminfo", "MemAvailable:", -1), bytes = kib < 0 ? INT64_MAX : kib * 1024;
    int64_t group_bytes = read_number("/sys/fs/cgroup/memory.max", "", 0); /* "max" reads as 0 */
    if (group_bytes > 0)
        bytes = MIN(bytes, group_bytes - read_number("/sys/fs/cgroup/memory.stat", "anon ", 0));
    struct rlimit space;
    if (getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur < (rlim_t)INT64_MAX)
        bytes =
            MIN(bytes, (int64_t)space.rlim_cur - read_number("/proc/self/statm", "", 0) * os_page_bytes());
    return MAX(bytes, 0);
}

void *os_pages_reserve(int64_t bytes)
{
    size_t length = (size_t)MAX(bytes, 1), page_bytes = (size_t)os_page_bytes();
    char *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, length, MADV_HUGEPAGE);
    for (size_t at = 0; at < length; at += page_bytes)
        ((volatile char *)pages)[at] = 0;
    return pages;
}

void os_pages_release(void *pages, int64_t bytes)
{
    if (pages)
        munmap(pages, (size_t)MAX(bytes, 1));
}

bool os_start_thread(pthread_t *thread, void *(*work)(void *), void *argument)
{
    sigset_t blocked, before; /* a thread inherits the mask */
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    bool started = pthread_create(thread, NULL, work, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

const char *os_variable_as_set(mem_arena *arena, const char *name)
{
    (void)arena;
    return getenv(name);
}

const char *os_home(mem_arena *arena)
{
    return os_variable(arena, "HOME");
}

static const char *folder_by_custom(mem_arena *arena, const char *variable, const char *in_home)
{
    const char *chosen = os_variable(arena, variable), *home = os_home(arena);
    return chosen && *chosen == '/' ? chosen : home ? file_inside(arena, home, in_home) : NULL;
}

const char *os_cache_folder(mem_arena *arena)
{
    return folder_by_custom(arena, "XDG_CACHE_HOME", ".cache");
}

const char *os_data_folder(mem_arena *arena)
{
    return folder_by_custom(arena, "XDG_DATA_HOME", ".local/share");
}

void *os_library_open(const char *name)
{
    return dlopen(name, RTLD_NOW | RTLD_LOCAL);
}

os_function os_library_function(void *library, const char *name)
{
    void *symbol = dlsym(library, name);
    os_function function;
    memcpy(&function, &symbol, sizeof function);
    return function;
}

bool os_random(void *data, size_t bytes)
{
    return getentropy(data, bytes) == 0;
}

os_locale os_use_c_locale(void)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return (os_locale){.before = plain ? uselocale(plain) : NULL};
}

void os_restore_locale(os_locale saved)
{
    if (saved.before)
        freelocale(uselocale(saved.before));
}
