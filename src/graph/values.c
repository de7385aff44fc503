/* The builder's scopes, tensors, buffers and views. */
#include "graph/internal.h"

#include <stdarg.h>
#include <stdio.h>

g_scope g_in(g_scope s, const char *format, ...)
{
    size_t length = strlen(s.path);
    va_list args;
    va_start(args, format);
    vsnprintf(s.path + length, sizeof s.path - length - 1, format, args);
    va_end(args);
    length = strlen(s.path);
    s.path[length] = '.';
    s.path[length + 1] = 0;
    return s;
}

bool g_ok(g_scope s)
{
    return s.g->error.status == GESSO_OK;
}

dtype g_compute(g_scope s)
{
    return s.g->options.compute;
}

void g_fail(g_scope s, const char *format, ...)
{
    if (!g_ok(s))
        return;
    char text[sizeof s.g->error.message];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    err_set(&s.g->error, GESSO_BAD_FILE, "%s: %s", ckpt_path(s.src->file), text);
}

void g_misfit(g_scope s, const ckpt_tensor *a, const ckpt_tensor *b)
{
    if (a && b && a != b)
        g_fail(s, "tensor %s does not fit tensor %s", source_describe(a).text, source_describe(b).text);
    else if (a || b)
        g_fail(s, "tensor %s does not fit the model", source_describe(a ? a : b).text);
    else
        g_fail(s, "the shapes of the tensors under '%s' do not fit together", s.path);
}

typedef struct full_name {
    char text[SOURCE_NAME_BYTES / 2];
} full_name;

static full_name join(const g_scope *s, const char *name, const char *member)
{
    full_name full;
    snprintf(full.text, sizeof full.text, "%s%s%s%s", s->path, name, *member ? "." : "", member);
    return full;
}

bool g_has(g_scope s, const char *name)
{
    return source_find(s.src, join(&s, name, "").text) != NULL;
}

const ckpt_tensor *g_layer_tensor(g_scope s, const char *layer, const char *member)
{
    full_name name = join(&s, layer, member);
    const ckpt_tensor *t = source_find(s.src, name.text);
    if (!t) {
        char spelled[SOURCE_NAME_BYTES];
        source_spell(s.src, name.text, spelled);
        g_fail(s, "tensor '%s' is missing", spelled);
    } else if (t->refusal) {
        g_fail(s, "tensor '%s' %s", t->name, t->refusal);
    } else if (t->count == 0) {
        g_misfit(s, t, NULL);
    }
    return g_ok(s) ? t : NULL;
}

const ckpt_tensor *g_tensor(g_scope s, const char *name)
{
    return g_layer_tensor(s, name, "");
}

int g_blocks(g_scope s, const char *list)
{
    int64_t count = source_count(s.src, join(&s, list, "").text);
    if (count == 0 || count > G_MAX_BLOCKS) {
        char spelled[SOURCE_NAME_BYTES];
        source_spell(s.src, join(&s, list, "N").text, spelled);
        g_fail(s, "the tensors '%s' make %lld blocks, where 1 to %d are needed", spelled, (long long)count,
               G_MAX_BLOCKS);
    }
    return g_ok(s) ? (int)count : 1;
}

static int64_t width_of(g_scope s, const ckpt_tensor *t, int64_t width)
{
    if (width < 1 || width > G_MAX_WIDTH)
        g_misfit(s, t, NULL);
    return g_ok(s) ? width : 1;
}

int64_t g_length(g_scope s, const char *name)
{
    const ckpt_tensor *t = g_tensor(s, name);
    return t ? width_of(s, t, t->count) : 1;
}

int64_t g_outs(g_scope s, const char *layer)
{
    const ckpt_tensor *t = g_layer_tensor(s, layer, "weight");
    return t ? width_of(s, t, t->rank >= 2 ? t->shape[0] : 0) : 1;
}

int64_t g_ins(g_scope s, const char *layer)
{
    const ckpt_tensor *t = g_layer_tensor(s, layer, "weight");
    return t ? width_of(s, t, t->rank >= 2 ? t->shape[1] : 0) : 1;
}

int g_head_dim(g_scope s, const char *norm_weight, int multiple)
{
    int64_t length = g_length(s, norm_weight);
    s.g->head_origin = g_tensor(s, norm_weight);
    if (length % multiple != 0 || length > 512)
        g_misfit(s, s.g->head_origin, NULL);
    return g_ok(s) ? (int)length : multiple;
}

static g_value add(g_scope s, graph_buffer buffer, dtype type)
{
    buffer.weight_number = s.g->weight_count;
    s.g->weight_count += buffer.role == ROLE_WEIGHT;
    buffer.bytes = dt_bytes(type, buffer.rows * buffer.cols);
    int index = graph_add_buffer(s.g, buffer);
    if (index < 0)
        return (g_value){0};
    return (g_value){index, type, 0, buffer.rows, buffer.cols, buffer.cols, buffer.weight.tensor};
}

g_value g_weight(g_scope s, graph_weight w)
{
    return add(s, (graph_buffer){.role = ROLE_WEIGHT, .rows = w.rows, .cols = w.cols, .weight = w}, w.type);
}

graph_weight g_changed(const graph *g, graph_weight w)
{
    for (size_t i = 0; i < g->changes.count && !w.change; i++) {
        if (g->changes.items[i].tensor == w.tensor) {
            w.change = g->changes.items[i].change;
            w.change_strength = g->changes.strength;
        }
    }
    return w;
}

const graph_patch *g_use(g_scope s, const char *layer, const char *member, graph_use use)
{
    if (s.g->watcher.on_use && g_ok(s)) {
        full_name name = join(&s, layer, member);
        use.src = s.src;
        use.name = name.text;
        s.g->watcher.on_use(s.g->watcher.user, &use);
    }
    for (size_t i = 0; i < s.g->patches.count; i++)
        if (s.g->patches.items[i].tensor == use.tensor)
            return &s.g->patches.items[i];
    return NULL;
}

g_value g_vector_of(g_scope s, const char *layer, const char *member, graph_form form, g_value like)
{
    const ckpt_tensor *t = g_layer_tensor(s, layer, member);
    if (!t)
        return (g_value){0};
    if (like.rows > 0 && t->count != like.cols)
        g_misfit(s, t, like.origin);
    const graph_patch *patch = g_use(s, layer, member, (graph_use){.tensor = t});
    graph_weight w =
        g_changed(s.g, (graph_weight){t, 0, 1, width_of(s, t, t->count), form, DT_F32, .is_vector = true});
    w.tensor = patch ? patch->replacement : t;
    return g_weight(s, w);
}

g_value g_vector(g_scope s, const char *name, g_value like)
{
    return g_vector_of(s, name, "", FORM_VALUES, like);
}

g_value g_input(g_scope s, const char *name, int64_t rows, int64_t cols)
{
    return add(s, (graph_buffer){.role = ROLE_INPUT, .rows = rows, .cols = cols, .name = name}, DT_F32);
}

g_value g_output(g_scope s, const char *name, int64_t rows, int64_t cols)
{
    return add(s, (graph_buffer){.role = ROLE_OUTPUT, .rows = rows, .cols = cols, .name = name}, DT_F32);
}

g_value g_buffer(g_scope s, dtype type, int64_t rows, int64_t cols)
{
    return add(s, (graph_buffer){.role = ROLE_WORK, .rows = rows, .cols = cols}, type);
}

g_value g_table(g_scope s, int64_t rows, int64_t cols, float **values)
{
    *values = NULL;
    g_value v = add(s, (graph_buffer){.role = ROLE_TABLE, .rows = rows, .cols = cols}, DT_F32);
    if (!g_ok(s))
        return v;
    *values = s.g->buffers[v.buffer].table = mem_alloc(s.g->heap, (size_t)(rows * cols), sizeof(float));
    if (!*values)
        (void)err_no_memory(&s.g->error);
    return v;
}

g_value g_scalar(g_scope s, float value)
{
    float *values;
    g_value table = g_table(s, 1, 1, &values);
    if (values)
        *values = value;
    return table;
}

g_value g_sized_by(g_scope s, const char *layer, g_value v)
{
    v.origin = g_layer_tensor(s, layer, "weight");
    return v;
}

g_value g_rows(g_scope s, g_value v, int64_t first, int64_t count)
{
    if (first < 0 || count < 1 || first + count > v.rows)
        g_misfit(s, v.origin, NULL);
    v.first += first * v.stride;
    v.rows = count;
    return g_ok(s) ? v : (g_value){0};
}

g_value g_cols(g_scope s, g_value v, int64_t first, int64_t count)
{
    if (first < 0 || count < 1 || first + count > v.cols)
        g_misfit(s, v.origin, NULL);
    v.first += first;
    v.cols = count;
    return g_ok(s) ? v : (g_value){0};
}

g_value g_reshape(g_scope s, g_value v, int64_t cols)
{
    if (cols < 1 || v.rows * v.cols % cols != 0)
        g_misfit(s, v.origin, NULL);
    if (!g_ok(s))
        return (g_value){0};
    v.rows = v.rows * v.cols / cols;
    v.cols = v.stride = cols;
    return v;
}

g_value g_piece(g_scope s, g_value v, int index, int pieces)
{
    if (v.cols % pieces != 0)
        g_misfit(s, v.origin, NULL);
    return g_cols(s, v, index * (v.cols / pieces), v.cols / pieces);
}
