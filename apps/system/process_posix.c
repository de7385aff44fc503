#include "system/system.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

static void (*lost_file_handler)(const char *path);

/* ---- The process ---- */

void sys_start(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    /* A closed standard stream would lend its number to the next file opened, and the log would land there.
     */
    int spare;
    do
        spare = open("/dev/null", O_RDWR);
    while (spare >= 0 && spare <= STDERR_FILENO);
    if (spare >= 0)
        close(spare);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

void sys_exit(int status)
{
    _exit(status);
}

void sys_say(const char *text)
{
    const ssize_t written = write(STDERR_FILENO, text, strlen(text));
    (void)written;
}

void sys_on_stop(void (*handler)(int number))
{
    struct sigaction stop = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigemptyset(&stop.sa_mask);
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
}

static uintptr_t take_hex(const char **at)
{
    static const char digits[] = "0123456789abcdef";
    uintptr_t value = 0;
    for (const char *digit; **at && (digit = strchr(digits, **at)) != NULL; ++*at)
        value = value * 16 + (uintptr_t)(digit - digits);
    return value;
}

/* The file mapped at `address`, inside `line`; NULL if unknown. A model may be a folder of shards, so only
 * the system can tell. Its lines read "start-end permissions offset device inode path": see proc(5). */
static const char *find_mapped_file(uintptr_t address, char *line, size_t capacity)
{
    const char *path = NULL;
    const int maps = open("/proc/self/maps", O_RDONLY);
    if (maps < 0)
        return NULL;
    for (size_t used = 0; !path && read(maps, line + used, 1) == 1;) {
        if (line[used] != '\n') {
            used += used + 1 < capacity;
            continue;
        }
        line[used] = '\0';
        used = 0;
        const char *at = line;
        const uintptr_t start = take_hex(&at);
        at += *at == '-';
        if (start <= address && address < take_hex(&at))
            path = strchr(at, '/');
    }
    close(maps);
    return path;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    static char line[PATH_MAX + 128];
    (void)number, (void)context;
    while (atomic_flag_test_and_set(&reported))
        pause(); /* several threads fault together, and the first ends the process */
    lost_file_handler(find_mapped_file((uintptr_t)info->si_addr, line, sizeof line));
}

void sys_on_lost_file(void (*handler)(const char *path))
{
    lost_file_handler = handler;
    struct sigaction bus = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigemptyset(&bus.sa_mask);
    sigaction(SIGBUS, &bus, NULL);
}

const char *sys_variable(const char *name)
{
    return getenv(name);
}

const char *sys_home(void)
{
    return getenv("HOME");
}

const char *sys_data_folder(void)
{
    return "~/.local/share";
}

bool sys_random(void *data, size_t bytes)
{
    return getentropy(data, bytes) == 0;
}

void *sys_library_open(const char *name)
{
    return dlopen(name, RTLD_NOW | RTLD_LOCAL);
}

void *sys_library_symbol(void *library, const char *name)
{
    return dlsym(library, name);
}

/* ---- Time ---- */

double sys_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static struct timespec time_of(double seconds)
{
    const time_t whole = (time_t)seconds;
    return (struct timespec){whole, (long)((seconds - (double)whole) * 999999999)};
}

void sys_sleep(double seconds)
{
    const struct timespec span = time_of(seconds);
    nanosleep(&span, NULL);
}

void sys_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void sys_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds)
{
    const struct timespec until = time_of(sys_seconds() + seconds);
    pthread_cond_timedwait(condition, lock, &until);
}

/* ---- The terminal ---- */

bool sys_is_terminal(FILE *stream)
{
    return isatty(fileno(stream));
}

const char *sys_terminal_name(void)
{
    const char *name = getenv("TERM");
    return name ? name : "";
}

bool sys_terminal_size(FILE *stream, int *columns, int *rows)
{
    struct winsize window;
    if (ioctl(fileno(stream), TIOCGWINSZ, &window) != 0)
        return false;
    *columns = window.ws_col;
    *rows = window.ws_row;
    return true;
}

bool sys_read_answer(double seconds, char *first)
{
    char line[256];
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, (int)(1000 * seconds)) <= 0)
        return false;
    if (read(STDIN_FILENO, line, sizeof line) <= 0)
        *line = '\0';
    *first = *line;
    return true;
}
