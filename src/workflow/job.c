/* A job's life, and how its nodes become tasks. */
#include "workflow/job.h"

#include "base/options.h"

/* ---- Filling a task's state from its node's arguments ---- */

static void store_number(void *member, parameter_type type, double number)
{
    if (type == PARAMETER_REAL)
        *(float *)member = (float)number;
    else if (type == PARAMETER_SWITCH)
        *(bool *)member = number != 0;
    else if (type == PARAMETER_WHOLE || type == PARAMETER_CHOICE)
        *(int *)member = (int)number;
}

static gesso_status store_value(task *t, void *member, const node_argument *a, gesso_error *err)
{
    const value *v = &t->lane->by_node[a->given.value.id - 1]->output;
    DIGEST_ADD(&t->output.key, v->key);
    if (a->parameter->type == PARAMETER_VALUE) {
        *(const value **)member = v;
    } else {
        value_list *list = member;
        if (!list->items)
            list->items = mem_arena_alloc(&t->job->memory, t->node->argument_count, sizeof(const value *));
        if (!list->items)
            return err_no_memory(err);
        list->items[list->count++] = v;
    }
    return task_read(t, v, err);
}

static gesso_status store_argument(task *t, const node_argument *a, gesso_error *err)
{
    void *member = (char *)t->state + a->parameter->offset;
    const gesso_argument *given = &a->given;
    digest *key = &t->output.key;
    digest_add(key, given->name, strlen(given->name));
    switch (a->parameter->type) {
    case PARAMETER_VALUE:
    case PARAMETER_VALUES: return store_value(t, member, a, err);
    case PARAMETER_TEXT:
        *(const char **)member = given->text;
        digest_add(key, given->text, strlen(given->text));
        break;
    case PARAMETER_SEED:
        *(uint64_t *)member = given->seed;
        DIGEST_ADD(key, given->seed);
        break;
    case PARAMETER_NUMBERS:
        *(number_list *)member = (number_list){given->numbers, given->count};
        digest_add(key, given->numbers, given->count * sizeof *given->numbers);
        break;
    default: store_number(member, a->parameter->type, given->number); DIGEST_ADD(key, given->number);
    }
    return GESSO_OK;
}

static gesso_status add_task(job_lane *lane, const node *n, bool repeats, gesso_error *err)
{
    gesso_job *job = lane->job;
    const node_kind *kind = n->kind;
    task *t = mem_arena_alloc(&job->memory, 1, sizeof *t);
    void *state = t ? mem_arena_alloc(&job->memory, kind->state_bytes, 1) : NULL;
    if (!state)
        return err_no_memory(err);
    *t = (task){job,
                n,
                lane,
                job->task_count,
                state,
                .is_kept = workflow_keeps(job->workflow, n),
                .repeats = repeats,
                .may_be_absent = kind->may_be_absent};
    t->output = (value){.type = n->type, .maker = t, .key = n->payload_key, .frames = 1};
    job->tasks[job->task_count++] = lane->by_node[n->id - 1] = t;

    digest_add(&t->output.key, kind->name, strlen(kind->name));
    for (const node_parameter *p = kind->parameters; p && p->name; p++)
        store_number((char *)state + p->offset, p->type, p->usual);
    for (size_t i = 0; i < n->argument_count; i++)
        TRY(store_argument(t, &n->arguments[i], err));
    gesso_status status = kind->infer(t, state, err);
    if (status != GESSO_OK)
        workflow_blame(job->workflow, n, err);
    return status;
}

/* ---- Which nodes become tasks ---- */

typedef struct node_marks {
    bool is_used, repeats;
} node_marks;

static void mark_nodes(const gesso_workflow *w, node_marks *marks)
{
    for (size_t i = w->count; i-- > 0;) {
        const node *n = w->nodes[i];
        marks[i].is_used |= workflow_keeps(w, n) || (n->kind->has_effect && !w->only_value.id);
        for (size_t k = 0; marks[i].is_used && k < n->argument_count; k++)
            if (n->arguments[k].given.value.id)
                marks[n->arguments[k].given.value.id - 1].is_used = true;
    }
    for (size_t i = 0; i < w->count; i++) {
        const node *n = w->nodes[i];
        marks[i].repeats = n->kind->describe != NULL;
        for (size_t k = 0; k < n->argument_count; k++)
            if (n->arguments[k].given.value.id)
                marks[i].repeats |= marks[n->arguments[k].given.value.id - 1].repeats;
    }
}

static gesso_status add_tasks(job_lane *lane, const node_marks *marks, bool repeating, gesso_error *err)
{
    for (size_t i = 0; i < lane->job->node_count; i++)
        if (marks[i].is_used && marks[i].repeats == repeating)
            TRY(add_task(lane, lane->job->workflow->nodes[i], repeating, err));
    return GESSO_OK;
}

static gesso_status start_lanes(gesso_job *job, gesso_error *err)
{
    job->lane_count = MAX(MIN(job->options.batch_count, job->runtime->card_count), 1);
    for (int i = 0; i < job->lane_count; i++) {
        job->lanes[i] =
            (job_lane){job, i, .by_node = mem_arena_alloc(&job->memory, job->node_count, sizeof(task *))};
        if (!job->lanes[i].by_node)
            return err_no_memory(err);
    }
    job->tasks = mem_arena_alloc(&job->memory, job->node_count * (size_t)job->lane_count, sizeof(task *));
    return job->tasks ? GESSO_OK : err_no_memory(err);
}

static gesso_status fill_lane(job_lane *lane, const node_marks *marks, gesso_error *err)
{
    gesso_job *job = lane->job;
    size_t first = job->task_count, steps = 0;
    for (size_t i = 0; i < job->shared_count; i++)
        lane->by_node[job->tasks[i]->node->id - 1] = job->tasks[i];
    TRY(add_tasks(lane, marks, true, err));
    for (size_t i = first; i < job->task_count; i++)
        steps += (size_t)job->tasks[i]->steps;
    lane->step_seconds = mem_arena_alloc(&job->memory, steps, sizeof *lane->step_seconds);
    return lane->step_seconds ? GESSO_OK : err_no_memory(err);
}

static gesso_status infer(gesso_job *job, gesso_error *err)
{
    node_marks *marks = mem_arena_alloc(&job->memory, job->node_count, sizeof *marks);
    if (!marks)
        return err_no_memory(err);
    mark_nodes(job->workflow, marks);
    TRY(start_lanes(job, err));
    TRY(add_tasks(&job->lanes[0], marks, false, err));
    job->shared_count = job->task_count;
    for (int i = 0; i < job->lane_count; i++)
        TRY(fill_lane(&job->lanes[i], marks, err));
    if (job->task_count == 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the workflow keeps no value and saves nothing");
    return GESSO_OK;
}

static gesso_status find_pictures(gesso_job *job, gesso_error *err)
{
    for (size_t i = 0; i < job->task_count; i++) {
        const node *n = job->tasks[i]->node;
        if (!n->kept_as || n->type != VALUE_PICTURE)
            continue;
        if (!job->first_picture || n->kept_as < job->first_picture->kept_as)
            job->first_picture = n;
        if (!job->last_picture || n->kept_as > job->last_picture->kept_as)
            job->last_picture = n;
    }
    const value *picture =
        job->first_picture ? &job->lanes[0].by_node[job->first_picture->id - 1]->output : NULL;
    if (picture && job->size_multiple == 0)
        job->size = value_size(picture);
    job_show_results(job, NULL);

    image_encoder *encoder = NULL;
    if (job->options.output_format)
        TRY(image_find_encoder(job->options.output_format, &encoder, err));
    if (picture && encoder)
        job_will_encode(job, picture, encoder, 0);
    job->options.output_format = NULL; /* the text is the caller's */
    return GESSO_OK;
}

gesso_status job_check_first_files(const gesso_job *job, size_t node_count, gesso_error *err)
{
    for (size_t i = 0; i < node_count; i++)
        if (job->workflow->nodes[i]->model)
            TRY(opened_model_check_files(job->workflow->nodes[i]->model, file_check_unchanged, err));
    return GESSO_OK;
}

static gesso_status start(gesso_job *job, const gesso_job_options *options, gesso_error *err)
{
    if (options && !options_take(&job->options, sizeof job->options, options))
        return err_fail(err, GESSO_BAD_ARGUMENT, "the options' `size` is not set to their sizeof");
    if (job->options.batch_count < 0 || job->options.batch_count > JOB_MAX_BATCH)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the batch has %d pictures, but it must have from 1 to %d",
                        job->options.batch_count, JOB_MAX_BATCH);
    job->options.batch_count = MAX(job->options.batch_count, 1);
    TRY(job_check_files(job, err));
    const size_t nodes = job->workflow->only_value.id ? 0 : job->node_count; /* the whole job comes later */
    for (size_t i = 0; i < nodes; i++)
        if (job->workflow->nodes[i]->model)
            loras_outdate(job->workflow->nodes[i]->model);
    TRY(infer(job, err));
    for (size_t i = 0; i < nodes; i++)
        if (job->workflow->nodes[i]->model)
            loras_close_idle(job->workflow->nodes[i]->model);
    TRY(find_pictures(job, err));
    job_place(job);
    job->charged_bytes = job->memory.bytes + job->task_bytes;
    job->runtime->host.held_bytes += job->charged_bytes;
    return GESSO_OK;
}

gesso_status job_create(gesso_workflow *w, const gesso_job_options *options, gesso_job **result,
                        gesso_error *err)
{
    *result = NULL;
    TRY(gesso_workflow_check(w, err));
    gesso_job *job = mem_alloc(&w->runtime->heap, 1, sizeof *job);
    if (!job)
        return err_no_memory(err);
    job->runtime = w->runtime;
    job->workflow = w;
    job->cancel_flag = &job->cancelled;
    job->node_count = w->count;
    job->memory.heap = job->built.heap = &w->runtime->heap;
    pthread_mutex_init(&job->callback_turn, NULL);
    w->references++;
    gesso_status status = start(job, options, err);
    if (status == GESSO_OK)
        *result = job;
    else
        gesso_job_destroy(job);
    return status;
}

void gesso_job_destroy(gesso_job *job)
{
    if (!job)
        return;
    job_clear_programs(job);
    job_free_host_memory(job);
    for (size_t i = 0; i < job->task_count; i++)
        if (job->tasks[i]->node->kind->clear)
            job->tasks[i]->node->kind->clear(job->tasks[i]->state);
    for (const task_link *link = job->lora_sets; link; link = link->next)
        loras_release(link->item);
    job->runtime->host.held_bytes -= job->charged_bytes;
    gesso_workflow_destroy(job->workflow);
    pthread_mutex_destroy(&job->callback_turn);
    mem_free(job->encoded);
    mem_free(job->programs);
    mem_free(job->spans);
    mem_arena_clear(&job->memory);
    mem_free(job);
}

void gesso_job_set_seed(gesso_job *job, uint64_t seed)
{
    job->seed_offset = seed - job->first_seed;
}

void gesso_job_cancel(gesso_job *job)
{
    if (job)
        atomic_store(&job->cancelled, 1);
}
