/* Gesso: images from diffusion models.
 *
 *     gesso_error err;
 *     gesso_engine *engine = NULL;
 *     gesso_job *job = NULL;
 *     gesso_engine_options options = {.size = sizeof options, .model = "demo"};
 *     gesso_request request = {.size = sizeof request};
 *
 *     if (gesso_engine_open(&options, &engine, &err) == GESSO_OK) {
 *         gesso_request_defaults(engine, GESSO_DEFAULTS_OFFICIAL, &request);
 *         request.prompt = "a red triangle on a white background";
 *         if (gesso_job_create(engine, &request, &job, &err) == GESSO_OK &&
 *             gesso_job_run(job, &err) == GESSO_OK)
 *             gesso_picture_save(gesso_job_picture(job), "triangle.png", &err);
 *     }
 *     gesso_job_destroy(job);
 *     gesso_engine_close(engine);
 *
 * The contract
 *
 * - The library keeps no global state, prints nothing, installs no signal handler, and never ends the
 *   process because of a file, a request or a device error.
 * - A process may hold several engines, each used by its own thread. An engine and its jobs are used by
 *   one thread at a time, except for gesso_job_cancel.
 * - Option structs grow at their end. Set `size` to the struct's sizeof; fields that your program does
 *   not know keep their defaults. Enums grow too: ignore values that you do not know.
 * - `_open` and `_create` give ownership, and set their result to NULL on failure. `_close` and `_destroy`
 *   take it back and accept NULL. Whatever an option struct points to is copied during the call.
 * - Text and paths are UTF-8. `err` may be NULL, and is written only on failure.
 * - Weight files are mapped. Once one has been written to, the engine's jobs fail with its name. But as with
 * any mapping, the system raises SIGBUS if it is cut short in the midst of a step; set `no_mmap` to have the
 * files read instead, which turns that into the same error.
 * - JSON results gain members over time and never lose one. docs/library.md lists them.
 */
#ifndef GESSO_H
#define GESSO_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum gesso_status {
    GESSO_OK = 0,
    GESSO_BAD_ARGUMENT = 1, /* an option or request is out of range */
    GESSO_BAD_FILE = 2,     /* a file is damaged, or is not the one needed */
    GESSO_IO_ERROR = 3,     /* a file cannot be opened, read or written */
    GESSO_UNSUPPORTED = 4,  /* valid, but Gesso or the device lacks it */
    GESSO_NO_MEMORY = 5,
    GESSO_DEVICE_ERROR = 6,
    GESSO_BAD_RESULT = 7, /* the model gave values that are not finite, or a blank picture */
    GESSO_CANCELLED = 8
} gesso_status;

typedef struct gesso_error {
    gesso_status status;
    char message[2044]; /* the cause and, where there is one, a remedy */
} gesso_error;

/* ---- What this build offers ---- */

const char *gesso_version(void);

typedef enum gesso_list {
    GESSO_LIST_SAMPLERS = 0,
    GESSO_LIST_SCHEDULERS = 1,
    GESSO_LIST_RNGS = 2,
    GESSO_LIST_PRECISIONS = 3,
    GESSO_LIST_WEIGHT_TYPES = 4,
    GESSO_LIST_UPSCALERS = 5,
    GESSO_LIST_CACHE_MODES = 6,
    GESSO_LIST_STRENGTH_RULES = 7,
    GESSO_LIST_MASK_READINGS = 8
} gesso_list;

/* The names that an option accepts, for index 0, 1, ...; NULL past the last. */
const char *gesso_list_name(gesso_list list, int index);

/* Each gives JSON text, which the caller passes to gesso_free. */
gesso_status gesso_devices(char **json, gesso_error *err);
gesso_status gesso_inspect(const char *path, char **json, gesso_error *err);
void gesso_free(char *json);

/* ---- Weight files by name ---- */

/* Finds a LoRA, a textual inversion or any other weight file in a folder. The name may leave out the
 * extension, and the subfolders that lead to the file. A file at the name's own path comes before one further
 * down, and the name's own case before another. Two files that answer equally well are an error that lists
 * both. The result is for gesso_free, or NULL if there is none. An absolute name, or one with "..", is
 * followed: check those that come from strangers. */
gesso_status gesso_weights_find(const char *folder, const char *name, char **path, gesso_error *err);

/* The weight files in a folder and below it as JSON, for gesso_free. */
gesso_status gesso_weights_list(const char *folder, char **json, gesso_error *err);

/* <lora:NAME>, <lora:NAME:WEIGHT> or <lora:NAME:ENCODER:DENOISER>. The weights may be named te= and unet=,
 * and "lyco" is "lora". */
typedef struct gesso_lora_tag {
    size_t start, bytes; /* in the prompt */
    char name[1024];
    float strength, encoder_strength;
} gesso_lora_tag;

/* Reads a prompt's first tag; `bytes` is 0 if it has none. A job does this itself, so it is for programs that
 * want to know a prompt's LoRAs beforehand. A tag that is refused still gets its `start` and `bytes`. */
gesso_status gesso_lora_tag_next(const char *prompt, gesso_lora_tag *tag, gesso_error *err);

/* ---- Pictures ---- */

/* Rows from the top, with no gaps, 8 bits for each channel. */
typedef struct gesso_image {
    int width, height;
    int channels; /* 3: red, green, blue; or 4, with alpha that is not premultiplied */
    const uint8_t *pixels;
} gesso_image;

/* An image with what else its file holds. */
typedef struct gesso_picture {
    gesso_image image;   /* with alpha only if some of it is transparent */
    const void *profile; /* an ICC profile for its colours; NULL for sRGB */
    size_t profile_bytes;
    const char *parameters; /* its text of that name, or NULL */
} gesso_picture;

/* What becomes of a file's colour profile. */
typedef enum gesso_colours {
    GESSO_COLOURS_OWN = 0,    /* an RGB profile stays with the pixels; any other is converted to sRGB */
    GESSO_COLOURS_SRGB = 1,   /* the pixels are converted to sRGB */
    GESSO_COLOURS_IGNORED = 2 /* the pixels are taken as they are stored, as a mask's should be */
} gesso_colours;

/* Each reads a PNG, JPEG or WebP picture, recognised by its contents, and turns it upright. One of more than
 * `max_pixels` is refused before it takes memory. The result is for gesso_picture_free. */
gesso_status gesso_picture_load(const char *path, gesso_colours colours, int64_t max_pixels,
                                gesso_picture **picture, gesso_error *err);
gesso_status gesso_picture_decode(const void *data, size_t bytes, gesso_colours colours, int64_t max_pixels,
                                  gesso_picture **picture, gesso_error *err);
void gesso_picture_free(gesso_picture *picture);

/* The pixels that a file holds, from its header alone. Decoding takes up to 12 bytes for each, and keeps 4.
 */
gesso_status gesso_picture_measure(const void *data, size_t bytes, int64_t *pixels, gesso_error *err);

/* JSON, for gesso_free: a file's `width` and `height`, its `parameters`, and the `graph` that ComfyUI put
 * there. The last two are texts, or null. A PNG file is read only up to its pixels, so this is quick. */
gesso_status gesso_picture_describe(const char *path, char **json, gesso_error *err);

/* A copy in the same shape, with no side above `most_side`, for gesso_image_free. */
gesso_status gesso_image_shrink(const gesso_image *image, int most_side, gesso_image **result,
                                gesso_error *err);

/* The extension chooses the format, in any case: .png, .jpg, .jpeg, .jpe or .webp. JPEG has no alpha, so
 * there the picture is laid over white. The file appears whole or not at all, and replaces any file of that
 * name. */
gesso_status gesso_picture_save(const gesso_picture *picture, const char *path, gesso_error *err);

/* The same file in memory, for gesso_free. `format` is "png", "jpeg" or "webp". `quality`, from 0 to 100, is
 * for the last two. */
gesso_status gesso_picture_encode(const gesso_picture *picture, const char *format, int quality, char **data,
                                  size_t *bytes, gesso_error *err);

/* For programs that want three channels of sRGB and nothing else: these read a picture and lay it over white.
 * The result is for gesso_image_free. Unless `parameters` is NULL it gets the picture's text, for gesso_free,
 * or NULL if there is none. */
gesso_status gesso_image_load(const char *path, gesso_image **image, char **parameters, gesso_error *err);
gesso_status gesso_image_decode(const void *data, size_t bytes, gesso_image **image, char **parameters,
                                gesso_error *err);
void gesso_image_free(gesso_image *image);

/* The same for pictures from strangers: one of more than `max_pixels` is refused before it takes
 * memory. Unless `transparency` is NULL it gets a second picture, white where the first was clear and black
 * where it was opaque, or NULL if all of it was opaque. */
gesso_status gesso_image_decode_within(const void *data, size_t bytes, int64_t max_pixels,
                                       gesso_image **image, gesso_image **transparency, char **parameters,
                                       gesso_error *err);
gesso_status gesso_image_load_within(const char *path, int64_t max_pixels, gesso_image **image,
                                     gesso_image **transparency, char **parameters, gesso_error *err);

/* As gesso_picture_save and gesso_picture_encode, for an sRGB image and its text, which may be NULL. */
gesso_status gesso_image_save(const gesso_image *image, const char *path, const char *parameters,
                              gesso_error *err);
gesso_status gesso_image_encode(const gesso_image *image, const char *format, int quality,
                                const char *parameters, char **data, size_t *bytes, gesso_error *err);

/* ---- Engines: a model on its devices ---- */

typedef struct gesso_engine gesso_engine;
typedef struct gesso_runtime gesso_runtime; /* see gesso_workflow.h */
typedef struct gesso_job gesso_job;

/* Zero or NULL means the default in every field. */
typedef struct gesso_engine_options {
    size_t size;

    /* "demo", a folder, or an all-in-one file. The next three each supply or replace one part. */
    const char *model;
    const char *diffusion_model;
    const char *text_encoder;
    const char *autoencoder;

    /* A TAESD file. It makes previews, and the pictures too unless `tiny_previews_only` is set. */
    const char *tiny_autoencoder;
    int tiny_previews_only;

    /* Whose official settings apply, such as "base" or "turbo": docs/families.md has each family's. By
     * default the tensors tell, or else the configuration, the header or the file's name. */
    const char *variant;

    /* A name from gesso_devices, or "auto". Several, as in "cuda0+cuda1", share a batch's pictures or the two
     * sides of guidance. The next two default to it. */
    const char *device;
    const char *text_encoder_device;
    const char *autoencoder_device;

    /* Device features to treat as absent, separated by commas, such as "bf16,cudnn" or "avx512". */
    const char *without;

    const char *precision;   /* from GESSO_LIST_PRECISIONS */
    const char *weight_type; /* from GESSO_LIST_WEIGHT_TYPES: the compute type, or a type to quantise to */

    /* Above zero: the most to take on each GPU, its driver's share included. Below zero: how much of its free
     * memory to leave. */
    int64_t max_device_bytes;
    int64_t max_buffer_bytes; /* the largest buffer on any device, at least 1 MiB */
    int64_t
        max_host_bytes; /* the most host memory for weights, activations and pictures, mapped files aside */

    /* "rtx-2080-ti", "rx-6700-xt", "strix-halo", a JSON file or its text: a GPU that stands in for the
     * machine's own. Jobs can be created and explained for it, but not run. */
    const char *device_profile;

    int threads; /* at most 1024; by default one for each physical core that the process may use */
    int no_mmap; /* not zero: read the files, never map them */

    const char *type_rules; /* "regex=type,...": the first that matches a matrix overrides `weight_type` */
    const char *tokenizer;  /* a tokenizer.json. It is checked against the model's own, which is built in */

    /* These supply or replace a part too. FLUX.1 has T5 as its `text_encoder`, and Stable Diffusion has none.
     */
    const char *clip_l, *clip_g;
    const char
        *inversions; /* a folder of textual inversions, which Stable Diffusion's prompts call by name */
    const char *prediction; /* Stable Diffusion's: "eps", "v" or "v-zsnr"; by default as its files say */

    /* Qwen3-VL's, where `text_encoder` lacks it. It is not opened until a job shows the encoder a picture. */
    const char *vision_tower;

    /* Unless NULL, the engine shares this runtime's devices, threads, limits and caches, in place of its own.
     */
    gesso_runtime *runtime;

    const char *upscaler_device; /* for a request's ESRGAN models; by default the autoencoder's */
} gesso_engine_options;

/* Reads the files' headers, checks every tensor that the model needs, and opens the devices. Weights are
 * loaded by the first job and stay for later ones. */
gesso_status gesso_engine_open(const gesso_engine_options *options, gesso_engine **engine, gesso_error *err);

/* Destroy the engine's jobs first. */
void gesso_engine_close(gesso_engine *engine);

/* The model and its devices as JSON, for gesso_free. */
gesso_status gesso_engine_describe(const gesso_engine *engine, char **json, gesso_error *err);

/* Fails with the name of a file of the model that has been written to or replaced since the engine was
 * opened. Open the engine again to use the file as it now is. */
gesso_status gesso_engine_check_files(const gesso_engine *engine, gesso_error *err);

/* Runs every kernel on the options' `device`, on some hundreds of small cases, and compares the results with
 * those of plain code. `without` and `threads` apply too. Gives JSON, for gesso_free, that lists failures. */
gesso_status gesso_check_device(const gesso_engine_options *options, char **json, gesso_error *err);

/* ---- Jobs: a picture, or a batch of them ---- */

typedef enum gesso_stage {
    GESSO_STAGE_LOAD = 0, /* reserving memory and loading weights; counts MiB */
    GESSO_STAGE_ENCODE = 1,
    GESSO_STAGE_SAMPLE = 2, /* counts steps */
    GESSO_STAGE_DECODE = 3
} gesso_stage;

/* Every stage reports done == 0 once as it starts, and done == total once as it ends. In a batch, the
 * last two stages come for each picture. */
typedef struct gesso_progress {
    gesso_stage stage;
    int done, total;
    double seconds; /* since the stage started */
    int picture;    /* of the batch, from 0 */

    /* While kernels are timed for a new card, loading repeats its `done` and these count. Otherwise both are
     * 0. */
    int trials_done, trials_total;
} gesso_progress;

typedef struct gesso_lora {
    const char *path;
    float strength;
} gesso_lora;

enum { GESSO_MAX_CONTROLS = 8 }; /* in one job */

/* A picture that steers the painting. See docs/control.md. */
typedef struct gesso_control {
    const char *path; /* a ControlNet, an IP-Adapter or Redux; NULL for a model that takes a picture itself */
    const gesso_image *image;
    const gesso_image *mask;  /* where it acts; NULL for everywhere */
    const char *type;         /* what a union ControlNet is shown, such as "depth"; or NULL */
    const char *preprocessor; /* "canny", "depth", "tile" or NULL. See docs/preprocess.md */
    float strength;           /* usually 1 */
    float start, end;         /* as shares of the steps: usually 0 and 1 */
} gesso_control;

/* A prompt for a part of the picture. */
typedef struct gesso_region {
    const char *prompt;
    const gesso_image *mask;      /* NULL for the box */
    int left, top, width, height; /* in pixels of the first pass, or of a masked picture */
    float weight;                 /* beside the 1 of the whole picture's prompt */
} gesso_region;

enum { GESSO_MAX_DETAILERS = 4 }; /* in one job */

/* Finds faces or hands in the picture, and paints each again in more detail. See docs/detailer.md. */
typedef struct gesso_detailer {
    const char *detector;                 /* a YOLOv8 file */
    const char *prompt, *negative_prompt; /* NULL or "" for the picture's own */
    const char *args;                     /* "key=value,...", or NULL */
} gesso_detailer;

typedef enum gesso_preview {
    GESSO_PREVIEW_NONE = 0,
    GESSO_PREVIEW_LINEAR = 1, /* colours straight from the latent: free, and an eighth of the size */
    GESSO_PREVIEW_TINY = 2,   /* by the engine's tiny autoencoder */
    GESSO_PREVIEW_FULL = 3    /* by the model's own */
} gesso_preview;

/* Fill it with gesso_request_defaults, then change what you need. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it grows only at its end */
typedef struct gesso_request {
    size_t size;

    /* Each at most 1 MiB and 4096 tokens. At cfg_scale 1, only the CFG++ samplers use the negative one. */
    const char *prompt;
    const char *negative_prompt;
    int prompt_weights; /* not zero: (text), [text] and (text:1.4) weigh words; zero: they are text */

    int width, height; /* 1 to 8192 pixels, rounded up to the model's multiple */
    int steps;         /* 1 to 10000 */
    float cfg_scale;   /* 0 or more: unconditional + cfg_scale * (conditional - unconditional) */
    uint64_t seed;

    const char *sampler;     /* from GESSO_LIST_SAMPLERS, or as gesso_resolve_sampling takes it */
    const char *scheduler;   /* from GESSO_LIST_SCHEDULERS, likewise */
    const char *rng;         /* from GESSO_LIST_RNGS */
    const char *sampler_rng; /* for noise added while sampling; NULL continues `rng` */
    float eta;               /* how much noise the sampler adds; NaN for the sampler's own */
    float flow_shift; /* the shift for Anima, Z-Image and FLUX.3, else its log; NaN for the model's own */

    /* Falling noise levels, in place of `scheduler` and `steps`: from at most 1, or for Stable Diffusion from
     * about 14.6. A final 0 is implied. */
    const float *sigmas;
    int sigma_count;

    /* At most 64 adapters, for the denoiser and the text encoder. */
    const gesso_lora *loras;
    int lora_count;

    /* Image to image. The picture is cropped to the job's shape about its centre, and resized. At strength
     * 0 it comes back, and at 1 nothing is left of it; `strength_rule` says what lies between. */
    const gesso_image *init_image;
    float strength;

    /* Inpainting, with `init_image`: white is repainted, black comes back unchanged, grey is a blend.
     * `mask_reading` says what alpha means. The result has the init picture's size, and the job's size is
     * the most at which the model paints, unless there is `mask_resize`, `preprocess` or a second pass. */
    const gesso_image *mask;
    float mask_blur;  /* the Gaussian's deviation, in pixels */
    int only_masked;  /* not zero: the masked area is made at the job's size, and pasted into `init_image` */
    int mask_padding; /* pixels around that area that the model sees too */
    int mask_fill;    /* not zero: the masked area starts from the colours around it */

    /* Editing, for models that take reference pictures: at most 16. Qwen-Image 2.1 and Krea2 scale them to
     * the job's area too, unless `reference_pixels` is 8192 * 8192 or more. */
    const gesso_image *references;
    int reference_count;
    int reference_pixels; /* a larger one is scaled down to this area; 0 for the model's own limit */

    /* A second pass at a larger size, if `hires_scale` is above 0. */
    float hires_scale;
    int hires_width, hires_height; /* in place of the scale, unless 0 */
    int hires_steps;               /* 0: as `steps` */
    float hires_strength;
    const char *hires_upscaler; /* from GESSO_LIST_UPSCALERS, or an ESRGAN model's path */
    const float *hires_sigmas;
    int hires_sigma_count;

    gesso_preview preview;
    int preview_interval; /* steps */
    int preview_noisy;    /* not zero: show the latent as it is, not the model's estimate of the picture */

    /* Called on the thread that creates or runs the job; with several cards, on any of the job's threads but
     * one at a time. Each may call gesso_job_cancel and the functions for pictures, and nothing else of
     * Gesso. What they are given lasts until they return. */
    void (*on_progress)(const gesso_progress *progress, void *user);
    void (*on_preview)(const gesso_image *preview, int step, void *user);
    void (*on_warning)(const char *message, void *user);
    void *user;

    int seamless_x, seamless_y; /* not zero: the picture tiles in that direction */
    float image_cfg_scale; /* with references: how far to move from the answer without them; 1 is plain */

    /* "key=value,..." as in docs/sampling.md and, for the last, docs/editing.md. Each may be NULL. */
    const char *sample_args;
    const char *cache_mode; /* from GESSO_LIST_CACHE_MODES: lossy reuse of steps */
    const char *cache_args;
    const char *preprocess;

    int clip_skip; /* Stable Diffusion: 1 takes CLIP's last layer, 2 the one before; 0 or less for the model's
                      own */
    float guidance; /* FLUX.1 dev and Kontext: the guidance that they were distilled to imitate */

    const char *reference_args; /* "key=value,..." as in docs/editing.md, or NULL */

    /* For each of `loras`, its strength in the text encoders; NULL for the same as in the denoiser. */
    const float *lora_encoder_strengths;

    /* Where the LoRAs that the prompt's tags name are found. A tag cannot lead out of it. NULL is the current
     * folder; with "", tags stay text. */
    const char *lora_folder;

    const char *strength_rule; /* from GESSO_LIST_STRENGTH_RULES, for `hires_strength` too */
    const char *mask_reading;  /* from GESSO_LIST_MASK_READINGS; NULL tells by the mask, or refuses it */
    int mask_invert;           /* not zero: what the mask marks is kept, and the rest repainted */
    int mask_resize;           /* not zero: a masked picture is cropped and resized to the job's size */
    int plain_rgb;             /* not zero: pictures in and out are laid over white, and have no profile */

    /* The ICC profile of `init_image`, or NULL. Other pictures are sRGB. An inpainted one keeps the profile.
     */
    const void *init_profile;
    size_t init_profile_bytes;

    /* A second model that takes the last pass over, after `refiner_switch` of its steps: a folder or a file.
     * Its latents must be the first model's. It takes the parts that it lacks from there, and the LoRAs too
     * if it is of the same family. */
    const char *refiner;
    float refiner_switch;

    /* For the second pass. NULL, or NaN, is the same as in the first; for a model of another family, that
     * model's own sampler, scheduler and scale. The model is opened as `refiner` is. The tags of
     * `hires_prompt` replace those of `prompt`. */
    const char *hires_model, *hires_prompt, *hires_negative_prompt, *hires_sampler, *hires_scheduler;
    float hires_cfg_scale;

    /* An ESRGAN model's file, which enlarges the finished picture `upscale_repeats` times. */
    const char *upscale_model;
    int upscale_repeats;

    /* "png", "jpeg" or "webp": the job reserves the memory that gesso_job_save needs for it. Or NULL. */
    const char *output_format;

    /* A run makes this many pictures, and picture `index` has the seed `seed + index`. `on_result` is called
     * as each is finished, which with several cards is in any order. It may read, save and report on the job.
     * A failure that it returns ends the run. */
    int batch_count;
    gesso_status (*on_result)(gesso_job *job, int index, void *user, gesso_error *err);

    /* Controls act in each pass whose model is of the first one's family. Regions act in all. */
    const gesso_control *controls;
    const gesso_region *regions;
    int control_count, region_count;
    const char *clip_vision; /* the vision encoder of image prompts */

    int differential;       /* not zero: the mask's grey says when a place is released, and is no blend */
    int tile, tile_overlap; /* unless 0, the most pixels on a side that the denoiser sees; -1 for an eighth */

    /* Outpainting: the pixels by which `init_image` grows on each side. The new part is inpainted, so there
     * is no `mask`, and `strength` is best 1. */
    int outpaint_left, outpaint_right, outpaint_top, outpaint_bottom;

    const char *depth_model; /* Depth Anything V2, for the controls whose preprocessor is "depth" */

    /* Each acts in turn, before `upscale_model`. Their `args` may override the strength and the side. */
    const gesso_detailer *detailers;
    int detailer_count;
    float ad_strength;
    int ad_size; /* of the square at which a region is painted; 0 for the job's own size */
    int ad_only; /* not zero: only `init_image` is detailed, and resized only with `mask_resize` */

    /* From 0 to 1: how far the first noise moves from that of `seed` to that of `variation_seed`, as in
     * A1111. Above 0, a batch and gesso_job_set_seed change `variation_seed`, and `seed` stays. */
    float variation_strength;
    uint64_t variation_seed;
} gesso_request;

typedef enum gesso_defaults {
    GESSO_DEFAULTS_OFFICIAL = 0, /* what the model's makers recommend */
    GESSO_DEFAULTS_SD_CPP = 1    /* what stable-diffusion.cpp uses for this model */
} gesso_defaults;

/* Fills every field after `size`, which must be set. The strings are constants. */
void gesso_request_defaults(const gesso_engine *engine, gesso_defaults which, gesso_request *request);

/* Replaces a sampler's and a scheduler's name, as A1111, Forge, ComfyUI or stable-diffusion.cpp has them, by
 * the constants of Gesso's lists that mean the same. A failure names the one that is unknown, and changes
 * neither. NULL, "", "default" and "Automatic" become NULL, which is the model's own.
 *
 * A scheduler at the end of the sampler's name, as in "DPM++ 2M Karras", replaces *scheduler. If there is
 * none in either, A1111's names bring the one that they have there, for an engine with Stable Diffusion.
 * `engine` may be NULL, and any thread may pass it. gesso_job_create does this to its request. */
gesso_status gesso_resolve_sampling(const gesso_engine *engine, const char **sampler, const char **scheduler,
                                    gesso_error *err);

/* A hint that a job with this request will come. If the encoder and the denoiser do not both fit their
 * device, it encodes the prompts now, which saves time if done for many in a row. They wait in the cache
 * of results, which holds 128 of them, within 384 MiB. */
gesso_status gesso_engine_encode(gesso_engine *engine, const gesso_request *request, gesso_error *err);

/* Checks the request and plans its memory, which is quick. A job that cannot fit is refused here. */
gesso_status gesso_job_create(gesso_engine *engine, const gesso_request *request, gesso_job **job,
                              gesso_error *err);
void gesso_job_destroy(gesso_job *job);

/* Reserves the planned memory, then makes the picture. Nothing is allocated from then
 * on. A job may be run again, and after any failure the engine can take the next job. */
gesso_status gesso_job_run(gesso_job *job, gesso_error *err);

/* For the next runs. That makes a batch which is planned once, and keeps its adapters and inversions whatever
 * becomes of their files. */
void gesso_job_set_seed(gesso_job *job, uint64_t seed);

/* Makes this job's present and future runs return GESSO_CANCELLED. Safe from any thread and from a signal
 * handler, at any time until the job is destroyed. */
void gesso_job_cancel(gesso_job *job);

/* Owned by the job. The size is the rounded one; `pixels` is NULL unless the last run succeeded. The second
 * is the same in three channels of sRGB, laid over white. */
const gesso_picture *gesso_job_picture(const gesso_job *job);
const gesso_image *gesso_job_image(const gesso_job *job);

/* After a run that was cancelled, or failed, while `upscale_model` enlarged a picture: makes that picture, at
 * its first size, the job's. Gives its index in the batch, or -1 if there is none. Several cards may leave
 * several, so call it until then. */
int gesso_job_rescue(gesso_job *job);

/* gesso_picture_save and gesso_picture_encode for that picture, with `parameters` as its text unless that is
 * NULL. They use the job's threads, and the memory that `output_format` has reserved. The job owns `data`
 * until it next encodes or runs. */
gesso_status gesso_job_save(gesso_job *job, const char *path, const char *parameters, gesso_error *err);
gesso_status gesso_job_encode(gesso_job *job, const char *format, int quality, const char *parameters,
                              const void **data, size_t *bytes, gesso_error *err);

/* The settings in force, the plan and the last run's timings as JSON, for gesso_free. */
gesso_status gesso_job_report(const gesso_job *job, char **json, gesso_error *err);

/* The memory plan as JSON, for gesso_free. */
gesso_status gesso_job_explain(const gesso_job *job, char **json, gesso_error *err);

/* Runs the job, then times each stage beside its limit: the same matrix products, convolutions and
 * attention with nothing else. Times are medians of `repeats` runs. Gives JSON, for gesso_free. */
gesso_status gesso_job_bench(gesso_job *job, int repeats, char **json, gesso_error *err);

/* Runs a job as the options say and again in f32, from the weights as they are stored, and compares each
 * stage. If they disagree it tries other options until they do not. It opens engines of its own, one at a
 * time. Gives JSON, for gesso_free, and the two pictures, for gesso_image_free. `picture` is NULL if that job
 * had no usable result. */
gesso_status gesso_verify(const gesso_engine_options *options, const gesso_request *request, char **json,
                          gesso_image **picture, gesso_image **picture_in_f32, gesso_error *err);

/* ---- Upscalers: ESRGAN models ---- */

typedef struct gesso_upscaler gesso_upscaler;

/* `model` is the upscaler's file. The options for devices, precision, memory and threads apply too. */
gesso_status gesso_upscaler_open(const gesso_engine_options *options, gesso_upscaler **upscaler,
                                 gesso_error *err);
void gesso_upscaler_close(gesso_upscaler *upscaler);
int gesso_upscaler_factor(const gesso_upscaler *upscaler);

/* The result is for gesso_image_free. Alpha is enlarged with Lanczos. */
gesso_status gesso_upscaler_run(gesso_upscaler *upscaler, const gesso_image *image, gesso_image **result,
                                gesso_error *err);

/* As gesso_job_cancel. */
void gesso_upscaler_cancel(gesso_upscaler *upscaler);

/* ---- Converting weights ---- */

typedef struct gesso_convert_options {
    size_t size;
    const char *input;       /* a weight file, a set of shards, or a folder that holds one */
    const char *output;      /* a GGUF file, which appears whole or not at all */
    const char *weight_type; /* from GESSO_LIST_WEIGHT_TYPES, for the matrices; NULL keeps their types */
    const char *type_rules;  /* "regex=type,...": the first that matches a tensor's name overrides that */
    int threads;

    /* Returns 0 to go on, or anything else to cancel. */
    int (*on_progress)(int64_t done_bytes, int64_t total_bytes, void *user);
    void *user;

    /* More files for the same GGUF, where `input` may be NULL. Their tensors get their part's prefix. */
    const char *diffusion_model, *text_encoder, *autoencoder;
    const char *clip_l, *clip_g;
} gesso_convert_options;

gesso_status gesso_convert(const gesso_convert_options *options, gesso_error *err);

#ifdef __cplusplus
}
#endif

#endif
