#define LEVEL LEVEL_AMX
#define LEVEL_TABLE cpu_amx
#define LEVEL_NAME "AMX"
#include "backends/cpu/kernels/level.h"
