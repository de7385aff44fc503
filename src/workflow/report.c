/* A job's settings and figures as JSON. docs/library.md lists the members. */
#include "workflow/job.h"

static const job_lane *shown_lane(const gesso_job *job)
{
    return job->finished ? job->finished : job->lanes;
}

/* The first sampler's settings stand at the top. The last that starts anew after it is the hires pass,
 * unless it is a detailer's. */
static json_t *describe_samplers(const gesso_job *job)
{
    json_t *samplers = json_array(), *hires = json_null();
    for (size_t i = 0; i < job->node_count; i++) {
        const task *t = shown_lane(job)->by_node[i];
        if (!t || !task_is_sampler(t))
            continue;
        const size_t index = json_array_size(samplers);
        json_push(&samplers, t->node->kind->describe(t, t->state));
        if (index > 0 && !t->may_be_absent &&
            json_is_false(json_object_get(json_array_get(samplers, index), "resumes")))
            hires = json_array_get(samplers, index);
    }
    json_t *report =
        samplers ? json_pack("{sO so sb}", "hires", hires, "samplers", samplers, "rescued", job->is_rescued)
                 : NULL;
    if (report && json_array_size(samplers) > 0 &&
        json_object_update(report, json_array_get(samplers, 0)) != 0) {
        json_decref(report);
        return NULL;
    }
    json_object_del(report, "resumes");
    return report;
}

static json_t *describe_guards(const gesso_job *job)
{
    int retries = 0, rounded = 0, widened = 0, rounding_retries = 0;
    for (size_t i = 0; i < job->program_count; i++) {
        const program *p = job_program(job, i);
        if (!p->maker || (p->maker->repeats && p->maker->lane != shown_lane(job)))
            continue;
        retries += p->run.retries;
        rounded += p->run.rounding.rounded_count;
        widened += p->run.rounding.widened_count;
        rounding_retries += p->run.rounding.retries;
    }
    return json_pack("{si si si si}", "overflow_retries", retries, "matrices_in_8_bits", rounded,
                     "matrices_widened", widened, "rounding_retries", rounding_retries);
}

static json_t *describe_memory(const gesso_job *job)
{
    const struct job_figures *f = &job->figures;
    return json_pack("{sI sI sI sI sI sI sI sI si}", "planned_device_bytes",
                     (json_int_t)job->layouts[job_main_device(job)].planned_bytes, "planned_host_bytes",
                     (json_int_t)job->planned_host_bytes, "peak_device_bytes", (json_int_t)f->peak_bytes,
                     "largest_buffer_bytes", (json_int_t)f->largest_buffer_bytes, "streamed_bytes_per_step",
                     (json_int_t)f->streamed_bytes, "uploaded_bytes", (json_int_t)f->uploaded_bytes,
                     "given_back_bytes", (json_int_t)atomic_load(&f->given_back_bytes),
                     "allocations_while_sampling", (json_int_t)f->allocations_while_sampling, "cached_nodes",
                     f->cached_nodes);
}

static json_t *describe_times(const gesso_job *job)
{
    const job_lane *lane = shown_lane(job);
    const double *stages = lane->stage_seconds;
    json_t *steps = json_array();
    for (int i = 0; i < lane->steps_done; i++)
        json_push(&steps, json_real(lane->step_seconds[i]));
    return json_pack("{si so sf sf sf sf sf}", "passes_reused", lane->passes_reused, "step_seconds", steps,
                     "load_seconds", stages[GESSO_STAGE_LOAD], "encode_seconds", stages[GESSO_STAGE_ENCODE],
                     "sample_seconds", stages[GESSO_STAGE_SAMPLE], "decode_seconds",
                     stages[GESSO_STAGE_DECODE], "total_seconds",
                     stages[0] + stages[1] + stages[2] + stages[3]);
}

json_t *job_report(const gesso_job *job)
{
    json_t *report = describe_samplers(job);
    if (json_object_update_new(report, describe_memory(job)) == 0 &&
        json_object_update_new(report, describe_guards(job)) == 0 &&
        json_object_update_new(report, describe_times(job)) == 0)
        return report;
    json_decref(report);
    return NULL;
}

gesso_status gesso_job_report(const gesso_job *job, char **json, gesso_error *err)
{
    return json_finish(job_report(job), json, err);
}
