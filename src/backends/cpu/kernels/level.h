/* Every kernel, for the file that defines LEVEL, LEVEL_TABLE and LEVEL_NAME and has the compiler flags. */
#include "backends/cpu/kernels/dots.h"
#include "backends/cpu/kernels/rows.h"
#include "backends/cpu/kernels/winograd.h"

#define HAS_INTEGERS (LEVEL == LEVEL_AVX2 || LEVEL == LEVEL_AVX512_VNNI)

#if HAS_INTEGERS
#include "backends/cpu/kernels/integers.h"
#elif LEVEL == LEVEL_AMX
#include "backends/cpu/kernels/matrices.h"
#endif

const cpu_kernels LEVEL_TABLE = {
    .name = LEVEL_NAME,
    .has_bf16 = LEVEL >= LEVEL_AVX512_BF16,
    .has_matrices = LEVEL == LEVEL_AMX,
    .tile_cols = TILE_COLS,

    /* Processors with AVX-512 have 1 MiB of level 2 cache or more, and older ones as little as 256 KiB. */
    .panels_bytes = (LEVEL >= LEVEL_AVX512 ? 256 : 128) << 10,

    .convert = convert,
    .pack_rows = pack_rows,
    .pack_columns = pack_columns,
    .dots = dots,
    .softmax = softmax,
    .finish = finish,
    .norm = norm,
    .rope = rope,
    .moments = moments,
    .winograd = {transform_weights, transform_pixels, transform_bf16_pixels, transform_sums},
#if LEVEL == LEVEL_AMX
    .tile_rows = STRIP_ROWS,
    .multiply = multiply_with_matrices,
#else
    .tile_rows = TILE_ROWS,
    .multiply = multiply,
#endif
#if HAS_INTEGERS
    .integers = {round_row, pack_integers, multiply_integers},
#endif
};
