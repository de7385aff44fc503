/* What a user has asked for, by any route: flags, a line of a batch, a client's fields, a picture's metadata
 * or gesso_settings_set. Each value is checked against its row as it is set, and remembers where it came
 * from. */
#ifndef GESSO_REQUEST_SETTINGS_H
#define GESSO_REQUEST_SETTINGS_H

#include "request/manners.h"
#include "request/options.h"
#include "request/placement.h"
#include "store/store.h"

enum { SETTINGS_MOST_SIDE = 8192, SETTINGS_MOST_REFERENCES = 16, SETTINGS_FIELD_BYTES = 9216 };

/* A later origin overrides an earlier one. */
typedef enum option_origin {
    ORIGIN_NONE,
    ORIGIN_PICTURE, /* untrusted */
    ORIGIN_USER,
    ORIGIN_LINE,   /* of a batch */
    ORIGIN_CLIENT, /* of a server; untrusted */
} option_origin;

typedef struct settings_list {
    const char *items[SETTINGS_MOST_REFERENCES];
    const gesso_picture
        *pictures[SETTINGS_MOST_REFERENCES]; /* for an item that names one in memory; or NULL */
    int count;
} settings_list;

/* The nth of each list belongs to one control. */
typedef struct settings_controls {
    settings_list files, images, masks, strengths, starts, ends, types, preprocessors;
} settings_controls;

/* Likewise for detailers. */
typedef struct settings_detailers {
    settings_list files, prompts, negative_prompts, args;
} settings_detailers;

typedef struct named_lora {
    const char *name;
    float strength, encoder_strength;
} named_lora;

/* What a picture records besides options. It is untrusted. */
typedef struct settings_recorded {
    /* The names of its model's files; "" for none. NULL unless a picture has been read. */
    const char *model, *diffusion_model, *text_encoder, *autoencoder, *clip_l, *clip_g, *vision_tower;

    const char *plain_prompt; /* without its tags; NULL if only the prompt as it was typed is known */
    const named_lora *loras;
    int lora_count;
    float shift;        /* Forge's, whose meaning depends on the model; or 0 */
    bool is_same_model; /* as the one that is to run, by its name */
    bool is_format_1;   /* of Gesso's metadata */
} settings_recorded;

/* An option that is unset and has no default is NULL or 0. Pointers lead into `memory`, or to the text that
 * was given. Copy it with settings_derive alone. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the fields are grouped by subject */
typedef struct job_settings {
    /* Most options land here, as they were given. */
    gesso_engine_options engine;
    gesso_request request;

    /* The others name files, or take another form there. */
    const char *vae_format, *model_arguments;
    placement placement;
    float max_buffer_mib, max_ram_gib; /* 0 for no cap */
    const char *from, *init_image, *mask;
    settings_list references, regions, region_prompts, region_weights;
    settings_controls control, ip_adapter;
    settings_detailers detailer;
    const char *detector_folder;
    const char *outpaint, *control_folder, *wildcard_folder;
    int canny, dynamic_prompts;
    const char *cache_mask, *cache_policy, *upscaler_folder, *preview;
    int circular, keep_reference_size, hires, sd_cpp_defaults, no_metadata;

    unsigned char origins[SETTINGS_FIELD_BYTES]; /* an option_origin at the offset of each field above */

    bool uses_library;              /* of this machine's files, for LoRAs, embeddings and the like */
    const char *models_folder;      /* searched in place of the usual programs' folders; or NULL */
    const char *library_embeddings; /* stands for `inversions` if that is unset; or NULL */

    bool seed_is_random, variation_is_random;
    bool is_request;        /* of a client, for which the user's options are defaults */
    const char *model_name; /* `model` as it was given, if its files were then looked up */
    const char *prompt_path, *negative_prompt_path; /* if those were read from files */
    settings_recorded recorded;

    const manners *manners;
    listener listener;
    mem_heap heap;
    mem_arena memory;
} job_settings;

#define SETTINGS_ORIGIN(s, member) ((s)->origins[offsetof(job_settings, member)])
#define SETTINGS_TRUST(s, member) \
    (SETTINGS_ORIGIN(s, member) != ORIGIN_PICTURE && SETTINGS_ORIGIN(s, member) != ORIGIN_CLIENT)

void settings_init(job_settings *s, const manners *m, listener to);

/* Starts from `parent`, which must outlive it. */
void settings_derive(job_settings *s, const job_settings *parent);
void settings_clear(job_settings *s);

/* ---- Setting ---- */

/* An option as it was given. */
typedef struct option_use {
    const option *row;
    const char *label; /* what a message calls it */
    const char *value; /* which is not copied. A switch is on unless this is "false" */
    option_origin origin;
} option_use;

/* Checks the value and stores it at the row's offset in `base`, which is `s` or a program's own options. */
gesso_status settings_store(job_settings *s, void *base, const option_use *use, gesso_error *err);

/* The same from a string, number, boolean or array, unless a later origin has set the option. */
gesso_status settings_store_json(job_settings *s, option_use use, const json_t *value, gesso_error *err);

/* By the name of an option that exists. Empty text sets nothing. */
gesso_status settings_set(job_settings *s, option_origin origin, const char *name, const json_t *value,
                          gesso_error *err);
gesso_status settings_set_text(job_settings *s, option_origin origin, const char *name, const char *text,
                               gesso_error *err);
void settings_unset(job_settings *s, const char *name);

/* Takes one option's value from other settings. Text is not copied. */
void settings_copy(job_settings *s, const job_settings *from, const option *row);

/* Call it after setting. Sigmas give way to steps or a scheduler of a later origin, and the second pass's
 * size to a scale. */
void settings_settle(job_settings *s);

/* Draws 31 bits, which survive any front end's number type. */
gesso_status settings_draw_seed(job_settings *s, gesso_error *err);

/* Likewise for `variation_seed`, unless a number has been given. */
gesso_status settings_draw_variation(job_settings *s, gesso_error *err);

/* ---- Reading ---- */

/* The option's field: in the settings, or in a request that was made from them. */
const void *settings_field(const job_settings *s, const option *row);
const void *settings_field_in(const job_settings *s, const gesso_request *r, const option *row);

/* Whether one of the options that it needs is on. */
bool settings_give_effect(const job_settings *s, const option *row);

/* As in stable-diffusion.cpp, the upscaler "None" turns the second pass off. */
bool settings_have_hires(const job_settings *s);

/* Whether it names a sampler or a scheduler, for which other programs' names will do. */
bool settings_is_sampling(const option *row);
bool settings_know_sampling(const option *row, const char *name);

/* How a picture that would have these colours is read. */
gesso_colours settings_colours(const job_settings *s, gesso_colours usual);

/* Lays the settings over a request that holds defaults. Files, and the size that a picture gives, are left to
 * prepared.h. */
void settings_overlay(const job_settings *s, const gesso_engine *engine, gesso_request *r);

/* The seed that a batch counts up: that of the variation, if there is one. */
static inline uint64_t *request_batch_seed(gesso_request *r)
{
    return r->variation_strength > 0 ? &r->variation_seed : &r->seed;
}

/* A number, or from 2^63 on a string. */
json_t *settings_seed_json(uint64_t seed);

/* ---- engine.c ---- */

/* Call it once the options of the devices are set. It completes those of `engine`. */
gesso_status settings_choose_devices(job_settings *s, gesso_error *err);

/* Completes the model's paths and variant from the store. If no model is named, it is the one that a picture
 * recorded. `download` may be NULL. */
gesso_status settings_find_model(job_settings *s, store_download *download, gesso_error *err);

/* Finds `upscale_model` in the library, if it is a name. settings_find_model does this too. */
gesso_status settings_find_upscaler(job_settings *s, gesso_error *err);

/* The file or folder for an OPTION_MODEL that is set. It is NULL if a picture names one that is not here. */
gesso_status settings_find_other_model(const job_settings *s, const option *row, mem_arena *memory,
                                       const char **path, gesso_error *err);

/* For gesso_engine_open and its like. */
gesso_engine_options settings_for_engine(const job_settings *s);
gesso_engine_options settings_for_upscaler(const job_settings *s);

/* Gives the engine and its gesso_engine_describe. The caller releases both, after a failure too. */
gesso_status settings_open_engine(const job_settings *s, gesso_engine **engine, json_t **description,
                                  gesso_error *err);

/* What such a description says of the model. */
bool described_is_flow(const json_t *description);
bool described_imitates_guidance(const json_t *description);

#endif
