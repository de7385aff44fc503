/* gesso run --workflow and gesso plan --workflow: a graph of ComfyUI's, from a file or a picture. */
#include "cli/commands.h"

#include "base/file.h"
#include "base/str.h"
#include "base/system.h"
#include "cli/output.h"
#include "common/comfy_folders.h"
#include "common/display.h"
#include "common/log.h"
#include "common/signals.h"

#include <stdlib.h>

enum { MOST_FILE_BYTES = 1 << 30 };

typedef struct workflow_run {
    const app_options *options;
    mem_arena memory;
    comfy_folders folders;
    gesso_comfy *session;
    char *text, *extra_pnginfo, *refusal;
    json_t *nodes;
    gesso_comfy_graph *graph;
    gesso_comfy_job *job;
    display d;
    bool saves_previews; /* as the graph saves nothing else */
    json_t *result;      /* {files, outputs} */
} workflow_run;

/* ---- Reading ---- */

static gesso_status open_session(workflow_run *r, gesso_error *err)
{
    const app_options *o = r->options;
    TRY(comfy_folders_find(o, &r->memory, &r->folders, err));
    if (!r->folders.input)
        r->folders.input =
            file_base_name(o->workflow) == o->workflow ? "." : file_beside(&r->memory, o->workflow, "");
    r->folders.temp = r->folders.output = o->output_folder && *o->output_folder ? o->output_folder : ".";
    const gesso_engine_options engine = settings_for_engine(&o->settings);
    return comfy_folders_open(o, &r->folders, (gesso_comfy_options){.engine = &engine}, &r->session, err);
}

static gesso_status convert(workflow_run *r, gesso_error *err)
{
    const app_options *o = r->options;
    char *data;
    size_t bytes;
    const char *changes[COUNT(o->changes.items) + 1] = {0};
    memcpy(changes, o->changes.items, (size_t)o->changes.count * sizeof *changes);
    uint64_t seed = 0;
    (void)os_random(&seed, sizeof seed);
    TRY(file_read_whole(&r->memory, o->workflow, MOST_FILE_BYTES, &data, &bytes, err));
    if (gesso_comfy_convert(r->session, data, bytes, changes, seed, &r->text, &r->extra_pnginfo, err) !=
        GESSO_OK)
        return err_blame(err, "%.1000s", o->workflow);
    return json_load_wide("the workflow", r->text, strlen(r->text), &r->nodes, err);
}

/* A message has room for a few faults, and a workflow from elsewhere may lack dozens of things. */
static gesso_status explain_refusal(const workflow_run *r, gesso_error *err)
{
    json_t *refusal = r->refusal ? json_loads(r->refusal, 0, NULL) : NULL, *node;
    const json_t *fault;
    const char *id;
    size_t count = 0;
    json_object_foreach(json_object_get(refusal, "node_errors"), id, node)
        for (size_t i = 0; (fault = json_item_at(node, "errors", i)) != NULL; i++, count++)
            log_line(LOG_ERROR, "node %s (%s): %s%s%s", id, json_string_at(node, "class_type"),
                     json_string_at(fault, "message"), *json_string_at(fault, "details") ? ": " : "",
                     json_string_at(fault, "details"));
    if (refusal && r->options->json)
        output_print_json(stdout, refusal, true);
    json_decref(refusal);
    if (count > 0)
        err_set(err, err->status, "the workflow cannot run, for the reason%s above.%s", count > 1 ? "s" : "",
                r->options->models_folder ? "" : " --models-dir names a ComfyUI folder with its models.");
    return err->status;
}

/* ---- Running ---- */

static void on_progress(const gesso_progress *p, void *user)
{
    display_follow(&((workflow_run *)user)->d, &display_gesso, p);
}

static void on_warning(const char *message, void *user)
{
    (void)user;
    log_line(LOG_WARN, "%s", message);
}

static void on_executed(const char *node, const char *output_json, void *user)
{
    workflow_run *r = user;
    json_t *output = json_loads(output_json, 0, NULL), *text = json_object_get(output, "text");
    json_object_set(json_object_get(r->result, "texts"), node, text);
    for (size_t i = 0; i < json_array_size(text) && json_is_string(json_array_get(text, i)); i++)
        log_line(LOG_INFO, "Node %s: %s", node, json_string_value(json_array_get(text, i)));
    json_decref(output);
}

/* With -o, the first picture has that name and the others count on. */
static gesso_status on_file(const char *node, const char *name, int is_preview, const void *file,
                            size_t bytes, void *user, gesso_error *err)
{
    workflow_run *r = user;
    const app_options *o = r->options;
    char path[PATH_MAX];
    if (is_preview && !r->saves_previews)
        return GESSO_OK;
    if (o->output)
        TRY(output_name(o, r->d.saved, path, err));
    else if (snprintf(path, sizeof path, "%s%s%s", o->output_folder ? r->folders.output : "",
                      o->output_folder ? "/" : "", name) >= PATH_MAX)
        return shelter_refuse(name, strerror(ENAMETOOLONG), err);
    const bool replaces = o->output && r->d.saved == 0 && !file_is_same(path, o->workflow);
    signals_set_writing(true);
    const gesso_status status =
        shelter_save_bytes(file, bytes, replaces ? output_policy(o, path) : SHELTER_NEW_NAME, path, err);
    signals_set_writing(false);
    TRY(status);
    r->d.saved++;
    log_erase_bar();
    log_line(LOG_INFO, "Saved %s (node %s, %.1f s)", path, node, os_seconds() - r->d.run_start);
    json_array_append_new(json_object_get(r->result, "files"), json_text(path));
    return GESSO_OK;
}

static bool saves_pictures(const workflow_run *r)
{
    const char *id;
    for (int i = 0; (id = gesso_comfy_graph_output(r->graph, i)) != NULL; i++)
        if (util_starts_with(json_string_at(json_object_get(r->nodes, id), "class_type"), "Save"))
            return true;
    return false;
}

static gesso_status check_output(const workflow_run *r, gesso_error *err)
{
    const app_options *o = r->options;
    char path[PATH_MAX];
    if (o->output)
        TRY(output_name(o, 0, path, err));
    else
        snprintf(path, sizeof path, "%s/ComfyUI.png", r->folders.output);
    if (strcmp(output_format_of(path), "png") != 0)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "-o: a workflow's pictures are PNG files, which hold the workflow too");
    return output_check_file(o, OUTPUT_PICTURE, o->output ? output_policy(o, path) : SHELTER_NEW_NAME, path,
                             err);
}

static gesso_status plan(workflow_run *r, gesso_error *err)
{
    const gesso_comfy_job_options options = {.size = sizeof options,
                                             .extra_pnginfo = r->extra_pnginfo,
                                             .on_executed = on_executed,
                                             .on_progress = on_progress,
                                             .on_warning = on_warning,
                                             .on_file = on_file,
                                             .user = r};
    TRY(gesso_comfy_read(r->session, r->text, strlen(r->text), NULL, &r->graph, &r->refusal, err));
    return gesso_comfy_plan(r->graph, &options, &r->job, &r->refusal, err);
}

static gesso_status perform(workflow_run *r, gesso_error *err)
{
    const app_options *o = r->options;
    char *text;
    TRY(open_session(r, err));
    TRY(convert(r, err));
    if (o->print_workflow)
        return output_print_json(stdout, r->nodes, true)
                   ? GESSO_OK
                   : shelter_refuse("the standard output", strerror(errno), err);
    if (o->command == APP_RUN)
        TRY(check_output(r, err));
    if (plan(r, err) != GESSO_OK)
        return explain_refusal(r, err);
    if (o->command == APP_PLAN) {
        TRY(gesso_job_explain(gesso_comfy_job_plan(r->job), &text, err));
        TRY(json_take(text, &r->result, err));
        return command_show(o, r->result, command_print_plan, err);
    }
    r->saves_previews = !saves_pictures(r);
    r->result = json_pack("{s:[], s:{}}", "files", "texts");
    signals_watch(gesso_comfy_job_plan(r->job));
    const gesso_status status = signals_check_files(gesso_comfy_run(r->job, err), err);
    signals_watch(NULL);
    log_erase_bar();
    return status == GESSO_OK ? command_show(o, r->result, NULL, err) : status;
}

gesso_status command_workflow(const app_options *o, gesso_error *err)
{
    workflow_run r = {.options = o,
                      .memory = {.heap = &(mem_heap){0}},
                      .d = {.settings = &o->settings, .run_start = os_seconds()}};
    const gesso_status status = perform(&r, err);
    gesso_comfy_job_destroy(r.job);
    gesso_comfy_graph_destroy(r.graph);
    gesso_comfy_close(r.session);
    gesso_free(r.text);
    gesso_free(r.extra_pnginfo);
    gesso_free(r.refusal);
    json_decref(r.nodes);
    json_decref(r.result);
    mem_arena_clear(&r.memory);
    return status;
}

bool command_is_workflow(const char *picture)
{
    gesso_picture *read;
    gesso_comfy *session = NULL;
    mem_arena memory = {.heap = &(mem_heap){0}};
    char *data, *graph = NULL;
    size_t bytes;
    if (gesso_picture_load(picture, GESSO_COLOURS_IGNORED, INT64_MAX, &read, NULL) == GESSO_OK &&
        !read->parameters &&
        file_read_whole(&memory, picture, MOST_FILE_BYTES, &data, &bytes, NULL) == GESSO_OK &&
        gesso_comfy_open(&(gesso_comfy_options){.size = sizeof(gesso_comfy_options)}, &session, NULL) ==
            GESSO_OK)
        (void)gesso_comfy_convert(session, data, bytes, NULL, 0, &graph, NULL, NULL);
    const bool has_graph = graph != NULL;
    gesso_free(graph);
    gesso_comfy_close(session);
    gesso_picture_free(read);
    mem_arena_clear(&memory);
    return has_graph;
}
