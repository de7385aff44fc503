/* Answers in the shapes that A1111's clients read. */
#include "base/file.h"
#include "request/dialects/a1111.h"
#include "request/dialects/listing.h"
#include "request/folder.h"
#include "request/infotext.h"

#include <stdlib.h>
#include <string.h>

json_t *a1111_info(const client_request *c, json_t *seeds, json_t *texts)
{
    const job_settings *s = &c->settings;
    const gesso_request *r = &c->job.request;
    json_t *prompts = json_array(), *negatives = json_array(), *subseeds = json_array();
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *given = json_string_value(json_array_get(texts, i));
        char *parameters = c->job.unpicked && given ? strdup(given) : NULL;
        json_t *picked = parameters ? infotext_parse(parameters) : NULL;
        free(parameters);
        json_array_append_new(prompts,
                              json_string(picked ? json_string_at(picked, "prompt") : s->request.prompt));
        json_array_append_new(
            negatives, json_string(picked ? json_string_at(picked, "negative_prompt") : r->negative_prompt));
        json_array_append_new(subseeds, settings_seed_json(r->variation_seed + i));
        json_decref(picked);
    }
    json_t *info = json_pack(
        "{s:s, s:s, s:o, s:o, s:o, s:o, s:o, s:i, s:i, s:i, s:f, s:s, s:s, s:o, s:s+, s:{s:s}, s:o*, s:o*}",
        "prompt", s->request.prompt, "negative_prompt", r->negative_prompt, "seed",
        settings_seed_json(r->seed), "all_seeds", seeds, "all_prompts", prompts, "all_negative_prompts",
        negatives, "infotexts", texts, "width", r->width, "height", r->height, "steps", r->steps, "cfg_scale",
        (double)r->cfg_scale, "sampler_name", r->sampler, "sd_model_name", c->model->id, "sd_vae_name",
        json_text(file_base_name(s->engine.autoencoder)), "version", "gesso-", gesso_version(),
        "extra_generation_params", "Schedule type", r->scheduler, "clip_skip",
        s->request.clip_skip > 0 ? json_integer(s->request.clip_skip) : NULL, "denoising_strength",
        r->init_image || settings_have_hires(s) ? json_real(r->init_image ? r->strength : r->hires_strength)
                                                : NULL);
    json_object_update_new(info, json_pack("{s:o, s:o, s:f}", "subseed",
                                           settings_seed_json(r->variation_seed), "all_subseeds", subseeds,
                                           "subseed_strength", (double)r->variation_strength));
    char *text = json_dumps(info, JSON_REAL_PRECISION(7));
    json_t *result = json_string(text);
    json_decref(info);
    free(text);
    return result;
}

json_t *a1111_models(const shelf *sh)
{
    json_t *list = json_array();
    for (const shelf_model *m = NULL; (m = shelf_next(sh, m)) != NULL;)
        json_array_append_new(list, json_pack("{s:s, s:s, s:o, s:s, s:s, s:n}", "title", m->id, "model_name",
                                              m->id, "filename", json_text(file_base_name(m->path)), "hash",
                                              "", "sha256", "", "config"));
    return list;
}

static json_t *describe_sampler(const char *name, const char *alias)
{
    return json_pack("{s:s, s:[s], s:{}}", "name", name, "aliases", alias, "options");
}

/* Gesso's names, and then A1111's labels, which clients look for and which bring their own schedulers. */
json_t *a1111_samplers(void)
{
    static const char *const labels[] = {
        "Euler",      "Euler a",      "DPM++ 2M", "DPM++ SDE", "DPM++ 2M SDE", "DPM++ 2M SDE Heun",
        "DPM++ 2S a", "DPM++ 3M SDE", "LMS",      "Heun",      "DPM2",         "DPM2 a",
        "DDIM",       "PLMS",         "UniPC",    "LCM"};
    json_t *list = json_array();
    const char *name = "default";
    for (int i = 0; name; name = gesso_list_name(GESSO_LIST_SAMPLERS, i++))
        json_array_append_new(list, describe_sampler(name, name));
    for (size_t i = 0; i < COUNT(labels); i++) {
        const char *sampler = labels[i], *scheduler = NULL;
        if (gesso_resolve_sampling(NULL, &sampler, &scheduler, NULL) == GESSO_OK)
            json_array_append_new(list, describe_sampler(labels[i], sampler));
    }
    return list;
}

/* Clients send either the name or the label. */
json_t *a1111_schedulers(void)
{
    static const char *const labels[] = {"Karras", "Exponential", "SGM Uniform", "Simple",          "Normal",
                                         "DDIM",   "Beta",        "KL Optimal",  "Align Your Steps"};
    json_t *list = json_pack("[{s:s, s:s}, {s:s, s:s}]", "name", "default", "label", "default", "name",
                             "automatic", "label", "Automatic");
    const char *name;
    for (int i = 0; (name = gesso_list_name(GESSO_LIST_SCHEDULERS, i)) != NULL; i++) {
        const char *label = name;
        for (size_t k = 0; k < COUNT(labels); k++) {
            const char *sampler = NULL, *scheduler = labels[k];
            if (gesso_resolve_sampling(NULL, &sampler, &scheduler, NULL) == GESSO_OK &&
                strcmp(scheduler, name) == 0)
                label = labels[k];
        }
        json_array_append_new(list, json_pack("{s:s, s:s}", "name", name, "label", label));
    }
    return list;
}

gesso_status a1111_loras(const shelf *sh, json_t **result, gesso_error *err)
{
    TRY(folder_list(sh->settings, STORE_LORA, result, err));
    json_t *list = *result;
    listing_make_names_unique(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        json_object_set(json_array_get(list, i), "alias", json_object_get(json_array_get(list, i), "name"));
    return GESSO_OK;
}

json_t *a1111_upscalers(shelf *sh, bool latent)
{
    json_t *all = listing_upscalers(sh), *list = json_array();
    for (size_t i = 0; i < json_array_size(all); i++) {
        const char *name = json_string_at(json_array_get(all, i), "name");
        const bool is_file = json_is_true(json_at(json_array_get(all, i), "model"));
        if (latent == (!is_file && strncmp(name, "Latent", strlen("Latent")) == 0))
            json_array_append_new(list, latent ? json_pack("{s:s}", "name", name)
                                               : json_pack("{s:s, s:s?, s:n, s:n, s:i}", "name", name,
                                                           "model_name", is_file ? name : NULL, "model_path",
                                                           "model_url", "scale", 4));
    }
    json_decref(all);
    return list;
}
