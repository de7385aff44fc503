/* Encoded prompts, kept so that later jobs skip the encoder. */
#include "engine/engine.h"

enum { USED_CONTEXTS = 4, AHEAD_MIB = 256 };

static void drop(gesso_engine *e, size_t index)
{
    mem_free(e->contexts[index].text);
    mem_free(e->contexts[index].values);
    memmove(&e->contexts[index], &e->contexts[index + 1], (--e->context_count - index) * sizeof *e->contexts);
}

static void put_first(gesso_engine *e, size_t index, engine_context entry)
{
    memmove(&e->contexts[1], &e->contexts[0], index * sizeof entry);
    e->contexts[0] = entry;
}

/* Keeps the latest of those that jobs have used, and of those that wait for their job. */
static void trim(gesso_engine *e)
{
    size_t used = 0, ahead = 0, ahead_bytes = 0;
    for (size_t i = 0; i < e->context_count; i++) {
        const engine_context *c = &e->contexts[i];
        ahead_bytes += c->ahead ? c->bytes : 0;
        if (c->ahead ? ++ahead > ENGINE_CACHED_PROMPTS - USED_CONTEXTS - 1 || ahead_bytes > AHEAD_MIB * MIB
                     : ++used > USED_CONTEXTS)
            drop(e, i--);
    }
}

const float *contexts_find(gesso_job *job, int branch)
{
    gesso_engine *e = job->engine;
    for (size_t i = 0; i < e->context_count; i++) {
        engine_context entry = e->contexts[i];
        if (entry.weights == (job->request.prompt_weights != 0) &&
            entry.adapters == adapters_key(&job->adapters) && entry.key == job->prompts[branch].key &&
            strcmp(entry.text, job_text(job, branch)) == 0) {
            entry.ahead = job->encodes_only;
            put_first(e, i, entry);
            return entry.values;
        }
    }
    return NULL;
}

gesso_status contexts_add(gesso_job *job, int branch, run_port context, gesso_error *err)
{
    gesso_engine *e = job->engine;
    size_t bytes = (size_t)(context.rows * context.cols) * sizeof(float);
    engine_context entry = {.text = mem_strdup(&e->heap, job_text(job, branch)),
                            .weights = job->request.prompt_weights != 0,
                            .ahead = job->encodes_only,
                            .adapters = adapters_key(&job->adapters),
                            .key = job->prompts[branch].key,
                            .values = mem_alloc(&e->heap, bytes, 1),
                            .bytes = bytes};
    put_first(e, e->context_count++, entry);
    if (!entry.text || !entry.values) {
        drop(e, 0);
        return err_no_memory(err);
    }
    memcpy(entry.values, context.values, bytes);
    trim(e);
    return GESSO_OK;
}

static int64_t weight_bytes(const ckpt *file)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < ckpt_count(file); i++)
        bytes += MIN(ckpt_at(file, i)->bytes, INT64_MAX / MODEL_PARTS - bytes);
    return bytes;
}

/* A quarter of the memory is left for work. Weights that are quantised while loading come back too slowly. */
bool contexts_pay_ahead(gesso_engine *e)
{
    const struct engine_role *encoder = &e->roles[MODEL_ENCODER];
    const ckpt *const *files = e->parts.files;
    if (encoder->device != e->roles[MODEL_DENOISER].device || encoder->options.quantise_to != DT_F32 ||
        e->type_rules)
        return false;
    int64_t bytes = 0;
    for (int part = 0; part < MODEL_PARTS; part++) {
        bool counts = files[part] && part != MODEL_AUTOENCODER;
        for (int before = 0; before < part; before++)
            counts &= files[before] != files[part];
        bytes += counts ? weight_bytes(files[part]) : 0;
    }
    return bytes > (run_capacity(encoder->device) - encoder->device->be->info.overhead_bytes) / 4 * 3;
}

void contexts_clear(gesso_engine *e)
{
    while (e->context_count > 0)
        drop(e, 0);
}
