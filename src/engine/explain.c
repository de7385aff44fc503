/* A job's memory plan as JSON. docs/library.md lists the members. */
#include "engine/engine.h"
#include "engine/json.h"

typedef struct weight_sums {
    int64_t matrix_bytes, converted_bytes;
} weight_sums;

/* Counts a matrix once, however many of the graph's ops read it. */
static weight_sums sum_weights(const run_program *p)
{
    weight_sums sums = {0};
    for (size_t i = 0; i < p->graph.weight_count; i++) {
        const run_weight *w = &p->device->weights[p->weights[i]];
        size_t first = 0;
        while (p->weights[first] != p->weights[i])
            first++;
        if (first == i && !w->what.is_vector) {
            sums.matrix_bytes += w->bytes;
            sums.converted_bytes += w->what.form != FORM_STORED ? w->bytes : 0;
        }
    }
    return sums;
}

/* `*room_bytes` is what is left for resident matrices, after the programs before this one. */
static json_t *explain_stage(const run_program *p, const char *name, int64_t *room_bytes)
{
    weight_sums sums = sum_weights(p);
    int64_t needed = p->device->be->info.host_memory ? sums.converted_bytes : sums.matrix_bytes;
    int64_t resident = MIN(needed, *room_bytes), largest = 0, spilled = 0;
    double flops = 0;
    *room_bytes -= resident;
    for (size_t i = 0; i < p->plan.span_count; i++)
        largest = MAX(largest, p->plan.spans[i].bytes);
    for (size_t i = 0; i < p->plan.step_count; i++)
        spilled += p->plan.steps[i].spill_span >= 0 ? p->plan.steps[i].bytes : 0;
    for (size_t i = 0; i < p->plan.graph.op_count; i++)
        flops += graph_flops(&p->plan.graph.ops[i].op);
    return json_pack(
        "{ss ss ss sI sf sI sI sI sI sI sI}", "name", name, "device", p->device->be->info.name,
        "compute_type", dt_name(p->graph.options.compute), "ops", (json_int_t)p->plan.graph.op_count, "flops",
        flops, "work_bytes", (json_int_t)p->plan.work_bytes, "largest_tensor_bytes", (json_int_t)largest,
        "weight_bytes", (json_int_t)sums.matrix_bytes, "converted_bytes", (json_int_t)sums.converted_bytes,
        "streamed_bytes", (json_int_t)(needed - resident), "spilled_bytes", (json_int_t)spilled);
}

static json_t *explain_device(run_device *d, const run_layout *l)
{
    const be_info *info = &d->be->info;
    return json_pack("{ss so sI sI sI sI sI sI sI sI sI sI sI}", "name", info->name, "description",
                     json_text(info->description), "total_bytes", (json_int_t)info->total_bytes,
                     "available_bytes", (json_int_t)run_capacity(d), "planned_bytes",
                     (json_int_t)l->planned_bytes, "floor_bytes", (json_int_t)l->floor_bytes,
                     "overhead_bytes", (json_int_t)l->driver_bytes, "work_bytes", (json_int_t)l->work_bytes,
                     "ring_bytes", (json_int_t)l->ring_bytes, "vector_bytes", (json_int_t)l->vector_bytes,
                     "resident_bytes", (json_int_t)(l->planned_bytes - l->floor_bytes), "max_buffer_bytes",
                     (json_int_t)d->block_bytes, "host_bytes", (json_int_t)(l->ports_bytes + l->spill_bytes));
}

gesso_status gesso_job_explain(const gesso_job *job, char **json, gesso_error *err)
{
    static const struct {
        const char *name;
        int program;
    } stages[] = {{"step", PROGRAM_STEP},         {"draft step", PROGRAM_STEP + PASS_DRAFT},
                  {"decode", PROGRAM_DECODE},     {"draft decode", PROGRAM_DECODE + PASS_DRAFT},
                  {"preview", PROGRAM_PREVIEW},   {"draft preview", PROGRAM_PREVIEW + PASS_DRAFT},
                  {"time", PROGRAM_TIME},         {"upscale", PROGRAM_UPSCALE},
                  {"upscaled", PROGRAM_UPSCALED}, {"prefix", PROGRAM_PREFIX},
                  {"prompt", PROGRAM_PROMPT},     {"encode", PROGRAM_ENCODE},
                  {"init", PROGRAM_INIT},         {"reference", PROGRAM_REFERENCE}};
    gesso_engine *e = job->engine;
    *json = NULL;
    if (!job->planned)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the job has no plan now: it gets one when it next runs");

    json_t *devices = json_array(), *list = json_array();
    int64_t room_bytes[MODEL_ROLES] = {0};
    for (size_t i = 0; i < e->device_count; i++) {
        room_bytes[i] = job->layouts[i].planned_bytes - job->layouts[i].floor_bytes;
        json_push(&devices, explain_device(&e->devices[i], &job->layouts[i]));
    }
    for (size_t i = 0; i < COUNT(stages); i++) {
        const run_program *p = &job->programs[stages[i].program];
        if (p->device)
            json_push(&list, explain_stage(p, stages[i].name, &room_bytes[p->device - e->devices]));
    }
    return json_finish(json_pack("{si si sI so so}", "width", job->size.width, "height", job->size.height,
                                 "planned_device_bytes", (json_int_t)job->layouts[0].planned_bytes, "devices",
                                 devices, "stages", list),
                       json, err);
}
