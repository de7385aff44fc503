#include "server/serve.h"

#include "base/file.h"
#include "base/process.h"
#include "common/display.h"
#include "common/log.h"
#include "common/signals.h"
#include "request/prompt_file.h"
#include "server/comfy/desk.h"

#include <stdlib.h>
#include <string.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

enum { MOST_INSTANCE_BYTES = 16 };

static gesso_status check_options(const server *s, gesso_error *err)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    const app_options *o = s->options;
    const char *word = o->instance;
    if (word && (!*word || word[strspn(word, letters)] || strlen(word) > MOST_INSTANCE_BYTES))
        return err_fail(err, GESSO_BAD_ARGUMENT, "--instance needs 1 to %d letters or digits, not '%.200s'",
                        MOST_INSTANCE_BYTES, word);
    char index[FILE_MAX_PATH_BYTES];
    if (o->comfy_frontend &&
        (snprintf(index, sizeof index, "%s/index.html", o->comfy_frontend) < 0 || file_size(index) < 0))
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "--comfy-frontend: '%.1500s' has no index.html. Name the folder `static` of the "
                        "package comfyui-frontend-package.",
                        o->comfy_frontend);
    if (o->comfy_templates && (!o->comfy_frontend || file_kind_of(o->comfy_templates) != FILE_FOLDER))
        return err_fail(err, GESSO_BAD_ARGUMENT, "--comfy-templates needs a folder, and --comfy-frontend");
    if (o->settings.request.upscale_model)
        log_line(LOG_WARN,
                 "a server does not use --upscale-model. Offer upscalers with --hires-upscalers-dir.");
    return GESSO_OK;
}

/* Lets the answers that are on their way arrive. */
static void linger(const server *s, double least_seconds)
{
    static const double most_seconds = 3;
    const double start = os_seconds();
    while (os_seconds() - start < (s->exchanges > 0 ? most_seconds : least_seconds))
        os_sleep(0.005);
}

static gesso_status serve(server *s, mem_arena *memory, gesso_error *err)
{
    const app_options *o = s->options;
    gesso_engine *engine = NULL;
    TRY(check_options(s, err));
    TRY(users_read(o, memory, &s->users, err));
    if (o->html_path)
        TRY(prompt_file_read(memory, "--serve-html-path", o->html_path, &s->html, err));
    s->shelf = (shelf){.settings = &o->settings,
                       .folder = o->settings.uses_library ? NULL : o->models_folder,
                       .count_losses = signals_losses};
    if (server_has_peer_wording(s))
        display_sd_cli.opening(&(display){.settings = &o->settings});
    gesso_status status = shelf_open(&s->shelf, &engine, err);
    for (size_t i = 0; i < s->users.count && status == GESSO_OK && o->command == APP_SERVE; i++)
        status = desk_open(s, &s->users.users[i], err);
    if (status == GESSO_OK)
        status = spool_restore(s, err);
    if (status == GESSO_OK) {
        queue_set_loaded(&s->queue, s->shelf.first);
        status = http_start(s, err);
    }
    if (status != GESSO_OK) {
        queue_stop(&s->queue);
        gesso_engine_close(engine);
        return status;
    }
    status = worker_run(s, engine, err);
    log_line(LOG_INFO, "shutting down");
    queue_stop(&s->queue);
    for (size_t i = 0; i < s->users.count && o->command == APP_SERVE; i++)
        websocket_group_stop(&s->users.users[i].desk->sockets);
    linger(s, status == GESSO_OK ? 0 : 2); /* those who poll a job should learn why it failed */
    http_stop(s);
    return status;
}

gesso_status command_serve(const app_options *o, gesso_error *err)
{
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, 1); /* or threads spread over eight heaps a core, each of which keeps its peak */
#endif
    mem_arena memory = {.heap = &(mem_heap){0}};
    server s = {.options = o};
    sem_init(&s.decoders, 0, SERVER_DECODERS);
    queue_init(&s.queue, o->user_jobs ? o->user_jobs : o->api_keys ? USER_USUAL_MOST_JOBS : INT_MAX);
    spool_init(&s.spool, o);
    background_init(&s.download);
    const gesso_status status = serve(&s, &memory, err);
    background_clear(&s.download);
    queue_clear(&s.queue);
    for (size_t i = 0; i < s.users.count; i++) {
        desk_close(s.users.users[i].desk);
        json_decref(s.users.users[i].a1111_options);
    }
    spool_clear(&s.spool);
    shelf_close(&s.shelf);
    sem_destroy(&s.decoders);
    mem_arena_clear(&memory);
    return status;
}
