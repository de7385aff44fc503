/* gesso_settings.h. */
#include "gesso_settings.h"

#include "base/str.h"
#include "base/suggest.h"
#include "base/system.h"
#include "request/infotext.h"
#include "request/metadata.h"
#include "request/recipe.h"
#include "request/verify.h"

#include <math.h>
#include <stdlib.h>

struct gesso_settings {
    job_settings given;
    tags_loras loras;
    const gesso_picture *init_image, *mask; /* the caller's, or NULL */
    char *parameters;                       /* of a `from_picture` that was given in memory */
    bool has_read_picture;                  /* of `from_picture` */
    prepared_job job;
};

/* The functions behind these need somewhere to write a failure. */
#define OWN_ERROR(err)     \
    gesso_error own_error; \
    (err) = (err) ? (err) : &own_error

/* For a statement that reads or writes numbers as text. The application's locale may have decimal commas. */
#define IN_C_LOCALE(statement)                     \
    do {                                           \
        const os_locale saved = os_use_c_locale(); \
        statement;                                 \
        os_restore_locale(saved);                  \
    } while (0)

/* ---- Lists ---- */

static json_t *describe_option(const option_group *group, const option *row)
{
    const char *kind = row->kind == OPTION_PICTURE                                ? "picture"
                       : row->kind == OPTION_PICTURES                             ? "pictures"
                       : row->kind == OPTION_SIGMAS                               ? "numbers"
                       : option_names_files(row) || row->kind == OPTION_MODEL     ? "path"
                       : row->kind == OPTION_SWITCH                               ? "switch"
                       : row->kind == OPTION_FLOAT || row->kind == OPTION_NUMBERS ? "number"
                       : row->kind <= OPTION_SEED                                 ? "integer"
                                                                                  : "text";
    const char *scope = group->role != OPTIONS_OF_ENGINE    ? "job"
                        : option_serves(row, FOR_UPSCALING) ? "devices"
                                                            : "model";
    return json_pack("{s:s, s:s, s:s, s:b, s:s, s:o, s:s?, s:s?}", "name", row->name, "scope", scope, "kind",
                     kind, "repeats", option_repeats(row), "help", row->help, "schema", option_schema(row),
                     "default", row->usual, "flags", row->flags);
}

gesso_status gesso_options(char **json, gesso_error *err)
{
    json_t *options = json_array();
    for (const option_group *group = option_groups; group < option_groups + GROUP_COUNT; group++)
        FOR_OPTIONS_IN(group, row)
            if (row->name)
                json_push(&options, describe_option(group, row));
    return json_finish(json_pack("{s:o}", "options", options), json, err);
}

gesso_status gesso_models(char **json, gesso_error *err)
{
    json_t *models;
    *json = NULL;
    TRY(store_describe(NULL, &listener_deaf, &models, err));
    return json_finish(models, json, err);
}

/* ---- Setting ---- */

static void hear(tell_level level, const char *message, void *user)
{
    const gesso_request *r = user;
    if (level == TELL_WARNING && r->on_warning)
        r->on_warning(message, r->user);
}

static bool copy_text(mem_arena *memory, const char **text)
{
    return !*text || (*text = str_format(memory, "%s", *text)) != NULL;
}

/* A picture cannot change them afterwards, as the engine is open. */
static bool take_engine_options(job_settings *s, const job_settings *from)
{
    bool copied = true;
    s->model_name = from->model_name;
    FOR_EACH_OPTION(row) {
        if (group_->role != OPTIONS_OF_ENGINE)
            continue;
        settings_copy(s, from, row);
        s->origins[row->field] = ORIGIN_USER;
    }
    FOR_EACH_OPTION(row)
        if (group_->role == OPTIONS_OF_ENGINE && option_holds_text(row))
            copied &= copy_text(&s->memory, (const char **)settings_field(s, row));
    for (int part = 0; part < PLACE_COUNT; part++)
        copied &= copy_text(&s->memory, &s->placement.devices[part]);
    return copied && copy_text(&s->memory, &s->model_name);
}

gesso_status gesso_settings_create(const gesso_settings *of_engine, gesso_settings **settings,
                                   gesso_error *err)
{
    gesso_settings *s = *settings = calloc(1, sizeof *s);
    if (!s)
        return err_no_memory(err);
    IN_C_LOCALE(settings_init(&s->given, &manners_of_library, ((listener){hear, &s->given.request})));
    if (!of_engine || take_engine_options(&s->given, &of_engine->given))
        return GESSO_OK;
    gesso_settings_destroy(s);
    *settings = NULL;
    return err_no_memory(err);
}

void gesso_settings_destroy(gesso_settings *settings)
{
    if (!settings)
        return;
    prepared_clear(&settings->job);
    settings_clear(&settings->given);
    free(settings);
}

static gesso_status find_option(const gesso_settings *s, const char *name, const option **row,
                                gesso_error *err)
{
    *row = name ? option_named(name) : NULL;
    if (!*row) {
        suggestion nearest = suggest_for(name ? name : "");
        FOR_EACH_OPTION(known)
            suggest_among(&nearest, known->name);
        return err_fail(err, GESSO_BAD_ARGUMENT, "there is no option '%.100s'.%s", nearest.word,
                        nearest.text);
    }
    if (settings_field(&s->given, *row) == &s->given.from && s->has_read_picture)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "these settings have read a picture already. Create new ones.");
    return GESSO_OK;
}

/* Sets the option, and notes the picture in memory that it stands for, if any. */
static gesso_status set(gesso_settings *s, const option *row, const char *value, const gesso_picture *picture,
                        gesso_error *err)
{
    job_settings *given = &s->given;
    const void *field = settings_field(given, row);
    option_use use = {row, str_format(&given->memory, "`%s`", row->name), value, ORIGIN_USER};
    if (!use.label || !copy_text(&given->memory, &use.value))
        return err_no_memory(err);
    if (value && row->kind == OPTION_SWITCH && !str_is_listed("true, false", value))
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s needs true or false, not '%.100s'", use.label, value);
    if (!value || row->kind == OPTION_LIST || row->kind == OPTION_RULES)
        IN_C_LOCALE(settings_unset(given, row->name));
    gesso_status status = GESSO_OK;
    if (value)
        IN_C_LOCALE(status = settings_store(given, given, &use, err));
    TRY(status);
    if (field == &given->init_image)
        s->init_image = picture;
    else if (field == &given->mask)
        s->mask = picture;
    else if (row->kind == OPTION_PICTURES && value && *value)
        ((settings_list *)field)->pictures[((const settings_list *)field)->count - 1] = picture;
    else if (field == &given->from)
        s->parameters = NULL;
    return GESSO_OK;
}

gesso_status gesso_settings_set(gesso_settings *settings, const char *name, const char *value,
                                gesso_error *err)
{
    const option *row;
    OWN_ERROR(err);
    TRY(find_option(settings, name, &row, err));
    return set(settings, row, value, NULL, err);
}

gesso_status gesso_settings_set_picture(gesso_settings *settings, const char *name,
                                        const gesso_picture *picture, gesso_error *err)
{
    const option *row;
    TRY(find_option(settings, name, &row, err));
    if (!picture)
        return set(settings, row, NULL, NULL, err);
    if (row->kind == OPTION_PICTURE || row->kind == OPTION_PICTURES)
        return set(settings, row, name, picture, err); /* the metadata has this in place of a file's name */
    if (settings_field(&settings->given, row) != &settings->given.from)
        return err_fail(err, GESSO_BAD_ARGUMENT, "`%s` takes no picture", name);
    if (!picture->parameters)
        return err_fail(err, GESSO_BAD_FILE, "the picture records no parameters. " INFOTEXT_WHY_NONE);
    TRY(set(settings, row, NULL, NULL, err));
    settings->parameters = str_format(&settings->given.memory, "%s", picture->parameters);
    return settings->parameters ? GESSO_OK : err_no_memory(err);
}

gesso_status gesso_settings_add_lora(gesso_settings *settings, const char *path, float strength,
                                     float encoder_strength, gesso_error *err)
{
    tags_loras *list = &settings->loras;
    if (!path || list->count == TAGS_MOST_LORAS)
        return err_fail(err, GESSO_BAD_ARGUMENT, "a job takes at most %d LoRAs, each with a path",
                        TAGS_MOST_LORAS);
    if (!isfinite(strength) || !isfinite(encoder_strength))
        return err_fail(err, GESSO_BAD_ARGUMENT, "the strength of the LoRA '%.200s' is not finite", path);
    if (!copy_text(&settings->given.memory, &path))
        return err_no_memory(err);
    list->encoder_strengths[list->count] = encoder_strength;
    list->items[list->count++] = (gesso_lora){path, strength};
    return GESSO_OK;
}

void gesso_settings_watch(gesso_settings *settings,
                          void (*on_progress)(const gesso_progress *progress, void *user),
                          void (*on_preview)(const gesso_image *preview, int step, void *user),
                          void (*on_warning)(const char *message, void *user),
                          gesso_status (*on_result)(gesso_job *job, int index, void *user, gesso_error *err),
                          void *user)
{
    gesso_request *r = &settings->given.request;
    r->on_progress = on_progress;
    r->on_preview = on_preview;
    r->on_warning = on_warning;
    r->on_result = on_result;
    r->user = user;
}

/* ---- Using ---- */

static gesso_status read_picture(gesso_settings *s, gesso_error *err)
{
    if (s->has_read_picture || !(s->parameters || s->given.from))
        return GESSO_OK;
    gesso_status status;
    const os_locale saved = os_use_c_locale();
    if (s->parameters) {
        json_t *infotext = infotext_parse(s->parameters);
        status = infotext ? recipe_read(&s->given, infotext, err)
                          : err_fail(err, GESSO_BAD_FILE, "the picture's parameters are not UTF-8 text");
        json_decref(infotext);
    } else {
        status = recipe_apply(&s->given, err);
    }
    os_restore_locale(saved);
    s->has_read_picture = status == GESSO_OK;
    return status;
}

gesso_status gesso_settings_describe(gesso_settings *settings, char **json, gesso_error *err)
{
    const job_settings *s = &settings->given;
    OWN_ERROR(err);
    *json = NULL;
    TRY(read_picture(settings, err));
    json_t *values = json_object();
    bool is_shown[SETTINGS_FIELD_BYTES] = {0}; /* a field's first row stands for its others */
    FOR_EACH_OPTION(row) {
        json_t *value = s->origins[row->field] && !is_shown[row->field]
                            ? option_json(row, settings_field(s, row))
                            : json_null();
        is_shown[row->field] = true;
        if (!json_is_null(value) && json_object_set_new(values, row->name, value) != 0) {
            json_decref(values);
            values = NULL;
        }
    }
    return json_finish(values, json, err);
}

static gesso_status find_model(gesso_settings *s, gesso_error *err)
{
    TRY(read_picture(s, err));
    gesso_status status;
    IN_C_LOCALE(status = settings_choose_devices(&s->given, err));
    TRY(status);
    return settings_find_model(&s->given, NULL, err);
}

gesso_status gesso_settings_engine_options(gesso_settings *settings, const gesso_engine_options **options,
                                           gesso_error *err)
{
    OWN_ERROR(err);
    *options = NULL;
    TRY(find_model(settings, err));
    gesso_engine_options *result = mem_arena_alloc(&settings->given.memory, 1, sizeof *result);
    if (!result)
        return err_no_memory(err);
    *result = settings_for_engine(&settings->given);
    const char **const devices[] = {&result->text_encoder_device, &result->autoencoder_device};
    for (size_t i = 0; i < COUNT(devices); i++)
        *devices[i] = strcmp(*devices[i], result->device) == 0 ? NULL : *devices[i];
    if (!settings->given.placement.devices[PLACE_UPSCALER])
        result->upscaler_device = NULL;
    if (!settings->given.placement.devices[PLACE_DEFAULT] &&
        !settings->given.placement.devices[PLACE_DIFFUSION])
        result->device = NULL; /* so that a model takes its runtime's */
    *options = result;
    return GESSO_OK;
}

gesso_status gesso_settings_open_engine(gesso_settings *settings, gesso_engine **engine, gesso_error *err)
{
    json_t *description = NULL;
    OWN_ERROR(err);
    *engine = NULL;
    TRY(find_model(settings, err));
    const gesso_status status = settings_open_engine(&settings->given, engine, &description, err);
    json_decref(description);
    if (status != GESSO_OK) {
        gesso_engine_close(*engine);
        *engine = NULL;
    }
    return status;
}

static gesso_status load_job(gesso_settings *s, gesso_error *err)
{
    prepared_job *job = &s->job;
    TRY(read_picture(s, err));
    settings_settle(&s->given);
    prepared_clear(job);
    prepared_init(job, &s->given);
    job->loras = s->loras;
    job->init_image = s->init_image;
    job->mask = s->mask;
    gesso_status status;
    IN_C_LOCALE(status = prepared_load(job, err));
    if (status == GESSO_OK && prepared_runs(job) > 1)
        return err_fail(
            err, GESSO_BAD_ARGUMENT,
            "a job has one prompt, and `dynamic_prompts` would give each picture of this batch its own. "
            "Make a job for each `seed`.");
    return status;
}

gesso_status gesso_settings_request(gesso_settings *settings, const gesso_engine *engine,
                                    const gesso_request **request, gesso_error *err)
{
    char *text;
    json_t *description;
    OWN_ERROR(err);
    *request = NULL;
    TRY(load_job(settings, err));
    TRY(gesso_engine_describe(engine, &text, err));
    TRY(json_take(text, &description, err));
    const gesso_status status = prepared_describe(&settings->job, engine, description, err);
    json_decref(description);
    TRY(status);
    const gesso_request *watched = &settings->given.request;
    gesso_request *r = &settings->job.request;
    r->on_progress = watched->on_progress;
    r->on_preview = watched->on_preview;
    r->on_warning = watched->on_warning;
    r->on_result = watched->on_result;
    r->user = watched->user;
    *request = r;
    return GESSO_OK;
}

gesso_status gesso_settings_parameters(const gesso_settings *settings, const gesso_job *job, int index,
                                       char **parameters, gesso_error *err)
{
    gesso_request r = settings->job.request;
    char *text;
    json_t *report;
    *parameters = NULL;
    if (!r.sampler)
        return err_fail(err, GESSO_BAD_ARGUMENT, "these settings have made no request");
    if (settings->given.no_metadata)
        return GESSO_OK;
    TRY(gesso_job_report(job, &text, err));
    TRY(json_take(text, &report, err));
    *request_batch_seed(&r) += (uint64_t)index;
    gesso_status status;
    IN_C_LOCALE(status = metadata_format(settings->job.settings, &r, report, parameters, err));
    json_decref(report);
    return status;
}

gesso_status gesso_settings_save(const gesso_settings *settings, gesso_job *job, int index, const char *path,
                                 gesso_error *err)
{
    char *parameters;
    TRY(gesso_settings_parameters(settings, job, index, &parameters, err));
    const gesso_status status = gesso_job_save(job, path, parameters, err);
    gesso_free(parameters);
    return status;
}

gesso_status gesso_settings_verify(gesso_settings *settings, char **json, gesso_image **picture,
                                   gesso_image **picture_in_f32, gesso_error *err)
{
    json_t *result = NULL;
    gesso_image *images[2] = {0};
    OWN_ERROR(err);
    *json = NULL;
    *picture = *picture_in_f32 = NULL;
    TRY(find_model(settings, err));
    TRY(load_job(settings, err));
    TRY(prepared_verify(&settings->job, &result, images, err));
    const gesso_status status = json_finish(result, json, err);
    if (status != GESSO_OK) {
        gesso_image_free(images[0]);
        gesso_image_free(images[1]);
        return status;
    }
    *picture = images[0];
    *picture_in_f32 = images[1];
    return GESSO_OK;
}
