#define LEVEL LEVEL_AVX512_BF16
#define LEVEL_TABLE cpu_avx512_bf16
#define LEVEL_NAME "AVX-512 bf16"
#include "backends/cpu/kernels/level.h"
