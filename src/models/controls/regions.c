/* Regions inside a U-Net's cross-attention: each has a text of its own, and the results of attending to them
 * are mixed by the regions' masks. They replace the prompt's result, and leave the negative prompt's. */
#include "models/denoisers/unet.h"

const control_kind region_kind = {.network = {.title = "region"}};

control control_of_region(const model *m, int64_t context_rows)
{
    return (control){&region_kind,
                     region_kind.network.title,
                     .reading = READS_SEEN,
                     .reach_levels = UNET_MOST_LEVELS,
                     .feature_rows = context_rows,
                     .feature_cols = m->context_cols};
}

void regions_attend(g_scope s, const unet *u, g_value queries, int head_dim, g_value result)
{
    bool is_first = true;
    FOR_CONTROLS(c, u->in, region_kind) {
        const g_value text = g_map(s, g_rows(s, c->features, 0, c->features.rows - u->is_xl));
        const g_value keys = g_linear(s, "to_k", text), values = g_linear(s, "to_v", text), none = {0};
        const g_value reach = control_reach(s, u->in, c, result.rows / u->passes, result.cols);
        for (int i = 0; i < u->passes; i++) {
            if ((i == 0 ? u->in : u->in->other)->is_negative)
                continue;
            const g_value own = unet_pass(s, u, result, i);
            const g_value seen = g_attention(s, unet_pass(s, u, queries, i), .keys = keys, .values = values,
                                             .head_dim = head_dim);
            g_map(s, seen, .times = reach, .into = is_first ? own : none, .residual = is_first ? none : own);
        }
        is_first = false;
    }
}
