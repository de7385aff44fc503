#include "request/tags.h"

#include "base/file.h"
#include "base/str.h"
#include "request/folder.h"
#include "store/library.h"

#include <math.h>
#include <string.h>

static gesso_status find(const job_settings *s, option_origin origin, mem_arena *memory, const char *name,
                         const char **path, gesso_error *err)
{
    if (strncmp(name, "|high_noise|", strlen("|high_noise|")) == 0)
        return err_fail(err, GESSO_UNSUPPORTED, "Gesso does not support LoRAs for video models: '%.200s'",
                        name);
    if (!folder_is_offered(s, STORE_LORA))
        return err_fail(err, GESSO_UNSUPPORTED, "the LoRA '%.200s' needs a server with `lora_folder`", name);
    if ((origin == ORIGIN_CLIENT || (s->manners->confines_tags && origin != ORIGIN_PICTURE)) &&
        !file_stays_inside(name))
        return err_fail(err, GESSO_BAD_ARGUMENT, "the LoRA '%.200s' is outside `lora_folder`", name);
    if (origin == ORIGIN_PICTURE && !file_stays_inside(name))
        return err_fail(
            err, GESSO_UNSUPPORTED,
            "the picture names the LoRA '%.200s', which is outside `lora_folder`. Use `prompt` to "
            "give the prompt yourself.",
            name);
    if (folder_find(s, STORE_LORA, memory, name, path, err) != GESSO_OK)
        return err_blame(err, "the LoRA");
    if (*path)
        return GESSO_OK;
    const suggestion near =
        s->uses_library ? library_suggest(s->models_folder, STORE_LORA, name) : suggest_for(name);
    if (origin == ORIGIN_CLIENT || !s->request.lora_folder)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the LoRA '%.200s' is not in %s%s", name,
                        s->uses_library ? "the library." : "`lora_folder`", near.text);
    return err_fail(err, GESSO_IO_ERROR,
                    "the LoRA '%.200s' is not in '%s'%s.%s Name its folder with `lora_folder`.", name,
                    s->request.lora_folder, s->uses_library ? " or the library" : "", near.text);
}

gesso_status tags_add_lora(const job_settings *s, option_origin origin, mem_arena *memory, tags_loras *list,
                           named_lora lora, gesso_error *err)
{
    if (lora.strength == 0 && lora.encoder_strength == 0)
        return GESSO_OK;
    const char *path;
    TRY(find(s, origin, memory, lora.name, &path, err));
    int at = 0;
    while (at < list->count && !file_is_same(list->items[at].path, path))
        at++;
    if (at == TAGS_MOST_LORAS)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the prompt names more than %d LoRAs", TAGS_MOST_LORAS);
    if (at == list->count)
        list->items[list->count++].path = path;
    list->items[at].strength += lora.strength;
    list->encoder_strengths[at] += lora.encoder_strength;
    if (!isfinite(list->items[at].strength) || !isfinite(list->encoder_strengths[at]))
        return err_fail(err, GESSO_BAD_ARGUMENT, "the weights of the LoRA '%.200s' add up to too much",
                        lora.name);
    return GESSO_OK;
}

/* Takes the first tag of the text, if there is one. */
static gesso_status take_tag(const job_settings *s, option_origin origin, mem_arena *memory, const char *text,
                             gesso_lora_tag *tag, tags_loras *list, gesso_error *err)
{
    gesso_status status = gesso_lora_tag_next(text, tag, err);
    bool is_passable = status == GESSO_BAD_ARGUMENT;
    if (status == GESSO_OK) {
        status = tags_add_lora(s, origin, memory, list,
                               (named_lora){tag->name, tag->strength, tag->encoder_strength}, err);
        is_passable = status == GESSO_IO_ERROR;
    }
    if (!is_passable || !s->manners->passes_over)
        return status;
    tell(&s->listener, TELL_WARNING, "a tag is ignored: %s", err->message);
    return GESSO_OK;
}

bool tags_follow_a_hash(const char *prompt)
{
    for (const char *hash; prompt && (hash = strchr(prompt, '#')) != NULL;
         prompt = hash + strcspn(hash, "\n"))
        if (memchr(hash, '<', strcspn(hash, "\n")))
            return true;
    return false;
}

gesso_status tags_take_all(const job_settings *s, option_origin origin, const char *prompt, bool has_comments,
                           mem_arena *memory, const char **plain, tags_loras *list, gesso_error *err)
{
    const char *rest = prompt;
    *plain = rest;
    if (s->request.lora_folder && !*s->request.lora_folder)
        return GESSO_OK;
    char *kept = str_format(memory, "%s", rest);
    if (!kept)
        return err_no_memory(err);
    *plain = rest = kept;
    for (char *at = kept;
         has_comments && (at = strchr(at, '#')) != NULL;) { /* the library drops the "#" itself */
        const size_t bytes = strcspn(++at, "\n");
        memmove(at, at + bytes, strlen(at + bytes) + 1);
    }
    for (gesso_lora_tag tag;; rest += tag.start + tag.bytes) {
        TRY(take_tag(s, origin, memory, rest, &tag, list, err));
        const size_t bytes = tag.bytes ? tag.start : strlen(rest) + 1;
        memmove(kept, rest, bytes);
        kept += bytes;
        if (!tag.bytes)
            break;
    }
    if (strstr(*plain, "<lora:"))
        tell(&s->listener, TELL_WARNING, "a \"<lora:\" in the prompt stays text, as no \">\" closes it");
    return GESSO_OK;
}
