#define LEVEL LEVEL_AVX512_VNNI
#define LEVEL_TABLE cpu_avx512_vnni
#define LEVEL_NAME "AVX-512 VNNI"
#include "backends/cpu/kernels/level.h"
