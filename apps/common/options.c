#include "common/options.h"

#include "base/file.h"
#include "base/suggest.h"
#include "common/flags.h"
#include "common/log.h"
#include "request/dialects/peer.h"
#include "store/layout.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What other programs call a flag, which no spelling would lead to. */
static void suggest_other_word(suggestion *nearest)
{
    static const char *const rows[][2] = {
        {"--sampling-method", "--sampler, --sampler-name"},
        {"--cfg-scale", "--cfg, --guidance-scale"},
        {"--steps", "--num-inference-steps"},
        {"--init-img", "--init-image, --input"},
        {"--strength", "--denoise, --denoising-strength"},
        {"--batch-count", "--batch-size, --num-images, --n-iter"},
        {"--backend", "--device, --gpu"},
        {"--model", "--checkpoint, --ckpt"},
        {"--variation-seed", "--subseed"},
        {"--variation-strength", "--subseed-strength"},
        {"<lora:NAME:1> in the prompt", "--lora"},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        if (str_is_listed(rows[i][1], nearest->word))
            snprintf(nearest->text, sizeof nearest->text, " Did you mean %s?", rows[i][0]);
}

static gesso_status find_flag(const char *name, app_command command, const option_group **found,
                              option_use *u, gesso_error *err)
{
    bool known = false;
    suggestion nearest = suggest_for(name);
    for (const option_group *const *group = flag_groups; *group; group++)
        FOR_OPTIONS_IN(*group, f) {
            if (*name == '-' && !strchr(name, '=') && flag_is_listed(*group, f, command))
                suggest_among(&nearest, f->flags);
            if (!f->flags || !str_is_listed(f->flags, name))
                continue;
            known = true;
            *found = *group;
            *u = (option_use){f, name, "", ORIGIN_USER};
            if (flag_serves(f, command))
                return GESSO_OK;
        }
    if (known)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s does not apply to this command. See its --help.", name);
    const char *advice = *name != '-'        ? "Put quotes around a value that has spaces."
                         : strchr(name, '=') ? "Put a space between a flag and its value."
                                             : "See --help.";
    suggest_other_word(&nearest);
    return err_fail(err, GESSO_BAD_ARGUMENT, "unknown argument: %s.%s %s", name, nearest.text, advice);
}

/* `next` is the argument after the flag, or NULL. */
static bool takes_value(const option *f, const char *next)
{
    return f->kind == OPTION_ON_OFF ? next && str_is_listed("on, off", next) : f->kind != OPTION_SWITCH;
}

gesso_status options_find_key(const app_options *o, const char *key, char flag[STR_ITEM_BYTES],
                              const option_group **group, option_use *use, gesso_error *err)
{
    const option *named = option_named(key);
    snprintf(flag, STR_ITEM_BYTES, named ? "`%s`" : "--%s", key + strspn(key, "-"));
    for (char *c = flag; !named && (c = strchr(c, '_')) != NULL;)
        *c = '-';
    option_respell(flag, STR_ITEM_BYTES, DIALECT_FLAGS, NULL);
    if ((!named || named->flags) && find_flag(flag, o->command, group, use, err) == GESSO_OK)
        return GESSO_OK;
    suggestion nearest = suggest_for(key);
    FOR_EACH_OPTION(row)
        if (row->flags)
            suggest_among(&nearest, row->name);
    return err_fail(err, GESSO_BAD_ARGUMENT, "there is no such setting%s%s", *nearest.text ? "." : "",
                    nearest.text);
}

gesso_status options_set_from_line(app_options *o, const char *key, const json_t *value, gesso_error *err)
{
    char flag[STR_ITEM_BYTES];
    const option_group *group;
    option_use u;
    TRY(options_find_key(o, key, flag, &group, &u, err));
    if (group->role != OPTIONS_OF_JOB)
        return err_fail(err, GESSO_BAD_ARGUMENT, "one job cannot set it. Give %s on the command line.", flag);
    u.origin = ORIGIN_LINE;
    TRY(settings_store_json(&o->settings, u, value, err));
    return u.row == option_named("upscale_model") ? settings_find_upscaler(&o->settings, err) : GESSO_OK;
}

/* `noted` has the last use of each row of lacking flags. */
static gesso_status refuse_lacking(const option_use *noted, gesso_error *err)
{
    for (const option_use *u = noted; u < noted + PEER_MOST_LACKING; u++)
        if (u->row && !(u->row->neutral && strtod(u->value, NULL) == strtod(u->row->neutral, NULL)))
            return err_fail(err, GESSO_UNSUPPORTED, "%s %.200s: Gesso does not support %s", u->label,
                            u->value, u->row->help);
    return GESSO_OK;
}

static gesso_status take_operand(app_options *o, char *argument, gesso_error *err)
{
    o->operands[o->operand_count++] = argument;
    if (o->settings.engine.model && o->command != APP_UPSCALE)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "unexpected argument '%s' after '%s'. Put quotes around a value that has spaces.",
                        argument, o->settings.engine.model);
    o->settings.engine.model = argument;
    return GESSO_OK;
}

static gesso_status require(bool present, const char *message, gesso_error *err)
{
    return present ? GESSO_OK : err_fail(err, GESSO_BAD_ARGUMENT, "%s", message);
}

gesso_status options_use_workflow(app_options *o, const char *path, gesso_error *err)
{
    o->workflow = path;
    if (o->job_flag || o->settings.engine.model)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "'%.200s' does not apply to a workflow, which has its own models and settings. "
                        "Change one with --set NODE.INPUT=VALUE; --print-workflow shows them.",
                        o->job_flag ? o->job_flag : o->settings.engine.model);
    return GESSO_OK;
}

gesso_status options_refuse_workflow_flags(const app_options *o, gesso_error *err)
{
    return require(o->command & APP_SERVERS ||
                       !(o->changes.count || o->print_workflow || o->input_folder || o->output_folder),
                   "--set, --print-workflow, --input-dir and --output-dir need a --workflow", err);
}

static bool names_model(const app_options *o)
{
    return o->settings.engine.model || o->settings.engine.diffusion_model || o->settings.from;
}

/* A server that is told its models, by name or in a plain folder, shows its clients no others. */
static void choose_library(app_options *o)
{
    job_settings *s = &o->settings;
    s->models_folder = s->uses_library ? o->models_folder : NULL;
    if (o->command == APP_SERVE)
        s->uses_library =
            o->models_folder ? layout_shape_of(o->models_folder) != LAYOUT_PLAIN : !names_model(o);
}

static gesso_status check_generation(app_options *o, gesso_error *err)
{
    if (o->workflow) {
        TRY(require(!o->settings.from, "give either --workflow or --from", err));
        return options_use_workflow(o, o->workflow, err);
    }
    TRY(peer_check_model_arguments(&o->settings, err));
    if (o->axes.count > 0) /* which may name the model and the prompt */
        return require(
            !o->prompts && !o->report && o->settings.request.batch_count == 1,
            "--grid does not go with --prompts, --report or -b. For several seeds, add --grid seed=1-4.",
            err);
    if (!names_model(o) && o->command != APP_SERVE && !(o->command == APP_SD_SERVER && o->models_folder))
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "no model is named. Use %s, or --diffusion-model, --llm and --vae.",
                        o->command & APP_STAND_INS ? "-m" : "demo, a name, a folder or a file");
    TRY(require(!o->prompts || !o->report, "--report describes one picture. With --prompts, use --json.",
                err));
    return require(o->settings.request.prompt || o->settings.from || o->prompts || o->command != APP_RUN,
                   "no prompt is given. Use -p TEXT, --prompt-file PATH or --prompts FILE.", err);
}

static gesso_status check_mode(app_options *o, gesso_error *err)
{
    switch (o->command) {
    case APP_DEVICES:
    case APP_LIST: return GESSO_OK;
    case APP_INSPECT: return require(o->settings.engine.model, "name a file to inspect", err);
    case APP_PULL:
        return require(o->settings.engine.model, "name a model to pull. `gesso list` shows them.", err);
    case APP_PREPROCESS:
        return require(o->settings.engine.model && o->settings.control.preprocessors.count == 1,
                       "name a picture and one --preprocessor: canny, depth or tile", err);
    case APP_CONVERT: o->mode = "convert"; break;
    case APP_UPSCALE:
        o->mode = "upscale";
        o->settings.init_image = o->settings.engine.model;
        break;
    default: break;
    }
    if (strcmp(o->mode, "adetailer") == 0) {
        o->mode = "img_gen";
        TRY(require(o->settings.init_image && o->settings.detailer.files.count > 0,
                    "-M adetailer needs -i and --ad-model", err));
        TRY(settings_set(&o->settings, ORIGIN_USER, "ad_only", json_true(), err));
    }
    if (strcmp(o->mode, "img_gen") == 0)
        return check_generation(o, err);
    o->settings.request.batch_count = 1;
    if (strcmp(o->mode, "metadata") == 0) {
        o->json = strcmp(o->metadata_format, "json") == 0;
        return require(o->image, "-M metadata needs a picture. Name it with --image.", err);
    }
    if (strcmp(o->mode, "upscale") == 0)
        return require(
            o->settings.init_image && o->settings.request.upscale_model,
            o->command == APP_SD_CLI
                ? "-M upscale needs -i and --upscale-model"
                : "name a picture and an --upscale-model: an ESRGAN file, such as RealESRGAN_x4plus.pth. "
                  "To enlarge with a diffusion model, use gesso run --hires.",
            err);
    if (strcmp(o->mode, "convert") != 0)
        return err_fail(err, GESSO_UNSUPPORTED, "-M %.200s: Gesso does not support this mode", o->mode);
    return require(o->settings.engine.model || o->settings.engine.diffusion_model ||
                       o->settings.engine.text_encoder || o->settings.engine.autoencoder ||
                       o->settings.engine.clip_l || o->settings.engine.clip_g,
                   "name a file to convert", err);
}

/* A server offers only the folders that it is told to. */
static const char *folder_for(const app_options *o, const char *folder, bool is_given)
{
    return is_given && *folder ? folder : o->command & APP_SERVERS ? NULL : ".";
}

/* -o may be a folder: one that exists, or any name that ends in a slash. */
static gesso_status name_within_folder(app_options *o, gesso_error *err)
{
    if (!o->output || o->command & (APP_STAND_INS | APP_CONVERT) ||
        (*file_base_name(o->output) && file_kind_of(o->output) != FILE_FOLDER))
        return GESSO_OK;
    o->output_is_folder = true;
    o->output =
        file_inside(&o->settings.memory, o->output, o->command == APP_UPSCALE ? "{name}.png" : "output.png");
    return o->output ? GESSO_OK : err_no_memory(err);
}

gesso_status options_parse(app_options *o, app_command command, int argc, char **argv, gesso_error *err)
{
    *o = (app_options){.command = command,
                       .log_level = "info",
                       .mode = "img_gen",
                       .listen_ip = "127.0.0.1",
                       .listen_port = 1234,
                       .metadata_format = "text",
                       .repeats = 3};
    job_settings *s = &o->settings;
    settings_init(s, command & APP_STAND_INS ? &manners_of_peer : &manners_of_gesso, log_listener);
    o->operands = mem_arena_alloc(&s->memory, (size_t)argc + 1, sizeof *o->operands);
    if (!o->operands)
        return err_no_memory(err);
    option_use lacking[PEER_MOST_LACKING] = {0};
    const bool has_operand = (command & (APP_STAND_INS | APP_DEVICES | APP_LIST)) == 0;
    for (int i = 0; i < argc; i++) {
        if (has_operand && argv[i][0] != '-') {
            TRY(take_operand(o, argv[i], err));
            continue;
        }
        const option_group *group;
        option_use u;
        TRY(find_flag(argv[i], command, &group, &u, err));
        if (takes_value(u.row, i + 1 < argc ? argv[i + 1] : NULL)) {
            if (++i == argc)
                return err_fail(err, GESSO_BAD_ARGUMENT, "%s needs a value", u.label);
            u.value = argv[i];
        }
        TRY(settings_store(s, flags_are_own(group) ? (void *)o : s, &u, err));
        o->job_flag = flag_suits_workflows(group, u.row) ? o->job_flag : u.label;
        if (group->role == OPTIONS_LACKING && *u.value)
            lacking[u.row - group->options] = u;
        o->log_level = o->verbose ? "verbose" : o->log_level; /* the later of the two counts */
        o->verbose = false;
        o->help |= o->help_all;
        if (o->help || o->version || o->list_devices)
            return GESSO_OK;
    }
    TRY(refuse_lacking(lacking, err));
    s->request.lora_folder = folder_for(o, s->request.lora_folder, SETTINGS_ORIGIN(s, request.lora_folder));
    s->upscaler_folder = folder_for(o, s->upscaler_folder, SETTINGS_ORIGIN(s, upscaler_folder));
    choose_library(o);
    TRY(check_mode(o, err));
    TRY(name_within_folder(o, err));
    return settings_choose_devices(s, err);
}
