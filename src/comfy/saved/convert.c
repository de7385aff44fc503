/* Whatever holds a ComfyUI graph, to the API format. */
#include "comfy/saved/editor.h"
#include "gesso_comfy.h"
#include "pictures/image.h"

typedef struct conversion {
    json_t *file;     /* what it holds, or a picture's "prompt" */
    json_t *workflow; /* in the editor's format, or NULL */
    json_t *classes, *sheets, *aliases, *graph;
} conversion;

static gesso_status parse(const void *text, size_t bytes, json_t **value, gesso_error *err)
{
    return json_load_wide("the workflow", text, bytes, value, err);
}

/* ComfyUI's pictures have the graph that ran, and from the editor the workflow too. */
static gesso_status read_picture(conversion *c, const void *data, size_t bytes, gesso_error *err)
{
    mem_heap heap = {0};
    image_graph texts = {{.heap = &heap}, {.heap = &heap}};
    gesso_status status = image_read_graph(data, bytes, &texts, err);
    const byte_buffer *first = texts.prompt.bytes > 0 ? &texts.prompt : &texts.workflow;
    if (status == GESSO_OK && first->bytes == 0)
        status = err_fail(err, GESSO_UNSUPPORTED,
                          "the picture holds no ComfyUI workflow. Editors and web sites often remove it.");
    if (status == GESSO_OK)
        status = parse(first->data, first->bytes, &c->file, err);
    if (status == GESSO_OK && first == &texts.prompt && texts.workflow.bytes > 0)
        (void)parse(texts.workflow.data, texts.workflow.bytes, &c->workflow, NULL); /* it is only passed on */
    mem_free(texts.prompt.data);
    mem_free(texts.workflow.data);
    return status;
}

static bool is_api_format(json_t *value)
{
    const char *id;
    const json_t *node;
    json_object_foreach(value, id, node)
        if (json_object_get(node, "class_type"))
            return true;
    return false;
}

static gesso_status find_graph(conversion *c, gesso_error *err)
{
    if (json_is_array(json_object_get(c->file, "nodes"))) {
        json_decref(c->workflow);
        c->workflow = json_incref(c->file);
        TRY(editor_read_sheets(c->file, c->classes, &c->sheets, err));
        return editor_flatten(c->sheets, &c->graph, &c->aliases, err);
    }
    json_t *graph =
        is_api_format(c->file) ? c->file : json_object_get(c->file, "prompt"); /* as it is posted */
    if (!is_api_format(graph))
        return err_fail(
            err, GESSO_BAD_FILE,
            "the JSON is not a ComfyUI workflow: it has neither \"nodes\" nor nodes with a \"class_type\"");
    c->graph = json_incref(graph);
    return GESSO_OK;
}

static gesso_status convert(conversion *c, const gesso_comfy *comfy, const void *data, size_t bytes,
                            const char *const *changes, uint64_t seed, gesso_error *err)
{
    char *classes;
    TRY(image_has_signature(data, bytes) ? read_picture(c, data, bytes, err)
                                         : parse(data, bytes, &c->file, err));
    TRY(gesso_comfy_object_info(comfy, NULL, true, &classes, err));
    const gesso_status status = parse(classes, strlen(classes), &c->classes, err);
    gesso_free(classes);
    TRY(status);
    TRY(find_graph(c, err));
    if (c->sheets)
        TRY(editor_fill_prompts(c->graph, c->classes, c->aliases, seed, err));
    for (; changes && *changes; changes++) {
        TRY(editor_apply_change(c->graph, c->classes, c->aliases, *changes, err));
        json_decref(c->workflow); /* which would no longer repeat the picture */
        c->workflow = NULL;
    }
    return c->sheets ? editor_fill_file_names(c->graph, err) : GESSO_OK;
}

gesso_status gesso_comfy_convert(const gesso_comfy *comfy, const void *data, size_t bytes,
                                 const char *const *changes, uint64_t seed, char **graph,
                                 char **extra_pnginfo, gesso_error *err)
{
    conversion c = {0};
    gesso_error own;
    char *extra = NULL;
    err = err ? err : &own;
    *graph = NULL;
    gesso_status status = convert(&c, comfy, data, bytes, changes, seed, err);
    if (status == GESSO_OK && extra_pnginfo && c.workflow)
        status = json_finish_exact(json_pack("{s:O}", "workflow", c.workflow), &extra, err);
    if (status == GESSO_OK)
        status = json_finish_exact(json_incref(c.graph), graph, err);
    if (status != GESSO_OK)
        gesso_free(extra);
    if (extra_pnginfo)
        *extra_pnginfo = status == GESSO_OK ? extra : NULL;
    json_t *const held[] = {c.file, c.workflow, c.classes, c.sheets, c.aliases, c.graph};
    for (size_t i = 0; i < COUNT(held); i++)
        json_decref(held[i]);
    return status;
}
