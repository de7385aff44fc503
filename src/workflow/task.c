/* What a task may ask of its job. */
#include "base/system.h"
#include "workflow/job.h"

gesso_status job_link(mem_arena *memory, task_link **list, void *item, gesso_error *err)
{
    task_link *link = mem_arena_alloc(memory, 1, sizeof *link);
    if (!link)
        return err_no_memory(err);
    *link = (task_link){item, *list};
    *list = link;
    return GESSO_OK;
}

/* ---- In `infer` ---- */

value *task_output(task *t)
{
    return &t->output;
}

const void *task_payload(const task *t)
{
    return t->node->payload;
}

static gesso_status add_span(gesso_job *job, job_span span, gesso_error *err)
{
    job_span *spans =
        mem_grow(job->memory.heap, job->spans, &job->span_capacity, job->span_count + 1, sizeof *spans);
    if (!spans)
        return err_no_memory(err);
    job->spans = spans;
    spans[job->span_count++] = span;
    return GESSO_OK;
}

gesso_status task_give_bytes(task *t, int64_t bytes, gesso_error *err)
{
    t->output.bytes = bytes;
    return add_span(t->job, (job_span){t, &t->output.data, true, .bytes = bytes}, err);
}

gesso_status task_give_picture(task *t, model_size size, int channels, gesso_error *err)
{
    TRY(image_check_size(size.width, size.height, GESSO_BAD_ARGUMENT, err));
    t->output.width = size.width;
    t->output.height = size.height;
    t->output.channels = channels;
    return task_give_bytes(t, (int64_t)size.width * size.height * channels, err);
}

gesso_status task_give_latent(task *t, model_use *use, model_size size, gesso_error *err)
{
    latent_shape(&t->output, use, size);
    return task_give_bytes(t, model_latent_count(&use->opened->networks, size) * (int64_t)sizeof(float), err);
}

gesso_status task_give_context(task *t, model_use *use, const model_prompt *prompt, prompt_term *term,
                               gesso_error *err)
{
    value *out = &t->output;
    *term = (prompt_term){out, .weight = 1};
    out->model = use;
    out->prompt = prompt;
    out->terms = term;
    out->term_count = 1;
    out->channels = 1;
    out->height = (int)prompt->context_rows;
    out->width = (int)use->opened->networks.context_cols;
    return task_give_bytes(t, (int64_t)out->height * out->width * (int64_t)sizeof(float), err);
}

gesso_status task_scratch(task *t, void *pointer, int64_t bytes, gesso_error *err)
{
    return bytes > 0 ? add_span(t->job, (job_span){t, pointer, .bytes = bytes}, err) : GESSO_OK;
}

mem_arena *task_memory(task *t)
{
    return &t->job->memory;
}

void task_hold(task *t, int64_t bytes)
{
    t->job->task_bytes += bytes;
}

gesso_status task_read(task *t, const value *v, gesso_error *err)
{
    t->may_be_absent |= v && v->maker->may_be_absent && !t->node->kind->takes_absent;
    return v ? job_link(&t->job->memory, &t->inputs, v->maker, err) : GESSO_OK;
}

void task_will_sample(task *t, int steps, model_size size, uint64_t seed)
{
    gesso_job *job = t->job;
    t->steps = steps;
    if (job->size_multiple == 0)
        job->first_seed = seed;
    if ((int64_t)size.width * size.height >= (int64_t)job->size.width * job->size.height) {
        job->size = size;
        job->size_multiple = value_networks(&t->output)->size_multiple;
    }
}

int task_cards(const task *t)
{
    return t->job->lane_count == 1 ? t->job->runtime->card_count : 1;
}

int task_card(const task *t)
{
    return t->lane->card;
}

gesso_status task_open_loras(task *t, model_use *use, int card, const model_loras **set, gesso_error *err)
{
    struct composed_loras *composed = &use->composed[t->lane->card + card];
    if (!composed->is_open) {
        TRY(loras_open(use->opened, use->loras, use->lora_count, t->lane->card + card,
                       (lora_warner){task_send_warning, t}, &composed->set, err));
        if (composed->set && job_link(&t->job->memory, &t->job->lora_sets, composed->set, err) != GESSO_OK) {
            loras_release(composed->set);
            return GESSO_NO_MEMORY;
        }
        composed->is_open = true;
    }
    *set = composed->set;
    return GESSO_OK;
}

void task_send_warning(const char *message, void *t)
{
    gesso_job *job = ((task *)t)->job;
    digest key = {0};
    digest_add(&key, message, strlen(message));
    for (size_t i = 0; i < job->warning_count; i++)
        if (digest_equals(job->warnings[i], key))
            return;
    if (job->warning_count < JOB_REMEMBERED_WARNINGS)
        job->warnings[job->warning_count++] = key;
    if (job->options.on_warning)
        job->options.on_warning(message, job->options.user);
}

bool task_wants_previews(const task *t)
{
    return t->job->options.on_preview != NULL;
}

/* ---- In `build` ---- */

gesso_status job_add_program(gesso_job *job, program **result, gesso_error *err)
{
    run_program **programs = mem_grow(job->built.heap, job->programs, &job->program_capacity,
                                      job->program_count + 1, sizeof(run_program *));
    if (!programs)
        return err_no_memory(err);
    job->programs = programs;
    if (!(*result = mem_arena_alloc(&job->built, 1, sizeof **result)))
        return err_no_memory(err);
    programs[job->program_count++] = &(*result)->run;
    return GESSO_OK;
}

program *job_find_program(const gesso_job *job, const char *name)
{
    program *found = NULL;
    for (size_t i = 0; i < job->program_count; i++) {
        program *p = job_program(job, i);
        if (p->maker && strcmp(p->name, name) == 0 && (!found || p->maker->index < found->maker->index))
            found = p;
    }
    return found;
}

/* A shared task's program may be dropped from the device's memory once it has run, so it serves no other. */
static program *find_same_program(const task *t, const program_options *o)
{
    for (size_t i = 0; i < t->job->program_count && !digest_equals(o->shape, (digest){0}); i++) {
        program *p = job_program(t->job, i);
        if (digest_equals(p->shape, o->shape) && p->model == o->model->opened && p->maker->lane == t->lane &&
            p->maker->repeats == t->repeats)
            return p;
    }
    return NULL;
}

static void start_program(task *t, const program_options *o, program *p)
{
    gesso_model *m = o->model->opened;
    int card = t->lane->card + o->card;
    *p = (program){.name = o->name,
                   .maker = t,
                   .model = m,
                   .role = o->role,
                   .file = o->file ? o->file : model_file(&m->networks, o->role),
                   .device = opened_model_device(m, o->role, card),
                   .runs = MAX(o->runs, 1),
                   .shape = o->shape};
    p->run.device = &p->device->run;
    p->run.runs_late = t->repeats;
    graph *g = &p->run.graph;
    *g = (graph){.heap = t->job->built.heap, .options = opened_model_graph_options(m, o->role, card)};
    if (!o->is_heavy)
        g->options.quantise_to = DT_F32;
    g->options.has_bytes &= o->is_heavy && o->role == MODEL_DENOISER;

    const model_loras *loras = o->role == MODEL_AUTOENCODER ? NULL : o->model->composed[card].set;
    if (loras) {
        g->patches = loras->composed.patches;
        p->run.lora_tensors = loras->composed.tensors;
        p->run.lora_tensor_count = loras->composed.tensor_count;
    }
}

gesso_status task_add_program(task *t, program_options options, program **result, gesso_error *err)
{
    if (!(*result = find_same_program(t, &options))) {
        TRY(job_add_program(t->job, result, err));
        start_program(t, &options, *result);
    }
    return job_link(&t->job->built, &t->programs, *result, err);
}

const char *task_stage(const task *t, const char *usual)
{
    return t->node->stage ? t->node->stage : usual;
}

bool task_may_spend(task *t, int64_t host_bytes)
{
    gesso_job *job = t->job;
    bool may = !job->is_frugal && host_bytes <= (job->budget.host_bytes - job_host_base_bytes(job)) / 2;
    job->has_spent |= may;
    return may;
}

/* ---- In `run` ---- */

void task_give_nothing(task *t)
{
    t->is_absent = true;
    if (t->output.bytes > 0)
        memset(t->output.data, 0, (size_t)t->output.bytes);
}

bool value_is_absent(const value *v)
{
    return v->maker->is_absent;
}

gesso_status task_start(task *t, program *p, gesso_error *err)
{
    TRY(opened_model_check_files(p->model, file_check_unchanged, err));
    pthread_mutex_lock(&p->device->turn);
    gesso_status status = run_start(&p->run, &t->job->watch, err);
    if (status != GESSO_OK)
        pthread_mutex_unlock(&p->device->turn);
    return status;
}

gesso_status task_finish(task *t, program *p, gesso_error *err)
{
    gesso_status status = run_finish(&p->run, &t->job->watch, err);
    pthread_mutex_unlock(&p->device->turn);
    if (status == GESSO_BAD_RESULT)
        err_prefix(err, "the %s %s failed",
                   p->model->kind == OPENED_UPSCALER ? "upscaler"
                   : p->model->kind == OPENED_VISION ? p->model->vision.title
                                                     : model_role_name((int)p->role),
                   ckpt_path(p->file));
    return status;
}

gesso_status task_execute(task *t, program *p, gesso_error *err)
{
    TRY(task_start(t, p, err));
    return task_finish(t, p, err);
}

pool *task_threads(const task *t)
{
    return t->job->runtime->pool;
}

pool *task_crew(const task *t)
{
    return t->job->runtime->crew;
}

uint64_t task_seed_offset(const task *t)
{
    return t->job->seed_offset + (uint64_t)t->lane->picture;
}

int task_picture_index(const task *t)
{
    return t->job->options.batch_count > 1 && t->repeats ? t->lane->picture : -1;
}

void task_start_steps(task *t)
{
    t->lane->step_start = os_seconds();
}

int task_time_step(task *t)
{
    job_lane *lane = t->lane;
    lane->step_seconds[lane->steps_done] = os_seconds() - lane->step_start;
    return ++lane->steps_done;
}

void task_end_step(task *t)
{
    task_start_steps(t);
    lane_report(t->lane, t->lane->steps_done + t->lane->steps_skipped);
}

void task_relieve(task *t, const program *p)
{
    if (t->job->is_measured || t->lane->steps_done == 0)
        return;
    pthread_mutex_lock(&p->device->turn);
    atomic_fetch_add(&t->job->figures.given_back_bytes, run_relieve(p->run.device));
    pthread_mutex_unlock(&p->device->turn);
}

void task_count_reuse(task *t)
{
    t->lane->passes_reused++;
}

void task_preview(task *t, const gesso_image *image, int step)
{
    gesso_job *job = t->job;
    pthread_mutex_lock(&job->callback_turn);
    job->options.on_preview(image, step, job->options.user);
    pthread_mutex_unlock(&job->callback_turn);
}

void task_show(task *t, const char *stage, void *data, int64_t rows, int64_t cols, dtype type)
{
    if (t->job->observer)
        t->job->observer(t->job->observer_user, stage, data, rows, cols, type);
}
