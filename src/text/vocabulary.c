#include "text/vocabulary.h"

#include <jansson.h>

#include "base/file.h"

enum { MAX_FILE_MIB = 64 };

static gesso_status load(mem_heap *heap, const char *path, json_t **root, gesso_error *err)
{
    file_reader *file;
    TRY(file_open(heap, path, &file, err));
    int64_t bytes = file_bytes(file);
    char *text = bytes <= MAX_FILE_MIB * MIB ? mem_alloc(heap, (size_t)bytes + 1, 1) : NULL;
    gesso_status status =
        text ? file_read(file, 0, bytes, text, err)
        : bytes <= MAX_FILE_MIB * MIB
            ? err_no_memory(err)
            : err_fail(err, GESSO_BAD_FILE, "%s: a tokenizer has at most %d MiB", path, MAX_FILE_MIB);
    json_error_t why;
    if (status == GESSO_OK &&
        !(*root = json_loads(text + (util_starts_with(text, "\xEF\xBB\xBF") ? 3 : 0), 0, &why)))
        status = err_fail(err, GESSO_BAD_FILE, "%s is not a tokenizer.json: line %d: %s", path, why.line,
                          why.text);
    mem_free(text);
    file_close(file);
    return status;
}

/* The letters of a token that is a blank and small letters; else NULL. The file spells a blank U+0120. */
static const char *letters_of(const char *token)
{
    if (!util_starts_with(token, "\xC4\xA0") || !token[2])
        return NULL;
    return token[2 + strspn(token + 2, "abcdefghijklmnopqrstuvwxyz")] ? NULL : token + 2;
}

static gesso_status compare(mem_heap *heap, json_t *vocabulary, bool *same, gesso_error *err)
{
    size_t bytes = 0, words = 0;
    const char *token;
    json_t *id;
    json_object_foreach(vocabulary, token, id)
        bytes += strlen(token);
    char *text = mem_alloc(heap, bytes + 1, 1), *end = text;
    if (!text)
        return err_no_memory(err);
    json_object_foreach(vocabulary, token, id) {
        if (!letters_of(token))
            continue;
        *end++ = ' ';
        memcpy(end, letters_of(token), strlen(letters_of(token)) + 1);
        end += strlen(end);
    }
    text_tokens ours = {.heap = heap};
    gesso_status status = text_qwen_encode(text, (size_t)(end - text), 1, &ours, err);
    *same = ours.count > 0;
    json_object_foreach(vocabulary, token, id) {
        if (*same && letters_of(token))
            *same = words < ours.count && ours.items[words++].id == json_integer_value(id);
    }
    text_tokens_clear(&ours);
    mem_free(text);
    return status;
}

gesso_status text_check_vocabulary(mem_heap *heap, const char *path, gesso_error *err)
{
    json_t *root = NULL;
    bool same = false;
    TRY(load(heap, path, &root, err));
    json_t *vocabulary = json_object_get(json_object_get(root, "model"), "vocab");
    gesso_status status =
        json_object_size(vocabulary) == TEXT_QWEN_PAD ? compare(heap, vocabulary, &same, err) : GESSO_OK;
    json_decref(root);
    if (status != GESSO_OK || same)
        return status;
    return err_fail(
        err, GESSO_UNSUPPORTED,
        "%s does not have Qwen's vocabulary. Leave it out: each model's own tokenizer is built in.", path);
}
