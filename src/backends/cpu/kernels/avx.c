#define LEVEL LEVEL_AVX
#define LEVEL_TABLE cpu_avx
#define LEVEL_NAME "AVX"
#include "backends/cpu/kernels/level.h"
