#include "common/log.h"

#include "base/process.h"
#include "request/options.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

enum { LINE_BYTES = 8192 }; /* room for a path or a library message; longer lines are cut */

static log_style style = {.least = LOG_INFO};
static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
static bool bar_is_open, is_muted;
static int line_number;

FILE *log_stream(void)
{
    return style.stdout_taken ? stderr : stdout;
}

void log_configure(log_style chosen)
{
    style = chosen;
}

void log_set_line(int line)
{
    line_number = line;
}

void log_set_muted(bool muted)
{
    is_muted = muted;
}

bool log_shows(log_level level)
{
    return level >= style.least && !is_muted;
}

bool log_is_terminal(void)
{
    return os_is_terminal(log_stream());
}

static void put_escaped(FILE *stream, const char *line, bool keep_newlines)
{
    for (const unsigned char *c = (const unsigned char *)line; *c; c++) {
        const bool is_c1 = c[0] == 0xC2 && c[1] >= 0x80 && c[1] <= 0x9F; /* U+0080 to U+009F */
        c += is_c1;
        if (is_c1 || (*c < 0x20 && !(keep_newlines && *c == '\n')) || *c == 0x7F)
            fprintf(stream, "\\x%02x", *c);
        else
            fputc(*c, stream);
    }
    fputc('\n', stream);
}

void log_print_text(FILE *stream, const char *text)
{
    put_escaped(stream, text, true);
}

void log_print(FILE *stream, const char *format, ...)
{
    char line[LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    put_escaped(stream, line, false);
}

void log_line(log_level level, const char *format, ...)
{
    static const struct {
        const char *tag, *word;
        int color;
    } prefixes[] = {
        [LOG_DEBUG] = {"[DEBUG] ", "", 37},
        [LOG_INFO] = {"[INFO ] ", "", 34},
        [LOG_WARN] = {"[WARN ] ", "warning: ", 35},
        [LOG_ERROR] = {"[ERROR] ", "gesso: ", 31},
    };
    if (!log_shows(level))
        return;
    char line[LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    if (level >= LOG_WARN)
        option_respell(line, sizeof line, DIALECT_FLAGS, NULL);
    pthread_mutex_lock(&writing);
    if (bar_is_open)
        fputc('\n', log_stream());
    bar_is_open = false;
    fflush(log_stream());

    FILE *stream = level == LOG_ERROR ? stderr : log_stream();
    const char *prefix = style.tagged ? prefixes[level].tag : prefixes[level].word;
    char time[32];
    const struct tm now = style.timed ? os_local_time() : (struct tm){0};
    if (style.timed && strftime(time, sizeof time, "%Y-%m-%d %H:%M:%S ", &now) > 0)
        fputs(time, stream);
    if (style.color && *prefix)
        fprintf(stream, "\033[%d;1m%s\033[0m", prefixes[level].color, prefix);
    else
        fputs(prefix, stream);
    if (line_number && level >= LOG_WARN)
        fprintf(stream, "line %d: ", line_number);
    put_escaped(stream, line, false);
    fflush(stream);
    pthread_mutex_unlock(&writing);
}

static void hear(tell_level level, const char *message, void *user)
{
    char line[LINE_BYTES];
    (void)user;
    snprintf(line, sizeof line, "%s", message);
    option_respell(line, sizeof line, DIALECT_FLAGS, NULL);
    log_line(level == TELL_WARNING ? LOG_WARN : level == TELL_NEWS ? LOG_INFO : LOG_DEBUG, "%s", line);
}

const listener log_listener = {hear, NULL};

void log_bar(bool last, const char *format, ...)
{
    FILE *stream = log_stream();
    va_list args;
    va_start(args, format);
    pthread_mutex_lock(&writing);
    fputc('\r', stream);
    vfprintf(stream, format, args);
    fputs(last ? "\033[K\n" : "\033[K", stream);
    va_end(args);
    fflush(stream);
    bar_is_open = !last;
    pthread_mutex_unlock(&writing);
}

void log_erase_bar(void)
{
    pthread_mutex_lock(&writing);
    if (bar_is_open)
        fputs("\r\033[K", log_stream());
    bar_is_open = false;
    pthread_mutex_unlock(&writing);
}
