/* Textual inversions: files of trained token vectors, which a prompt calls by name. */
#include "base/file.h"
#include "models/family.h"

#include <ctype.h>
#include <math.h>

#define CALL "embedding:" /* as in ComfyUI */

/* A file's tensors, or those of one name in an adapter. */
typedef struct inversion {
    const ckpt_tensor *tensors;
    size_t count;
} inversion;

bool model_reads_inversions(const model *m)
{
    return !m->family->reader->encoder;
}

static void warn(const model_text *text, const gesso_error *message)
{
    if (text->warn)
        text->warn(message->message, text->user);
}

/* Front ends name a folder whether or not it is there. */
gesso_status inversions_list(const model_text *text, inversions *list, gesso_error *err)
{
    if (!text->inversions)
        return GESSO_OK;
    if (file_kind_of(text->inversions) != FILE_FOLDER && !find_is_list(text->inversions)) {
        gesso_error note;
        err_set(&note, GESSO_OK, "%s is not a folder, so there are no textual inversions", text->inversions);
        if (!text->is_negative)
            warn(text, &note);
        return GESSO_OK;
    }
    return find_all(&list->arena, text->inversions, &list->files, err);
}

/* ---- Names ---- */

static bool is_in_word(char c)
{
    return (unsigned char)c >= 0x80 || c == '_' || isalnum((unsigned char)c);
}

/* Whether the text starts with the name, in any case and as a whole word. */
static bool starts_with_name(const char *text, size_t bytes, const char *name, size_t length)
{
    size_t same = 0;
    while (same < MIN(bytes, length) &&
           tolower((unsigned char)name[same]) == tolower((unsigned char)text[same]))
        same++;
    return length > 0 && same == length && (length == bytes || !is_in_word(text[length]));
}

/* The length of the longest file's name that the text starts with, or 0. */
static size_t match_file(const inversions *list, const char *text, size_t bytes)
{
    size_t longest = 0;
    for (size_t i = 0; i < list->files.count; i++) {
        const char *name = file_base_name(list->files.paths[i]);
        size_t length = find_stem_bytes(name);
        if (length > longest && starts_with_name(text, bytes, name, length))
            longest = length;
    }
    return longest;
}

/* The same among those that adapters bring. */
static size_t match_bundle(const model_text *text, const char *words, size_t bytes, inversion *found)
{
    size_t longest = 0, prefix = strlen(MODEL_BUNDLE_PREFIX);
    for (size_t i = 0; i < text->bundled_count; i++) {
        const ckpt_tensor *t = &text->bundled[i];
        size_t length = strcspn(t->name + prefix, ".");
        if (length > longest && starts_with_name(words, bytes, t->name + prefix, length)) {
            longest = length;
            *found = (inversion){t, 1};
        } else if (longest > 0 && t == found->tensors + found->count && strcmp(t->path, t[-1].path) == 0 &&
                   strncmp(t->name, t[-1].name, prefix + longest + 1) == 0) {
            found->count++;
        }
    }
    return longest;
}

/* ---- Vectors ---- */

/* Trainers name the tensor as they like, so its width tells which encoder it is for. An encoder that the
 * model lacks has the width 0, and gets NULL. */
static const ckpt_tensor *find_vectors(inversion in, int64_t width)
{
    for (const ckpt_tensor *t = in.tensors; t < in.tensors + in.count; t++)
        if (!t->refusal && t->count > 0 && t->rank >= 1 && t->rank <= 2 && t->shape[t->rank - 1] == width)
            return t;
    return NULL;
}

static bool is_for_twins(inversion in)
{
    for (const ckpt_tensor *t = in.tensors; t < in.tensors + in.count; t++)
        if (util_ends_with(t->name, "clip_g"))
            return true;
    return false;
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
static gesso_status add_vectors(const model *m, inversion in, float weight, model_prompt *p, bool *suits,
                                gesso_error *err)
{
    int64_t cols = m->encoded_cols, narrow = clip_width(&m->parts[MODEL_CLIP_L]), wide = cols - narrow;
    const ckpt_tensor *l = find_vectors(in, narrow), *g = find_vectors(in, wide);
    *suits = wide > 0 ? g && (l || narrow == 0) : l && !is_for_twins(in);
    if (!*suits)
        return GESSO_OK;
    if (l && g && g->count / wide != l->count / narrow)
        return err_fail(err, GESSO_BAD_FILE, "%s: tensor %s does not fit tensor %s", l->path,
                        source_describe(l).text, source_describe(g).text);
    int64_t rows = l ? l->count / narrow : g->count / wide;
    for (int64_t row = 0; row < rows; row++) {
        float *vectors = mem_grow(p->clip.heap, p->vectors, &p->vector_capacity, p->vector_count + 1,
                                  (size_t)cols * sizeof *vectors);
        if (!vectors)
            return err_no_memory(err);
        p->vectors = vectors;
        vectors += (int64_t)p->vector_count * cols;
        if (l)
            TRY(read_vector(l, row, narrow, vectors, err));
        if (g)
            TRY(read_vector(g, row, wide, vectors + narrow, err));
        TRY(text_tokens_add(&p->clip, -1 - (int32_t)p->vector_count++, weight, err));
        TRY(prompt_check_count(&p->clip, err));
    }
    return GESSO_OK;
}

static gesso_status add_file(const model *m, const char *path, float weight, model_prompt *p, bool *suits,
                             gesso_error *err)
{
    ckpt *file;
    TRY(ckpt_open(p->clip.heap, path, false, &file, err));
    *suits = false;
    gesso_status status = GESSO_OK;
    if (ckpt_count(file) > 0)
        status = add_vectors(m, (inversion){ckpt_at(file, 0), ckpt_count(file)}, weight, p, suits, err);
    ckpt_close(file);
    return status;
}

/* ---- Prompts. Each function sets `*used` to the bytes of `words` that became vectors ---- */

typedef struct encoding {
    const model *m;
    const model_text *text;
    inversions *list;
    float weight;
    model_prompt *p;
} encoding;

static gesso_status find_path(inversions *list, const char *name, size_t bytes, const char **path,
                              gesso_error *err)
{
    name = mem_arena_strndup(&list->arena, name, bytes);
    return name ? find_among(&list->files, name, path, err) : err_no_memory(err);
}

/* So that one warning will do. */
static void forget(find_list *files, const char *path)
{
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++)
        if (files->paths[i] != path)
            files->paths[kept++] = files->paths[i];
    files->count = kept;
}

/* A name by itself, as in A1111. It may be meant as a word, so one that does not suit stays a word. */
static gesso_status add_named(const encoding *e, const char *words, size_t bytes, size_t *used,
                              gesso_error *err)
{
    inversion bundle = {0};
    size_t in_file = match_file(e->list, words, bytes),
           in_bundle = match_bundle(e->text, words, bytes, &bundle);
    const char *path = NULL;
    bool suits = false;
    if (in_file >= in_bundle)
        TRY(find_path(e->list, words, in_file, &path, err));
    if (path)
        TRY(add_file(e->m, path, e->weight, e->p, &suits, err));
    *used = suits ? in_file : 0;
    if (!suits && in_bundle > 0) {
        TRY(add_vectors(e->m, bundle, e->weight, e->p, &suits, err));
        *used = suits ? in_bundle : 0;
    }
    if (suits)
        return GESSO_OK;
    gesso_error note;
    err_set(&note, GESSO_OK, "%s is not a textual inversion for %s, so its name is taken as text",
            path            ? path
            : in_bundle > 0 ? bundle.tensors->name
                            : "it",
            e->m->title);
    warn(e->text, &note);
    forget(&e->list->files, path);
    return GESSO_OK;
}

/* After embedding: comes a name, perhaps with subfolders and an extension, up to a blank or a comma. */
static gesso_status add_called(const encoding *e, const char *words, size_t bytes, size_t *used,
                               gesso_error *err)
{
    const char *name = words + strlen(CALL), *path;
    size_t length = 0, room = bytes - strlen(CALL);
    while (length < room && name[length] != ',' && !isspace((unsigned char)name[length]))
        length++;
    TRY(find_path(e->list, name, length, &path, err));
    inversion bundle = {0};
    size_t in_file = path ? 0 : match_file(e->list, name, room); /* one with a blank, or before a full stop */
    size_t in_bundle = path ? 0 : match_bundle(e->text, name, room, &bundle);
    if (in_file > 0 && in_file >= in_bundle)
        TRY(find_path(e->list, name, in_file, &path, err));
    if (!path && in_bundle == 0 && e->text->has_comfy_syntax) {
        gesso_error note;
        err_set(&note, GESSO_OK, "there is no textual inversion '%.*s', so it is left out of the prompt",
                (int)MIN(length, 200), name);
        warn(e->text, &note);
        *used = strlen(CALL) + length;
        return GESSO_OK;
    }
    if (!path && in_bundle == 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "there is no textual inversion '%.*s'%s%s",
                        (int)MIN(length, 200), name,
                        e->text->inversions ? " in " : ". Name its folder with `inversions`.",
                        !e->text->inversions                ? ""
                        : find_is_list(e->text->inversions) ? "the folders of embeddings"
                                                            : e->text->inversions);
    bool suits;
    TRY(path ? add_file(e->m, path, e->weight, e->p, &suits, err)
             : add_vectors(e->m, bundle, e->weight, e->p, &suits, err));
    if (!suits)
        return err_fail(err, GESSO_BAD_FILE, "%s is not a textual inversion for %s",
                        path ? path : bundle.tensors->name, e->m->title);
    *used = strlen(CALL) + (in_file + in_bundle > 0 ? MAX(in_file, in_bundle) : length);
    return GESSO_OK;
}

static gesso_status add_text(const encoding *e, const char *words, size_t bytes, gesso_error *err)
{
    size_t first = e->p->clip.count;
    TRY(text_clip_encode(words, bytes, e->weight, &e->p->clip, err));
    TRY(prompt_check_count(&e->p->clip, err));
    return clip_keep_together(e->text, e->p, first, err);
}

static bool is_call(const char *words, size_t bytes)
{
    return bytes > strlen(CALL) && memcmp(words, CALL, strlen(CALL)) == 0 &&
           !isspace((unsigned char)words[strlen(CALL)]);
}

gesso_status inversions_encode(const model *m, const model_text *text, inversions *list, const char *words,
                               size_t bytes, float weight, model_prompt *p, gesso_error *err)
{
    const encoding e = {m, text, list, weight, p};
    size_t done = 0;
    for (size_t at = 0; at < bytes; at++) {
        const char *rest = words + at;
        if (at < done || (at > 0 && (is_in_word(rest[-1]) || ((unsigned char)*rest & 0xC0) == 0x80)))
            continue;
        bool calls = text->weights && !text->has_peer_syntax && is_call(rest, bytes - at);
        if (!calls &&
            (text->has_comfy_syntax || (match_file(list, rest, bytes - at) == 0 &&
                                        match_bundle(text, rest, bytes - at, &(inversion){0}) == 0)))
            continue;
        TRY(add_text(&e, words + done, at - done, err));
        size_t used, first = p->clip.count;
        TRY((calls ? add_called : add_named)(&e, rest, bytes - at, &used, err));
        TRY(clip_keep_together(text, p, first, err));
        done = at + used;
    }
    return add_text(&e, words + done, bytes - done, err);
}
