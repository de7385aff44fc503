/* Finds a layer's LLLite modules, and adds their results. */
#include "models/controls/lllite.h"

#include <stdio.h>

g_value lllite_join(g_scope module, const char *layer, op_act act, g_value hint, g_value x)
{
    const g_value both = g_buffer(module, g_compute(module), x.rows, hint.cols + g_outs(module, layer));
    for (int64_t first = 0; first < x.rows && g_ok(module); first += hint.rows)
        g_map(module, hint, .into = g_cols(module, g_rows(module, both, first, hint.rows), 0, hint.cols));
    g_linear(module, layer, x, .biased = true, .act = act,
             .into = g_cols(module, both, hint.cols, both.cols - hint.cols));
    return both;
}

/* into = base + the module's last layer, in each pass. */
static void add_result(g_scope module, const char *layer, const step_control *c, const step_inputs *in,
                       g_value hidden, g_value base, g_value into)
{
    const int passes = in->other && c->reach.rows > 0 ? 2 : 1;
    const int64_t rows = base.rows / passes;
    const g_value reach = control_reach(module, in, c, rows, base.cols);
    for (int i = 0; i < passes; i++)
        g_linear(module, layer, g_rows(module, hidden, i * rows, rows), .biased = true, .gate = c->strength,
                 .times = reach, .residual = g_rows(module, base, i * rows, rows),
                 .into = g_rows(module, into, i * rows, rows));
}

/* A module's name is too long for a scope's path, so it becomes the prefix of a source. */
static source module_of(const step_control *c, const char *denoiser, const char *path, const char *layer)
{
    source module = c->control->net;
    snprintf(module.prefix, sizeof module.prefix, "lllite_%s_%s%s.", denoiser, path, layer);
    for (char *at = module.prefix; at[1]; at++)
        if (*at == '.')
            *at = '_';
    return module;
}

g_value lllite_input(g_scope s, const step_inputs *in, const char *layer, g_value x)
{
    for (int i = 0; in && i < in->control_count; i++) {
        const step_control *c = &in->controls[i];
        const bool is_unet = c->control->kind == &lllite_unet_kind;
        if (!is_unet && c->control->kind != &lllite_dit_kind)
            continue;
        const source found = module_of(c, is_unet ? "unet" : "dit", s.path, layer);
        const g_scope module = {.g = s.g, .src = &found};
        if (!g_has(module, is_unet ? "down.0.weight" : "down.weight"))
            continue;
        const g_value hidden =
            is_unet ? lllite_unet_hidden(module, c, in, x) : lllite_dit_hidden(module, c, x);
        g_value steered = g_buffer(s, g_compute(s), x.rows, x.cols);
        steered.origin = x.origin;
        add_result(module, is_unet ? "up.0" : "up", c, in, hidden, x, steered);
        x = steered;
    }
    return x;
}

void lllite_add_to_tokens(g_scope s, const step_inputs *in, int block, g_value tokens)
{
    FOR_CONTROLS(c, in, lllite_dit_kind) {
        const source found = module_of(c, "klein", "", layer_named("blocks.%d", block).text);
        const g_scope module = {.g = s.g, .src = &found};
        const g_value normalised = g_norm(s, NULL, tokens, .norm = {.eps = 1e-6F, .centred = true});
        add_result(module, "up", c, in, lllite_dit_hidden(module, c, normalised), tokens, tokens);
    }
}
