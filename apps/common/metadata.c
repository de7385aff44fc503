#include "common/metadata.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static json_t *describe_models(const app_options *o)
{
    const struct {
        const char *key, *path;
    } files[] = {
        {"model", o->model},
        {"llm", o->text_encoder},
        {"diffusion_model", o->diffusion_model},
        {"vae", o->autoencoder},
    };
    json_t *models = json_object();
    for (size_t i = 0; i < APP_COUNT(files); i++)
        if (files[i].path)
            json_object_set_new(models, files[i].key, app_json_text(app_base_name(files[i].path)));
    return models;
}

/* As it was asked for, even of a sampler that adds no noise; else the sampler's own. */
static double eta_of(const gesso_request *r, const json_t *report)
{
    return isnan(r->eta) ? app_json_number(report, "eta") : r->eta;
}

static json_t *describe_sampling(const app_options *o, const gesso_request *r, const json_t *report)
{
    json_t *sigmas = json_array();
    for (int i = 0; i < o->sigma_count; i++)
        json_array_append_new(sigmas, json_real(o->sigmas[i]));
    return json_pack("{s:i, s:f, s:o, s:{s:f, s:f}, s:s, s:s*, s:o}", "steps",
                     (int)app_json_number(report, "steps"), "eta", eta_of(r, report), "flow_shift",
                     isnan(r->flow_shift) ? json_null() : json_real(r->flow_shift), "guidance", "txt_cfg",
                     (double)r->cfg_scale, "distilled_guidance", (double)o->guidance, "method", r->sampler,
                     "scheduler", o->sigmas ? NULL : r->scheduler, "custom_sigmas", sigmas);
}

/* Everything but the seed, which need not fit jansson's signed integers. */
static json_t *describe(const app_options *o, const gesso_request *r, const json_t *report)
{
    json_t *generator = o->command == APP_SD_CLI
                            ? json_pack("{s:s, s:s+, s:s}", "name", "stable-diffusion.cpp", "version",
                                        "gesso-", gesso_version(), "commit", "unknown")
                            : json_pack("{s:s, s:s}", "name", "Gesso", "version", gesso_version());
    json_t *prompt = json_pack("{s:s, s:s}", "positive", r->prompt, "negative",
                               r->negative_prompt ? r->negative_prompt : "");
    return json_pack("{s:s, s:s, s:o, s:i, s:i, s:o, s:o, s:o, s:i, s:f, s:s, s:s*}", "schema",
                     "sdcpp.image.params/v1", "mode", "img_gen", "generator", generator, "width", r->width,
                     "height", r->height, "prompt", prompt, "sampling", describe_sampling(o, r, report),
                     "models", describe_models(o), "clip_skip", o->clip_skip, "strength", (double)o->strength,
                     "rng", r->rng, "sampler_rng", r->sampler_rng);
}

static void print_optional(FILE *stream, const char *label, const char *value)
{
    if (value && *value)
        fprintf(stream, "%s: %s, ", label, value);
}

static void print_settings(FILE *stream, const app_options *o, const gesso_request *r, const json_t *report,
                           const json_t *models)
{
    fprintf(stream, "Steps: %.0f, CFG scale: %f, Guidance: %f, Eta: %f, Seed: %" PRIu64 ", Size: %dx%d, ",
            app_json_number(report, "steps"), r->cfg_scale, o->guidance, eta_of(r, report), r->seed, r->width,
            r->height);
    fprintf(stream, "Model: %s, RNG: %s, ", app_json_string(models, "model"), r->rng);
    print_optional(stream, "Sampler RNG", r->sampler_rng);
    fprintf(stream, "Sampler: %s", r->sampler);
    for (int i = 0; i < o->sigma_count; i++)
        fprintf(stream, "%s%.4f", i ? ", " : ", Custom Sigmas: [", o->sigmas[i]);
    if (o->sigmas)
        fputs("], ", stream);
    else
        fprintf(stream, " %s, ", r->scheduler);
    print_optional(stream, "TE", app_json_string(models, "llm"));
    print_optional(stream, "Unet", app_json_string(models, "diffusion_model"));
    print_optional(stream, "VAE", app_json_string(models, "vae"));
    if (o->clip_skip != -1)
        fprintf(stream, "Clip skip: %d, ", o->clip_skip);
    if (o->command == APP_SD_CLI)
        fputs("Version: stable-diffusion.cpp, ", stream);
    else
        fprintf(stream, "Version: Gesso %s, ", gesso_version());
}

gesso_status metadata_format(const app_options *o, const gesso_request *request, const json_t *report,
                             char **text, gesso_error *err)
{
    size_t bytes;
    *text = NULL;
    json_t *root = describe(o, request, report);
    FILE *stream = root ? open_memstream(text, &bytes) : NULL;
    bool written = stream != NULL;
    if (stream) {
        fprintf(stream, "%s\n", o->prompt ? o->prompt : "");
        if (request->negative_prompt && *request->negative_prompt)
            fprintf(stream, "Negative prompt: %s\n", request->negative_prompt);
        print_settings(stream, o, request, report, json_object_get(root, "models"));
        fputs("SDCPP: {", stream);
        written = json_dumpf(root, stream, JSON_COMPACT | JSON_EMBED | JSON_REAL_PRECISION(9)) == 0;
        fprintf(stream, ",\"seed\":%" PRIu64 "}", request->seed);
        written &= !ferror(stream);
        written &= fclose(stream) == 0;
    }
    json_decref(root);
    return written ? GESSO_OK : app_no_memory(err);
}
