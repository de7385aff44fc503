#include "cli/names.h"

#include "base/file.h"
#include "base/find.h"
#include "base/system.h"

#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

enum { MOST_TEXT_BYTES = 60 };

static const char of_any_picture[] = "name, date, time";
static const char of_a_job[] =
    "seed, variation_seed, prompt, model, steps, cfg_scale, sampler, scheduler, width, height";

/* The length of the field that starts at `at`, or 0. */
static size_t read_field(const app_options *o, const char *at, char name[STR_ITEM_BYTES])
{
    if (*at != '{' || o->command & APP_STAND_INS)
        return 0;
    const size_t bytes = strcspn(at + 1, "}");
    snprintf(name, STR_ITEM_BYTES, "%.*s", (int)bytes, at + 1);
    const bool has_job = !o->workflow && !(o->command & (APP_UPSCALE | APP_PREPROCESS));
    const bool is_known = str_is_listed(of_any_picture, name) || (has_job && str_is_listed(of_a_job, name));
    return at[1 + bytes] && is_known ? bytes + 2 : 0;
}

/* The first field of -o that is in the list, or with NULL any. */
static const char *find_field(const app_options *o, const char *list, char name[STR_ITEM_BYTES])
{
    for (const char *at = o->output; at && *at; at++)
        if (read_field(o, at, name) && (!list || str_is_listed(list, name)))
            return at;
    return NULL;
}

bool names_have_fields(const app_options *o)
{
    char name[STR_ITEM_BYTES];
    return find_field(o, NULL, name) != NULL;
}

/* Letters and digits of any script are kept, and each run of other characters becomes a hyphen. */
static void print_words(byte_buffer *out, const char *text, size_t bytes)
{
    const uint8_t *at = (const uint8_t *)text, *end = at + bytes;
    size_t used = 0;
    bool has_gap = false;
    for (utf8proc_ssize_t step; at < end && used < MOST_TEXT_BYTES; at += MAX(step, 1)) {
        int32_t code;
        step = utf8proc_iterate(at, end - at, &code);
        const utf8proc_category_t category = step > 0 ? utf8proc_category(code) : UTF8PROC_CATEGORY_CN;
        const bool is_kept =
            code == '_' || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO);
        if (is_kept) {
            buffer_print(out, "%s%.*s", has_gap ? "-" : "", (int)step, (const char *)at);
            used += (size_t)step + has_gap;
        }
        has_gap = !is_kept && used > 0;
    }
    buffer_print(out, "%s", used ? "" : "untitled");
}

static void print_model(byte_buffer *out, const job_settings *s)
{
    char path[FILE_MAX_PATH_BYTES];
    const char *named = s->model_name     ? s->model_name
                        : s->engine.model ? s->engine.model
                                          : s->engine.diffusion_model;
    snprintf(path, sizeof path, "%s", named ? named : "");
    file_trim_separators(path);
    print_words(out, file_base_name(path), find_stem_bytes(file_base_name(path)));
}

/* The input's own name is a plain one already. */
static void print_input(byte_buffer *out, const app_options *o)
{
    const job_settings *s = &o->settings;
    const char *path = o->command == APP_PREPROCESS ? s->engine.model
                       : s->init_image              ? s->init_image
                                                    : s->from;
    const char *name = path ? file_base_name(path) : "output", *dot = strrchr(name, '.');
    buffer_append(out, name, dot && dot > name + strspn(name, ".") ? (size_t)(dot - name) : strlen(name));
}

static void print_option(byte_buffer *out, const app_options *o, const option *row)
{
    const void *field = settings_field_in(&o->settings, o->named ? o->named : &o->settings.request, row);
    const char *text = option_holds_text(row) ? *(const char *const *)field : NULL;
    switch (row->kind) {
    case OPTION_SEED: buffer_print(out, "%llu", (unsigned long long)*(const uint64_t *)field); break;
    case OPTION_INT: buffer_print(out, "%d", *(const int *)field); break;
    case OPTION_FLOAT: buffer_print(out, "%g", *(const float *)field); break;
    default: print_words(out, text ? text : "", text ? strlen(text) : 0); break;
    }
}

size_t names_print_field(byte_buffer *out, const app_options *o, const char *at)
{
    char name[STR_ITEM_BYTES];
    const size_t bytes = read_field(o, at, name);
    if (!bytes)
        return 0;
    const struct tm now = os_local_time();
    if (strcmp(name, "date") == 0)
        buffer_print(out, "%04d-%02d-%02d", now.tm_year + 1900, now.tm_mon + 1, now.tm_mday);
    else if (strcmp(name, "time") == 0)
        buffer_print(out, "%02d%02d%02d", now.tm_hour, now.tm_min, now.tm_sec);
    else if (strcmp(name, "name") == 0)
        print_input(out, o);
    else if (strcmp(name, "model") == 0)
        print_model(out, &o->settings);
    else
        print_option(out, o, option_named(name));
    return bytes;
}

gesso_status names_check_for_batch(const app_options *o, gesso_error *err)
{
    char name[STR_ITEM_BYTES];
    const bool is_random = o->settings.seed_is_random || o->settings.variation_is_random;
    if (find_field(o, is_random ? "date, time, seed, variation_seed, prompt" : "date, time", name))
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "-o: {%s} may be different when the batch is resumed, so --prompts cannot use it%s",
                        name, str_is_listed("date, time", name) ? "" : " with a random seed");
    const char *first = find_field(o, NULL, name);
    if (first && first < file_base_name(o->output))
        return err_fail(err, GESSO_BAD_ARGUMENT, "-o: with --prompts, {%s} can name files but not folders",
                        name);
    return GESSO_OK;
}
