/* The library's JSON results, as tables for people. */
#include "cli/commands.h"

#include "base/str.h"
#include "cli/output.h"
#include "common/log.h"
#include "request/settings.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { CELL_BYTES = 256, FAILURES_SHOWN = 20 };

gesso_status command_show(const app_options *o, const json_t *result,
                          void (*print)(const app_options *o, const json_t *result), gesso_error *err)
{
    if (o->json && !o->list_devices)
        output_print_json(stdout, result, true);
    else if (print)
        print(o, result);
    else
        return GESSO_OK;
    if (fflush(stdout) != 0 || ferror(stdout))
        return err_fail(err, GESSO_IO_ERROR, "cannot write the result: %s", strerror(errno));
    return GESSO_OK;
}

void command_respell(json_t *result, const char *key)
{
    gesso_error text;
    snprintf(text.message, sizeof text.message, "%s", json_string_at(result, key));
    option_respell(text.message, sizeof text.message, DIALECT_FLAGS, NULL);
    if (*text.message)
        json_object_set_new(result, key, json_text(text.message));
}

static gesso_status show_text(const app_options *o, char *text,
                              void (*print)(const app_options *o, const json_t *result), gesso_error *err)
{
    json_t *result;
    TRY(json_take(text, &result, err));
    command_respell(result, "problem");
    const gesso_status status = command_show(o, result, print, err);
    json_decref(result);
    return status;
}

/* An array of strings or numbers, in one cell. */
static const char *join(const json_t *array, const char *separator, char cell[CELL_BYTES])
{
    int used = 0;
    *cell = '\0';
    for (size_t i = 0; i < json_array_size(array) && used < CELL_BYTES; i++) {
        const json_t *item = json_array_get(array, i);
        const size_t room = (size_t)(CELL_BYTES - used);
        if (json_is_string(item))
            used += snprintf(cell + used, room, "%s%s", i ? separator : "", json_string_value(item));
        else
            used += snprintf(cell + used, room, "%s%.0f", i ? separator : "", json_number_value(item));
    }
    return cell;
}

static void print_devices(const app_options *o, const json_t *result)
{
    char size[CELL_BYTES], types[CELL_BYTES];
    const json_t *item;
    for (size_t i = 0; (item = json_item_at(result, "devices", i)) != NULL; i++) {
        const char *name = json_string_at(item, "name"), *description = json_string_at(item, "description");
        if (o->list_devices)
            printf("%s\t%s\n", name, description);
        else
            log_print(stdout, "%-8s %s, %s, computes in %s", name, description,
                      str_size(json_number_at(item, "total_bytes"), size),
                      join(json_object_get(item, "compute_types"), ", ", types));
    }
    for (size_t i = 0; !o->list_devices && (item = json_item_at(result, "absent", i)) != NULL; i++)
        log_print(stdout, "%-8s not available: %s", json_string_at(item, "backend"),
                  json_string_at(item, "reason"));
}

static void print_check(const json_t *check)
{
    const size_t failed = json_array_size(json_object_get(check, "failures"));
    const char *name = json_string_at(check, "name");
    if (json_object_get(check, "error")) {
        log_print(stdout, "%s: FAILED to open: %s", name, json_string_at(check, "error"));
        return;
    }
    log_print(stdout, "%s: %s, %.0f of %.0f cases in %.1f s, on %s", name, failed ? "FAILED" : "passed",
              failed ? (double)failed : json_number_at(check, "cases"), json_number_at(check, "cases"),
              json_number_at(check, "seconds"), json_string_at(check, "description"));
    const size_t shown = log_shows(LOG_DEBUG) || failed < FAILURES_SHOWN ? failed : FAILURES_SHOWN;
    for (size_t i = 0; i < shown; i++) {
        const json_t *failure = json_item_at(check, "failures", i);
        log_print(stdout, "  %s: %s", json_string_at(failure, "case"), json_string_at(failure, "fault"));
    }
    if (shown < failed)
        printf("  and %.0f more, which -v lists\n", (double)(failed - shown));
}

/* What is known is printed before each device is opened, since a driver may crash. */
static gesso_status check_device(const app_options *o, const char *name, json_t *checks, gesso_error *err)
{
    gesso_engine_options options = settings_for_engine(&o->settings);
    options.device = name;
    fflush(stdout);
    char *text;
    json_t *check;
    const gesso_status status = gesso_check_device(&options, &text, err);
    if (status == GESSO_BAD_ARGUMENT)
        return status;
    if (status == GESSO_OK)
        TRY(json_take(text, &check, err));
    else
        check = json_pack("{so so}", "name", json_text(name), "error", json_text(err->message));
    if (json_array_append_new(checks, check) != 0)
        return err_no_memory(err);
    if (!o->json)
        print_check(check);
    return GESSO_OK;
}

/* A software renderer is slow and is never chosen for a job, so it is checked only by name. */
static gesso_status check_devices(const app_options *o, json_t *result, gesso_error *err)
{
    const char *named = o->settings.engine.device;
    const bool all = strcmp(named, "auto") == 0;
    if (json_object_update_new(result, json_pack("{ss s[]}", "version", gesso_version(), "checks")) != 0)
        return err_no_memory(err);
    json_t *checks = json_object_get(result, "checks");
    if (!o->json) {
        printf("gesso %s\n", gesso_version());
        print_devices(o, result);
        putchar('\n');
    }
    if (!all)
        TRY(check_device(o, named, checks, err));
    const json_t *item;
    for (size_t i = 0; all && (item = json_item_at(result, "devices", i)) != NULL; i++)
        if (strcmp(json_string_at(item, "kind"), "software") != 0)
            TRY(check_device(o, json_string_at(item, "name"), checks, err));
    TRY(command_show(o, result, NULL, err));
    for (size_t i = 0; (item = json_array_get(checks, i)) != NULL; i++)
        if (json_object_get(item, "error") || json_item_at(item, "failures", 0))
            return err_fail(err, GESSO_BAD_RESULT, "%s did not pass. Put this report in a bug.",
                            json_string_at(item, "name"));
    return GESSO_OK;
}

gesso_status command_devices(const app_options *o, gesso_error *err)
{
    char *text;
    TRY(gesso_devices(&text, err));
    if (!o->check)
        return show_text(o, text, print_devices, err);
    json_t *result;
    TRY(json_take(text, &result, err));
    const gesso_status status = check_devices(o, result, err);
    json_decref(result);
    return status;
}

static void print_verdict(const json_t *result)
{
    char cell[CELL_BYTES];
    const char *kind = json_string_at(result, "kind");
    const char *detail = json_string_value(json_object_get(result, "detail"));
    const bool has_purpose = json_item_at(result, "made_for", 0) != NULL,
               is_adapter = strcmp(kind, "adapter") == 0;
    if (detail || has_purpose)
        log_print(stdout, "%s:%s%s%s%s", kind, detail ? " " : "", detail ? detail : "",
                  has_purpose ? " for " : "", join(json_object_get(result, "made_for"), " or ", cell));
    if (!json_is_true(json_object_get(result, "runs")))
        log_print(stdout, "It will not run: %s", json_string_at(result, "problem"));
    else if (json_item_at(result, "needs", 0))
        log_print(stdout, "It will run, given its other parts: %s.",
                  join(json_object_get(result, "needs"), ", ", cell));
    else if (strcmp(kind, "control") == 0)
        puts("Gesso runs this kind. `gesso plan` tries it on a model.");
    else if (is_adapter)
        puts(has_purpose
                 ? "It will run on the model that it was made for."
                 : "Gesso applies this kind of adapter, but its names do not tell which model it is for.");
    else
        puts("It will run.");
}

static void print_inspection(const app_options *o, const json_t *result)
{
    char cell[CELL_BYTES];
    const json_t *item;
    log_print(stdout, "%s: %s, %s", o->settings.engine.model, json_string_at(result, "format"),
              str_size(json_number_at(result, "bytes"), cell));
    for (size_t i = 0; (item = json_item_at(result, "parts", i)) != NULL; i++)
        log_print(stdout, "%s: %s", json_string_at(item, "role"), json_string_at(item, "kind"));
    print_verdict(result);
    printf("%.0f tensors, %.0f parameters\n", json_number_at(result, "tensor_count"),
           json_number_at(result, "parameters"));
    json_t *types = json_object_get(result, "types");
    for (void *at = json_object_iter(types); at; at = json_object_iter_next(types, at))
        log_print(stdout, "  %-10s %.0f", json_object_iter_key(at),
                  json_number_value(json_object_iter_value(at)));
    if (!log_shows(LOG_DEBUG))
        return;
    putchar('\n');
    for (size_t i = 0; (item = json_item_at(result, "tensors", i)) != NULL; i++)
        log_print(stdout, "%-10s %-24s %s", json_string_at(item, "type"),
                  join(json_object_get(item, "shape"), " x ", cell), json_string_at(item, "name"));
}

gesso_status command_inspect(const app_options *o, gesso_error *err)
{
    char *text;
    TRY(gesso_inspect(o->settings.engine.model, &text, err));
    return show_text(o, text, print_inspection, err);
}

static double per_second(double amount, double seconds)
{
    return seconds > 0 ? amount / seconds : 0;
}

void command_print_bench(const app_options *o, const json_t *result)
{
    const json_t *stage, *op;
    printf("\n%-8s %-8s %12s %12s %11s %9s\n", "stage", "device", "time", "limit", "limit/time", "TFLOP/s");
    for (size_t i = 0; (stage = json_item_at(result, "stages", i)) != NULL; i++) {
        const double seconds = json_number_at(stage, "seconds"),
                     limit = json_number_at(stage, "limit_seconds");
        printf("%-8s %-8s %9.3f ms %9.3f ms %10.1f%% %9.3f\n", json_string_at(stage, "name"),
               json_string_at(stage, "device"), 1e3 * seconds, 1e3 * limit, 100 * per_second(limit, seconds),
               1e-12 * per_second(json_number_at(stage, "flops"), seconds));
        for (size_t j = 0; log_shows(LOG_DEBUG) && (op = json_item_at(stage, "ops", j)) != NULL; j++)
            printf("%27.3f ms  %.0f x %s\n", 1e3 * json_number_at(op, "seconds"), json_number_at(op, "count"),
                   json_string_at(op, "name"));
    }
    printf("\nThe limit is the stage's matrix products, convolutions and attention alone. Medians of %d "
           "run%s.\n",
           o->repeats, o->repeats == 1 ? "" : "s");
}

static bool is_true(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static void print_model(const json_t *model)
{
    const json_t *part;
    double bytes = 0;
    int here = 0;
    char size[STR_SIZE_BYTES], state[32];
    for (size_t i = 0; (part = json_item_at(model, "parts", i)) != NULL; i++) {
        bytes += json_number_at(part, "bytes");
        here += *json_string_at(part, "path") != '\0';
    }
    snprintf(state, sizeof state, "%d of %d", here, (int)json_array_size(json_object_get(model, "parts")));
    log_print(stdout, "%-22s%-8s%10s  %s%s", json_string_at(model, "name"),
              is_true(model, "ready") ? "ready"
              : here                  ? state
                                      : "no",
              str_size(bytes, size), json_string_at(model, "licence"),
              is_true(model, "gated") ? " (gated)" : "");
    for (size_t i = 0; (part = json_item_at(model, "parts", i)) != NULL; i++)
        if (*json_string_at(part, "path"))
            log_print(stdout, "  %-28s%10s  %s", json_string_at(part, "role"),
                      str_size(json_number_at(part, "bytes"), size), json_string_at(part, "path"));
}

static void print_entry(const json_t *entry, int name_width)
{
    char size[STR_SIZE_BYTES], words[CELL_BYTES];
    const json_t *lack;
    join(json_object_get(entry, "triggers"), ", ", words);
    log_print(stdout, "  %-*s %10s  %s%s%s", name_width, json_string_at(entry, "name"),
              str_size(json_number_at(entry, "bytes"), size), json_string_at(entry, "family"),
              *words ? "; trigger words: " : "", words);
    if (*json_string_at(entry, "problem"))
        log_print(stdout, "    cannot be used: %s", json_string_at(entry, "problem"));
    for (size_t i = 0; (lack = json_item_at(entry, "lacks", i)) != NULL; i++) {
        const char *pull = json_string_at(lack, "pull");
        log_print(stdout, "    lacks the %s: %s%s", json_string_at(lack, "what"),
                  *pull ? "gesso pull " : "name its file when you run it", pull);
    }
}

static void print_library(const json_t *library)
{
    enum { MOST_NAME_WIDTH = 48 };
    static const char *const headings[STORE_KINDS] = {
        [STORE_MODEL] = "Models (gesso run NAME)",
        [STORE_ENCODER] = "Text encoders (--llm, --t5xxl, --clip_l, --clip_g)",
        [STORE_VAE] = "VAEs (--vae)",
        [STORE_LORA] = "LoRAs (<lora:NAME:1> in the prompt)",
        [STORE_EMBEDDING] = "Embeddings (NAME in the prompt)",
        [STORE_CONTROL] = "Controls (--control-net, --ip-adapter)",
        [STORE_UPSCALER] = "Upscalers (--upscale-model, --hires-upscaler)",
        [STORE_CLIP_VISION] = "Image encoders (--clip-vision)",
        [STORE_DETECTOR] = "Detectors (--ad-model)",
        [STORE_DEPTH_MODEL] = "Depth models (--depth-model)",
        [STORE_TINY_VAE] = "Tiny VAEs (--taesd)",
        [STORE_UNKNOWN] = "Other files"};
    const json_t *entry;
    size_t width = 0;
    for (size_t i = 0; (entry = json_array_get(library, i)) != NULL; i++)
        width = MAX(width, MIN(strlen(json_string_at(entry, "name")), MOST_NAME_WIDTH));
    for (int turn = 1; turn <= STORE_KINDS; turn++) {
        const store_kind kind = (store_kind)(turn % STORE_KINDS); /* the unknown come last */
        int shown = 0;
        for (size_t i = 0; (entry = json_array_get(library, i)) != NULL; i++) {
            if (strcmp(json_string_at(entry, "kind"), store_kind_name(kind)) != 0)
                continue;
            if (shown++ == 0)
                puts(headings[kind]);
            print_entry(entry, (int)width);
        }
        if (shown > 0)
            putchar('\n');
    }
    if (json_array_size(library) == 0)
        puts("No models were found. --models-dir or GESSO_COMFYUI names a ComfyUI or Forge folder.\n");
}

static void print_models(const app_options *o, const json_t *all)
{
    (void)o;
    const json_t *item;
    char size[STR_SIZE_BYTES];
    double total = 0;
    print_library(json_object_get(all, "library"));
    log_print(stdout, "%-22s%-8s%10s  %s", "name", "here", "size", "licence");
    for (size_t i = 0; (item = json_item_at(all, "models", i)) != NULL; i++)
        print_model(item);
    puts("\n`gesso pull NAME` downloads one; NAME:q8_0, NAME:q4_k_m and the like are smaller.\n");
    log_print(stdout, "%-28s%-8s%s", "goes with a model", "here", "flag");
    for (size_t i = 0; (item = json_item_at(all, "extras", i)) != NULL; i++)
        log_print(stdout, "%-28s%-8s%s", json_string_at(item, "name"),
                  is_true(item, "ready") ? "ready" : "no", json_string_at(item, "flag"));
    puts("");
    for (size_t i = 0; (item = json_item_at(all, "files", i)) != NULL; i++)
        total += json_number_at(item, "bytes");
    if (*json_string_at(all, "store"))
        log_print(stdout, "The store, %s, holds %s", json_string_at(all, "store"),
                  json_item_at(all, "files", 0) ? str_size(total, size) : "nothing");
    for (size_t i = 0; (item = json_item_at(all, "files", i)) != NULL; i++)
        log_print(stdout, "%10s  %s%s", str_size(json_number_at(item, "bytes"), size),
                  json_string_at(item, "name"), is_true(item, "finished") ? "" : " (unfinished)");
}

gesso_status command_list(const app_options *o, gesso_error *err)
{
    json_t *all;
    TRY(store_describe(o->models_folder, &log_listener, &all, err));
    const gesso_status status = command_show(o, all, print_models, err);
    json_decref(all);
    return status;
}
