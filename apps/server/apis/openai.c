/* /v1: OpenAI's API for images. */
#include "request/dialects/openai.h"
#include "base/str.h"
#include "server/http/exchange.h"

#include <stdlib.h>
#include <string.h>

static gesso_status generate(exchange *x, gesso_error *err)
{
    task *t = x->task;

    TRY(exchange_submit(x, err));
    json_t *data = json_array();
    for (int i = 0; i < t->made; i++)
        json_array_append_new(data, json_pack("{s:o}", "b64_json", task_image_json()));
    return exchange_answer_task(x,
                                json_pack("{s:I, s:s, s:o}", "created", (json_int_t)t->created,
                                          "output_format", t->client.format, "data", data),
                                err);
}

static gesso_status generations(exchange *x, gesso_error *err)
{
    TRY(exchange_begin(x, TASK_GENERATE, err));
    TRY(openai_read_generation(x->client, err));
    return generate(x, err);
}

static gesso_status edits(exchange *x, gesso_error *err)
{
    body_form form = {0};
    x->json = json_object();
    TRY(exchange_begin(x, TASK_GENERATE, err));
    gesso_status status = body_parse_form(x->connection, x->body, x->bytes, &form, err);
    if (status == GESSO_OK)
        status = openai_read_edit(x->client, form.parts, form.count, err);
    body_form_clear(&form);
    return status == GESSO_OK ? generate(x, err) : status;
}

static gesso_status models(exchange *x, gesso_error *err)
{
    shelf *s = &x->server->shelf;
    shelf_notice(s);
    json_t *data = json_array();
    for (const shelf_model *m = NULL; (m = shelf_next(s, m)) != NULL;)
        json_array_append_new(
            data,
            json_pack("{s:s, s:s, s:i, s:s}", "id",
                      !shelf_has_choice(s) && server_has_peer_wording(x->server) ? "sd-cpp-local" : m->id,
                      "object", "model", "created", 0, "owned_by", "local"));
    return exchange_answer(x, json_pack("{s:s, s:o}", "object", "list", "data", data), err);
}

const route openai_routes[] = {
    {"GET", "/v1/models", models, 0, NULL},
    {"POST", "/v1/images/generations", generations, ROUTE_JSON, NULL},
    {"POST", "/v1/images/edits", edits, 0, NULL},
    {0},
};
