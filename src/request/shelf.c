#include "request/shelf.h"

#include "base/disk.h"
#include "base/file.h"
#include "base/find.h"
#include "base/str.h"
#include "gesso_workflow.h"
#include "request/folder.h"
#include "request/settings.h"
#include "store/library.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static json_int_t mib_of(const json_t *part, const char *key)
{
    return (json_int_t)ldexp(json_number_at(part, key), -20);
}

/* Of the first GPU, with all its memory free: what other programs hold is the real engine's concern. */
static const char *profile_of(mem_arena *memory, const json_t *description)
{
    const json_t *part;
    size_t i = 0;
    while ((part = json_item_at(description, "parts", i)) != NULL &&
           str_is_listed("cpu, ref", json_string_at(part, "device")))
        i++;
    if (!part)
        return NULL;
    const char *device = json_string_at(part, "device");
    json_t *profile = json_pack(
        "{s:s%, s:s, s:I, s:I, s:I, s:b}", "backend", device, strcspn(device, "0123456789"), "description",
        json_string_at(part, "device_description"), "total_mib", mib_of(part, "device_bytes"), "overhead_mib",
        mib_of(part, "device_overhead_bytes"), "max_buffer_mib", mib_of(part, "device_max_buffer_bytes"),
        "bf16", strcmp(json_string_at(part, "compute_type"), "bf16") == 0);
    const char *text = json_dump_in(memory, profile);
    json_decref(profile);
    return text ? text : "{"; /* which the library refuses */
}

/* Were "auto" left to choose again, a lost GPU would mean the CPU. */
static gesso_status open_planner(shelf *sh, shelf_model *m, gesso_error *err)
{
    const json_t *first = sh->devices;
    m->losses = sh->count_losses();
    gesso_engine_options *e = &m->settings.engine;
    const char **const devices[] = {&e->device, &e->text_encoder_device, &e->autoencoder_device};
    const char *const cards = e->device;
    for (size_t i = 0; i < COUNT(devices); i++) /* the parts of a description are in this order */
        *devices[i] = json_string_at(json_item_at(first, "parts", i), "device");

    e->upscaler_device = strcmp(e->upscaler_device, cards) == 0 ? e->device : e->upscaler_device;
    job_settings planning;
    settings_derive(&planning, &m->settings);
    e->device = strchr(cards, '+') ? cards : e->device; /* a plan is for the first of several */
    planning.engine.device_profile = profile_of(&m->settings.memory, first);
    planning.engine.threads = 1;
    TRY(settings_open_engine(&planning, &m->planner, &m->description, err));
    m->official.size = m->sd_cpp.size = sizeof(gesso_request);
    gesso_request_defaults(m->planner, GESSO_DEFAULTS_SD_CPP, &m->sd_cpp);
    gesso_request_defaults(m->planner, GESSO_DEFAULTS_OFFICIAL, &m->official);
    return GESSO_OK;
}

static void close_model(shelf_model *m)
{
    gesso_engine_close(m->planner);
    json_decref(m->description);
    settings_clear(&m->settings);
    free(m);
}

static const char *id_of(mem_arena *memory, const char *path)
{
    char *name = str_format(memory, "%s", path);
    if (!name)
        return NULL;
    file_trim_separators(name);
    name[find_stem_bytes(name)] = '\0';
    json_t *text = json_text(file_base_name(name));
    const char *id = text ? str_format(memory, "%s", json_string_value(text)) : NULL;
    json_decref(text);
    return id;
}

/* ---- The list ---- */

const shelf_model *shelf_next(const shelf *sh, const shelf_model *m)
{
    m = m ? m->next : sh->models;
    while (m && m->is_withdrawn)
        m = m->next;
    return m;
}

const shelf_model *shelf_find(const shelf *sh, const char *id)
{
    const shelf_model *m = shelf_next(sh, NULL);
    while (m && strcmp(m->id, id) != 0)
        m = shelf_next(sh, m);
    return m;
}

static void append(shelf *sh, shelf_model *m)
{
    shelf_model *last = sh->models;
    while (last && last->next)
        last = last->next;
    if (last)
        last->next = m;
    else
        sh->usual = sh->first = sh->models = m;
}

static void withdraw(shelf *sh, shelf_model *m, const shelf_model *successor)
{
    const shelf_model *usual = m;
    atomic_compare_exchange_strong(&sh->usual, &usual, successor);
    m->is_withdrawn = true;
    pthread_mutex_lock(&sh->closing);
    gesso_engine_close(m->planner);
    m->planner = NULL;
    pthread_mutex_unlock(&sh->closing);
}

/* ---- Opening ---- */

/* Unless `engine` is NULL, it gets the real one, which chooses the devices for all models. */
static gesso_status fill_model(shelf *sh, shelf_model *m, gesso_engine **engine, gesso_error *err)
{
    job_settings *s = &m->settings;
    if (s->engine.model && (s->engine.model = str_format(&m->settings.memory, "%s", s->engine.model)) == NULL)
        return err_no_memory(err);
    m->path = s->engine.model ? s->engine.model : s->engine.diffusion_model;
    m->id = m->listed ? m->listed->id : id_of(&m->settings.memory, s->model_name ? s->model_name : m->path);
    if (!m->id)
        return err_no_memory(err);
    if (m->listed)
        TRY(store_resolve(s->models_folder, &s->engine, &s->memory, &s->listener, NULL, err));
    if (engine) {
        gesso_engine_close(*engine);
        json_decref(sh->devices);
        *engine = NULL;
        sh->devices = NULL;
        TRY(settings_open_engine(s, engine, &sh->devices, err));
    }
    return open_planner(sh, m, err);
}

static gesso_status open_model(shelf *sh, const job_settings *s, const shelf_model *listed,
                               gesso_engine **engine, shelf_model **result, gesso_error *err)
{
    shelf_model *m = *result = calloc(1, sizeof *m);
    if (!m)
        return err_no_memory(err);
    settings_derive(&m->settings, s);
    m->listed = listed;
    const gesso_status status = fill_model(sh, m, engine, err);
    if (status != GESSO_OK)
        close_model(m);
    return status;
}

static gesso_status add_model(shelf *sh, const job_settings *s, bool is_of_folder, gesso_engine **engine,
                              gesso_error *err)
{
    shelf_model *m;
    TRY(open_model(sh, s, NULL, sh->models ? NULL : engine, &m, err));
    if (shelf_find(sh, m->id)) {
        err_set(err, GESSO_BAD_ARGUMENT, "another model is named '%s'", m->id);
        close_model(m);
        return GESSO_BAD_ARGUMENT;
    }
    m->is_of_folder = is_of_folder;
    append(sh, m);
    const json_t *part = json_item_at(sh->devices, "parts", 0);
    tell(&s->listener, TELL_NEWS, "offering '%s' (%s) on %s (%s)", m->id,
         json_string_at(m->description, "title"), json_string_at(part, "device"),
         json_string_at(part, "device_description"));
    return GESSO_OK;
}

static void forget_parts(gesso_engine_options *e)
{
    e->text_encoder = e->autoencoder = e->clip_l = e->clip_g = e->vision_tower = NULL;
}

static bool is_offered(const shelf *sh, const char *path)
{
    const shelf_model *m = shelf_next(sh, NULL);
    while (m && strcmp(m->path, path) != 0)
        m = shelf_next(sh, m);
    return m != NULL;
}

/* A subfolder is a whole model. A file is one too, or a denoiser for the parts of the command line. */
static void add_entry(shelf *sh, const char *path, const listener *to, gesso_engine **engine)
{
    job_settings s;
    os_info info;
    gesso_error err;
    if (is_offered(sh, path) || !os_look(path, &info) ||
        !(info.kind == OS_FOLDER || path[find_stem_bytes(path)]))
        return;
    settings_derive(&s, sh->settings);
    s.engine.model = path;
    s.model_name = s.engine.diffusion_model = s.engine.variant = NULL;
    if (info.kind == OS_FOLDER)
        forget_parts(&s.engine);
    if (add_model(sh, &s, true, engine, &err) != GESSO_OK)
        tell(to, TELL_WARNING, "'%s' is not offered: %s", path, err.message);
}

static gesso_status add_folder(shelf *sh, const listener *to, gesso_engine **engine, gesso_error *err)
{
    const char *folder = sh->folder;
    mem_arena memory = {.heap = &(mem_heap){0}};
    const char **paths;
    size_t count = 0;
    const gesso_status status = folder ? file_list(&memory, folder, &paths, &count, err) : GESSO_OK;
    for (size_t i = 0; status == GESSO_OK && i < count; i++)
        add_entry(sh, paths[i], to, engine);
    mem_arena_clear(&memory);
    return status == GESSO_OK ? status : err_blame(err, "the folder of models");
}

/* ---- Files that change ---- */

/* A model's folder may have got other files. */
static bool has_lost_a_part(const shelf_model *m)
{
    const json_t *part;
    for (size_t i = 0;
         file_kind_of(m->path) == FILE_FOLDER && (part = json_item_at(m->description, "parts", i)) != NULL;
         i++)
        if (!file_exists(json_string_at(part, "path")))
            return true;
    return false;
}

/* Needs the lock. */
static gesso_status renew(shelf *sh, const shelf_model **model, gesso_error *err)
{
    shelf_model *old = (shelf_model *)shelf_find(sh, (*model)->id), *fresh;
    if (!old)
        return err_fail(err, GESSO_IO_ERROR, "the model '%s' is no longer in the folder of models",
                        (*model)->id);
    *model = old;
    if (old->planner && old->losses == sh->count_losses() &&
        gesso_engine_check_files(old->planner, NULL) == GESSO_OK && !has_lost_a_part(old))
        return GESSO_OK;
    TRY(open_model(sh, old->listed ? &old->listed->settings : &old->settings, old->listed, NULL, &fresh,
                   err));
    fresh->is_of_folder = old->is_of_folder;
    fresh->next = old->next;
    old->next = fresh;
    withdraw(sh, old, fresh);
    *model = fresh;
    return GESSO_OK;
}

gesso_status shelf_renew(shelf *sh, const shelf_model **m, gesso_error *err)
{
    pthread_mutex_lock(&sh->lock);
    const gesso_status status = renew(sh, m, err);
    pthread_mutex_unlock(&sh->lock);
    return status;
}

/* ---- The library ---- */

/* The server's options for its models' files are not for this one. */
static gesso_status add_stand_in(shelf *sh, gesso_engine **engine, gesso_error *err)
{
    job_settings s;
    shelf_model *m;
    settings_derive(&s, sh->settings);
    forget_parts(&s.engine);
    s.engine.model = "demo";
    s.engine.tiny_autoencoder = s.engine.variant = s.engine.prediction = s.engine.tokenizer = s.vae_format =
        NULL;
    TRY(open_model(sh, &s, NULL, engine, &m, err));
    append(sh, m);
    sh->stand_in = m;
    return GESSO_OK;
}

/* The parts that the command line names complete every model, unless it names their own. */
static gesso_status add_listed(shelf *sh, const local_file *file, gesso_error *err)
{
    shelf_model *m = calloc(1, sizeof *m);
    if (!m)
        return err_no_memory(err);
    job_settings *s = &m->settings;
    settings_derive(s, sh->settings);
    if (s->engine.model || s->engine.diffusion_model) {
        forget_parts(&s->engine);
        s->engine.variant = s->engine.prediction = NULL;
    }
    m->listed = m;
    m->id = str_format(&s->memory, "%s", file->name);
    m->path = str_format(&s->memory, "%s", file->path);
    if (!m->id || !m->path) {
        close_model(m);
        return err_no_memory(err);
    }
    s->model_name = file->pulled_as ? m->id : m->path;
    s->engine.model = file->pulled_as ? NULL : m->path;
    s->engine.diffusion_model = file->pulled_as ? m->path : NULL;
    if (file->pulled_as && !s->engine.variant)
        s->engine.variant = file->pulled_as->variant;
    append(sh, m);
    return GESSO_OK;
}

/* The first model but this one that can be opened, or NULL. */
static const shelf_model *open_another(shelf *sh, const shelf_model *leaving)
{
    for (const shelf_model *m = NULL; (m = shelf_next(sh, m)) != NULL;) {
        gesso_error err;
        if (m != leaving && (!m->listed || renew(sh, &m, &err) == GESSO_OK))
            return m;
        if (m != leaving)
            tell(&sh->settings->listener, TELL_WARNING, "'%s' cannot be opened: %s", m->id, err.message);
    }
    return NULL;
}

/* {name: path} of the models that have all their parts. */
static json_t *list_usable(local_files *files)
{
    json_t *usable = json_object();
    for (const local_file *file = files->first; file; file = file->next)
        if (file->name && !*file->weights.problem && json_array_size(library_lacks(files, file)) == 0)
            json_object_set_new(usable, file->name, json_string_nocheck(file->path));
    return usable;
}

static bool has_left(const shelf_model *m, const json_t *usable)
{
    return m->listed && !m->is_withdrawn && strcmp(json_string_at(usable, m->id), m->path) != 0;
}

static gesso_status follow_library(shelf *sh, const local_files *files, const json_t *usable,
                                   gesso_error *err)
{
    shelf_model *usual = (shelf_model *)sh->usual;
    for (shelf_model *m = sh->models; m; m = m->next)
        if (m != usual && has_left(m, usable))
            withdraw(sh, m, NULL);
    if (has_left(usual, usable)) {
        const shelf_model *other = open_another(sh, usual);
        if (!other)
            TRY(add_stand_in(sh, NULL, err));
        withdraw(sh, usual, other ? other : sh->stand_in);
    }
    bool has_news = false;
    for (const local_file *file = files->first; file; file = file->next) {
        if (!file->name || !json_object_get(usable, file->name) || shelf_find(sh, file->name) ||
            is_offered(sh, file->path))
            continue;
        TRY(add_listed(sh, file, err));
        tell(&sh->settings->listener, TELL_NEWS, "offering '%s' (%s)", file->name, file->weights.family);
        has_news = true;
    }
    shelf_model *demo = sh->stand_in ? (shelf_model *)shelf_find(sh, sh->stand_in->id) : NULL;
    const shelf_model *real = demo && has_news ? open_another(sh, demo) : NULL;
    if (real) {
        withdraw(sh, demo, real);
        sh->stand_in = NULL;
    }
    return GESSO_OK;
}

/* Needs the lock. */
static gesso_status review_library(shelf *sh, const listener *to, gesso_error *err)
{
    local_files files;
    TRY(local_scan(sh->settings->models_folder, NULL, to, &files, err));
    gesso_status status = library_name_files(&files, STORE_MODEL, err);
    json_t *usable = list_usable(&files);
    if (status == GESSO_OK)
        status = usable ? follow_library(sh, &files, usable, err) : err_no_memory(err);
    json_decref(usable);
    local_clear(&files);
    return status;
}

void shelf_notice(shelf *sh)
{
    gesso_error err;
    if (!sh->settings->uses_library)
        return;
    pthread_mutex_lock(&sh->lock);
    if (review_library(sh, &listener_deaf, &err) != GESSO_OK)
        tell(&sh->settings->listener, TELL_WARNING, "%s", err.message);
    pthread_mutex_unlock(&sh->lock);
}

/* The demo chooses the devices, so that a fault of theirs is not taken for one of every model. */
static gesso_status open_library(shelf *sh, gesso_engine **engine, gesso_error *err)
{
    if (!sh->models)
        TRY(add_stand_in(sh, engine, err));
    TRY(review_library(sh, &sh->settings->listener, err));
    if (sh->stand_in)
        tell(&sh->settings->listener, TELL_NEWS,
             "offering 'demo', as `gesso list` shows no model that is ready");
    if (!sh->first->is_withdrawn)
        return GESSO_OK;
    gesso_engine *demo = *engine;
    sh->first = sh->usual;
    gesso_engine_options options = settings_for_engine(&sh->first->settings);
    options.runtime = gesso_engine_runtime(demo);
    const gesso_status status = gesso_engine_open(&options, engine, err);
    gesso_engine_close(demo);
    return status;
}

/* ---- The whole shelf ---- */

gesso_status shelf_open(shelf *sh, gesso_engine **engine, gesso_error *err)
{
    const job_settings *s = sh->settings;
    pthread_mutex_init(&sh->lock, NULL);
    pthread_mutex_init(&sh->closing, NULL);
    if (s->engine.model || s->engine.diffusion_model)
        TRY(add_model(sh, s, false, engine, err));
    TRY(s->uses_library ? open_library(sh, engine, err) : add_folder(sh, &s->listener, engine, err));
    return sh->models ? GESSO_OK
                      : err_fail(err, GESSO_BAD_FILE, "'%s' holds no model that can be opened", sh->folder);
}

void shelf_close(shelf *sh)
{
    for (shelf_model *m = sh->models, *next; m; m = next) {
        next = m->next;
        close_model(m);
    }
    json_decref(sh->devices);
}

/* Withdraws a model of the folder that has gone, unless it is the last. */
static void review(shelf *sh, const listener *to, shelf_model *m)
{
    const shelf_model *current = m, *first = shelf_next(sh, NULL),
                      *other = first == m ? shelf_next(sh, m) : first;
    gesso_error err;
    if (m->is_of_folder && other && !file_exists(m->path)) {
        tell(to, TELL_NEWS, "'%s' is no longer offered", m->id);
        withdraw(sh, m, other);
    } else if (renew(sh, &current, &err) != GESSO_OK) {
        tell(to, TELL_WARNING, "'%s' cannot be opened: %s", m->id, err.message);
    }
}

static void review_all(shelf *sh, const listener *to, bool only_those_gone)
{
    for (shelf_model *m = sh->models; m; m = m->next)
        if (!m->is_withdrawn && m->planner && !(only_those_gone && file_exists(m->path)))
            review(sh, to, m);
}

/* A model that has gone gives up its name first, and if it was the last, its place afterwards. */
gesso_status shelf_refresh(shelf *sh, const listener *to, gesso_error *err)
{
    pthread_mutex_lock(&sh->lock);
    gesso_status status = sh->settings->uses_library ? review_library(sh, &listener_deaf, err) : GESSO_OK;
    review_all(sh, to, false);
    status = status == GESSO_OK ? add_folder(sh, to, NULL, err) : status;
    review_all(sh, to, true);
    pthread_mutex_unlock(&sh->lock);
    return status;
}

/* ---- Requests ---- */

bool shelf_is_named(const shelf_model *m, const char *name)
{
    char stem[NAME_MAX + 1];
    const char *base = file_base_name(name), *hash = strrchr(base, '[');
    const bool has_hash = hash && hash > base && hash[-1] == ' ' && base[strlen(base) - 1] == ']';
    snprintf(stem, sizeof stem, "%.*s", has_hash ? (int)(hash - 1 - base) : NAME_MAX, base);
    stem[find_stem_bytes(stem)] = '\0';
    return strcmp(m->id, name) == 0 || (file_stays_inside(name) && strcmp(m->id, stem) == 0);
}

gesso_status shelf_choose_named(shelf *sh, const char *name, const shelf_model **model, gesso_error *err)
{
    if (!name || !*name || strcmp(name, "sd-cpp-local") == 0) {
        *model = sh->usual;
        return GESSO_OK;
    }
    if (!shelf_find(sh, name))
        shelf_notice(sh);
    const shelf_model *found = shelf_find(sh, name);
    for (const shelf_model *m = NULL; !found && (m = shelf_next(sh, m)) != NULL;)
        found = shelf_is_named(m, name) ? m : NULL;
    if (found && !found->description)
        TRY(shelf_renew(sh, &found, err));
    if (found) {
        *model = found;
        return GESSO_OK;
    }
    char ids[1024] = "";
    size_t used = 0;
    for (const shelf_model *m = NULL; used < sizeof ids && (m = shelf_next(sh, m)) != NULL;)
        used += (size_t)snprintf(ids + used, sizeof ids - used, "%s%s", used ? ", " : "", m->id);
    return err_fail(err, GESSO_BAD_ARGUMENT, "the model '%.200s' is not one of [%s]", name, ids);
}

gesso_status shelf_choose(shelf *sh, const char *name, const shelf_model **model, gesso_error *err)
{
    return shelf_choose_named(sh, shelf_has_choice(sh) ? name : NULL, model, err);
}

/* Needs `closing`. A model that was withdrawn a moment ago is stood in for. */
static const gesso_engine *planner_of(const shelf *sh, const shelf_model *m)
{
    const shelf_model *current = m->planner ? m : shelf_find(sh, m->id);
    return (current && current->planner ? current : sh->usual)->planner;
}

gesso_status shelf_describe(shelf *sh, const shelf_model *m, prepared_job *job, gesso_error *err)
{
    pthread_mutex_lock(&sh->closing);
    const gesso_status status = prepared_describe(job, planner_of(sh, m), m->description, err);
    pthread_mutex_unlock(&sh->closing);
    return status;
}

gesso_request shelf_sampling(shelf *sh, const shelf_model *m, const job_settings *s)
{
    gesso_request r = *shelf_defaults(m, s);
    pthread_mutex_lock(&sh->closing);
    settings_overlay(s, planner_of(sh, m), &r);
    pthread_mutex_unlock(&sh->closing);
    return r;
}

void shelf_set_usual(shelf *sh, const shelf_model *m)
{
    pthread_mutex_lock(&sh->lock);
    const shelf_model *current = shelf_find(sh, m->id);
    if (current && current->planner)
        sh->usual = current;
    pthread_mutex_unlock(&sh->lock);
}

void shelf_assign(const shelf_model *m, job_settings *s)
{
    s->engine = m->settings.engine;
    s->model_name = m->settings.model_name;
}

gesso_status shelf_plan(shelf *sh, const shelf_model *m, gesso_request request, json_t **plan,
                        gesso_error *err)
{
    gesso_job *job = NULL;
    char *text = NULL;
    request.lora_count = 0;
    request.lora_folder = "";
    pthread_mutex_lock(&sh->lock);
    gesso_status status = renew(sh, &m, err);
    if (status == GESSO_OK)
        status = gesso_job_create(m->planner, &request, &job, err);
    if (status == GESSO_OK && plan)
        status = gesso_job_explain(job, &text, err);
    gesso_job_destroy(job);
    pthread_mutex_unlock(&sh->lock);
    return text ? json_take(text, plan, err) : status;
}
