#define LEVEL LEVEL_AVX512
#define LEVEL_TABLE cpu_avx512
#define LEVEL_NAME "AVX-512"
#include "backends/cpu/kernels/level.h"
