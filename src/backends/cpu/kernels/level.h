/* Every kernel, for the file that defines LEVEL, LEVEL_TABLE and LEVEL_NAME and has the compiler flags. */
#include "backends/cpu/kernels/multiply.h"
#include "backends/cpu/kernels/rows.h"

const cpu_kernels LEVEL_TABLE = {
    .name = LEVEL_NAME,
    .has_bf16 = LEVEL >= LEVEL_AVX512_BF16,
    .tile_rows = TILE_ROWS,
    .tile_cols = TILE_COLS,

    /* Processors with AVX-512 have 1 MiB of level 2 cache or more, and older ones as little as 256 KiB. */
    .block_depth = 256,
    .block_cols = LEVEL >= LEVEL_AVX512 ? CPU_MAX_BLOCK_COLS : 128,

    .convert = convert,
    .pack_rows = pack_rows,
    .pack_columns = pack_columns,
    .multiply = multiply,
    .softmax = softmax,
    .finish = finish,
    .norm = norm,
    .rope = rope,
    .moments = moments,
};
