/* /v1: OpenAI's API for images. */
#include "server/fields.h"

#include <stdlib.h>
#include <string.h>

/* Anything but WIDTHxHEIGHT, such as "auto", leaves the default. */
static gesso_status read_size(exchange *x, const field *f, const json_t *value, gesso_error *err)
{
    static const char digits[] = "0123456789";
    app_options *o = &x->task->options;
    const char *text;
    APP_TRY(fields_string(f, value, &text, err));
    const size_t width_bytes = strspn(text, digits);
    const char *height = text + width_bytes + (text[width_bytes] == 'x');
    if (width_bytes == 0 || !*height || height[strspn(height, digits)]) {
        if (*text && strcmp(text, "auto") != 0)
            task_warn(x->task, "size: '%.100s' is not WIDTHxHEIGHT, so the default is used", text);
        return GESSO_OK;
    }
    const char *width = pool_print(&o->memory, "%.*s", (int)width_bytes, text);
    if (!width)
        return app_no_memory(err);
    APP_TRY(value_int("the width of size", width, 1, SERVER_MOST_SIDE, &o->width, err));
    return value_int("the height of size", height, 1, SERVER_MOST_SIDE, &o->height, err);
}

static gesso_status read_stream(exchange *x, const field *f, const json_t *value, gesso_error *err)
{
    bool on;
    APP_TRY(fields_bool(f, value, &on, err));
    return field_lacking(x, f, json_boolean(on), err);
}

static const field fields[] = {
    {"model", field_model, NULL},
    {"n", field_batch, "--batch-count"},
    {"size", read_size, NULL},
    {"output_format", field_format, NULL},
    {"output_compression", field_quality, NULL},
    {"stream", read_stream, "streaming. Poll a job of /sdcpp/v1/img_gen for previews."},
    {"negative_prompt", field_flag, "--negative-prompt"},
    {"seed", field_flag, "--seed"},
    {"num_inference_steps", field_steps, "--steps"},
    {"steps", field_steps, "--steps"},
    {"guidance_scale", field_flag, "--cfg-scale"},
    {"cfg_scale", field_flag, "--cfg-scale"},
    {"strength", field_flag, "--strength"},
    {0},
};

static gesso_status read_settings(exchange *x, gesso_error *err)
{
    APP_TRY(fields_read(x, fields, x->json, err));
    return fields_read_prompt(x, err);
}

static gesso_status generate(exchange *x, gesso_error *err)
{
    task *t = x->task;
    APP_TRY(task_prepare(t, err));
    APP_TRY(exchange_submit(x, err));
    json_t *data = json_array();
    for (int i = 0; i < t->made; i++)
        json_array_append_new(data, json_pack("{s:o}", "b64_json", task_image_json()));
    return exchange_answer_task(x,
                                json_pack("{s:I, s:s, s:o}", "created", (json_int_t)t->created,
                                          "output_format", t->format, "data", data),
                                err);
}

static gesso_status generations(exchange *x, gesso_error *err)
{
    APP_TRY(exchange_begin(x, TASK_GENERATE, err));
    APP_TRY(read_settings(x, err));
    return generate(x, err);
}

/* ---- Edits ---- */

static bool is_image(const body_part *part)
{
    return strcmp(part->name, "image") == 0 || strncmp(part->name, "image[", strlen("image[")) == 0;
}

static bool is_text(const body_part *part)
{
    for (const field *f = fields; f->path; f++)
        if (strcmp(f->path, part->name) == 0)
            return true;
    return strcmp(part->name, "prompt") == 0;
}

static gesso_status read_texts(exchange *x, const body_form *form, gesso_error *err)
{
    x->json = json_object();
    for (const body_part *part = form->parts; part < form->parts + form->count; part++)
        if (is_text(part) && part->bytes > 0 &&
            (strlen(part->data) != part->bytes ||
             json_object_set_new(x->json, part->name, json_string(part->data)) != 0))
            return app_fail(err, GESSO_BAD_ARGUMENT, "%s is not UTF-8 text", part->name);
    return read_settings(x, err);
}

/* A model that edits by reference starts from noise, unless a mask says what to keep. Any other model starts
 * from the first picture. */
static gesso_status read_pictures(exchange *x, const body_form *form, gesso_error *err)
{
    const body_part *end = form->parts + form->count, *first = NULL;
    task *t = x->task;
    const bool by_reference = json_is_true(app_json_at(t->model->description, "takes_references"));
    for (const body_part *part = form->parts; part < end; part++) {
        if (strcmp(part->name, "mask") == 0)
            APP_TRY(pictures_add(x, PICTURE_CLEAR_MASK, "mask", part->data, part->bytes, err));
        if (is_image(part) && (by_reference || first))
            APP_TRY(pictures_add(x, PICTURE_REFERENCE, "image", part->data, part->bytes, err));
        first = !first && is_image(part) ? part : first;
    }
    if (!first)
        return app_fail(err, GESSO_BAD_ARGUMENT, "the request needs an image");
    return by_reference && !t->job.mask
               ? GESSO_OK
               : pictures_add(x, PICTURE_INIT, "image", first->data, first->bytes, err);
}

static gesso_status edits(exchange *x, gesso_error *err)
{
    body_form form = {0};
    APP_TRY(exchange_begin(x, TASK_GENERATE, err));
    x->task->options.width = x->task->options.height = 0; /* the first picture's, whatever -W and -H say */
    gesso_status status = body_parse_form(x->connection, x->body, x->bytes, &form, err);
    if (status == GESSO_OK)
        status = read_texts(x, &form, err);
    if (status == GESSO_OK)
        status = read_pictures(x, &form, err);
    body_form_clear(&form);
    return status == GESSO_OK ? generate(x, err) : status;
}

static gesso_status models(exchange *x, gesso_error *err)
{
    const shelf *s = &x->server->shelf;
    json_t *data = json_array();
    for (size_t i = 0; i < s->count; i++)
        json_array_append_new(
            data, json_pack("{s:s, s:s, s:i, s:s}", "id",
                            s->count == 1 && server_stands_in(x->server) ? "sd-cpp-local" : s->models[i].id,
                            "object", "model", "created", 0, "owned_by", "local"));
    return exchange_answer(x, json_pack("{s:s, s:o}", "object", "list", "data", data), err);
}

const route openai_routes[] = {
    {"GET", "/v1/models", models, 0, NULL},
    {"POST", "/v1/images/generations", generations, ROUTE_JSON, NULL},
    {"POST", "/v1/images/edits", edits, 0, NULL},
    {0},
};
