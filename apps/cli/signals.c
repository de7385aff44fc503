/* A handler may run on any of the library's threads. It uses lock-free atomics and async-signal-safe calls
 * only. */
#include "cli/signals.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

static _Atomic(gesso_job *) watched;
static _Atomic(gesso_upscaler *) watched_upscaler;
static atomic_int first_signal, signal_count, handlers_running;
static atomic_bool is_writing;
static const char *model_paths[4];
static bool on_terminal;

static void on_stop(int number)
{
    int none = 0;
    atomic_compare_exchange_strong(&first_signal, &none, number);
    if (++signal_count > (is_writing ? 2 : 1))
        _exit(128 + number);
    handlers_running++;
    gesso_job *job = watched;
    if (job)
        gesso_job_cancel(job);
    gesso_upscaler *upscaler = watched_upscaler;
    if (upscaler)
        gesso_upscaler_cancel(upscaler);
    handlers_running--;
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

static void say(const char *text)
{
    if (write(STDERR_FILENO, text, strlen(text)) < 0)
        _exit(1);
}

static void say_path(const char *path)
{
    if (!path)
        return;
    say(" '");
    say(path);
    say("'");
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    static char line[PATH_MAX + 128];
    (void)number, (void)context;
    while (atomic_flag_test_and_set(&reported))
        pause(); /* several threads fault together, and the first ends the process */

    const char *path = find_mapped_file((uintptr_t)info->si_addr, line, sizeof line);
    say(on_terminal ? "\n" : ""); /* after the bar */
    say("gesso: a file was cut short or became unreadable while in use:");
    say_path(path);
    for (size_t i = 0; !path && i < APP_COUNT(model_paths); i++)
        say_path(model_paths[i]);
    say("\n");
    _exit(1);
}

void signals_install(const app_options *o)
{
    const char *const paths[APP_COUNT(model_paths)] = {o->model, o->diffusion_model, o->text_encoder,
                                                       o->autoencoder};
    memcpy(model_paths, paths, sizeof paths);
    on_terminal = isatty(STDERR_FILENO);

    struct sigaction stop = {.sa_handler = on_stop, .sa_flags = SA_RESTART};
    sigemptyset(&stop.sa_mask);
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);

    struct sigaction bus = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigemptyset(&bus.sa_mask);
    sigaction(SIGBUS, &bus, NULL);
}

/* One on another thread may still hold what was watched before. */
static void wait_for_handlers(void)
{
    while (handlers_running > 0) {
    }
}

void signals_watch_upscaler(gesso_upscaler *upscaler)
{
    watched_upscaler = upscaler;
    wait_for_handlers();
    if (upscaler && first_signal)
        gesso_upscaler_cancel(upscaler);
}

void signals_watch(gesso_job *job)
{
    watched = job;
    wait_for_handlers();
    if (job && first_signal)
        gesso_job_cancel(job);
}

void signals_set_writing(bool writing)
{
    is_writing = writing;
}

int signals_received(void)
{
    return first_signal;
}
