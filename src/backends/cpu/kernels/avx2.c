#define LEVEL LEVEL_AVX2
#define LEVEL_TABLE cpu_avx2
#define LEVEL_NAME "AVX2"
#include "backends/cpu/kernels/level.h"
