/* ControlNet-LLLite, by kohya: small modules that mix the hint into the inputs of some of a model's layers. A
 * module is named after its layer. */
#ifndef GESSO_MODELS_CONTROLS_LLLITE_H
#define GESSO_MODELS_CONTROLS_LLLITE_H

#include "models/controls/kinds.h"

/* ---- lllite.c: what the denoisers call ---- */

/* `x`, with what each LLLite adds before this layer of `s`. `in` may be NULL. */
g_value lllite_input(g_scope s, const step_inputs *in, const char *layer, g_value x);

/* For the demo model's own control: adds to the picture's tokens before its block of this number. */
void lllite_add_to_tokens(g_scope s, const step_inputs *in, int block, g_value tokens);

/* The module's first layer, of `x`, beside the hint. `x` may hold several passes, one below the other. */
g_value lllite_join(g_scope module, const char *layer, op_act act, g_value hint, g_value x);

/* ---- lllite_unet.c and lllite_dit.c: a module up to its last layer. `x` is its layer's input ---- */

g_value lllite_unet_hidden(g_scope module, const step_control *c, const step_inputs *in, g_value x);
g_value lllite_dit_hidden(g_scope module, const step_control *c, g_value x);

#endif
