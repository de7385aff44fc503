/* Asks the denoiser about the texts that count in a step, and joins its answers. A query takes two texts at
 * once; or, if the task has several cards, one, and the cards work side by side. */
#include "nodes/sampling/sampling.h"
#include "nodes/sampling/seamless.h"

enum { TIME_SIGMAS = 32 }; /* the time graph takes this many evaluations at once */

const char *sampling_numbering_name(int index)
{
    static const char *const names[] = {"increase", "fixed", "decrease", "diagonal"};
    return index < (int)COUNT(names) ? names[index] : NULL;
}

/* ---- What a step asks ---- */

/* The positive texts, then the negative one if it is asked. */
typedef struct questions {
    const value *texts[SAMPLING_MOST_TEXTS];
    float weights[SAMPLING_MOST_TEXTS];
    int regions[SAMPLING_MOST_TEXTS]; /* each one's place among the sampler's, or -1 */
    int positives, count;             /* either may be past the arrays' end, until check_step has passed */
    float weight_sum;                 /* of the positive ones that count everywhere */
    int regional;                     /* how many do not */
    unsigned controls;
} questions;

static void add_terms(questions *q, const value *conditioning, int step)
{
    int regions = 0;
    for (size_t i = 0; i < conditioning->term_count; i++) {
        const prompt_term *term = &conditioning->terms[i];
        regions += term->region != NULL;
        if (term->steps && !term->steps[MIN(step, NODE_MAX_STEPS - 1)])
            continue;
        if (q->count < SAMPLING_MOST_TEXTS) {
            q->texts[q->count] = term->text;
            q->weights[q->count] = term->weight;
            q->regions[q->count] = term->region ? regions - 1 : -1;
        }
        q->regional += term->region != NULL;
        q->count++;
    }
}

static questions questions_at(const sampling *s, int step)
{
    questions q = {.controls = s->acting_controls ? s->acting_controls[step] : controls_at(s, step)};
    add_terms(&q, s->positive, step);
    q.positives = q.count;
    for (int i = 0; i < MIN(q.count, SAMPLING_MOST_TEXTS); i++)
        q.weight_sum += q.regions[i] < 0 ? q.weights[i] : 0;
    if (s->asks_negative)
        add_terms(&q, s->negative, step);
    return q;
}

static int texts_per_query(const sampling *s)
{
    return s->cards > 1 ? 1 : 2;
}

/* The query that begins at this one of the step's texts, without its prompts and programs. */
static query query_for(const sampling *s, const questions *q, int first)
{
    int count = MIN(texts_per_query(s), q->count - first);
    return (query){.texts = {q->texts[first], count > 1 ? q->texts[first + 1] : NULL},
                   .count = count,
                   .also_bare = s->answers > 2 && first + count == q->count,
                   .card = first / texts_per_query(s) % s->cards,
                   .controls = q->controls,
                   .ends_in_negative =
                       q->controls != 0 && (s->is_all_negative || first + count > q->positives)};
}

static query *find_query(const sampling *s, const questions *q, int first)
{
    const query wanted = query_for(s, q, first);
    for (int i = 0; i < s->query_count; i++) {
        query *known = s->queries[i];
        if (known->texts[0] == wanted.texts[0] && known->texts[1] == wanted.texts[1] &&
            known->also_bare == wanted.also_bare && known->card == wanted.card &&
            known->controls == wanted.controls && known->ends_in_negative == wanted.ends_in_negative)
            return known;
    }
    return NULL;
}

/* ---- Planning ---- */

static gesso_status check_references(sampling *s, gesso_error *err)
{
    const gesso_model *opened = s->model->model->opened;
    if (s->references.count > MODEL_MAX_REFERENCES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "a sampler takes at most %d references",
                        MODEL_MAX_REFERENCES);
    if (s->references.count > 0 && (!s->ignores_variant || opened->networks.reference_pixels == 0))
        TRY(opened_model_check_references(opened, err));
    for (size_t i = 0; i < s->references.count; i++) {
        TRY(latent_check(s->references.items[i], opened, "a reference", err));
        s->reference_sizes[i] = value_size(s->references.items[i]);
    }
    if (opened->networks.editing.in_prompt && s->answers > 2)
        return err_fail(
            err, GESSO_UNSUPPORTED,
            "%s has no image guidance, as its references are part of the prompt. Set that scale to 1.",
            opened->networks.title);
    return GESSO_OK;
}

static gesso_status check_text(const sampling *s, const value *text, gesso_error *err)
{
    const model *m = value_networks(s->model);
    const model_prompt *p = text->prompt;
    if (text->model->opened != s->model->model->opened)
        return err_fail(err, GESSO_BAD_ARGUMENT, "a text was encoded for another model than the sampler's");
    bool agrees = p->picture_count == (int)s->references.count;
    for (int i = 0; agrees && i < p->picture_count; i++)
        agrees = p->pictures[i].width == s->reference_sizes[i].width &&
                 p->pictures[i].height == s->reference_sizes[i].height;
    if (m->editing.in_prompt && !agrees)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "with %s, each text's pictures must have the sizes of the sampler's references",
                        m->title);
    return GESSO_OK;
}

static gesso_status check_step(const sampling *s, const questions *q, int step, gesso_error *err)
{
    if (q->positives < 1 || q->positives >= SAMPLING_MOST_TEXTS)
        return err_fail(err, GESSO_BAD_ARGUMENT, "step %d has %d positive texts, but it needs from 1 to %d",
                        step + 1, q->positives, SAMPLING_MOST_TEXTS - 1);
    if (s->asks_negative &&
        (q->count != q->positives + 1 || q->weights[q->positives] != 1 || q->regions[q->positives] >= 0))
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "step %d needs exactly one negative text, with a weight of 1 and no region",
                        step + 1);
    if (q->regional == q->positives)
        return err_fail(err, GESSO_BAD_ARGUMENT, "step %d needs a positive text without a region", step + 1);
    return GESSO_OK;
}

static model_editing editing_of(const sampling *s)
{
    model_editing editing = value_networks(s->model)->editing;
    if (s->reference_numbering >= 0)
        editing.numbering = s->reference_numbering;
    if (s->references_at_time_zero >= 0)
        editing.at_time_zero = s->references_at_time_zero != 0;
    return s->references.count > 0 ? editing : (model_editing){0};
}

static gesso_status add_query(task *t, sampling *s, const questions *q, int first, gesso_error *err)
{
    if (s->query_count == SAMPLING_MOST_QUERIES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the prompts change in more than %d ways",
                        SAMPLING_MOST_QUERIES);
    query *added = mem_arena_alloc(task_memory(t), 1, sizeof *added);
    if (!added)
        return err_no_memory(err);
    *added = query_for(s, q, first);
    s->queries[s->query_count++] = added;
    for (int i = 0; i < added->count; i++) {
        TRY(check_text(s, added->texts[i], err));
        added->prompts[i] = *added->texts[i]->prompt;
        added->prompts[i].editing = editing_of(s);
    }
    const model_loras *loras;
    TRY(task_open_loras(t, s->model->model, added->card, &loras, err));
    if (loras)
        DIGEST_ADD(&task_output(t)->key, loras->identity);
    return GESSO_OK;
}

/* Weights that do not add up to 1 leave a share to the negative text, whatever the guidance scale. */
static gesso_status decide_on_negative(sampling *s, gesso_error *err)
{
    bool asks = s->answers > 1;
    for (int step = s->first_step; step < s->end_step && !asks; step++) {
        const questions q = questions_at(s, step);
        asks = q.positives > q.regional && !denoiser_weights_are_whole(q.weight_sum);
    }
    if (asks && !s->negative)
        return err_fail(
            err, GESSO_BAD_ARGUMENT,
            "it needs the argument negative, as it has guidance or weights that do not add up to 1");
    s->asks_negative = asks;
    return GESSO_OK;
}

static int64_t cell_count(const sampling *s)
{
    return s->count / value_networks(s->model)->channels;
}

static gesso_status plan_regions(task *t, sampling *s, gesso_error *err)
{
    int64_t count = 0;
    for (const prompt_term *term = s->positive->terms; term < s->positive->terms + s->positive->term_count;
         term++) {
        if (!term->region)
            continue;
        TRY(mask_check(term->region, s->latent, err));
        if (term->weight < 0)
            return err_fail(err, GESSO_BAD_ARGUMENT, "the weight of a region is %g, but it must be 0 or more",
                            term->weight);
        count++;
    }
    return task_scratch(t, &s->regions, count * cell_count(s) * (int64_t)sizeof(float), err);
}

/* Whether one of the denoiser's answers is the positive velocity as it stands. */
static bool is_single(const sampling *s, const questions *q)
{
    return q->positives == 1 && q->weight_sum == 1 && s->tile_count == 1;
}

gesso_status denoiser_infer(task *t, sampling *s, gesso_error *err)
{
    TRY(check_references(s, err));
    TRY(plan_regions(t, s, err));
    TRY(decide_on_negative(s, err));
    s->cards = task_cards(t);
    bool joins = false;
    for (int step = s->first_step; step < s->end_step; step++) {
        const questions q = questions_at(s, step);
        TRY(check_step(s, &q, step, err));
        for (int first = 0; first < q.count; first += texts_per_query(s))
            if (!find_query(s, &q, first))
                TRY(add_query(t, s, &q, first, err));
        s->most_texts = MAX(s->most_texts, q.count);
        joins |= !is_single(s, &q);
    }
    TRY(seamless_scratch(t, s->model->model, s->size, &s->extended, err));
    const int64_t spare = joins ? model_latent_count(value_networks(s->model), tiles_size(s)) : 0;
    return task_scratch(t, &s->spare_velocity, spare * (int64_t)sizeof(float), err);
}

/* Of what the denoiser sees. */
static model_size seen_size(const sampling *s)
{
    return seamless_size(s->model->model, tiles_size(s));
}

/* How many rows of the time graph each evaluation has. */
static int time_rows(const sampling *s)
{
    return value_networks(s->model)->summary_cols > 0 ? s->most_texts : 1;
}

/* A prefix is the part of the denoiser's work that is the same in every step, done once. Its results wait in
 * the host's memory, as the prefix graph's outputs and as the step's inputs. */
static bool takes_prefixes(task *t, const sampling *s)
{
    const gesso_model *opened = s->model->model->opened;
    dtype compute = opened_model_graph_options(opened, MODEL_DENOISER, task_card(t)).compute;
    int64_t bytes = 0;
    for (int i = 0; i < s->query_count; i++)
        for (int k = 0; k < s->queries[i]->count; k++)
            bytes += model_prefix_bytes(&opened->networks, &s->queries[i]->prompts[k], compute);
    return bytes > 0 && task_may_spend(t, 2 * bytes);
}

static gesso_status build_query(task *t, const sampling *s, query *q, bool has_prefix, gesso_error *err)
{
    const model *m = value_networks(s->model);
    program_options options = {task_stage(t, "step"),
                               s->model->model,
                               MODEL_DENOISER,
                               q->card,
                               .runs = s->end_evaluation - s->first_evaluation + 1,
                               .is_heavy = true};
    model_canvas canvas = {seen_size(s), s->reference_sizes, (int)s->references.count, q->also_bare,
                           .ends_in_negative = q->ends_in_negative};
    controls_add_to_canvas(s, q->controls, &canvas);
    has_prefix &= !controls_skip_prefix(&canvas);
    q->prompts[0].has_prefix = q->prompts[1].has_prefix = has_prefix;
    q->prefix = NULL;
    TRY(task_add_program(t, options, &q->step, err));
    model_step_graph(m, &q->step->run.graph, canvas, q->prompts, q->count);
    graph_pass_bytes(&q->step->run.graph);
    if (!has_prefix)
        return GESSO_OK;
    options.name = "prefix";
    options.runs = 1;
    TRY(task_add_program(t, options, &q->prefix, err));
    model_prefix_graph(m, &q->prefix->run.graph, canvas, q->prompts, q->count);
    return GESSO_OK;
}

gesso_status denoiser_build(task *t, sampling *s, gesso_error *err)
{
    bool has_prefix = takes_prefixes(t, s);
    for (int i = 0; i < s->query_count; i++)
        TRY(build_query(t, s, s->queries[i], has_prefix, err));
    TRY(task_add_program(t, (program_options){"time", s->model->model, .role = MODEL_DENOISER}, &s->time,
                         err));
    model_time_graph(value_networks(s->model), &s->time->run.graph,
                     MIN(s->end_evaluation - s->first_evaluation, TIME_SIGMAS) * time_rows(s));
    return GESSO_OK;
}

/* ---- What is the same in every step ---- */

static void copy_last_rows(run_port to, run_port from)
{
    memcpy(to.values, from.values + (from.rows - to.rows) * from.cols,
           (size_t)(to.rows * to.cols) * sizeof *to.values);
}

static gesso_status run_prefix(task *t, const sampling *s, const query *q, gesso_error *err)
{
    for (int i = 0; i < q->count; i++)
        copy_last_rows(program_port(q->prefix, "context", i), program_port(q->step, "context", i));
    if (s->references.count > 0)
        copy_last_rows(program_port(q->prefix, "patches", 0), program_port(q->step, "patches", 0));
    TRY(task_execute(t, q->prefix, err));
    for (int i = 0; graph_port(&q->prefix->run.graph, "prefix", i) >= 0; i++)
        copy_last_rows(program_port(q->step, "prefix", i), program_port(q->prefix, "prefix", i));
    return GESSO_OK;
}

static void copy_context(run_port to, const value *text)
{
    for (int64_t row = 0; row < text->height; row++)
        memcpy(to.values + row * to.cols, (const float *)text->data + row * text->width,
               (size_t)to.cols * sizeof *to.values);
}

/* A region's share of a cell is the mean of its mask there. */
static void start_regions(const sampling *s)
{
    const int cell = value_networks(s->model)->cell;
    float *shares = s->regions;
    for (const prompt_term *term = s->positive->terms; term < s->positive->terms + s->positive->term_count;
         term++) {
        if (!term->region)
            continue;
        const gesso_image mask = value_image(term->region);
        for (int top = 0; top < mask.height; top += cell)
            for (int left = 0; left < mask.width; left += cell)
                *shares++ = control_mean_level(&mask, left, top, cell);
    }
}

/* The references' patches follow the picture's own. */
static gesso_status start_query(task *t, const sampling *s, const query *q, gesso_error *err)
{
    const model *m = value_networks(s->model);
    const run_port patches = program_port(q->step, "patches", 0);
    int64_t row = model_patch_count(m, seen_size(s));
    for (size_t i = 0; i < s->references.count; row += model_patch_count(m, s->reference_sizes[i++]))
        model_to_patches(m, task_threads(t), s->reference_sizes[i], s->references.items[i]->data,
                         patches.values + row * patches.cols, patches.cols);
    for (int i = 0; i < q->count; i++)
        copy_context(program_port(q->step, "context", i), q->texts[i]);
    controls_fill(s, q, 0);
    return q->prefix ? run_prefix(t, s, q, err) : GESSO_OK;
}

gesso_status denoiser_start(task *t, const sampling *s, gesso_error *err)
{
    start_regions(s);
    for (int i = 0; i < s->query_count; i++)
        TRY(start_query(t, s, s->queries[i], err));
    return GESSO_OK;
}

/* ---- An evaluation ---- */

static model_moment moment_of(const sampling *s, int evaluation, int text)
{
    const questions q = questions_at(s, s->step_of[evaluation]);
    const value *context = q.texts[MIN(text, q.count - 1)];
    const float *sigma = smp_evaluation_sigmas(s->solver) + evaluation;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): check_step has found a text in every step */
    const float *summary = (const float *)context->data + (int64_t)(context->height - 1) * context->width;
    return (model_moment){.sigma = *sigma,
                          .guidance = s->guidance,
                          .size = tiles_size(s),
                          .summary = summary,
                          .next_sigma = evaluation + 1 < smp_evaluations(s->solver) ? sigma[1] : 0,
                          .is_negative = text >= q.positives,
                          .has_whole_timestep = s->has_whole_timesteps,
                          .conditions = s->conditions[text >= q.positives]};
}

gesso_status denoiser_modulate(task *t, const sampling *s, int evaluation, gesso_error *err)
{
    for (int card = 0; card < MIN(s->cards, s->query_count); card++)
        task_relieve(t, s->queries[card]->step);
    if ((evaluation - s->first_evaluation) % TIME_SIGMAS != 0)
        return GESSO_OK;
    const run_port in = program_port(s->time, "embedding", 0);
    for (int row = 0; row < in.rows; row++) {
        int own = MIN(evaluation + row / time_rows(s), s->end_evaluation - 1);
        model_embed(value_networks(s->model), moment_of(s, own, row % time_rows(s)),
                    in.values + row * in.cols, in.cols);
    }
    return task_execute(t, s->time, err);
}

static void copy_row(run_port to, run_port from, int64_t row)
{
    memcpy(to.values, from.values + row * from.cols, (size_t)from.cols * sizeof *from.values);
}

/* `first` is the place of the query's first text among the step's. `latent` is a tile's. */
static void fill_query(task *t, const sampling *s, const query *q, int first, int evaluation,
                       const float *latent)
{
    const model *m = value_networks(s->model);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): denoiser_infer has added every step's queries */
    const run_port patches = program_port(q->step, "patches", 0);
    int64_t row = (int64_t)((evaluation - s->first_evaluation) % TIME_SIGMAS) * time_rows(s);
    for (int i = 0; i < (m->summary_cols > 0 ? q->count : 1); i++) {
        const int64_t own = row + (m->summary_cols > 0 ? first + i : 0);
        copy_row(program_port(q->step, "modulation", i), program_port(s->time, "modulation", 0), own);
        if (graph_port(&q->step->run.graph, "embedding", i) >= 0)
            copy_row(program_port(q->step, "embedding", i), program_port(s->time, "embedding", 0), own);
    }
    model_to_patches(m, task_threads(t), seen_size(s),
                     seamless_extend(s->model->model, s->size, latent, s->extended), patches.values,
                     patches.cols);
    model_scale_patches(m, smp_evaluation_sigmas(s->solver)[evaluation], patches.values,
                        patches.rows * patches.cols);
}

/* The queries of one evaluation, in the order of its texts. */
typedef struct round_of_queries {
    task *task;
    const sampling *sampling;
    const query *queries[SAMPLING_MOST_TEXTS];
    int count, tile;
    const float *latent; /* the tile's */
    gesso_error *errors; /* for each card */
} round_of_queries;

/* The first card's thread draws the next noise while its device works. */
static gesso_status ask_card(const round_of_queries *r, int card, gesso_error *err)
{
    for (int i = card; i < r->count; i += r->sampling->cards) {
        TRY(task_start(r->task, r->queries[i]->step, err));
        if (i == 0 && r->tile == 0)
            smp_prepare(r->sampling->solver);
        TRY(task_finish(r->task, r->queries[i]->step, err));
    }
    return GESSO_OK;
}

static void ask_card_in_crew(void *context, int64_t card, int thread)
{
    (void)thread;
    const round_of_queries *r = context;
    r->errors[card].status = ask_card(r, (int)card, &r->errors[card]);
}

static gesso_status ask(round_of_queries *r, gesso_error *err)
{
    gesso_error errors[RUNTIME_MAX_CARDS];
    int cards = MIN(r->sampling->cards, r->count);
    if (cards == 1)
        return ask_card(r, 0, err);
    r->errors = errors;
    pool_run(task_crew(r->task), cards, ask_card_in_crew, r);
    r->errors = NULL;
    for (int card = 0; card < cards; card++)
        if (errors[card].status != GESSO_OK)
            return err_fail(err, errors[card].status, "%s", errors[card].message);
    return GESSO_OK;
}

/* `text` counts the step's texts. One more than the last is the answer without the references. */
static void read_velocity(const round_of_queries *r, int text, int evaluation, float *velocity)
{
    const sampling *s = r->sampling;
    const model_use *use = s->model->model;
    const model *m = value_networks(s->model);
    int index = MIN(text / texts_per_query(s), r->count - 1);
    model_from_patches(
        m, task_threads(r->task), seen_size(s),
        program_port(r->queries[index]->step, "velocity", text - index * texts_per_query(s)).values,
        s->extended ? s->extended : velocity);
    if (s->extended)
        seamless_cut(use, s->size, s->extended, velocity);
    model_to_velocity(m, smp_evaluation_sigmas(s->solver)[evaluation], r->latent, velocity,
                      model_latent_count(m, tiles_size(s)));
}

/* The velocity that the answer of this text belongs to. */
static float *velocity_of(const sampling *s, const questions *q, int text)
{
    return s->velocities[text < q->positives ? GUIDE_POSITIVE
                         : text < q->count   ? GUIDE_NEGATIVE
                                             : GUIDE_BARE];
}

static const float *region_of(const sampling *s, const questions *q, int text)
{
    return text < q->positives && q->regions[text] >= 0 ? s->regions + q->regions[text] * cell_count(s)
                                                        : NULL;
}

static gesso_status answer_tile(task *t, const sampling *s, const questions *q, int evaluation, int tile,
                                gesso_error *err)
{
    round_of_queries r = {.task = t,
                          .sampling = s,
                          .tile = tile,
                          .latent = s->shown_latent ? s->shown_latent : tiles_cut_latent(s, tile)};
    for (int first = 0; first < q->count; first += texts_per_query(s)) {
        const query *asked = r.queries[r.count++] = find_query(s, q, first);
        fill_query(t, s, asked, first, evaluation, r.latent);
        if (s->tile_count > 1)
            controls_fill(s, asked, tile);
    }
    TRY(ask(&r, err));
    for (int text = 0; text < q->count + (s->answers > 2); text++) {
        float *velocity = velocity_of(s, q, text);
        read_velocity(&r, text, evaluation, is_single(s, q) ? velocity : s->spare_velocity);
        if (!is_single(s, q))
            tiles_add(s, tile, s->spare_velocity, text < q->positives ? q->weights[text] : 1,
                      region_of(s, q, text), velocity);
    }
    return GESSO_OK;
}

/* The texts that count everywhere give u + the sum of w (c - u). Regions then share each cell with that, in
 * proportion to their weights there. */
static void finish_positive(const sampling *s, const questions *q)
{
    float *joined = s->velocities[GUIDE_POSITIVE];
    for (int64_t i = 0; s->asks_negative && i < s->count; i++)
        joined[i] += (1 - q->weight_sum) * s->velocities[GUIDE_NEGATIVE][i];
    const int64_t cells = cell_count(s);
    for (int64_t cell = 0; q->regional > 0 && cell < cells; cell++) {
        float total = 1;
        for (int text = 0; text < q->positives; text++)
            total += region_of(s, q, text) ? q->weights[text] * region_of(s, q, text)[cell] : 0;
        for (int64_t i = cell; i < s->count; i += cells)
            joined[i] /= total;
    }
}

gesso_status denoiser_answer(task *t, const sampling *s, int evaluation, gesso_error *err)
{
    const questions q = questions_at(s, s->step_of[evaluation]);
    if (is_single(s, &q))
        return answer_tile(t, s, &q, evaluation, 0, err);
    for (int text = q.positives - 1; text < q.count + (s->answers > 2); text++)
        memset(velocity_of(s, &q, text), 0, (size_t)s->count * sizeof(float));
    for (int tile = 0; tile < s->tile_count; tile++)
        TRY(answer_tile(t, s, &q, evaluation, tile, err));
    finish_positive(s, &q);
    return GESSO_OK;
}
