/* From settings to the library's request, with the files that they name. */
#ifndef GESSO_REQUEST_PREPARED_H
#define GESSO_REQUEST_PREPARED_H

#include "base/memory.h"
#include "request/tags.h"
#include "request/wildcards.h"

enum { PREPARED_LEFT, PREPARED_RIGHT, PREPARED_TOP, PREPARED_BOTTOM, PREPARED_SIDES };

/* It points into itself and into its settings, so it is not copied. */
typedef struct prepared_job {
    const job_settings *settings; /* if its prompts have choices, a copy with those that were picked */
    gesso_request request;

    const job_settings *unpicked; /* NULL unless its prompts have choices */
    wildcards wildcards;
    tags_loras given_loras; /* those that no tag names */
    bool has_comments;

    const char *prompt, *hires_upscaler, *hires_model, *refiner, *cache_args, *reference_args, *clip_vision,
        *depth_model;
    tags_loras loras;
    tags_loras
        tagged; /* those of the tags that stay in the prompts, for the library to tell the passes apart */
    bool keeps_tags;
    const char *tag_files; /* then, if the library has some of them: their files, one on each line */
    bool tags_wait;        /* for the model, which says whether some stand in comments */
    int reference_pixels;
    int unlimited_width, unlimited_height; /* the size before a large picture's is brought down */
    const gesso_picture *init_image, *mask;
    struct prepared_picture *owned; /* the pictures that were decoded for this job */
    gesso_image references[SETTINGS_MOST_REFERENCES];
    gesso_control controls[2 * SETTINGS_MOST_REFERENCES];
    gesso_region regions[SETTINGS_MOST_REFERENCES];
    gesso_detailer detailers[SETTINGS_MOST_REFERENCES];
    int control_count, region_count;
    int outpaint[PREPARED_SIDES];
    mem_heap heap;
    mem_arena memory;
    mem_arena prompt_memory; /* of the prompts as they were picked, and of their LoRAs' paths */
} prepared_job;

/* After this, LoRAs and pictures may be put in from elsewhere than files. The settings still give a name for
 * each picture. */
void prepared_init(prepared_job *job, const job_settings *s);
void prepared_clear(prepared_job *job);

/* Takes a picture, which is freed with the job, or at once on failure. */
gesso_status prepared_keep(prepared_job *job, gesso_picture *picture, gesso_error *err);

/* Reads a file into `picture`, unless that has one already or `path` is NULL. */
gesso_status prepared_load_picture(prepared_job *job, const char *label, const char *path,
                                   gesso_colours colours, const gesso_picture **picture, gesso_error *err);

/* Replaces a name of `gesso pull`, or a pulled file's key, by the file's path. `*path` may be NULL. */
gesso_status prepared_find_extra(prepared_job *job, store_kind kind, const char **path, gesso_error *err);

/* Frees the pictures' pixels, once the library's job has copied them. The request still says which there
 * were. */
void prepared_drop_pictures(prepared_job *job);

/* Finds the LoRAs and reads the pictures, which needs no model. */
gesso_status prepared_load(prepared_job *job, gesso_error *err);

/* Fills `request`: the defaults for this model, overridden by the settings. `description` is the engine's. */
gesso_status prepared_describe(prepared_job *job, const gesso_engine *engine, const json_t *description,
                               gesso_error *err);

/* A library's job has one prompt. So a batch whose prompts have choices takes a job for each picture, and
 * this gives their number; otherwise 1. */
int prepared_runs(const prepared_job *job);

/* Gives the settings of such a described job the prompts of picture `index`. `r`, which is its request or a
 * copy, gets them too, with their LoRAs. */
gesso_status prepared_pick(prepared_job *job, int index, gesso_request *r, gesso_error *err);

/* Whether the request has a mask, or makes one to outpaint. */
static inline bool prepared_inpaints(const gesso_request *r)
{
    return r->mask || r->outpaint_left || r->outpaint_right || r->outpaint_top || r->outpaint_bottom;
}

/* Whether the mask has another shape than the init picture, which it then fits only if both are resized. */
bool prepared_shapes_differ(const prepared_job *job);

/* ---- steering.c: part of prepared_load ---- */

gesso_status steering_load(prepared_job *job, gesso_error *err);

/* Whether the text is "left,top,width,height", and not a file's name. */
bool steering_read_box(const char *text, gesso_region *region);

/* ---- detailers.c: parts of prepared_load and prepared_describe ---- */

gesso_status detailers_load(prepared_job *job, gesso_error *err);
void detailers_take_prompts(prepared_job *job);
bool detailers_have_tags(const job_settings *s);
void detailers_describe(prepared_job *job);

#endif
