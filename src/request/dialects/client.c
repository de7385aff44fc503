#include "request/dialects/client.h"

#include <math.h>

gesso_status client_start(client_request *c, shelf *sh, listener to, gesso_error *err)
{
    *c = (client_request){.shelf = sh,
                          .model = sh->usual,
                          .field_names = json_object(),
                          .format = "png",
                          .quality = 100,
                          .batches = 1};
    job_settings *s = &c->settings;
    settings_derive(s, sh->settings);
    s->is_request = true;
    s->listener = to;
    settings_unset(s, "upscale_model");
    prepared_init(&c->job, s);
    if (!c->field_names)
        return err_no_memory(err);
    TRY(settings_draw_variation(s, err));
    const bool is_random =
        s->seed_is_random || (!s->manners->peer_defaults && !SETTINGS_ORIGIN(s, request.seed));
    return is_random ? settings_draw_seed(s, err) : GESSO_OK;
}

void client_forget_job(client_request *c)
{
    prepared_clear(&c->job);
    settings_clear(&c->settings);
}

void client_clear(client_request *c)
{
    client_forget_job(c);
    json_decref(c->field_names);
}

void client_respell(const client_request *c, char *message, size_t capacity)
{
    option_respell(message, capacity, c->dialect, c->field_names);
}

gesso_status client_renew_model(client_request *c, gesso_error *err)
{
    const gesso_status status = shelf_renew(c->shelf, &c->model, err);
    c->is_model_at_fault = status != GESSO_OK;
    return status;
}

/* A parsed value takes a hundred times the bytes of its text, and jansson has no limit to set. */
static gesso_status check_limits(const char *what, const char *text, size_t bytes, gesso_error *err)
{
    int depth = 0, values = 0;
    bool in_string = false;
    for (size_t i = 0; i < bytes; i++) {
        const char c = text[i];
        if (in_string || c == '"') {
            in_string ^= c == '"';
            i += c == '\\';
            continue;
        }
        depth += (c == '[' || c == '{') - (c == ']' || c == '}');
        values += c == '[' || c == '{' || c == ',';
        if (depth > CLIENT_MOST_NESTING)
            return err_fail(err, GESSO_BAD_ARGUMENT, "%s is nested more than %d deep", what,
                            CLIENT_MOST_NESTING);
        if (values > CLIENT_MOST_VALUES)
            return err_fail(err, GESSO_BAD_ARGUMENT, "%s has more than %d values", what, CLIENT_MOST_VALUES);
    }
    return GESSO_OK;
}

gesso_status client_parse_json(const char *what, const char *text, size_t bytes, json_t **result,
                               gesso_error *err)
{
    json_error_t why;
    *result = NULL;
    if (bytes == 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s is empty", what);
    TRY(check_limits(what, text, bytes, err));
    json_t *value = json_loadb(text, bytes, JSON_DECODE_ANY, &why);
    if (!value)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s is not valid JSON: %s, at byte %d", what, why.text,
                        why.position);
    if (json_is_object(value)) {
        *result = value;
        return GESSO_OK;
    }
    json_decref(value);
    return err_fail(err, GESSO_BAD_ARGUMENT, "%s is not a JSON object", what);
}

/* Clients send 20 steps at CFG scale 7 unless they are told otherwise. */
static void warn_if_distilled(client_request *c)
{
    const gesso_request *r = &c->job.request, *official = &c->model->official;
    if (official->cfg_scale == 1 && r->cfg_scale > 2)
        client_warn(c,
                    "%s is distilled for %d steps at CFG scale 1. %d steps at CFG scale %g take longer and "
                    "usually look burnt.",
                    json_string_at(c->model->description, "title"), official->steps, r->steps, r->cfg_scale);
}

/* A final 0 is not a step. */
static gesso_status check_sigmas(const client_request *c, const char *name, const float *sigmas, int count,
                                 gesso_error *err)
{
    const int steps = count - (count > 0 && sigmas[count - 1] == 0);
    return steps <= c->settings.manners->most_steps
               ? GESSO_OK
               : err_fail(err, GESSO_BAD_ARGUMENT, "`%s` gives %d steps, and the most is %d", name, steps,
                          c->settings.manners->most_steps);
}

/* A pixel may take four bytes in base64. */
static gesso_status check_result_size(const client_request *c, gesso_error *err)
{
    const gesso_request *r = &c->job.request;
    double pixels = (double)r->width * r->height;
    if (r->hires_scale > 0) {
        const double across = (double)r->hires_width / r->width, down = (double)r->hires_height / r->height;
        const double first = across > 0 ? across : down > 0 ? down : r->hires_scale;
        pixels *= first * (down > 0 ? down : first);
    } else if (r->mask && !r->mask_resize) {
        pixels = (double)r->init_image->width * r->init_image->height;
    }
    const double mib = ldexp(4 * pixels * c->settings.request.batch_count, -20);
    if (c->settings.request.batch_count == 1 || mib <= CLIENT_MOST_RESULT_MIB)
        return GESSO_OK;
    return err_fail(err, GESSO_BAD_ARGUMENT,
                    "%d pictures of this size may take %.0f MiB, and the server holds at most %d. Ask for "
                    "fewer at a time.",
                    c->settings.request.batch_count, mib, CLIENT_MOST_RESULT_MIB);
}

/* A client can name the server's models alone, or leave the one that the server's own option names. */
static gesso_status choose_other_model(client_request *c, const option *row, gesso_error *err)
{
    job_settings *s = &c->settings;
    const char **name = (const char **)settings_field(s, row),
               *own = *(const char *const *)settings_field(c->shelf->settings, row);
    const shelf_model *named;
    if (s->origins[row->field] != ORIGIN_CLIENT || !*name || !settings_give_effect(s, row))
        return GESSO_OK;
    if (!own || strcmp(*name, own) != 0) {
        if (shelf_choose_named(c->shelf, *name, &named, err) != GESSO_OK)
            return err_blame(err, "`%s`", row->name);
        *name = strcmp(named->id, c->model->id) == 0 ? NULL : named->path;
    }
    s->origins[row->field] = ORIGIN_USER;
    return GESSO_OK;
}

gesso_status client_prepare(client_request *c, gesso_error *err)
{
    job_settings *s = &c->settings;
    TRY(client_renew_model(c, err));
    shelf_assign(c->model, s);
    settings_settle(s);
    if (s->request.refiner_switch == 1) /* which is how clients turn it off */
        settings_unset(s, "refiner");
    FOR_EACH_OPTION(row)
        if (row->kind == OPTION_MODEL)
            TRY(choose_other_model(c, row, err));
    s->request.output_format = c->format;
    SETTINGS_ORIGIN(s, request.output_format) = ORIGIN_CLIENT;
    if (!SETTINGS_TRUST(s, request.sigmas))
        TRY(check_sigmas(c, "sigmas", s->request.sigmas, s->request.sigma_count, err));
    if (!SETTINGS_TRUST(s, request.hires_sigmas))
        TRY(check_sigmas(c, "hires_sigmas", s->request.hires_sigmas, s->request.hires_sigma_count, err));
    s->request.batch_count *= c->batches;
    if (s->request.batch_count > CLIENT_MOST_PICTURES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%d pictures are asked for, and the most is %d",
                        s->request.batch_count, CLIENT_MOST_PICTURES);
    TRY(prepared_load(&c->job, err));
    TRY(shelf_describe(c->shelf, c->model, &c->job, err));
    TRY(check_result_size(c, err));

    warn_if_distilled(c);

    return GESSO_OK;
}
