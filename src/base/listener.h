/* The library prints nothing. What it has to say besides errors goes to a listener. */
#ifndef GESSO_BASE_LISTENER_H
#define GESSO_BASE_LISTENER_H

#include "base/util.h"

typedef enum tell_level { TELL_DETAIL, TELL_NEWS, TELL_WARNING } tell_level;

/* Zero is one that hears nothing. */
typedef struct listener {
    void (*hear)(tell_level level, const char *message, void *user);
    void *user;
} listener;

extern const listener listener_deaf;

void tell(const listener *to, tell_level level, const char *format, ...) UTIL_PRINTF(3, 4);

#endif
