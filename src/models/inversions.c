/* Textual inversions: files of trained token vectors, which a prompt calls by name. */
#include "base/file.h"
#include "models/family.h"

#include <ctype.h>
#include <math.h>

static const char *const extensions[] = {".safetensors", ".pt", ".bin", ".ckpt", ".gguf"};

static void warn(const model_text *text, const gesso_error *message)
{
    if (text->warn)
        text->warn(message->message, text->user);
}

/* The length of the file's name without its extension, or 0 if it is not a weight file's. */
static size_t stem_bytes(const char *path)
{
    const char *name = file_base_name(path);
    for (size_t i = 0; i < COUNT(extensions); i++)
        if (util_ends_with(name, extensions[i]))
            return strlen(name) - strlen(extensions[i]);
    return 0;
}

/* Front ends name a folder whether or not it is there. */
gesso_status inversions_list(const model_text *text, inversions *list, gesso_error *err)
{
    if (!text->inversions)
        return GESSO_OK;
    if (file_kind_of(text->inversions) != FILE_FOLDER) {
        gesso_error note;
        err_set(&note, GESSO_OK, "%s is not a folder, so there are no textual inversions", text->inversions);
        if (!text->is_negative)
            warn(text, &note);
        return GESSO_OK;
    }
    size_t count;
    TRY(file_list(&list->arena, text->inversions, &list->paths, &count, err));
    for (size_t i = 0; i < count; i++)
        if (stem_bytes(list->paths[i]) > 0)
            list->paths[list->count++] = list->paths[i];
    return GESSO_OK;
}

/* ---- Names ---- */

static bool is_in_word(char c)
{
    return (unsigned char)c >= 0x80 || c == '_' || isalnum((unsigned char)c);
}

/* The longest name that the text starts with, in any case and as a whole word; or NULL. */
static const char **find_name(const inversions *list, const char *text, size_t bytes)
{
    const char **found = NULL;
    for (const char **path = list->paths; path && path < list->paths + list->count; path++) {
        if (!*path)
            continue;
        const char *name = file_base_name(*path);
        size_t same = 0;
        while (same < bytes && name[same] &&
               tolower((unsigned char)name[same]) == tolower((unsigned char)text[same]))
            same++;
        size_t length = same > 0 ? stem_bytes(*path) : 0;
        if (length > 0 && same >= length && (length == bytes || !is_in_word(text[length])) &&
            (!found || length > stem_bytes(*found)))
            found = path;
    }
    return found;
}

/* ---- Vectors ---- */

/* Trainers name the tensor as they like, so its width tells which encoder it is for. */
static const ckpt_tensor *find_vectors(const ckpt *file, int64_t width)
{
    for (size_t i = 0; i < ckpt_count(file); i++) {
        const ckpt_tensor *t = ckpt_at(file, i);
        if (!t->refusal && t->count > 0 && t->rank >= 1 && t->rank <= 2 && t->shape[t->rank - 1] == width)
            return t;
    }
    return NULL;
}

static gesso_status read_vector(const ckpt_tensor *t, int64_t row, int64_t width, float *values,
                                gesso_error *err)
{
    TRY(ckpt_read_values(t, row * width, width, values, err));
    for (int64_t i = 0; i < width; i++)
        if (!isfinite(values[i]))
            return err_fail(err, GESSO_BAD_FILE,
                            "%s: tensor '%s' holds NaN or infinity, so the textual inversion is damaged",
                            t->path, t->name);
    return GESSO_OK;
}

/* `*suits` is false, and nothing is added, if the file is for another model. */
static gesso_status add_vectors(const model *m, const ckpt *file, float weight, model_prompt *p, bool *suits,
                                gesso_error *err)
{
    int64_t cols = m->encoded_cols, narrow = clip_width(&m->parts[MODEL_CLIP_L]), wide = cols - narrow;
    const ckpt_tensor *l = find_vectors(file, narrow), *g = wide > 0 ? find_vectors(file, wide) : NULL;
    *suits = l && (wide > 0 ? g != NULL : !ckpt_find(file, "clip_g"));
    if (!*suits)
        return GESSO_OK;
    if (g && g->count / wide != l->count / narrow)
        return err_fail(err, GESSO_BAD_FILE, "%s: tensor %s does not fit tensor %s", ckpt_path(file),
                        source_describe(l).text, source_describe(g).text);
    for (int64_t row = 0; row < l->count / narrow; row++) {
        float *vectors = mem_grow(p->clip.heap, p->vectors, &p->vector_capacity, p->vector_count + 1,
                                  (size_t)cols * sizeof *vectors);
        if (!vectors)
            return err_no_memory(err);
        p->vectors = vectors;
        vectors += (int64_t)p->vector_count * cols;
        TRY(read_vector(l, row, narrow, vectors, err));
        if (g)
            TRY(read_vector(g, row, wide, vectors + narrow, err));
        TRY(text_tokens_add(&p->clip, -1 - (int32_t)p->vector_count++, weight, err));
        TRY(prompt_check_count(&p->clip, err));
    }
    return GESSO_OK;
}

static gesso_status add_file(const model *m, const model_text *text, const char *path, float weight,
                             model_prompt *p, bool *suits, gesso_error *err)
{
    ckpt *file;
    TRY(ckpt_open(p->clip.heap, path, false, &file, err));
    gesso_status status = add_vectors(m, file, weight, p, suits, err);
    ckpt_close(file);
    if (status == GESSO_OK && !*suits) {
        gesso_error note;
        err_set(&note, GESSO_OK, "%s is not a textual inversion for %s, so its name is taken as text", path,
                m->title);
        warn(text, &note);
    }
    return status;
}

static gesso_status add_text(const char *text, size_t bytes, float weight, model_prompt *p, gesso_error *err)
{
    TRY(text_clip_encode(text, bytes, weight, &p->clip, err));
    return prompt_check_count(&p->clip, err);
}

gesso_status inversions_encode(const model *m, const model_text *text, inversions *list, const char *words,
                               size_t bytes, float weight, model_prompt *p, gesso_error *err)
{
    size_t done = 0;
    for (size_t at = 0; at < bytes && list->count > 0; at++) {
        bool starts_word =
            at == 0 || (!is_in_word(words[at - 1]) && ((unsigned char)words[at] & 0xC0) != 0x80);
        const char **path = starts_word ? find_name(list, words + at, bytes - at) : NULL;
        if (!path)
            continue;
        bool suits;
        TRY(add_text(words + done, at - done, weight, p, err));
        TRY(add_file(m, text, *path, weight, p, &suits, err));
        done = suits ? at + stem_bytes(*path) : at;
        if (suits)
            at = done - 1;
        else
            *path = NULL; /* one warning will do */
    }
    return add_text(words + done, bytes - done, weight, p, err);
}
