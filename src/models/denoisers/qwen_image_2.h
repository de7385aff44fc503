/* What Qwen-Image 2.1 shares with its control. */
#ifndef GESSO_MODELS_DENOISERS_QWEN_IMAGE_2_H
#define GESSO_MODELS_DENOISERS_QWEN_IMAGE_2_H

#include "models/controls/kinds.h"

/* The prefix or the picture, on its way through the blocks. */
typedef struct qwen_stream {
    g_value x, modulation, angles;
    const struct qwen_layout *prefix; /* NULL for the picture */
} qwen_stream;

/* A step's tokens. The prefix has no `x` if the prefix graph has done its work. */
typedef struct qwen_tokens {
    qwen_stream prefix, picture;
    int64_t prefix_rows;
} qwen_tokens;

/* After the last block, nothing reads the prefix. */
void qwen_image_2_block(g_scope s, const qwen_tokens *t, bool is_last);

/* ---- controls/qwen_fun.c ---- */

/* The control's own tokens, from the model's before its first block. */
qwen_tokens qwen_fun_start(g_scope s, const step_control *c, const qwen_tokens *t);

/* After the model's block of this index. */
void qwen_fun_follow(g_scope s, const step_control *c, const step_inputs *in, const qwen_tokens *own,
                     int index, const qwen_tokens *t);

#endif
