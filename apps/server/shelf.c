#include "server/shelf.h"

#include "cli/display.h"
#include "common/folder.h"
#include "common/log.h"
#include "common/settings.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The parts of gesso_engine_describe are in this order too. */
static const int places[] = {PLACE_DIFFUSION, PLACE_TEXT_ENCODER, PLACE_AUTOENCODER};

static json_int_t mib_of(const json_t *part, const char *key)
{
    return (json_int_t)ldexp(app_json_number(part, key), -20);
}

/* Of the first GPU, with all its memory free: what other programs hold is the real engine's concern. */
static const char *profile_of(pool *memory, const json_t *description)
{
    const json_t *part;
    size_t i = 0;
    while ((part = app_json_item(description, "parts", i)) != NULL &&
           app_is_listed("cpu, ref", app_json_string(part, "device")))
        i++;
    if (!part)
        return NULL;
    const char *device = app_json_string(part, "device");
    json_t *profile =
        json_pack("{s:s%, s:s, s:I, s:I, s:I, s:b}", "backend", device, strcspn(device, "0123456789"),
                  "description", app_json_string(part, "device_description"), "total_mib",
                  mib_of(part, "device_bytes"), "overhead_mib", mib_of(part, "device_overhead_bytes"),
                  "max_buffer_mib", mib_of(part, "device_max_buffer_bytes"), "bf16",
                  strcmp(app_json_string(part, "compute_type"), "bf16") == 0);
    const char *text = pool_keep(memory, json_dumps(profile, 0));
    json_decref(profile);
    return text ? text : "{"; /* which the library refuses */
}

/* `first` describes the first real engine. Were "auto" left to choose again, a lost GPU would mean the CPU.
 */
static gesso_status open_planner(shelf *s, shelf_model *m, const json_t *first, gesso_error *err)
{
    for (size_t i = 0; i < APP_COUNT(places); i++)
        snprintf(m->options.placement.devices[places[i]], PLACE_NAME_BYTES, "%s",
                 app_json_string(app_json_item(first, "parts", i), "device"));
    app_options o = m->options;
    o.device_profile = profile_of(&s->memory, first);
    o.threads = 1;
    APP_TRY(settings_open_engine(&o, &m->planner, &m->description, err));
    m->official.size = m->sd_cpp.size = sizeof(gesso_request);
    gesso_request_defaults(m->planner, GESSO_DEFAULTS_SD_CPP, &m->sd_cpp);
    gesso_request_defaults(m->planner, GESSO_DEFAULTS_OFFICIAL, &m->official);
    return GESSO_OK;
}

static void close_model(shelf_model *m)
{
    gesso_engine_close(m->planner);
    json_decref(m->description);
}

static const char *id_of(pool *memory, const char *path)
{
    char *name = pool_print(memory, "%s", path);
    if (!name)
        return NULL;
    app_trim_separators(name);
    name[folder_stem_bytes(name)] = '\0';
    json_t *text = app_json_text(app_base_name(name));
    const char *id = text ? pool_print(memory, "%s", json_string_value(text)) : NULL;
    json_decref(text);
    return id;
}

typedef struct opening {
    shelf *shelf;
    gesso_engine **engine;
    json_t *first;
} opening;

static gesso_status try_model(opening *at, shelf_model *m, gesso_error *err)
{
    const app_options *o = &m->options;
    m->path = o->model ? o->model : o->diffusion_model;
    m->id = id_of(&at->shelf->memory, o->model_name ? o->model_name : m->path);
    if (!m->id)
        return app_no_memory(err);
    if (shelf_find(at->shelf, m->id))
        return app_fail(err, GESSO_BAD_ARGUMENT, "another model is named '%s'", m->id);
    if (at->shelf->count == 0) {
        gesso_engine_close(*at->engine);
        json_decref(at->first);
        *at->engine = NULL;
        at->first = NULL;
        if (o->command == APP_SD_SERVER)
            display_sd_cli.opening(&(display){.options = o});
        APP_TRY(settings_open_engine(o, at->engine, &at->first, err));
    }
    return open_planner(at->shelf, m, at->first, err);
}

static gesso_status add_model(opening *at, const app_options *o, gesso_error *err)
{
    shelf *s = at->shelf;
    shelf_model m = {.options = *o}, *models = realloc(s->models, (s->count + 1) * sizeof m);
    if (!models)
        return app_no_memory(err);
    s->models = models;
    const gesso_status status = try_model(at, &m, err);
    if (status != GESSO_OK) {
        close_model(&m);
        return status;
    }
    models[s->count++] = m;
    const json_t *part = app_json_item(at->first, "parts", 0);
    log_line(LOG_INFO, "offering '%s' (%s) on %s (%s)", m.id, app_json_string(m.description, "title"),
             app_json_string(part, "device"), app_json_string(part, "device_description"));
    return GESSO_OK;
}

/* A subfolder is a whole model. A file is one too, or a denoiser for the parts of the command line. */
static void add_entry(opening *at, app_options o, const char *name)
{
    sys_info info;
    gesso_error err;
    o.model = pool_print(&at->shelf->memory, "%s/%s", o.models_folder, name);
    if (!o.model || !sys_look(o.model, &info) || !(info.kind == SYS_FOLDER || name[folder_stem_bytes(name)]))
        return;
    o.model_name = o.diffusion_model = o.variant = NULL;
    if (info.kind == SYS_FOLDER)
        o.text_encoder = o.autoencoder = o.clip_l = o.clip_g = o.vision_tower = NULL;
    if (add_model(at, &o, &err) != GESSO_OK)
        log_line(LOG_WARN, "'%s' is not offered: %s", o.model, err.message);
}

static gesso_status add_models(opening *at, const app_options *o, gesso_error *err)
{
    if (o->model || o->diffusion_model)
        APP_TRY(add_model(at, o, err));
    if (!o->models_folder)
        return GESSO_OK;
    char **names = folder_names(o->models_folder);
    if (!names)
        return app_fail(err, GESSO_IO_ERROR, "--models-dir %s: %s", o->models_folder, strerror(errno));
    for (char **name = names; *name; name++)
        add_entry(at, *o, *name);
    folder_free_names(names);
    if (at->shelf->count == 0)
        return app_fail(err, GESSO_BAD_FILE, "--models-dir %s holds no model that can be opened",
                        o->models_folder);
    return GESSO_OK;
}

gesso_status shelf_open(shelf *s, const app_options *o, gesso_engine **engine, gesso_error *err)
{
    opening at = {s, engine, NULL};
    s->planning = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    const gesso_status status = add_models(&at, o, err);
    json_decref(at.first);
    s->usual = s->models;
    return status;
}

void shelf_close(shelf *s)
{
    for (size_t i = 0; i < s->count; i++)
        close_model(&s->models[i]);
    free(s->models);
    pool_clear(&s->memory);
}

const shelf_model *shelf_find(const shelf *s, const char *id)
{
    for (size_t i = 0; i < s->count; i++)
        if (strcmp(s->models[i].id, id) == 0)
            return &s->models[i];
    return NULL;
}

gesso_status shelf_choose(shelf *s, const char *name, const shelf_model **model, gesso_error *err)
{
    const bool is_any = s->count == 1 || !name || !*name || strcmp(name, "sd-cpp-local") == 0;
    const shelf_model *found = is_any ? s->usual : shelf_find(s, name);
    if (found) {
        *model = found;
        return GESSO_OK;
    }
    char ids[1024] = "";
    for (size_t i = 0, used = 0; i < s->count && used < sizeof ids; i++)
        used += (size_t)snprintf(ids + used, sizeof ids - used, "%s%s", i ? ", " : "", s->models[i].id);
    return app_fail(err, GESSO_BAD_ARGUMENT, "the model '%.200s' is not one of [%s]", name, ids);
}

void shelf_assign(const shelf_model *m, app_options *o)
{
    o->model = m->options.model;
    o->model_name = m->options.model_name;
    o->diffusion_model = m->options.diffusion_model;
    o->text_encoder = m->options.text_encoder;
    o->autoencoder = m->options.autoencoder;
    o->clip_l = m->options.clip_l;
    o->clip_g = m->options.clip_g;
    o->vision_tower = m->options.vision_tower;
    o->variant = m->options.variant;
    o->placement = m->options.placement;
}

gesso_status shelf_plan(shelf *s, const shelf_model *m, gesso_request request, json_t **plan,
                        gesso_error *err)
{
    gesso_job *job;
    char *text = NULL;
    request.lora_count = 0;
    pthread_mutex_lock(&s->planning);
    gesso_status status = gesso_job_create(m->planner, &request, &job, err);
    if (status == GESSO_OK && plan)
        status = gesso_job_explain(job, &text, err);
    gesso_job_destroy(job);
    pthread_mutex_unlock(&s->planning);
    return text ? app_json_take(text, plan, err) : status;
}
