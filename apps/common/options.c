#include "common/options.h"

#include "common/flags.h"
#include "common/prompt.h"
#include "common/values.h"

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A flag as it was typed. */
typedef struct use {
    const flag *flag;
    const flag_group *group;
    const char *name;
    const char *value; /* "" for a switch */
} use;

static gesso_status find_flag(const char *name, app_command command, use *u, gesso_error *err)
{
    for (const flag_group *group = flag_groups; group->title; group++)
        for (const flag *f = group->flags; f < group->flags + group->count; f++) {
            if (!app_is_listed(f->names, name))
                continue;
            *u = (use){f, group, name, ""};
            if (!flag_serves(f, command))
                return app_fail(err, GESSO_BAD_ARGUMENT, "%s does not apply to this command", name);
            return GESSO_OK;
        }
    const char *advice = *name != '-'        ? "Put quotes around a value that has spaces."
                         : strchr(name, '=') ? "Put a space between a flag and its value."
                                             : "See --help.";
    return app_fail(err, GESSO_BAD_ARGUMENT, "unknown argument: %s. %s", name, advice);
}

/* `next` is the argument after the flag, or NULL. */
static bool takes_value(const flag *f, const char *next)
{
    if (f->kind == FLAG_ON_OFF)
        return next && app_is_listed("on, off", next);
    return f->kind != FLAG_SWITCH && f->kind != FLAG_VERBOSE;
}

static gesso_status check_choice(const use *u, const char *word, gesso_error *err)
{
    char buffer[FLAG_CHOICES_BYTES];
    const char *choices = flag_choices(u->flag, buffer);
    if (!app_is_listed(choices, word))
        return app_fail(err, GESSO_BAD_ARGUMENT, "%s: '%.200s' is not one of [%s]", u->name, word, choices);
    return GESSO_OK;
}

static gesso_status check_modes(const use *u, gesso_error *err)
{
    for (const char *at = u->value;; at++) {
        const char *end = at + strcspn(at, ",");
        const char *equals = memchr(at, '=', (size_t)(end - at));
        at = equals ? equals + 1 : at;
        at += strspn(at, " ");
        char mode[32];
        snprintf(mode, sizeof mode, "%.*s", (int)(end - at), at);
        APP_TRY(check_choice(u, mode, err));
        if (!*end)
            return GESSO_OK;
        at = end;
    }
}

static gesso_status store_number(const use *u, void *field, gesso_error *err)
{
    const flag *f = u->flag;
    const bool ranged = f->low < f->high;
    if (f->kind == FLAG_INT)
        return value_int(u->name, u->value, ranged ? (int)f->low : INT_MIN, ranged ? (int)f->high : INT_MAX,
                         field, err);
    double value;
    APP_TRY(
        value_real(u->name, u->value, ranged ? f->low : -FLT_MAX, ranged ? f->high : FLT_MAX, &value, err));
    *(float *)field = (float)value;
    return GESSO_OK;
}

static gesso_status store_text(const use *u, const char **field, gesso_error *err)
{
    const flag *f = u->flag;
    const bool is_alias =
        f->kind == FLAG_NAME && f->list == GESSO_LIST_SCHEDULERS && strcmp(u->value, "normal") == 0;
    *field = is_alias ? "discrete" : u->value;
    if (f->kind == FLAG_PATH && f->field && !**field)
        return app_fail(err, GESSO_BAD_ARGUMENT, "%s needs a path, and this one is empty", u->name);
    return f->kind == FLAG_CHOICE || f->kind == FLAG_NAME ? check_choice(u, *field, err) : GESSO_OK;
}

static gesso_status store(app_options *o, const use *u, gesso_error *err)
{
    max_align_t dropped;
    void *field = u->flag->field ? (void *)((char *)o + u->flag->field) : &dropped;
    switch (u->flag->kind) {
    case FLAG_SWITCH: *(bool *)field = true; return GESSO_OK;
    case FLAG_VERBOSE: o->log_level = "verbose"; return GESSO_OK;
    case FLAG_ON_OFF: return GESSO_OK;
    case FLAG_MODES: return check_modes(u, err);
    case FLAG_INT:
    case FLAG_FLOAT: return store_number(u, field, err);
    case FLAG_SEED: o->has_seed = true; return value_seed(u->name, u->value, &o->seed, err);
    case FLAG_SIGMAS: return value_reals(u->name, u->value, &o->sigmas, &o->sigma_count, err);
    case FLAG_PROMPT: return prompt_from_text(u->name, u->value, field, err);
    case FLAG_PROMPT_FILE: return prompt_from_file(u->name, u->value, field, err);
    case FLAG_BACKEND: return placement_assign(&o->placement, u->name, u->value, err);
    default: return store_text(u, field, err);
    }
}

/* Keeps the use that decides whether a row of lacking flags is refused. An empty value never does. */
static void note_lacking(use *noted, const use *u)
{
    if (u->flag->kind == FLAG_SWITCH || *u->value)
        noted[u->flag - u->group->flags] = *u;
}

static bool is_neutral(const use *u)
{
    const flag *f = u->flag;
    if (!f->neutral)
        return false;
    if (f->kind == FLAG_TEXT)
        return app_is_listed(f->neutral, u->value);
    return strtod(u->value, NULL) == strtod(f->neutral, NULL);
}

static gesso_status refuse_lacking(const use *noted, gesso_error *err)
{
    for (const use *u = noted; u < noted + FLAGS_MOST_LACKING; u++)
        if (u->flag && !is_neutral(u))
            return app_fail(err, GESSO_UNSUPPORTED, "%s%s%.200s: Gesso does not support %s", u->name,
                            *u->value ? " " : "", u->value, u->flag->help);
    return GESSO_OK;
}

static gesso_status take_operand(app_options *o, const char *argument, gesso_error *err)
{
    if (o->model)
        return app_fail(err, GESSO_BAD_ARGUMENT,
                        "unexpected argument '%s' after '%s'. Put quotes around a value that has spaces.",
                        argument, o->model);
    o->model = argument;
    return GESSO_OK;
}

static gesso_status finish(app_options *o, gesso_error *err)
{
    if (o->command == APP_DEVICES)
        return GESSO_OK;
    if (o->command == APP_INSPECT)
        return o->model ? GESSO_OK : app_fail(err, GESSO_BAD_ARGUMENT, "name a file to inspect");
    if (!o->model && !o->diffusion_model)
        return app_fail(err, GESSO_BAD_ARGUMENT,
                        "no model is named. Use %s, or --diffusion-model, --llm and --vae.",
                        o->command == APP_SD_CLI ? "-m" : "demo, a folder or a file");
    if (!o->prompt && o->command == APP_RUN)
        return app_fail(err, GESSO_BAD_ARGUMENT, "no prompt is given. Use -p TEXT or --prompt-file PATH.");
    APP_TRY(prompt_without_loras(o->prompt ? o->prompt : "", &o->encoded_prompt, err));
    return placement_finish(&o->placement, err);
}

gesso_status options_parse(app_options *o, app_command command, int argc, char **argv, gesso_error *err)
{
    *o = (app_options){
        .command = command,
        .log_level = "info",
        .prompt_weights = command == APP_SD_CLI,
        .batch_count = 1,
        .cfg_scale = NAN,
        .eta = NAN,
        .flow_shift = NAN,
        .repeats = 3,
        .guidance = 3.5F,
        .strength = 0.75F,
        .clip_skip = -1,
    };
    use lacking[FLAGS_MOST_LACKING] = {0};
    const bool has_operand = (command & (APP_RUN | APP_BENCH | APP_PLAN | APP_INSPECT)) != 0;
    for (int i = 0; i < argc; i++) {
        if (has_operand && argv[i][0] != '-') {
            APP_TRY(take_operand(o, argv[i], err));
            continue;
        }
        use u;
        APP_TRY(find_flag(argv[i], command, &u, err));
        if (takes_value(u.flag, i + 1 < argc ? argv[i + 1] : NULL)) {
            if (++i == argc)
                return app_fail(err, GESSO_BAD_ARGUMENT, "%s needs a value", u.name);
            u.value = argv[i];
        }
        APP_TRY(store(o, &u, err));
        if (u.group->role == FLAGS_LACKING)
            note_lacking(lacking, &u);
        if (o->help || o->version || o->list_devices)
            return GESSO_OK;
    }
    APP_TRY(refuse_lacking(lacking, err));
    return finish(o, err);
}

void options_clear(app_options *o)
{
    free(o->prompt);
    free(o->negative_prompt);
    free(o->encoded_prompt);
    free(o->sigmas);
    *o = (app_options){0};
}
