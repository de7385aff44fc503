#include "base/listener.h"

#include <stdarg.h>
#include <stdio.h>

enum { MESSAGE_BYTES = 8192 }; /* room for two paths */

const listener listener_deaf = {0};

void tell(const listener *to, tell_level level, const char *format, ...)
{
    char message[MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    if (to->hear)
        to->hear(level, message, to->user);
}
