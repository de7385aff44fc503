/* The calendar's clock, which every system reads in the same way. */
#include "base/system.h"

int64_t os_unix_milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
