#include "store/triggers.h"

#include "base/file.h"

enum { MOST_TRIGGERS = 32, MOST_TRIGGER_BYTES = 200, MOST_FREQUENT_TAGS = 3, MOST_SIDECAR_BYTES = 8 << 20 };

static bool is_control(const char *at)
{
    const unsigned char c = (unsigned char)*at;
    return c < ' ' || c == 0x7F || (c == 0xC2 && (unsigned char)at[1] < 0xA0);
}

static void add(json_t **list, const char *start, size_t bytes)
{
    size_t kept = 0;
    for (; bytes > 0 && *start == ' '; bytes--)
        start++;
    while (kept < bytes && !is_control(start + kept))
        kept++;
    while (kept > 0 && start[kept - 1] == ' ')
        kept--;
    if (kept == 0 || kept > MOST_TRIGGER_BYTES || json_array_size(*list) == MOST_TRIGGERS)
        return;
    for (size_t i = 0; i < json_array_size(*list); i++) {
        const char *other = json_string_value(json_array_get(*list, i));
        if (strlen(other) == kept && memcmp(other, start, kept) == 0)
            return;
    }
    json_push(list, json_stringn(start, kept));
}

/* `value` is phrases with commas between them, or an array of such. */
static void add_phrases(json_t **list, const json_t *value)
{
    for (size_t i = 0; i < MAX(json_array_size(value), 1); i++) {
        const char *text = json_string_value(json_is_array(value) ? json_array_get(value, i) : value);
        while (text && *text) {
            const size_t bytes = strcspn(text, ",\n");
            add(list, text, bytes);
            text += bytes + (text[bytes] != '\0');
        }
    }
}

/* kohya's trainer counts the tags of each folder of captions. A trigger is in every caption. */
static void add_most_frequent(json_t **list, json_t *counts)
{
    const char *tag;
    json_t *count;
    double most = 0;
    int taken = 0;
    json_object_foreach(counts, tag, count) {
        most = MAX(most, json_number_value(count));
    }
    json_object_foreach(counts, tag, count) {
        if (most > 1 && json_number_value(count) == most && taken++ < MOST_FREQUENT_TAGS)
            add(list, tag, strlen(tag));
    }
}

json_t *triggers_in_header(const json_t *metadata)
{
    json_t *list = json_array(), *folders = NULL;
    add_phrases(&list, json_object_get(metadata, "modelspec.trigger_phrase"));
    add_phrases(&list, json_object_get(metadata, "trigger_words"));
    const char *counted = json_string_at(metadata, "ss_tag_frequency");
    if (json_array_size(list) == 0 && *counted)
        (void)json_load_wide("tags", counted, strlen(counted), &folders, &(gesso_error){0});
    for (void *at = json_object_iter(folders); at; at = json_object_iter_next(folders, at))
        add_most_frequent(&list, json_object_iter_value(at));
    json_decref(folders);
    return list;
}

json_t *triggers_in_sidecar(const char *path)
{
    static const char *const members[] = {"activation text", "trainedWords", "TrainedWords",
                                          "civitai.trainedWords"};
    mem_arena memory = {.heap = &(mem_heap){0}};
    json_t *list = json_array(), *sidecar = NULL;
    char *text;
    size_t bytes;
    if (file_read_whole(&memory, path, MOST_SIDECAR_BYTES, &text, &bytes, NULL) == GESSO_OK)
        (void)json_load_wide(path, text, bytes, &sidecar, &(gesso_error){0});
    for (size_t i = 0; sidecar && i < COUNT(members); i++)
        add_phrases(&list, json_at(sidecar, members[i]));
    json_decref(sidecar);
    mem_arena_clear(&memory);
    return list;
}
