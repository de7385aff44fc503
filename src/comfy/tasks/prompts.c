/* From a prompt to a conditioning, in two tasks. The first runs the text encoders, and gives what ComfyUI's
 * nodes join, mix and zero. The second runs the denoiser's layers that read only text, with the sampler's
 * LoRAs. */
#include "comfy/tensors.h"

#include <stdio.h>

/* [rows, features], and the tokens that it was made from. */
typedef struct encoding {
    comfy_tensor rows;
    const model_prompt *prompt;
} encoding;

/* ---- The tasks. Each has a model_prompt as its payload, and a model as its first input ---- */

typedef struct state {
    value_list inputs;
    prompt_term term;
    program *network;
} state;

static gesso_status open_loras(task *t, const state *s, gesso_error *err)
{
    const model_loras *loras;
    TRY(task_open_loras(t, s->inputs.items[0]->model, 0, &loras, err));
    if (loras && loras->prompt_identity)
        DIGEST_ADD(&task_output(t)->key, loras->prompt_identity);
    return GESSO_OK;
}

static gesso_status infer_encoder(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    const model_prompt *p = task_payload(t);
    TRY(open_loras(t, s, err));
    return task_give_tensor(
        t,
        (comfy_tensor){
            {0}, 1, 1, (int)p->encoded_rows, (int)value_networks(s->inputs.items[0])->encoded_cols},
        err);
}

static gesso_status build_encoder(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const value *m = s->inputs.items[0];
    TRY(task_add_program(t, (program_options){"encode", m->model, MODEL_ENCODER, .is_heavy = true},
                         &s->network, err));
    model_encode_graph(value_networks(m), &s->network->run.graph, task_payload(t));
    return GESSO_OK;
}

/* The further inputs are the pictures that it sees. */
static gesso_status run_encoder(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    for (size_t i = 1; i < s->inputs.count; i++) {
        const gesso_image picture = value_image(s->inputs.items[i]);
        const run_port seen = program_port(s->network, "seen", (int)i - 1);
        model_to_seen_patches(&picture, seen.values, seen.cols);
    }
    TRY(task_execute(t, s->network, err));
    model_pass_encoded(value_networks(s->inputs.items[0]), task_payload(t),
                       program_port(s->network, "encoded", 0).values, task_output(t)->data);
    return GESSO_OK;
}

static gesso_status infer_reader(task *t, void *own, gesso_error *err)
{
    state *s = own;
    TRY(open_loras(t, s, err));
    return task_give_context(t, s->inputs.items[0]->model, task_payload(t), &s->term, err);
}

static gesso_status build_reader(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const value *m = s->inputs.items[0];
    TRY(task_add_program(t, (program_options){"prompt", m->model, .role = MODEL_DENOISER}, &s->network, err));
    model_prompt_graph(value_networks(m), &s->network->run.graph, task_payload(t));
    return GESSO_OK;
}

static gesso_status run_reader(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    const value *encoded = s->inputs.items[1], *out = task_output(t);
    memcpy(program_port(s->network, "encoded", 0).values, encoded->data, (size_t)encoded->bytes);
    TRY(task_execute(t, s->network, err));
    memcpy(out->data, program_port(s->network, "context", 0).values, (size_t)out->bytes);
    model_weigh_context(value_networks(out), out->prompt, out->data);
    return GESSO_OK;
}

#define PROMPT_KIND(own_name, type, part)                                                               \
    .name = (own_name), .gives = (type), .parameters = comfy_task_inputs, .state_bytes = sizeof(state), \
    .infer = infer_##part, .build = build_##part, .run = run_##part, .is_cached = true

static const node_kind encoder_kind = {PROMPT_KIND("encode text", VALUE_TENSOR, encoder)};
static const node_kind reader_kind = {PROMPT_KIND("read text", VALUE_CONDITIONING, reader)};

/* ---- Texts ---- */

static digest key_of(const model_prompt *p)
{
    const text_tokens *lists[] = {&p->qwen, &p->t5, &p->clip};
    const int64_t counts[] = {p->dropped_tokens, p->real_tokens, p->encoded_rows, p->context_rows};
    digest key = {0};
    DIGEST_ADD(&key, p->key);
    DIGEST_ADD(&key, counts);
    for (size_t i = 0; i < COUNT(lists); i++)
        digest_add(&key, lists[i]->items, lists[i]->count * sizeof *lists[i]->items);
    return key;
}

static void pass_warning(const char *message, void *c)
{
    comfy_warn(c, "%s", message);
}

/* Even a model that takes brackets as text loses the backslashes before them. */
static const char *unescaped(comfy_call *c, const char *text)
{
    char *plain = comfy_alloc(c, strlen(text) + 1, 1), *to = plain;
    for (; plain && *text; text++)
        if (*text != '\\' || (text[1] != '(' && text[1] != ')'))
            *to++ = *text;
    return plain;
}

static const gesso_image *sizes_of(comfy_call *c, gesso_model *opened, const comfy_prompt *given)
{
    gesso_image *sizes = comfy_alloc(c, (size_t)given->picture_count, sizeof *sizes);
    for (int i = 0; sizes && i < given->picture_count; i++)
        sizes[i] = (gesso_image){given->pictures[i].width, given->pictures[i].height, 3, NULL};
    if (sizes)
        opened_model_will_see(opened, sizes, (size_t)given->picture_count, comfy_error(c));
    return sizes;
}

static model_prompt *tokenize(comfy_call *c, gesso_model *opened, const comfy_prompt *given,
                              const char *words, int t5_padding)
{
    const model *m = &opened->networks;
    const bool has_weights = model_has_weights(m) || !model_reads_qwen(m);
    const model_text text = {.text = has_weights ? words : unescaped(c, words),
                             .weights = has_weights,
                             .clip_skip = given->clip.skip,
                             .inversions =
                                 strstr(words, "embedding:") ? folders_of_inversions(c->graph->comfy) : NULL,
                             .warn = pass_warning,
                             .user = c,
                             .pictures = sizes_of(c, opened, given),
                             .picture_count = given->picture_count,
                             .t5_padding = t5_padding,
                             .has_comfy_syntax = true,
                             .opening = given->opening};
    if (given->opening && !m->editing.to_encoder)
        comfy_fail(c, GESSO_UNSUPPORTED, "this node does not suit the text encoder of %s", m->title);
    model_prompt *p = comfy_alloc(c, 1, sizeof *p);
    if (comfy_hold(c, &c->prompts, p))
        model_tokenize(m, &c->heap, &text, p, comfy_error(c));
    return comfy_ok(c) ? p : NULL;
}

static comfy_tensor encode_tokens(comfy_call *c, gesso_model *opened, const comfy_prompt *given,
                                  const model_prompt *p)
{
    gesso_value inputs[1 + MODEL_MAX_REFERENCES] = {comfy_with_loras(c, opened, NULL, given->clip.loras)};
    if (!p)
        return COMFY_NO_TENSOR;
    for (int i = 0; i < given->picture_count; i++)
        inputs[1 + i] = comfy_to_bytes(c, given->pictures[i]);
    const gesso_value rows =
        comfy_add_task(c, &encoder_kind, p, key_of(p), inputs, 1 + (size_t)given->picture_count);
    return (comfy_tensor){rows, 1, 1, (int)p->encoded_rows, (int)opened->networks.encoded_cols};
}

/* A row moves from the empty prompt's by its token's weight. numbers[0] tokens of that repeat. */
static void weigh(const comfy_work *w)
{
    const int period = (int)w->numbers[0];
    for (int y = 0; y < w->out.height; y++) {
        const float *own = planes_row(w->in[0], 0, y), *empty = planes_row(w->in[1], 0, y % period);
        for (int x = 0; x < w->out.width; x++)
            planes_row(w->out, 0, y)[x] =
                w->table[y] == 1 ? own[x] : (own[x] - empty[x]) * w->table[y] + empty[x];
    }
}

static const text_tokens *weighted_tokens(const model *m, const model_prompt *p)
{
    return m->is_diffusion ? &p->clip : &p->t5;
}

static encoding encode_weighted(comfy_call *c, gesso_model *opened, const comfy_prompt *given,
                                const model_prompt *p)
{
    const model *m = &opened->networks;
    const encoding plain = {encode_tokens(c, opened, given, p), p};
    float *weights =
        p && !model_reads_qwen(m) ? comfy_alloc(c, (size_t)p->encoded_rows, sizeof *weights) : NULL;
    bool has_weights = false;
    for (size_t i = 0; weights && i < (size_t)p->encoded_rows; i++) {
        weights[i] = i < weighted_tokens(m, p)->count ? weighted_tokens(m, p)->items[i].weight : 1;
        has_weights |= weights[i] != 1;
    }
    const model_prompt *empty = has_weights ? tokenize(c, opened, given, "", (int)p->t5.count) : NULL;
    if (!empty)
        return plain;
    const comfy_op asked = {weigh,
                            {plain.rows, encode_tokens(c, opened, given, empty)},
                            {(double)weighted_tokens(m, empty)->count},
                            .table = weights,
                            .table_count = (size_t)p->encoded_rows};
    return (encoding){comfy_compute(c, asked), p};
}

/* ---- Encodings of several texts. A model's summary, if it has one, is the last row ---- */

static int word_rows(const model *m, encoding e)
{
    return e.rows.height - (m->summary_cols > 0);
}

static comfy_tensor some_rows(comfy_call *c, encoding e, int first, int count)
{
    return comfy_crop(c, e.rows, (pixels_box){0, first, e.rows.width, count});
}

/* With room for this many rows of words. The new ones are zeros. */
static encoding with_rows(comfy_call *c, const model *m, encoding e, int rows)
{
    const int own = word_rows(m, e), all = rows + e.rows.height - own;
    if (rows == own)
        return e;
    if (rows > 2 * MODEL_MAX_TOKENS)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "the conditioning has %d tokens, and the limit is %d", rows,
                   2 * MODEL_MAX_TOKENS);
    model_prompt *p = comfy_copy(c, e.prompt, sizeof *p);
    if (p)
        model_set_encoded_rows(m, p, all);
    comfy_tensor t = comfy_filled(c, (comfy_tensor){{0}, 1, 1, all, e.rows.width}, COMFY_ZEROS);
    t = comfy_paste(c, t, some_rows(c, e, 0, MIN(own, rows)), COMFY_NO_TENSOR, 0, 0);
    return (encoding){all > rows ? comfy_paste(c, t, some_rows(c, e, own, 1), COMFY_NO_TENSOR, 0, rows) : t,
                      p};
}

static encoding join(comfy_call *c, const model *m, encoding first, encoding second)
{
    const encoding whole = with_rows(c, m, first, word_rows(m, first) + word_rows(m, second));
    const comfy_tensor words = some_rows(c, second, 0, word_rows(m, second));
    return (encoding){comfy_paste(c, whole.rows, words, COMFY_NO_TENSOR, 0, word_rows(m, first)),
                      whole.prompt};
}

static encoding mix(comfy_call *c, const model *m, encoding first, encoding second, double share)
{
    const comfy_tensor shares = comfy_filled(c, first.rows, (comfy_colour){{share}});
    return (encoding){
        comfy_paste(c, with_rows(c, m, second, word_rows(m, first)).rows, first.rows, shares, 0, 0),
        first.prompt};
}

/* SDXL's first columns are CLIP-L's. The shorter text is followed by empty chunks. */
static encoding splice_clips(comfy_call *c, gesso_model *opened, const comfy_prompt *given, encoding g,
                             encoding l)
{
    const model *m = &opened->networks;
    while (comfy_ok(c) && g.rows.height != l.rows.height) {
        encoding *shorter = g.rows.height < l.rows.height ? &g : &l;
        *shorter = join(c, m, *shorter, encode_weighted(c, opened, given, tokenize(c, opened, given, "", 0)));
    }
    const pixels_box columns = {0, 0, (int)model_clip_l_cols(m), word_rows(m, l)};
    return (encoding){comfy_paste(c, g.rows, comfy_crop(c, l.rows, columns), COMFY_NO_TENSOR, 0, 0),
                      g.prompt};
}

static encoding encode_text(comfy_call *c, gesso_model *opened, const comfy_prompt *given)
{
    const model *m = &opened->networks;
    model_prompt *p = tokenize(c, opened, given, given->text, 0);
    const bool has_other =
        given->clip_l_text && strcmp(given->clip_l_text, given->text) != 0 && model_clip_l_cols(m) > 0;
    model_prompt *other = has_other ? tokenize(c, opened, given, given->clip_l_text, 0) : NULL;
    if (other && m->is_diffusion)
        return splice_clips(c, opened, given, encode_weighted(c, opened, given, p),
                            encode_weighted(c, opened, given, other));
    if (other) {
        const text_tokens own = p->clip;
        p->clip = other->clip;
        other->clip = own;
    }
    return encode_weighted(c, opened, given, p);
}

/* NOLINTNEXTLINE(misc-no-recursion): a prompt's `size` is bounded */
static encoding encode(comfy_call *c, const comfy_model *denoiser, const comfy_prompt *given)
{
    gesso_model *opened = comfy_open_model(c, denoiser, &given->clip, NULL);
    const encoding first = given->first ? encode(c, denoiser, given->first) : (encoding){.prompt = NULL};
    const encoding second = given->second ? encode(c, denoiser, given->second) : (encoding){.prompt = NULL};
    if (!opened || !comfy_ok(c))
        return first;
    c->node = given->origin;
    switch (given->form) {
    case PROMPT_ZEROS: return (encoding){comfy_filled(c, first.rows, COMFY_ZEROS), first.prompt};
    case PROMPT_JOINED: return join(c, &opened->networks, first, second);
    case PROMPT_MIXED: return mix(c, &opened->networks, first, second, given->share);
    default: return encode_text(c, opened, given);
    }
}

gesso_value comfy_read_prompt(comfy_call *c, const comfy_model *m, gesso_value reader,
                              const comfy_prompt *prompt, comfy_tensor summary)
{
    const comfy_node *sampler = c->node;
    const encoding e = encode(c, m, prompt);
    if (!comfy_ok(c))
        return (gesso_value){0};
    const comfy_tensor rows =
        summary.value.id ? comfy_paste(c, e.rows, summary, COMFY_NO_TENSOR, 0, e.rows.height - 1) : e.rows;
    const gesso_value inputs[] = {reader, rows.value};
    const gesso_value context =
        comfy_add_task(c, &reader_kind, e.prompt, key_of(e.prompt), inputs, COUNT(inputs));
    c->node = sampler;
    return context;
}
