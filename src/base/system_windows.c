#include "base/system.h"

#include "base/file.h"
#include "base/win32.h"

#include <bcrypt.h>
#include <locale.h>
#include <stdlib.h>

struct tm os_local_time(void)
{
    const time_t now = time(NULL);
    struct tm local = {0};
    localtime_s(&local, &now);
    return local;
}

double os_seconds(void)
{
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

/* Of this thread's group of at most 64 processors. Where the process spans several, its mask is zero. */
int os_cores(void)
{
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION parts[512];
    DWORD bytes = sizeof parts;
    DWORD_PTR allowed = 0, all;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    if (!GetLogicalProcessorInformation(parts, &bytes))
        return MAX((int)GetActiveProcessorCount(0), 1);
    int cores = 0;
    for (size_t i = 0; i < bytes / sizeof *parts; i++)
        cores += parts[i].Relationship == RelationProcessorCore &&
                 (!allowed || (parts[i].ProcessorMask & allowed));
    return MAX(cores, 1);
}

bool os_allow_amx(void)
{
    return false; /* that level is not built */
}

int64_t os_page_bytes(void)
{
    SYSTEM_INFO info;
    GetSystemInfo(&info);
    return info.dwPageSize;
}

int64_t os_total_bytes(void)
{
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    return GlobalMemoryStatusEx(&memory) ? (int64_t)memory.ullTotalPhys : 0;
}

/* Windows refuses what it could not page out, however much RAM is free. */
int64_t os_available_bytes(void)
{
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    return GlobalMemoryStatusEx(&memory) ? (int64_t)MIN(memory.ullAvailPhys, memory.ullAvailPageFile)
                                         : INT64_MAX;
}

void *os_pages_reserve(int64_t bytes)
{
    volatile char *pages =
        VirtualAlloc(NULL, (size_t)MAX(bytes, 1), MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    for (int64_t at = 0, step = os_page_bytes(); pages && at < bytes; at += step)
        pages[at] = 0;
    return (void *)pages;
}

void os_pages_release(void *pages, int64_t bytes)
{
    (void)bytes;
    if (pages)
        VirtualFree(pages, 0, MEM_RELEASE);
}

bool os_start_thread(pthread_t *thread, void *(*work)(void *), void *argument)
{
    return pthread_create(thread, NULL, work, argument) == 0;
}

const char *os_variable_as_set(mem_arena *arena, const char *name)
{
    wchar_t wide_name[256], value[FILE_MAX_PATH_BYTES] = L"";
    if (!MultiByteToWideChar(CP_UTF8, 0, name, -1, wide_name, COUNT(wide_name)))
        return NULL;
    const DWORD units = GetEnvironmentVariableW(wide_name, NULL, 0); /* with the final zero */
    const int bytes = 3 * (int)units;
    char *text = units > 0 && units <= COUNT(value) ? mem_arena_alloc(arena, (size_t)bytes, 1) : NULL;
    GetEnvironmentVariableW(wide_name, value, COUNT(value));
    return text && win_to_utf8(value, text, bytes) ? text : NULL;
}

const char *os_home(mem_arena *arena)
{
    return os_variable(arena, "USERPROFILE");
}

const char *os_cache_folder(mem_arena *arena)
{
    return os_variable(arena, "LOCALAPPDATA");
}

const char *os_data_folder(mem_arena *arena)
{
    return os_variable(arena, "LOCALAPPDATA");
}

/* A library that is named by its path finds those that it needs beside it. */
void *os_library_open(const char *name)
{
    wchar_t wide[WIN_PATH_UNITS];
    if (file_base_name(name) != name)
        return win_path(name, wide) ? LoadLibraryExW(wide, NULL, LOAD_WITH_ALTERED_SEARCH_PATH) : NULL;
    return MultiByteToWideChar(CP_UTF8, 0, name, -1, wide, WIN_PATH_UNITS) ? LoadLibraryW(wide) : NULL;
}

os_function os_library_function(void *library, const char *name)
{
    return (os_function)GetProcAddress(library, name);
}

bool os_random(void *data, size_t bytes)
{
    errno = EIO;
    return BCRYPT_SUCCESS(BCryptGenRandom(NULL, data, (ULONG)bytes, BCRYPT_USE_SYSTEM_PREFERRED_RNG));
}

os_locale os_use_c_locale(void)
{
    const char *name = setlocale(LC_NUMERIC, NULL);
    if (!name || strcmp(name, "C") == 0)
        return (os_locale){0};
    const os_locale saved = {_strdup(name), _configthreadlocale(_ENABLE_PER_THREAD_LOCALE)};
    if (saved.before)
        setlocale(LC_NUMERIC, "C");
    return saved;
}

void os_restore_locale(os_locale saved)
{
    if (saved.before)
        setlocale(LC_NUMERIC, saved.before);
    if (saved.mode > 0)
        _configthreadlocale(saved.mode);
    free(saved.before);
}
