/* Plans and runs a graph, and tells the caller what happens in terms of the graph's nodes. */
#include "workflow/job.h"

#include "base/options.h"
#include "comfy/tensors.h"

#include <stdlib.h>

struct gesso_comfy_job {
    comfy_call call;
    gesso_comfy_job_options options;
    gesso_job *job;
    bool has_effect; /* or else the graph only shows text, and its one task is there as a job needs one */

    /* ---- While it runs. The arrays have an item for each of the graph's nodes ---- */
    bool *is_computed;
    const char **cached_ids;
    bool has_begun;
    const task *current;
    int steps_before; /* of the samplers before the current task */
};

static const comfy_node *owner_of(const gesso_comfy_job *j, const task *t)
{
    return j->call.owners[t->node->id - 1];
}

static size_t place_of(const gesso_comfy_job *j, const comfy_node *n)
{
    return (size_t)(n - j->call.graph->nodes);
}

/* ---- Events ---- */

static int compare_digests(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(digest));
}

static bool is_cached(const gesso_comfy_job *j, const comfy_node *n)
{
    const gesso_comfy *comfy = j->call.graph->comfy;
    return !j->is_computed[place_of(j, n)] && comfy->signature_count > 0 &&
           bsearch(&n->signature, comfy->signatures, comfy->signature_count, sizeof(digest), compare_digests);
}

static void announce(gesso_comfy_job *j, const comfy_node *n)
{
    if (j->options.on_executing)
        j->options.on_executing(n->id, j->options.user);
}

/* Once the last of an output node's files is saved. */
static void deliver(const gesso_comfy_job *j, const comfy_node *n)
{
    const comfy_showing *showing = &j->call.showings[place_of(j, n)];
    char *text = showing->output && showing->unsaved == 0 && j->options.on_executed
                     ? json_dumps(showing->output, 0)
                     : NULL;
    if (text)
        j->options.on_executed(n->id, text, j->options.user);
    free(text);
}

static void finish_task(gesso_comfy_job *j)
{
    if (j->current && j->current->node->kind->has_effect)
        deliver(j, owner_of(j, j->current));
    j->steps_before += j->current ? j->current->steps : 0;
}

/* Which tasks the cache spares is known once the job is reserved. The nodes that then have none left, such as
 * loaders, count as executed before all others. */
static void begin(gesso_comfy_job *j)
{
    const gesso_comfy_graph *g = j->call.graph;
    j->has_begun = true;
    for (size_t i = 0; j->has_effect && i < j->job->task_count; i++)
        j->is_computed[place_of(j, owner_of(j, j->job->tasks[i]))] |= task_is_computed(j->job->tasks[i]);
    size_t count = 0;
    for (size_t i = 0; i < g->order_count; i++)
        if (is_cached(j, g->order[i]))
            j->cached_ids[count++] = g->order[i]->id;
    if (j->options.on_cached)
        j->options.on_cached(j->cached_ids, count, j->options.user);
    for (size_t i = 0; i < g->order_count; i++) {
        if (j->is_computed[place_of(j, g->order[i])])
            continue;
        if (!is_cached(j, g->order[i]))
            announce(j, g->order[i]);
        deliver(j, g->order[i]);
    }
}

static void on_task(const task *t, void *user)
{
    gesso_comfy_job *j = user;
    finish_task(j);
    if (!j->current || owner_of(j, j->current) != owner_of(j, t))
        announce(j, owner_of(j, t));
    j->current = t;
    j->call.node = owner_of(j, t);
}

static void on_progress(const gesso_progress *p, void *user)
{
    gesso_comfy_job *j = user;
    if (!j->has_begun)
        begin(j);
    if (j->options.on_progress)
        j->options.on_progress(p, j->options.user);
    if (p->stage == GESSO_STAGE_SAMPLE && p->done > 0 && j->options.on_step)
        j->options.on_step(j->call.node->id, p->done - j->steps_before, j->current->steps, j->options.user);
}

static void on_preview(const gesso_image *preview, int step, void *user)
{
    (void)step;
    const gesso_comfy_job *j = user;
    j->options.on_preview(j->call.node->id, preview, j->options.user);
}

static void on_warning(const char *message, void *user)
{
    comfy_warn(&((const gesso_comfy_job *)user)->call, "%s", message);
}

/* ---- Planning ---- */

static const comfy_node *last_sampler(const comfy_call *c)
{
    const comfy_node *found = c->graph->outputs[0];
    for (size_t i = 0; i < c->workflow->count; i++)
        if (c->workflow->nodes[i]->kind->describe)
            found = c->owners[i];
    return found;
}

static gesso_status plan_job(gesso_comfy_job *j, gesso_error *err)
{
    comfy_call *c = &j->call;
    TRY(comfy_compile(c, err));
    j->is_computed = comfy_alloc(c, c->graph->count, sizeof *j->is_computed);
    j->cached_ids = comfy_alloc(c, c->graph->count, sizeof *j->cached_ids);
    c->node = c->graph->outputs[0];
    for (size_t i = 0; i < c->workflow->count; i++)
        j->has_effect |= c->workflow->nodes[i]->kind->has_effect;
    if (!j->has_effect)
        gesso_workflow_keep(c->workflow, comfy_filled(c, (comfy_tensor){{0}, 1, 1, 1, 1}, COMFY_ZEROS).value);
    const gesso_job_options options = {sizeof options, .on_progress = on_progress,
                                       .on_preview = j->options.on_preview ? on_preview : NULL,
                                       .on_warning = on_warning, .user = j};
    const gesso_status status = gesso_job_plan(c->workflow, &options, &j->job, err);
    if (status != GESSO_OK)
        c->node = c->workflow->blamed.id ? c->owners[c->workflow->blamed.id - 1] : last_sampler(c);
    return status;
}

static gesso_status refuse(const gesso_comfy_graph *g, const comfy_node *n, const gesso_error *why,
                           char **refusal, gesso_error *err)
{
    comfy_faults faults = {.lines.heap = &(mem_heap){0}};
    if (why->status != GESSO_OK)
        faults_add(&faults, n, why->status == GESSO_NO_MEMORY ? "out_of_memory" : "custom_validation_failed",
                   NULL, why);
    return faults_finish(&faults, g, refusal, err);
}

/* On failure `*culprit` is the node at fault, or NULL. */
static gesso_status create(const gesso_comfy_graph *g, comfy_stock *stock,
                           const gesso_comfy_job_options *options, gesso_comfy_job **result,
                           const comfy_node **culprit, gesso_error *err)
{
    gesso_comfy_job *j = mem_alloc(&(mem_heap){0}, 1, sizeof *j);
    if (!j)
        return err_no_memory(err);
    j->call.graph = g;
    j->call.options = &j->options;
    j->call.stock = stock;
    const gesso_status status =
        options && !options_take(&j->options, sizeof j->options, options)
            ? err_fail(err, GESSO_BAD_ARGUMENT, "the options' `size` is not set to their sizeof")
            : plan_job(j, err);
    *culprit = j->call.node;
    if (status == GESSO_OK)
        *result = j;
    else
        gesso_comfy_job_destroy(j);
    return status;
}

gesso_status gesso_comfy_plan(const gesso_comfy_graph *g, const gesso_comfy_job_options *options,
                              gesso_comfy_job **job, char **refusal, gesso_error *err)
{
    gesso_comfy *comfy = g->comfy;
    const comfy_node *culprit = NULL;
    gesso_error why;
    *job = NULL;
    stock_trim(&comfy->stock, STOCK_KEPT_MODELS);
    if (session_start(comfy, &why) == GESSO_OK &&
        create(g, &comfy->stock, options, job, &culprit, &why) == GESSO_OK)
        why.status = GESSO_OK;
    return refuse(g, culprit, &why, refusal, err);
}

/* One at a time, as each may read pictures and compose LoRAs. */
gesso_status gesso_comfy_rehearse(const gesso_comfy_graph *g, char **refusal, gesso_error *err)
{
    gesso_comfy *comfy = g->comfy;
    gesso_comfy_job *job = NULL;
    const comfy_node *culprit = NULL;
    comfy_stock stock;
    gesso_error why;
    bool knows_memory;
    pthread_mutex_lock(&comfy->rehearsal_turn);
    gesso_status status = session_open_stand_in(comfy, &stock, &knows_memory, &why);
    if (status == GESSO_OK)
        status = create(g, &stock, NULL, &job, &culprit, &why);
    gesso_comfy_job_destroy(job);
    stock_trim(&stock, 0);
    gesso_runtime_close(stock.runtime);
    pthread_mutex_unlock(&comfy->rehearsal_turn);
    why.status = status == GESSO_NO_MEMORY && !knows_memory ? GESSO_OK : status;
    return refuse(g, culprit, &why, refusal, err);
}

void gesso_comfy_job_destroy(gesso_comfy_job *job)
{
    if (!job)
        return;
    gesso_job_destroy(job->job);
    comfy_call_clear(&job->call);
    mem_free(job);
}

gesso_job *gesso_comfy_job_plan(const gesso_comfy_job *job)
{
    return job->job;
}

/* ---- Running ---- */

static void remember_nodes(const gesso_comfy_graph *g)
{
    gesso_comfy *comfy = g->comfy;
    mem_free(comfy->signatures);
    comfy->signatures = mem_alloc(&comfy->heap, g->order_count, sizeof(digest));
    comfy->signature_count = comfy->signatures ? g->order_count : 0;
    for (size_t i = 0; i < comfy->signature_count; i++)
        comfy->signatures[i] = g->order[i]->signature;
    if (comfy->signatures)
        qsort(comfy->signatures, comfy->signature_count, sizeof(digest), compare_digests);
}

gesso_status gesso_comfy_run(gesso_comfy_job *job, gesso_error *err)
{
    if (job->has_begun)
        return err_fail(err, GESSO_BAD_ARGUMENT, "this job has run. Plan its graph again.");
    job->job->on_task = job->has_effect ? on_task : NULL;
    TRY(saving_recall(&job->call, job->job, err));
    TRY(gesso_job_run(job->job, err));
    finish_task(job);
    remember_nodes(job->call.graph);
    return GESSO_OK;
}

void gesso_comfy_failed_node(const gesso_comfy_job *job, const char **node_id, const char **class_name)
{
    *node_id = job->call.node->id;
    *class_name = job->call.node->class_name;
}
