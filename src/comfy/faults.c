/* Collects all that is wrong with a graph, in the shape that ComfyUI's clients show. */
#include "comfy/graph.h"

enum { MOST_FAULTY_NODES = 1000 };

#define MISSING "missing_node_type"

static json_t *error_of(const char *type, const char *message, const char *details, json_t *extra)
{
    return json_pack("{ss so so so}", "type", type, "message", json_text(message), "details",
                     json_text(details), "extra_info", extra);
}

void faults_add(comfy_faults *f, const comfy_node *n, const char *type, const char *input_name,
                const gesso_error *why)
{
    if (f->status == GESSO_OK)
        f->status = why->status == GESSO_OK ? GESSO_BAD_ARGUMENT : why->status;
    if (!n || strcmp(type, MISSING) == 0)
        f->type = type;
    if (json_object_size(f->nodes) >= MOST_FAULTY_NODES)
        return;
    buffer_print(&f->lines, "%s", f->lines.bytes > 0 ? "\n" : "");
    if (n)
        buffer_print(&f->lines, "node %.100s (%.100s): ", n->id, n->class_name);
    if (input_name)
        buffer_print(&f->lines, "%.100s: ", input_name);
    buffer_print(&f->lines, "%s", why->message);
    if (!n)
        return;
    f->nodes = f->nodes ? f->nodes : json_object();
    if (!json_object_get(f->nodes, n->id))
        json_object_set_new(
            f->nodes, n->id,
            json_pack("{s[] s[] ss}", "errors", "dependent_outputs", "class_type", n->class_name));
    json_array_append_new(json_object_get(json_object_get(f->nodes, n->id), "errors"),
                          error_of(type, why->message, input_name ? input_name : "",
                                   json_pack("{ss*}", "input_name", input_name)));
}

static void add_dependents(const comfy_faults *f, const gesso_comfy_graph *g)
{
    for (size_t i = 0; i < g->order_count; i++) {
        json_t *list = json_object_get(json_object_get(f->nodes, g->order[i]->id), "dependent_outputs");
        for (size_t bit = 0; list && bit < MIN(g->output_count, 64); bit++)
            if (g->order[i]->dependents >> bit & 1)
                json_array_append_new(list, json_string(g->outputs[bit]->id));
    }
}

gesso_status faults_finish(comfy_faults *f, const gesso_comfy_graph *g, char **refusal, gesso_error *err)
{
    if (refusal)
        *refusal = NULL;
    if (f->status == GESSO_OK)
        return GESSO_OK;
    char *lines = buffer_take_text(&f->lines);
    const char *words = lines ? lines : "out of host memory";
    err_set(err, f->status, "%s", words);
    if (g)
        add_dependents(f, g);
    if (refusal) {
        json_t *whole =
            error_of(f->type ? f->type : "prompt_outputs_failed_validation",
                     f->nodes ? "The graph cannot be run" : words, f->nodes ? words : "", json_object());
        (void)json_finish(json_pack("{so so}", "error", whole, "node_errors",
                                    f->nodes ? json_incref(f->nodes) : json_object()),
                          refusal, NULL);
    }
    json_decref(f->nodes);
    mem_free(lines);
    return f->status;
}
