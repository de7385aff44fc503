/* One program with two faces: named sd-cli, sd or sd-server it stands in for stable-diffusion.cpp, otherwise
 * it is gesso. */
#include "base/file.h"
#include "base/process.h"
#include "base/str.h"
#include "base/suggest.h"
#include "cli/commands.h"
#include "common/log.h"
#include "common/signals.h"
#include "common/usage.h"
#include "download/pull.h"
#include "request/recipe.h"
#include "server/serve.h"

#include <string.h>

static bool stands_in(const usage_command *c)
{
    return (c->id & APP_STAND_INS) != 0;
}

static void print_version(bool as_sd_cli)
{
    if (as_sd_cli)
        printf("stable-diffusion.cpp version gesso-%s, commit unknown\n", gesso_version());
    else
        printf("gesso %s\n", gesso_version());
}

static void print_usage(const usage_command *c, bool shows_all)
{
    if (stands_in(c))
        print_version(true);
    printf("Usage: %s%s%s%s [options]\n\n%s.\n%s", stands_in(c) ? "" : "gesso ", c->name,
           *c->operands ? " " : "", c->operands, c->summary, c->notes);
    if (c->examples)
        printf("\nExamples\n%s", c->examples);
    if (shows_all || !c->common_flags) {
        options_print_help(stdout, c->id);
    } else {
        printf("\nCommon flags\n");
        options_print_some(stdout, c->id, c->common_flags);
    }
}

static void print_overview(FILE *stream)
{
    fputs("Gesso makes images from diffusion models.\n\nUsage: gesso COMMAND [options]\n\n", stream);
    for (const usage_command *c = usage_commands; c->name; c++)
        fprintf(stream, "  %-12s%-18s%s\n", c->name, c->operands, c->summary);
    fputs("\n`gesso COMMAND --help` lists a command's options; `gesso --version` prints the version. Try:\n\n"
          "  gesso run demo -p \"a red triangle on a white background\"\n",
          stream);
}

/* stdio would otherwise allocate at its first use, which may be between two steps. */
static void buffer_streams(void)
{
    static char out_buffer[BUFSIZ], error_buffer[BUFSIZ];
    setvbuf(stdout, out_buffer, _IOFBF, sizeof out_buffer);
    setvbuf(stderr, error_buffer, _IOLBF, sizeof error_buffer);
}

static void configure_log(const app_options *o)
{
    const char *name = o->log_level;
    log_configure((log_style){
        .least = str_is_listed("debug, verbose", name) ? LOG_DEBUG
                 : strcmp(name, "info") == 0           ? LOG_INFO
                 : strcmp(name, "warn") == 0           ? LOG_WARN
                                                       : LOG_ERROR,
        .tagged = o->settings.manners->peer_wording,
        .timed = o->command == APP_SERVE,
        .color = o->color,
        .stdout_taken = o->json,
    });
}

/* A batch keeps the fixed seed, so that it gives the same pictures when it is resumed. */
static gesso_status draw_seeds(app_options *o, gesso_error *err)
{
    job_settings *s = &o->settings;
    if (o->command != APP_RUN || o->prompts)
        return GESSO_OK;
    TRY(settings_draw_variation(s, err));
    return s->from || SETTINGS_ORIGIN(s, request.seed) ? GESSO_OK : settings_draw_seed(s, err);
}

/* The commands that read or write pictures and weights. */
static gesso_status work(app_options *o, int *saved, gesso_error *err)
{
    if (strcmp(o->mode, "metadata") == 0)
        return command_metadata(o, err);
    if (o->settings.from && o->command & (APP_RUN | APP_PLAN) && command_is_workflow(o->settings.from))
        TRY(options_use_workflow(o, o->settings.from, err));
    if (o->workflow) {
        signals_install(&o->settings);
        return command_workflow(o, err);
    }
    TRY(options_refuse_workflow_flags(o, err));
    TRY(draw_seeds(o, err));
    if (o->axes.count > 0) {
        signals_install(&o->settings);
        return command_grid(o, err);
    }
    if (o->settings.from)
        TRY(recipe_apply(&o->settings, err));
    if (o->command != APP_VERIFY) /* which has nothing to keep, so a signal ends it at once */
        signals_install(&o->settings);
    if (o->command == APP_PULL)
        return pull_named(o->settings.engine.model, NULL, err);
    if (o->command == APP_PREPROCESS)
        return command_preprocess(o, err);
    if (strcmp(o->mode, "convert") == 0)
        return command_convert(o, err);
    if (strcmp(o->mode, "upscale") == 0) {
        TRY(settings_find_upscaler(&o->settings, err));
        return command_upscale(o, err);
    }
    if (o->settings.manners->finds_models)
        TRY(settings_find_model(&o->settings, pull_offer, err));
    if (o->command & APP_SERVERS)
        return command_serve(o, err);
    if (o->command == APP_VERIFY)
        return command_verify(o, err);
    return o->prompts ? command_batch(o, err) : command_generate(o, saved, err);
}

static gesso_status dispatch(const usage_command *c, app_options *o, int *saved, gesso_error *err)
{
    if (o->help)
        print_usage(c, o->help_all);
    else if (o->version)
        print_version(stands_in(c));
    else if (o->list_devices || c->id == APP_DEVICES)
        return command_devices(o, err);
    else if (c->id == APP_LIST)
        return command_list(o, err);
    else if (c->id == APP_INSPECT)
        return command_inspect(o, err);
    else
        return work(o, saved, err);
    return GESSO_OK;
}

/* Returns the exit status. */
static int run_command(const usage_command *c, int argc, char **argv)
{
    app_options o;
    gesso_error err;
    int saved = 0;
    gesso_status status = options_parse(&o, c->id, argc, argv, &err);
    configure_log(&o);
    if (status == GESSO_OK)
        status = dispatch(c, &o, &saved, &err);
    else if (status == GESSO_BAD_ARGUMENT && stands_in(c))
        print_usage(c, true); /* before the message, which it would push off the screen */

    /* stable-diffusion.cpp counts a batch that was cut short as a success. */
    const bool partial_success = c == &usage_sd_cli && saved > 0 && saved < o.settings.request.batch_count;
    settings_clear(&o.settings);
    if (status != GESSO_OK)
        log_line(LOG_ERROR, "%s", status == GESSO_CANCELLED ? "cancelled" : err.message);
    if (signals_received() && !(c->id & APP_SERVERS && status == GESSO_OK)) /* that is how a server ends */
        return 128 + signals_received();
    return status == GESSO_OK || partial_success ? 0 : 1;
}

int main(int argc, char **argv)
{
    os_start(&argc, &argv);
    buffer_streams();
    if (argc > 0 && str_is_listed("sd-cli, sd", file_base_name(argv[0])))
        return run_command(&usage_sd_cli, argc - 1, argv + 1);
    if (argc > 0 && strcmp(file_base_name(argv[0]), usage_sd_server.name) == 0)
        return run_command(&usage_sd_server, argc - 1, argv + 1);
    if (argc < 2) {
        print_overview(stderr);
        return 1;
    }
    for (const usage_command *c = usage_commands; c->name; c++)
        if (strcmp(argv[1], c->name) == 0)
            return run_command(c, argc - 2, argv + 2);

    if (str_is_listed("-h, --help, help", argv[1])) {
        print_overview(stdout);
    } else if (strcmp(argv[1], "--version") == 0) {
        print_version(false);
    } else {
        suggestion nearest =
            suggest_for(str_is_listed("generate, txt2img, img2img", argv[1]) ? "run" : argv[1]);
        for (const usage_command *c = usage_commands; c->name; c++)
            suggest_name(&nearest, c->name);
        log_line(LOG_ERROR, "unknown command '%s'.%s See gesso --help.", argv[1], nearest.text);
        return 1;
    }
    return 0;
}
