/* An input is a file for --workflow: JSON in ComfyUI's API format or its editor's, or a picture. It is
 * converted, checked and planned, with one picture to load and files that only have the names of models. */
#include <stdlib.h>

#include "base/json.h"
#include "fuzz.h"
#include "gesso_comfy.h"

static gesso_comfy *session;

static void open_session(void)
{
    static const uint8_t pixels[4 * 4 * 3];
    static const gesso_engine_options engine = {
        .size = sizeof engine, .device = "cpu", .threads = 1, .max_host_bytes = 256 << 20};
    const gesso_comfy_options options = {.size = sizeof options,
                                         .engine = &engine,
                                         .models_folder = "models",
                                         .input_folder = "input",
                                         .output_folder = "output",
                                         .temp_folder = "temp"};
    fuzz_save("models/checkpoints/a.safetensors", "", 0);
    fuzz_save("input/a.png", "", 0);
    require(gesso_image_save(&(gesso_image){4, 4, 3, pixels}, "input/a.png", NULL, NULL) == GESSO_OK);
    require(gesso_comfy_open(&options, &session, NULL) == GESSO_OK);
}

/* Takes the refusal. */
static bool is_taken(gesso_status status, char *refusal, const gesso_error *err)
{
    json_t *body = refusal ? json_loads(refusal, 0, NULL) : NULL;
    require(status == GESSO_OK ? !refusal
                               : *err->message && json_at(body, "error.type") &&
                                     json_is_object(json_at(body, "node_errors")));
    json_decref(body);
    gesso_free(refusal);
    return status == GESSO_OK;
}

static bool can_run(const char *text)
{
    gesso_comfy_graph *graph = NULL;
    gesso_error err = {0};
    char *refusal = NULL;
    gesso_status status = gesso_comfy_read(session, text, strlen(text), NULL, &graph, &refusal, &err);
    if (status == GESSO_OK)
        status = gesso_comfy_rehearse(graph, &refusal, &err);
    gesso_comfy_graph_destroy(graph);
    return is_taken(status, refusal, &err);
}

bool fuzz_target(const uint8_t *data, size_t bytes)
{
    static const char *const changes[] = {"1.value=a", NULL};
    if (fuzz_enter_folder())
        open_session();
    gesso_error err = {0};
    char *graph, *workflow, *changed;
    if (gesso_comfy_convert(session, data, bytes, NULL, 0, &graph, &workflow, &err) != GESSO_OK) {
        require(*err.message && err.status != GESSO_NO_MEMORY && !graph && !workflow);
        return false;
    }
    if (gesso_comfy_convert(session, data, bytes, changes, 0, &changed, NULL, &err) == GESSO_OK)
        gesso_free(changed);
    const bool runs = can_run(graph);
    gesso_free(graph);
    gesso_free(workflow);
    return runs;
}
