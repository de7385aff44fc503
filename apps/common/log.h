/* The programs' log. Errors go to stderr; every line is flushed at once. Nothing here allocates, so it can
 * be used between sampling steps, and on any thread. */
#ifndef GESSO_APPS_LOG_H
#define GESSO_APPS_LOG_H

#include "base/listener.h"

#include <stdbool.h>
#include <stdio.h>

typedef enum log_level { LOG_DEBUG, LOG_INFO, LOG_WARN, LOG_ERROR } log_level;

typedef struct log_style {
    log_level least; /* lines below it are dropped */
    bool tagged;     /* lines start with "[INFO ]" and the like, as in stable-diffusion.cpp */
    bool timed;      /* lines start with the date and the time */
    bool color;
    bool stdout_taken; /* stdout carries JSON, so that the whole log goes to stderr */
} log_style;

void log_configure(log_style chosen);
bool log_shows(log_level level);
FILE *log_stream(void); /* of everything but errors */
bool log_is_terminal(void);

/* Unless it is 0, warnings and errors start with this line number. */
void log_set_line(int line);

/* While it is set, no line is shown. */
void log_set_muted(bool muted);

/* Logs what the library tells. */
extern const listener log_listener;

/* One line, from a printf format. In a warning or an error, the names of options become flags. */
void log_line(log_level level, const char *format, ...);

/* Draws over the previous bar. The line stays open until `last`, or until something else is logged. */
void log_bar(bool last, const char *format, ...);
void log_erase_bar(void);

/* printf, then a newline. Control characters are spelled \xNN, so that a name from a user or a file cannot
 * start a line of its own or command the terminal. */
void log_print(FILE *stream, const char *format, ...);

/* Likewise for text of any length, whose newlines are kept. */
void log_print_text(FILE *stream, const char *text);

#endif
