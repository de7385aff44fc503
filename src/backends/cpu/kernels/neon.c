#define LEVEL LEVEL_NEON
#define LEVEL_TABLE cpu_neon
#define LEVEL_NAME "NEON"
#include "backends/cpu/kernels/level.h"
