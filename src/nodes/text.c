/* A prompt, encoded for a model: by its text encoders, and then by the part of its denoiser that reads text.
 */
#include "workflow/node.h"

typedef struct state {
    const value *model, *denoiser;
    const char *text;
    int weights, clip_skip, t5_padding;
    bool is_negative, a1111_syntax, steady_weights;
    value_list pictures;

    gesso_image seen[MODEL_MAX_REFERENCES];
    model_prompt prompt;
    prompt_term term;
    program *encoder, *reader;
} state;

static const node_parameter parameters[] = {
    {REQUIRED(model, VALUE), .accepts = VALUE_MODEL},
    {REQUIRED(text, TEXT)},
    {PARAMETER(denoiser, VALUE), .accepts = VALUE_MODEL}, /* for the LoRAs of the denoiser's layers */
    {PARAMETER(is_negative, SWITCH)},
    {PARAMETER(weights, WHOLE), .least = 0, .most = 1, .usual = -1},
    {PARAMETER(clip_skip, WHOLE), .least = 0, .most = INT32_MAX},
    {PARAMETER(pictures, VALUES), .accepts = VALUE_PICTURE},
    {PARAMETER(t5_padding, WHOLE), .least = 0, .most = MODEL_MAX_TOKENS},
    {PARAMETER(a1111_syntax, SWITCH), .usual = 1},
    {PARAMETER(steady_weights, SWITCH), .usual = 1},
    {0},
};

static gesso_status take_pictures(state *s, gesso_error *err)
{
    for (size_t i = 0; i < MIN(s->pictures.count, MODEL_MAX_REFERENCES); i++) {
        const value *p = s->pictures.items[i];
        if (p->channels != 3 || p->profile.bytes || p->width % MODEL_SEEN_CELL || p->height % MODEL_SEEN_CELL)
            return err_fail(
                err, GESSO_BAD_ARGUMENT,
                "a text encoder sees sRGB without alpha, with sides that are multiples of %d. Use "
                "the nodes srgb and resize.",
                MODEL_SEEN_CELL);
        s->seen[i] = value_image(p);
    }
    return opened_model_will_see(s->model->model->opened, s->seen, s->pictures.count, err);
}

static gesso_status tokenize(task *t, state *s, const model_loras *loras, gesso_error *err)
{
    const gesso_model *opened = s->model->model->opened;
    const model_text text = {
        .text = s->text,
        .weights = s->weights < 0 ? model_has_weights(&opened->networks) : s->weights != 0,
        .is_negative = s->is_negative,
        .clip_skip = s->clip_skip,
        .inversions = opened->inversions,
        .warn = task_send_warning,
        .user = t,
        .pictures = s->seen,
        .picture_count = (int)s->pictures.count,
        .t5_padding = s->t5_padding ? s->t5_padding : opened->settings->t5_padding,
        .has_peer_syntax = !s->a1111_syntax,
        .restores_any_mean = !s->steady_weights,
        .bundled = loras ? loras->composed.bundled : NULL,
        .bundled_count = loras ? loras->composed.bundled_count : 0,
    };
    gesso_status status = model_tokenize(&opened->networks, task_memory(t)->heap, &text, &s->prompt, err);
    if (status != GESSO_OK)
        err_prefix(err, s->is_negative ? "the negative prompt" : "the prompt");
    return status;
}

/* The prompt's own key has all that the other arguments change, so a text that is now negative, or that a
 * LoRA of the denoiser alone has joined, is still found in the cache. */
static digest key_of(const state *s, const model_loras *loras, const model_loras *of_denoiser)
{
    const uint64_t identities[] = {s->model->model->opened->serial, s->prompt.key,
                                   loras ? loras->prompt_identity : 0,
                                   of_denoiser ? of_denoiser->prompt_identity : 0};
    digest key = {0};
    DIGEST_ADD(&key, identities);
    digest_add(&key, s->text, strlen(s->text));
    for (size_t i = 0; i < s->pictures.count; i++)
        DIGEST_ADD(&key, s->pictures.items[i]->key);
    return key;
}

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const model_loras *loras, *of_denoiser;
    s->denoiser = s->denoiser ? s->denoiser : s->model;
    if (s->denoiser->model->opened != s->model->model->opened)
        return err_fail(err, GESSO_BAD_ARGUMENT, "denoiser must be the same model, with other LoRAs");
    TRY(take_pictures(s, err));
    TRY(task_open_loras(t, s->model->model, 0, &loras, err));
    TRY(task_open_loras(t, s->denoiser->model, 0, &of_denoiser, err));
    TRY(tokenize(t, s, loras, err));
    task_output(t)->key = key_of(s, loras, of_denoiser);
    return task_give_context(t, s->model->model, &s->prompt, &s->term, err);
}

static gesso_status build(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const model *m = value_networks(s->model);
    model_use *use = s->model->model;
    TRY(task_add_program(t, (program_options){"prompt", s->denoiser->model, .role = MODEL_DENOISER},
                         &s->reader, err));
    TRY(task_add_program(t, (program_options){task_stage(t, "encode"), use, MODEL_ENCODER, .is_heavy = true},
                         &s->encoder, err));
    model_encode_graph(m, &s->encoder->run.graph, &s->prompt);
    model_prompt_graph(m, &s->reader->run.graph, &s->prompt);
    return GESSO_OK;
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    const model *m = value_networks(s->model);
    const value *out = task_output(t);
    for (size_t i = 0; i < s->pictures.count; i++) {
        const gesso_image picture = value_image(s->pictures.items[i]);
        const run_port seen = program_port(s->encoder, "seen", (int)i);
        model_to_seen_patches(&picture, seen.values, seen.cols);
    }
    TRY(task_execute(t, s->encoder, err));
    model_pass_encoded(m, &s->prompt, program_port(s->encoder, "encoded", 0).values,
                       program_port(s->reader, "encoded", 0).values);
    TRY(task_execute(t, s->reader, err));
    float *context = program_port(s->reader, "context", 0).values;
    model_weigh_context(m, &s->prompt, context);
    memcpy(out->data, context, (size_t)out->bytes);
    task_show(t, "text", out->data, out->height, out->width, DT_F32);
    return GESSO_OK;
}

static void clear(void *own)
{
    model_prompt_clear(&((state *)own)->prompt);
}

const node_kind text_node = {
    .name = "text",
    .summary = "Encodes a prompt for a model.",
    .gives = VALUE_CONDITIONING,
    .parameters = parameters,
    .state_bytes = sizeof(state),
    .infer = infer,
    .build = build,
    .run = run,
    .clear = clear,
    .is_cached = true,
};
