/* A model that is open in a runtime: its files, its settings, its devices and its LoRAs. */
#ifndef GESSO_RUNTIME_MODEL_H
#define GESSO_RUNTIME_MODEL_H

#include "lora/lora.h"
#include "models/control.h"
#include "models/upscalers/esrgan.h"
#include "models/vision/vision.h"
#include "runtime/runtime.h"

/* ---- parts.c: the files of a model ---- */

typedef struct model_parts {
    const ckpt *files[MODEL_PARTS]; /* an all-in-one file is several parts */
    const ckpt *adapter;            /* Anima's text adapter, where it has a file of its own */
    const ckpt *tiny;
    const ckpt *control; /* a built-in model's own, which a control without a path stands for; or NULL */
    ckpt *owned[MODEL_PARTS + 3];
    size_t owned_count;
    const model_settings *settings; /* of a built-in model, or NULL */
    model_colours colours;          /* of a built-in autoencoder, or without rows */
    bool is_lacking;                /* parts_open failed only because a part has no file */
} model_parts;

/* A part that the options lack is taken from `lender`, unless that is NULL. Close the result, after a failure
 * too. */
gesso_status parts_open(gesso_runtime *rt, const gesso_engine_options *options, const model_parts *lender,
                        model_parts *parts, gesso_error *err);
void parts_close(gesso_runtime *rt, model_parts *parts);

/* ---- model.c ---- */

#define OPENED_MODEL_USUAL_GUIDANCE 3.5F

typedef enum opened_kind { OPENED_DENOISER, OPENED_UPSCALER, OPENED_VISION, OPENED_AUTOENCODER } opened_kind;

struct gesso_model {
    gesso_runtime *runtime;
    gesso_model *next; /* of the runtime's */
    int references;
    uint64_t serial; /* no other model of the runtime has had it */
    model_parts parts;
    bool maps_files;
    runtime_device *devices[MODEL_ROLES];
    runtime_precision precision;
    struct type_rules *type_rules;

    /* An upscaler or a vision model has nothing below these. Its one file and its device are the
     * autoencoder's. */
    opened_kind kind;
    esrgan upscaler;
    vision vision;

    model networks;
    const model_settings *settings;
    int steps;                                      /* the variant's, or those that the model's name has */
    const char *prediction;                         /* as the option names it; NULL for a flow */
    const char *variant_source, *prediction_source; /* what told, as in "its header"; NULL if nothing did */
    char *inversions;                               /* the folder of embeddings, or NULL */
    bool decodes_tiny;                              /* the tiny autoencoder makes the pictures */
    char *tower_path;                               /* or NULL */
    ckpt *tower;                                    /* from the first job that needs it on */

    lora_layers *lora_layers;
    struct model_loras *loras;
    struct model_control *controls; /* the latest to be opened or used first */
};

/* gesso_model_open, with the parts that the options lack taken from `lender`, unless that is NULL. */
gesso_status opened_model_create(gesso_runtime *rt, const gesso_engine_options *options,
                                 const gesso_model *lender, gesso_model **result, gesso_error *err);

/* A model that has only the options' `autoencoder`: see model_open_autoencoder. */
gesso_status opened_model_create_autoencoder(gesso_runtime *rt, const gesso_engine_options *options,
                                             gesso_model **result, gesso_error *err);

/* Where a part runs when its work is given to this one of the runtime's cards, and how. */
runtime_device *opened_model_device(const gesso_model *m, model_role role, int card);
graph_options opened_model_graph_options(const gesso_model *m, model_role role, int card);

/* The guidance that it is told to imitate, if it takes one. */
float opened_model_guidance(const gesso_model *m);

/* Refuses references for a model that takes none. */
gesso_status opened_model_check_references(const gesso_model *m, gesso_error *err);

/* Before a text encoder is shown pictures. The first also checks their number and their sizes. */
gesso_status opened_model_will_see(gesso_model *m, const gesso_image *pictures, size_t count,
                                   gesso_error *err);
gesso_status opened_model_add_tower(gesso_model *m, gesso_error *err);

/* Whether a latent of one means the same to the other. */
bool opened_models_share_latents(const gesso_model *a, const gesso_model *b);

/* It goes before any work that reads weights: a mapping that has been cut short must not be touched. */
gesso_status opened_model_check_files(const gesso_model *m, file_check *check, gesso_error *err);

/* ---- variant.c ---- */

/* Sets the model's settings and its prediction. */
gesso_status variant_choose(gesso_model *opened, const gesso_engine_options *o, gesso_error *err);

/* Why the variant takes no references though its family does; or NULL. */
const char *variant_reference_refusal(const gesso_model *opened);

/* ---- controls.c ---- */

/* A control that is open for a model. It stays after its job, so that its weights stay on the device. */
typedef struct model_control {
    control control;
    uint64_t serial;
    ckpt *file, *eye; /* each may be NULL */
    int users;
    struct model_control *next;
} model_control;

/* Without `path` it is the model's own channels. Lower the result's `users` when it is no longer needed. */
gesso_status controls_open(gesso_model *m, const char *path, const char *eye_path, model_control **result,
                           gesso_error *err);

/* The same for a CLIP vision encoder alone, whose features are its summary of a picture. */
gesso_status controls_open_eye(gesso_model *m, const char *path, model_control **result, gesso_error *err);

/* Closes those without users, but for the latest `kept`. */
void controls_close_idle(gesso_model *m, int kept);

/* ---- loras.c ---- */

/* Any number of LoRAs, composed into one set of patches for a model. It stays after its job, so that the next
 * job with the same files and strengths finds its weights on the device. */
typedef struct model_loras {
    lora_set composed;
    uint64_t identity;
    uint64_t prompt_identity; /* differs if they would give a prompt another context */
    dtype compute[MODEL_ROLES];
    gesso_model *model;
    int users;
    bool is_latest; /* the latest job with the model has asked for it */
    struct model_loras *next;
} model_loras;

/* Reads and checks the files. The result is NULL if they change nothing, and is otherwise for loras_release.
 */
gesso_status loras_open(gesso_model *m, const lora_request *requests, size_t count, int card,
                        lora_warner warner, model_loras **result, gesso_error *err);

void loras_release(model_loras *set);

/* Before a job opens its own: the model's sets are to close as soon as they have no users. */
void loras_outdate(gesso_model *m);

/* Closes the sets that have no users. Returns whether there were any. */
bool loras_close_idle(gesso_model *m);

#endif
