/* What include/gesso_workflow.h promises, and failures in every kind of node. */
#include "base/str.h"
#include "engine/workshop.h"

#include <stdio.h>

static gesso_error err;

static gesso_job *run(gesso_workflow *w, const gesso_job_options *options)
{
    gesso_job *job;
    assert_ok(gesso_job_plan(w, options, &job, &err), err);
    assert_ok(gesso_job_run(job, &err), err);
    return job;
}

static digest finish(gesso_job *job)
{
    digest d = workshop_digest(gesso_job_image(job));
    gesso_job_destroy(job);
    return d;
}

/* A text and an empty latent of 16 x 16 for the first model. */
typedef struct start {
    gesso_workflow *w;
    gesso_value model, text, empty;
} start;

static start start_in(workshop *shop)
{
    start s;
    assert_ok(gesso_workflow_create(shop->runtime, &s.w, &err), err);
    s.model = gesso_workflow_model(s.w, shop->models[0]);
    s.text = ADD(s.w, "text", {"model", .value = s.model}, {"text", .text = "a red circle"});
    s.empty =
        ADD(s.w, "empty", {"model", .value = s.model}, {"width", .number = 16}, {"height", .number = 16});
    return s;
}

#define SAMPLE(s, kind, ...)                                                         \
    ADD((s).w, kind, {"model", .value = (s).model}, {"positive", .value = (s).text}, \
        {"cfg_scale", .number = 1}, __VA_ARGS__)

static digest picture_of(start s, gesso_value latent)
{
    gesso_workflow_keep(s.w, ADD(s.w, "decode", {"latent", .value = latent}));
    gesso_job *job = run(s.w, NULL);
    gesso_workflow_destroy(s.w);
    return finish(job);
}

static void a_request_is_a_workflow(void **state)
{
    (void)state;
    workshop shop = workshop_usual();
    workshop_open(&shop);
    gesso_request request;
    gesso_engine *engine = workshop_engine(&shop, 0, &request);
    gesso_job *job;
    assert_ok(gesso_job_create(engine, &request, &job, &err), err);
    gesso_engine_close(engine); /* the job keeps what it needs */
    assert_ok(gesso_job_run(job, &err), err);
    const start s = start_in(&shop);
    const gesso_value latent =
        SAMPLE(s, "sample", {"latent", .value = s.empty}, {"steps", .number = 2}, {"seed", .seed = 42});
    assert_true(digest_equals(finish(job), picture_of(s, latent)));
    workshop_close(&shop);
}

static void stopping_and_resuming_changes_no_bit_with_any_sampler(void **state)
{
    (void)state;
    workshop shop = workshop_usual();
    workshop_open(&shop);
    for (int i = 0; gesso_list_name(GESSO_LIST_SAMPLERS, i); i++) {
        digest pictures[4];
        const double stops[] = {NAN, 0, 0.6, 1};
        for (size_t k = 0; k < COUNT(stops); k++) {
            const start s = start_in(&shop);
            const gesso_value negative = ADD(s.w, "text", {"model", .value = s.model}, {"text", .text = "b"});
            gesso_value latent = SAMPLE(s, "sample", {"latent", .value = s.empty}, {"steps", .number = 5},
                                        {"negative", .value = negative}, {"stop_at", .number = stops[k]},
                                        {"sampler", .text = gesso_list_name(GESSO_LIST_SAMPLERS, i)});
            if (k > 0)
                latent = SAMPLE(s, "resume", {"latent", .value = latent}, {"negative", .value = negative});
            pictures[k] = picture_of(s, latent);
            if (!digest_equals(pictures[k], pictures[0]))
                fail_msg("%s, stopped at %g", gesso_list_name(GESSO_LIST_SAMPLERS, i), stops[k]);
        }
    }
    workshop_close(&shop);
}

static void a_latent_goes_out_and_comes_in(void **state)
{
    (void)state;
    workshop shop = workshop_usual();
    workshop_open(&shop);
    const start s = start_in(&shop), again = start_in(&shop);
    const gesso_value latent = SAMPLE(s, "sample", {"latent", .value = s.empty}, {"steps", .number = 2});
    gesso_job *job;
    gesso_result result;
    gesso_workflow_keep(s.w, latent);
    assert_ok(gesso_job_plan(s.w, NULL, &job, &err), err);
    assert_int_equal(gesso_job_result(job, latent, &result, NULL), GESSO_BAD_ARGUMENT);
    assert_ok(gesso_job_run(job, &err), err);
    assert_int_equal(gesso_job_result(job, s.text, &result, NULL), GESSO_BAD_ARGUMENT);
    assert_ok(gesso_job_result(job, latent, &result, &err), err);
    assert_true(result.channels == 16 && result.frames == 1 && result.height == 2 && result.width == 2);
    const gesso_value given = gesso_workflow_latent(again.w, again.model, 16, 2, 2, result.values);
    gesso_job_destroy(job);
    assert_true(digest_equals(picture_of(again, given), picture_of(s, latent)));
    workshop_close(&shop);
}

static void assert_refused(start s, gesso_value kept, const char *words)
{
    gesso_job *job;
    gesso_workflow_keep(s.w, kept);
    assert_int_not_equal(gesso_job_plan(s.w, NULL, &job, &err), GESSO_OK);
    assert_null(job);
    if (!strstr(err.message, words))
        fail_msg("'%s' lacks '%s'", err.message, words);
    gesso_workflow_destroy(s.w);
}

#define REFUSED(kept, words)             \
    do {                                 \
        const start s = start_in(&shop); \
        assert_refused(s, kept, words);  \
    } while (0)

static void mistakes_are_named_before_any_work(void **state)
{
    (void)state;
    workshop shop = workshop_usual();
    workshop_open(&shop);
    const float nan_values[64] = {NAN};
    REFUSED(ADD(s.w, "blur", {0}), "there is no kind of node 'blur'");
    REFUSED(ADD(s.w, "decode", {0}), "node 4 (decode): it needs the argument latent");
    REFUSED(ADD(s.w, "decode", {"latent", .value = s.text}),
            "latent takes the type latent, but node 2 (text)");
    REFUSED(ADD(s.w, "decode", {"latent", .value = {99}}), "the workflow has no value 99");
    REFUSED(ADD(s.w, "decode", {"latent", .value = s.empty}, {"label", .text = "mine"}),
            "mine: the latent is empty");
    REFUSED(SAMPLE(s, "sample", {"latent", .value = s.empty}, {"stpes", .number = 2}),
            "no parameter 'stpes'");
    REFUSED(SAMPLE(s, "sample", {"latent", .value = s.empty}, {"steps", .number = 2.5}),
            "a whole number from 1");
    REFUSED(SAMPLE(s, "sample", {"latent", .value = s.empty}, {"seed", .number = 7}),
            "seed takes a seed, not a number");
    REFUSED(SAMPLE(s, "sample", {"latent", .value = s.empty}, {"cfg_scale", .number = 2}),
            "cfg_scale is given twice");
    REFUSED(SAMPLE(s, "sample", {"latent", .value = s.empty}, {"strength", .number = 0.5}), "not empty");
    REFUSED(SAMPLE(s, "sample", {"latent", .value = s.empty}, {"sampler", .text = "euler_cfg_pp"}),
            "argument negative");
    REFUSED(SAMPLE(s, "sample", {"latent", .value = s.empty}, {"references", .value = s.empty}),
            "takes no reference");
    REFUSED(SAMPLE(s, "resume", {"latent", .value = s.empty}), "no sampler has stopped");
    REFUSED(ADD(s.w, "sample", {"model", .value = gesso_workflow_model(s.w, shop.models[1])},
                {"positive", .value = s.text}, {"latent", .value = s.empty}, {"cfg_scale", .number = 1}),
            "encoded for another model");
    REFUSED(ADD(s.w, "sample", {"model", .value = s.model}, {"latent", .value = s.empty},
                {"cfg_scale", .number = 1},
                {"positive", .value = ADD(s.w, "during", {"conditioning", .value = s.text},
                                          {"steps", .text = "1-3,5-"})}),
            "step 4 has 0 positive texts");
    REFUSED(ADD(s.w, "during", {"conditioning", .value = s.text}, {"steps", .text = "3-1"}), "not '3-1'");
    REFUSED(ADD(s.w, "encode", {"model", .value = s.model},
                {"picture", .value = workshop_picture(s.w, 9, 8, 3, 1)}),
            "multiples of 8");
    REFUSED(ADD(s.w, "encode", {"model", .value = s.model},
                {"picture", .value = workshop_picture(s.w, 8, 8, 4, 1)}),
            "has alpha");
    REFUSED(ADD(s.w, "save", {"picture", .value = workshop_picture(s.w, 8, 8, 3, 1)},
                {"path", .text = "absent/a.png"}),
            "absent/a.png");
    REFUSED(gesso_workflow_latent(s.w, s.model, 16, 2, 2, nan_values), "not finite");
    REFUSED(gesso_workflow_latent(s.w, s.model, 4, 2, 2, nan_values + 1), "has 16 channels");
    assert_int_equal(shop.gpus[0].uploads, 0);
    workshop_close(&shop);
}

/* ---- The cache of results ---- */

static int steps_of(const gesso_job *job)
{
    return job->lanes[0].steps_done;
}

static digest everything_afresh(const char *second_prompt, uint64_t seed)
{
    workshop shop = workshop_usual();
    gesso_job *job;
    workshop_open(&shop);
    gesso_workflow *w = workshop_everything(&shop, second_prompt);
    assert_ok(gesso_job_plan(w, NULL, &job, &err), err);
    gesso_job_set_seed(job, seed);
    assert_ok(gesso_job_run(job, &err), err);
    gesso_workflow_destroy(w);
    digest d = finish(job);
    workshop_close(&shop);
    return d;
}

static void unchanged_nodes_come_from_the_cache(void **state)
{
    (void)state;
    const struct {
        const char *second_prompt;
        uint64_t seed;
        int steps, cached;
    } turns[] = {{"e", 0, 3, 0},
                 {"a red circle on snow", 0, 1, 2},
                 {"a red circle on snow", 0, 1, 3},
                 {"a red circle on snow", 5, 3, 7}};
    workshop shop = workshop_usual();
    workshop_open(&shop);
    for (size_t i = 0; i < COUNT(turns); i++) {
        gesso_workflow *w = workshop_everything(&shop, turns[i].second_prompt);
        gesso_job *job;
        assert_ok(gesso_job_plan(w, NULL, &job, &err), err);
        gesso_workflow_destroy(w);
        gesso_job_set_seed(job, turns[i].seed);
        assert_ok(gesso_job_run(job, &err), err);
        assert_int_equal(steps_of(job), turns[i].steps);
        assert_int_equal(job->figures.cached_nodes, turns[i].cached);
        assert_true(digest_equals(finish(job), everything_afresh(turns[i].second_prompt, turns[i].seed)));
    }
    assert_false(digest_equals(everything_afresh("e", 0), everything_afresh("a red circle on snow", 0)));
    assert_false(digest_equals(everything_afresh("a red circle on snow", 0),
                               everything_afresh("a red circle on snow", 5)));
    workshop_close(&shop);
}

static void the_cache_is_bounded(void **state)
{
    (void)state;
    workshop shop = workshop_usual();
    workshop_open(&shop);
    int64_t full_bytes = 0;
    for (int i = 0; i < 2 * RESULTS_MOST; i++) {
        char text[] = {(char)('a' + i / 16), ' ', (char)('a' + i % 16), '\0'};
        const start s = start_in(&shop);
        gesso_workflow_keep(s.w, ADD(s.w, "text", {"model", .value = s.model}, {"text", .text = text}));
        gesso_job_destroy(run(s.w, NULL));
        gesso_workflow_destroy(s.w);
        full_bytes = i < RESULTS_MOST ? shop.runtime->results.bytes : full_bytes;
    }
    assert_true(full_bytes > 0 && shop.runtime->results.bytes < full_bytes * 3 / 2);
    workshop_close(&shop);
}

/* ---- Failures ---- */

static void ignore_preview(const gesso_image *preview, int step, void *user)
{
    (void)preview, (void)step, (void)user;
}

static const gesso_job_options with_previews = {sizeof with_previews, .on_preview = ignore_preview};

static gesso_status draw_everything(workshop *shop, uint8_t pixels[20 * 12 * 3])
{
    gesso_workflow *w = workshop_everything(shop, "e");
    gesso_job *job = NULL;
    gesso_status status = w ? gesso_job_plan(w, &with_previews, &job, &shop->err) : shop->err.status;
    if (status == GESSO_OK)
        status = gesso_job_run(job, &shop->err);
    if (status == GESSO_OK)
        memcpy(pixels, gesso_job_image(job)->pixels, (size_t)20 * 12 * 3);
    else
        assert_true(shop->err.status == status && *shop->err.message &&
                    (!job || !gesso_job_image(job)->pixels));
    gesso_job_destroy(job);
    gesso_workflow_destroy(w);
    return status;
}

static void assert_documented(const json_t *kind_or_parameter)
{
    static char manual[1 << 16];
    char quoted[64];
    FILE *file = fopen("docs/workflows.md", "r");
    assert_true(file && fread(manual, 1, sizeof manual - 1, file) > 0 && fclose(file) == 0);
    snprintf(quoted, sizeof quoted, "`%s`", json_string_value(json_object_get(kind_or_parameter, "name")));
    if (!strstr(manual, quoted))
        fail_msg("add %s to docs/workflows.md", quoted);
}

static void that_workflow_and_the_manual_have_every_kind(void **state)
{
    (void)state;
    workshop shop = workshop_usual();
    workshop_open(&shop);
    gesso_workflow *w = workshop_everything(&shop, "e");
    gesso_job *job = run(w, NULL);
    char *text;
    assert_ok(gesso_node_kinds(&text, &err), err);
    json_t *listing = json_loads(text, 0, NULL), *kinds = json_object_get(listing, "kinds");
    assert_true(json_array_size(kinds) > 0);
    for (size_t i = 0; i < json_array_size(kinds); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(kinds, i), "name"));
        size_t at = 0;
        while (at < job->task_count && strcmp(job->tasks[at]->node->kind->name, name) != 0)
            at++;
        if (at == job->task_count && !str_is_listed("control, depth, detect, detected_mask",
                                                    name)) /* those are in tests/control/faults.c */
            fail_msg("add the node %s to workshop_everything", name);
        const json_t *parameters = json_object_get(json_array_get(kinds, i), "parameters");
        assert_documented(json_array_get(kinds, i));
        for (size_t k = 0; k < json_array_size(parameters); k++)
            assert_documented(json_array_get(parameters, k));
    }
    json_decref(listing);
    gesso_free(text);
    gesso_job_destroy(job);
    gesso_workflow_destroy(w);
    workshop_close(&shop);
}

/* A refused reservation may lead to a plan with other cuts, which rounds otherwise. */
static void assert_near(const uint8_t *a, const uint8_t *b)
{
    for (int i = 0; i < 20 * 12 * 3; i++)
        assert_true(abs(a[i] - b[i]) <= 2);
}

/* Fails the nth allocation, or call to the device, of a job that finds the runtime's caches empty. Returns
 * whether the job came that far. */
static bool survives(bool of_device, long long nth, const uint8_t *expected, int *errors)
{
    uint8_t actual[20 * 12 * 3];
    workshop shop = workshop_usual();
    workshop_open(&shop);
    mem_heap *heap = &shop.runtime->heap;
    long long *fail_at = of_device ? &shop.gpus[0].fail_at : &heap->fail_at;
    shop.gpus[0].failure = (fake_failure)(nth % FAKE_FAILURES);
    *fail_at = nth + (of_device ? shop.gpus[0].calls : heap->requests);
    gesso_status status = draw_everything(&shop, actual);
    bool reached = (of_device ? shop.gpus[0].calls : heap->requests) >= *fail_at;
    *fail_at = 0;
    if (status == GESSO_OK)
        assert_near(actual, expected);
    else
        assert_true(status == GESSO_NO_MEMORY || (of_device && status == GESSO_DEVICE_ERROR));
    *errors += status != GESSO_OK;
    assert_ok(draw_everything(&shop, actual), shop.err);
    assert_near(actual, expected);
    workshop_close(&shop);
    return reached;
}

/* A device's calls come in long runs of one kind, so every seventh meets each program many times. */
static void any_allocation_or_call_may_fail(void **state)
{
    (void)state;
    uint8_t expected[20 * 12 * 3];
    workshop shop = workshop_usual();
    workshop_open(&shop);
    assert_ok(draw_everything(&shop, expected), shop.err);
    workshop_close(&shop);
    for (int of_device = 0; of_device < 2; of_device++) {
        int errors = 0;
        long long nth = 1;
        while (survives(of_device, nth, expected, &errors))
            nth += of_device ? 7 : 1;
        print_message("%lld %s, %d errors\n", nth, of_device ? "calls" : "allocations", errors);
        assert_true(errors > 100);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_a_workflow),
        cmocka_unit_test(stopping_and_resuming_changes_no_bit_with_any_sampler),
        cmocka_unit_test(a_latent_goes_out_and_comes_in),
        cmocka_unit_test(mistakes_are_named_before_any_work),
        cmocka_unit_test(unchanged_nodes_come_from_the_cache),
        cmocka_unit_test(the_cache_is_bounded),
        cmocka_unit_test(that_workflow_and_the_manual_have_every_kind),
        cmocka_unit_test(any_allocation_or_call_may_fail),
    };
    return cmocka_run_group_tests(tests, workshop_write_files, workshop_remove_files);
}
