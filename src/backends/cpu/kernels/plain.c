#define LEVEL LEVEL_PLAIN
#define LEVEL_TABLE cpu_plain
#define LEVEL_NAME "plain C"
#include "backends/cpu/kernels/level.h"
