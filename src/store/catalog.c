#include "store/catalog.h"

#include "base/file.h"
#include "base/str.h"
#include "base/suggest.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define KLEIN "black-forest-labs/FLUX.2-klein-"
#define KLEIN_FOLDERS(size, folder) KLEIN size "/" folder ", " KLEIN "base-" size "/" folder
#define KLEIN_DENOISER(repository, file, stem, size)                                                      \
    {                                                                                                     \
        CATALOG_DENOISER, "FLUX.2-klein", "FLUX.2-klein-" repository,                                     \
            KLEIN repository "/flux-2-klein-" file ".safetensors", size, KLEIN repository "/transformer", \
            {"leejet/FLUX.2-klein-" repository "-GGUF", "unsloth/FLUX.2-klein-" repository "-GGUF"},      \
            "flux2klein" stem                                                                             \
    }
#define ANIMA "circlestone-labs/Anima/split_files/"
#define KREA2_FOLDERS(folder) "krea/Krea-2-Turbo/" folder ", krea/Krea-2-Raw/" folder
#define KREA2_DENOISER(variant, file, stems)                                                  \
    {                                                                                         \
        CATALOG_DENOISER, "Krea2", "Krea2 " variant,                                          \
            "Comfy-Org/Krea-2/diffusion_models/krea2_" file "_bf16.safetensors", 26283332608, \
            "krea/Krea-2-" variant "/transformer", {"realrebelai/KREA-2_GGUFs"}, stems        \
    }

#define Z_IMAGE_DENOISER(title, name, stem, ...)                                                      \
    {                                                                                                 \
        CATALOG_DENOISER, "Z-Image", title,                                                           \
            "Comfy-Org/" name "/split_files/diffusion_models/" name "_bf16.safetensors", 12309866400, \
            "Tongyi-MAI/" title "/transformer", {__VA_ARGS__}, stem                                   \
    }
#define FLUX1 "black-forest-labs/FLUX.1-"
#define FLUX1_FOLDERS(folder) \
    FLUX1 "dev/" folder ", " FLUX1 "schnell/" folder ", " FLUX1 "Kontext-dev/" folder
#define FLUX1_DENOISER(repository, file, stem, size, ...)                                                 \
    {                                                                                                     \
        CATALOG_DENOISER, "FLUX.1", "FLUX.1-" repository, FLUX1 repository "/flux1-" file ".safetensors", \
            size, FLUX1 repository "/transformer", {__VA_ARGS__}, "flux1" stem                            \
    }
#define FLUX3 "black-forest-labs/flux-3-image-klein"
#define FLUX3_FOLDERS(folder) FLUX3 "/" folder ", " FLUX3 "-base/" folder
#define FLUX3_ENCODERS \
    FLUX3 "-comfy/text_encoders/qwen3vl_4b_bf16.safetensors, " FLUX3_FOLDERS("text_encoder")
#define FLUX3_AUTOENCODERS \
    FLUX3 "-comfy/vae/flux2-vae.safetensors, " FLUX3_FOLDERS("ae.safetensors") ", " FLUX3_FOLDERS("vae")
#define FLUX3_DENOISER(ending, stem, size)                                                             \
    {                                                                                                  \
        CATALOG_DENOISER, "FLUX.3-klein", "FLUX.3-klein" ending,                                       \
            FLUX3 "-comfy/diffusion_models/flux3-image-klein" ending "-bf16.safetensors", size,        \
            FLUX3 ending "/model.safetensors, " FLUX3 ending "/transformer",                           \
            {"leejet/flux-3-image-klein" ending "-GGUF", "unsloth/flux-3-image-klein" ending "-GGUF"}, \
            "flux3imageklein" stem                                                                     \
    }
#define QWEN_IMAGE_2 "Comfy-Org/Qwen-Image-2.1/"
#define QWEN_IMAGE_2_FOLDERS(folder) "Qwen/Qwen-Image-2.1/" folder ", Qwen/Qwen-Image-2.1-Turbo/" folder
#define QWEN_IMAGE_2_DENOISER(title, file, stem, ...)                               \
    {                                                                               \
        CATALOG_DENOISER, "Qwen-Image 2.1", title,                                  \
            QWEN_IMAGE_2 "diffusion_models/" file "_bf16.safetensors", 14230280616, \
            "Qwen/" title "/transformer", {__VA_ARGS__}, stem                       \
    }
#define CHECKPOINT(kind, title, key, size)                       \
    {                                                            \
        CATALOG_DENOISER, kind, title, key, size, "", {NULL}, "" \
    }

static const catalog_part qwen3_4b = {
    .role = CATALOG_ENCODER,
    .kind = "Qwen3",
    .title = "Qwen3-4B",
    .key = "Comfy-Org/flux2-klein-4B/split_files/text_encoders/qwen_3_4b.safetensors",
    .bytes = 8044982048,
    .copies = "Comfy-Org/z_image_turbo/split_files/text_encoders/qwen_3_4b.safetensors, "
              "Tongyi-MAI/Z-Image-Turbo/text_encoder, Tongyi-MAI/Z-Image/text_encoder, " KLEIN_FOLDERS(
                  "4B", "text_encoder"),
    .gguf_repositories = {"unsloth/Qwen3-4B-GGUF"},
    .gguf_stems = "qwen34b",
};

static const catalog_part qwen3_8b = {
    .role = CATALOG_ENCODER,
    .kind = "Qwen3",
    .title = "Qwen3-8B",
    .key = "Comfy-Org/flux2-klein-9B/split_files/text_encoders/qwen_3_8b.safetensors",
    .bytes = 16381517176,
    .copies = KLEIN_FOLDERS("9B", "text_encoder"),
    .gguf_repositories = {"unsloth/Qwen3-8B-GGUF"},
    .gguf_stems = "qwen38b",
};

/* Small enough to be fetched unquantised under every tag. */
static const catalog_part qwen3_06b = {
    .role = CATALOG_ENCODER,
    .kind = "Qwen3",
    .title = "Qwen3-0.6B-Base",
    .key = ANIMA "text_encoders/qwen_3_06b_base.safetensors",
    .bytes = 1192135096,
    .copies = "",
    .gguf_stems = "qwen306bbase",
};

static const catalog_part qwen3_vl_4b = {
    .role = CATALOG_ENCODER,
    .kind = "Qwen3",
    .title = "Qwen3-VL-4B-Instruct",
    .key = "Comfy-Org/Krea-2/text_encoders/qwen3vl_4b_bf16.safetensors",
    .bytes = 8875719384,
    .copies = KREA2_FOLDERS("text_encoder") ", " FLUX3_ENCODERS,
    .gguf_repositories = {"Qwen/Qwen3-VL-4B-Instruct-GGUF"},
    .gguf_stems = "qwen3vl4binstruct",
};

static const catalog_part qwen3_vl_8b = {
    .role = CATALOG_ENCODER,
    .kind = "Qwen3",
    .title = "Qwen3-VL-8B-Instruct",
    .key = QWEN_IMAGE_2 "text_encoders/qwen3vl_8b_bf16.safetensors",
    .bytes = 17534334616,
    .copies = QWEN_IMAGE_2_FOLDERS("text_encoder"),
    .gguf_repositories = {"Qwen/Qwen3-VL-8B-Instruct-GGUF"},
    .gguf_stems = "qwen3vl8binstruct",
};

static const catalog_part qwen3_vl_8b_tower = {
    .role = CATALOG_TOWER,
    .kind = "Qwen3-VL",
    .title = "Qwen3-VL-8B-Instruct",
    .key = "Qwen/Qwen3-VL-8B-Instruct-GGUF/mmproj-Qwen3VL-8B-Instruct-F16.gguf",
    .bytes = 1159029824,
    .copies = "",
    .gguf_stems = "",
};

static const catalog_part t5_xxl = {
    .role = CATALOG_ENCODER,
    .kind = "T5",
    .title = "T5-XXL",
    .key = "comfyanonymous/flux_text_encoders/t5xxl_fp16.safetensors",
    .bytes = 9787841024,
    .copies = FLUX1_FOLDERS("text_encoder_2"),
    .gguf_repositories = {"city96/t5-v1_1-xxl-encoder-gguf"},
    .gguf_stems = "t5v11xxlencoder",
};

static const catalog_part clip_l = {
    .role = CATALOG_CLIP,
    .kind = "CLIP",
    .title = "OpenAI",
    .key = "comfyanonymous/flux_text_encoders/clip_l.safetensors",
    .bytes = 246144152,
    .copies = FLUX1_FOLDERS("text_encoder"),
    .gguf_stems = "",
};

/* The makers' own repositories are gated. */
static const catalog_part flux1_vae = {
    .role = CATALOG_AUTOENCODER,
    .kind = "FLUX.1",
    .title = "FLUX.1",
    .key = "Comfy-Org/z_image_turbo/split_files/vae/ae.safetensors",
    .bytes = 335304388,
    .copies = "Tongyi-MAI/Z-Image-Turbo/vae, Tongyi-MAI/Z-Image/vae, " FLUX1_FOLDERS(
        "ae.safetensors") ", " FLUX1_FOLDERS("vae"),
    .gguf_stems = "",
};

static const catalog_part flux2_vae = {
    .role = CATALOG_AUTOENCODER,
    .kind = "FLUX.2",
    .title = "FLUX.2",
    .key = "Comfy-Org/flux2-klein-4B/split_files/vae/flux2-vae.safetensors",
    .bytes = 336211292,
    .copies = "Comfy-Org/flux2-dev/split_files/vae/flux2-vae.safetensors, "
              "black-forest-labs/FLUX.2-dev/ae.safetensors, " KLEIN_FOLDERS("4B", "vae") ", " KLEIN_FOLDERS(
                  "9B", "vae") ", " FLUX3_AUTOENCODERS,
    .gguf_stems = "",
};

static const catalog_part qwen_image_vae = {
    .role = CATALOG_AUTOENCODER,
    .kind = "Qwen-Image",
    .title = "Qwen-Image",
    .key = ANIMA "vae/qwen_image_vae.safetensors",
    .bytes = 253806246,
    .copies = KREA2_FOLDERS("vae"),
    .gguf_stems = "",
};

static const catalog_part qwen_image_2_vae = {
    .role = CATALOG_AUTOENCODER,
    .kind = "Qwen-Image 2.1",
    .title = "Qwen-Image 2.1",
    .key = QWEN_IMAGE_2 "vae/qwen_image_2.1_vae_bf16.safetensors",
    .bytes = 675509688,
    .copies = QWEN_IMAGE_2_FOLDERS("vae"),
    .gguf_stems = "",
};

static const char apache[] = "Apache-2.0";
static const char flux[] = "FLUX Non-Commercial";
static const char kommunity[] = "FLUX Kommunity: limits revenue";
static const char circlestone[] = "CircleStone Non-Commercial and NVIDIA Open Model";
static const char krea[] = "Krea 2 Community: limits revenue, requires content filters";
static const char qwen[] = "Qwen Research: non-commercial";

/* The first of each family and size stands for its fine-tunes. */
static const catalog_model models[] = {
    {"klein-4b", "distilled", apache, false, KLEIN_DENOISER("4B", "4b", "4b", 7751105712), &qwen3_4b,
     &flux2_vae, NULL},
    {"klein-base-4b", "base", apache, false, KLEIN_DENOISER("base-4B", "base-4b", "base4b", 7751105712),
     &qwen3_4b, &flux2_vae, NULL},
    {"klein-9b", "distilled", flux, true, KLEIN_DENOISER("9B", "9b", "9b", 18157185168), &qwen3_8b,
     &flux2_vae, NULL},
    {"klein-base-9b", "base", flux, true, KLEIN_DENOISER("base-9B", "base-9b", "base9b", 18157185168),
     &qwen3_8b, &flux2_vae, NULL},
    {"flux3-klein", "distilled", kommunity, true, FLUX3_DENOISER("", "", 11097404512), &qwen3_vl_4b,
     &flux2_vae, NULL},
    {"flux3-klein-base", "base", kommunity, true, FLUX3_DENOISER("-base", "base", 11076957072), &qwen3_vl_4b,
     &flux2_vae, NULL},
    {"anima",
     "base",
     circlestone,
     false,
     {CATALOG_DENOISER,
      "Anima",
      "Anima Base 1.0",
      ANIMA "diffusion_models/anima-base-v1.0.safetensors",
      4182218328,
      "",
      {"Bedovyy/Anima-GGUF", "Abiray/Anima-base-v1.0-GGUF"},
      "animabasev10"},
     &qwen3_06b,
     &qwen_image_vae,
     NULL},
    {"krea2", "turbo", krea, false, KREA2_DENOISER("Turbo", "turbo", "krea2turbo"), &qwen3_vl_4b,
     &qwen_image_vae, NULL},
    {"krea2-raw", "raw", krea, false, KREA2_DENOISER("Raw", "raw", "krea2raw, krea2base"), &qwen3_vl_4b,
     &qwen_image_vae, NULL},
    {"sdxl", "base", "CreativeML Open RAIL++-M", false,
     .denoiser =
         CHECKPOINT("SDXL", "SDXL 1.0", "stabilityai/stable-diffusion-xl-base-1.0/sd_xl_base_1.0.safetensors",
                    6938078334)},
    {"sd15", "base", "CreativeML Open RAIL-M", false,
     .denoiser = CHECKPOINT("Stable Diffusion 1.x", "Stable Diffusion 1.5",
                            "stable-diffusion-v1-5/stable-diffusion-v1-5/v1-5-pruned-emaonly.safetensors",
                            4265146304)},
    {"z-image-turbo", "turbo", apache, false,
     Z_IMAGE_DENOISER("Z-Image-Turbo", "z_image_turbo", "zimageturbo", "leejet/Z-Image-Turbo-GGUF",
                      "unsloth/Z-Image-Turbo-GGUF"),
     &qwen3_4b, &flux1_vae, NULL},
    {"z-image", "base", apache, false,
     Z_IMAGE_DENOISER("Z-Image", "z_image", "zimage", "unsloth/Z-Image-GGUF"), &qwen3_4b, &flux1_vae, NULL},
    {"flux1-dev", "dev", flux, true,
     FLUX1_DENOISER("dev", "dev", "dev", 23802932552, "leejet/FLUX.1-dev-gguf", "city96/FLUX.1-dev-gguf"),
     &t5_xxl, &flux1_vae, &clip_l},
    {"flux1-schnell", "schnell", apache, true,
     FLUX1_DENOISER("schnell", "schnell", "schnell", 23782506688, "leejet/FLUX.1-schnell-gguf",
                    "city96/FLUX.1-schnell-gguf"),
     &t5_xxl, &flux1_vae, &clip_l},
    {"flux1-kontext", "kontext", flux, true,
     FLUX1_DENOISER("Kontext-dev", "kontext-dev", "kontextdev", 23802947360,
                    "QuantStack/FLUX.1-Kontext-dev-GGUF"),
     &t5_xxl, &flux1_vae, &clip_l},
    {"flux1-fill", "dev", flux, true,
     FLUX1_DENOISER("Fill-dev", "fill-dev", "filldev", 23804922408, "YarvixPA/FLUX.1-Fill-dev-GGUF"), &t5_xxl,
     &flux1_vae, &clip_l},
    {"qwen-image-21", "base", qwen, false,
     QWEN_IMAGE_2_DENOISER("Qwen-Image-2.1", "qwen_image_2.1", "qwenimage21", "leejet/Qwen-Image-2.1-GGUF",
                           "unsloth/Qwen-Image-2.1-GGUF"),
     &qwen3_vl_8b, &qwen_image_2_vae, NULL},
    {"qwen-image-21-turbo", "turbo", qwen, false,
     QWEN_IMAGE_2_DENOISER("Qwen-Image-2.1-Turbo", "qwen_image_2.1_turbo", "qwenimage21turbo",
                           "unsloth/Qwen-Image-2.1-Turbo-GGUF"),
     &qwen3_vl_8b, &qwen_image_2_vae, NULL},
};

/* The names of ggml's types and llama.cpp's mixes, where Gesso reads every type in them. */
static const char tags[] =
    "q8_0, q6_k, q5_k, q5_k_m, q5_k_s, q5_1, q5_0, q4_k, q4_k_m, q4_k_s, q4_1, q4_0, iq4_nl, iq4_xs, "
    "q3_k, q3_k_l, q3_k_m, q3_k_s, q2_k";

const catalog_model *catalog_at(size_t index)
{
    return index < COUNT(models) ? &models[index] : NULL;
}

const catalog_part *catalog_part_of(const catalog_model *model, catalog_role role)
{
    const catalog_part *const parts[CATALOG_ROLES] = {
        &model->denoiser, model->encoder, model->autoencoder, model->clip,
        model->encoder == &qwen3_vl_8b ? &qwen3_vl_8b_tower : NULL};
    return parts[role];
}

const char *catalog_role_name(catalog_role role)
{
    static const char *const names[CATALOG_ROLES] = {"diffusion model", "text encoder", "autoencoder",
                                                     "CLIP-L text encoder", "vision tower"};
    return names[role];
}

static bool take_tag(const char *text, size_t bytes, char tag[CATALOG_TAG_BYTES])
{
    if (bytes >= CATALOG_TAG_BYTES)
        return false;
    for (size_t i = 0; i < bytes; i++)
        tag[i] = (char)tolower((unsigned char)text[i]);
    tag[bytes] = '\0';
    return str_is_listed(tags, tag);
}

gesso_status catalog_parse(const char *text, catalog_choice *choice, gesso_error *err)
{
    const size_t bytes = strcspn(text, ":");
    char names[COUNT(models) * CATALOG_NAME_BYTES];
    int used = 0;
    *choice = (catalog_choice){0};
    for (size_t i = 0; i < COUNT(models); i++) {
        if (strlen(models[i].name) == bytes && strncasecmp(text, models[i].name, bytes) == 0)
            choice->model = &models[i];
        used += snprintf(names + used, CATALOG_NAME_BYTES, "%s%s", i ? ", " : "", models[i].name);
    }
    if (!choice->model) {
        suggestion nearest = suggest_for(text);
        suggest_among(&nearest, names);
        return err_fail(err, GESSO_BAD_ARGUMENT, "no model is named '%.200s'.%s The names are %s.", text,
                        nearest.text, names);
    }
    const char *tag = text + bytes + 1;
    if (text[bytes] && !take_tag(tag, strlen(tag), choice->tag))
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "unknown tag '%.200s'. Leave it out for the unquantised model, or use one of %s.",
                        tag, tags);
    return GESSO_OK;
}

const char *catalog_name(const catalog_choice *choice, char text[CATALOG_NAME_BYTES])
{
    snprintf(text, CATALOG_NAME_BYTES, "%s%s%s", choice->model->name, *choice->tag ? ":" : "", choice->tag);
    return text;
}

/* stable-diffusion.cpp's files have a type's own name, which in llama.cpp is short for its medium mix. */
static const char *mix_of(const char *tag)
{
    static const char *const mixes[][2] = {{"q5_k", "q5_k_m"}, {"q4_k", "q4_k_m"}, {"q3_k", "q3_k_m"}};
    for (size_t i = 0; i < COUNT(mixes); i++)
        if (strcmp(tag, mixes[i][0]) == 0)
            return mixes[i][1];
    return NULL;
}

const char *catalog_stand_in(const catalog_part *part, const char *tag, size_t index)
{
    const bool is_denoiser = part->role == CATALOG_DENOISER;
    const bool is_quantised = is_denoiser || (*tag && part->gguf_repositories[0]);
    const char *const order[] = {is_quantised ? tag : NULL, is_quantised ? mix_of(tag) : NULL,
                                 is_quantised && !is_denoiser && strcmp(tag, "q8_0") != 0 ? "q8_0" : NULL,
                                 is_denoiser ? NULL : ""};
    for (size_t i = 0; i < COUNT(order); i++)
        if (order[i] && index-- == 0)
            return order[i];
    return NULL;
}

enum { STEM_BYTES = 256 }; /* a file's name is no longer */

static const char *stem_of(const char *text, size_t bytes, char stem[STEM_BYTES])
{
    size_t used = 0;
    for (size_t i = 0; i < bytes && used + 1 < STEM_BYTES; i++)
        if (isalnum((unsigned char)text[i]) || (unsigned char)text[i] >= 0x80)
            stem[used++] = (char)tolower((unsigned char)text[i]);
    stem[used] = '\0';
    return stem;
}

bool catalog_matches(const catalog_part *part, const char *path, char tag[CATALOG_TAG_BYTES])
{
    const char *name = file_base_name(path), *dot = strrchr(name, '.');
    char stem[STEM_BYTES], wanted[STEM_BYTES];
    if (!dot || strcasecmp(dot, ".gguf") != 0 || part->role == CATALOG_TOWER) {
        const char *published = file_base_name(part->key);
        *tag = '\0';
        return strcmp(stem_of(name, strlen(name), stem), stem_of(published, strlen(published), wanted)) == 0;
    }
    for (const char *at = name; at < dot; at++)
        if (strchr("-_.", *at) && take_tag(at + 1, (size_t)(dot - at - 1), tag))
            return str_is_listed(part->gguf_stems, stem_of(name, (size_t)(at - name), stem));
    return false;
}

/* Comfy-Org keeps one name for the same weights in all of its repositories, and renames the repositories. */
bool catalog_is_copy(const catalog_part *part, const char *key, int64_t bytes)
{
    static const char repackager[] = "Comfy-Org/";
    return strcmp(file_base_name(key), file_base_name(part->key)) == 0 &&
           (bytes == part->bytes || strncmp(key, repackager, strlen(repackager)) == 0);
}

bool catalog_publishes(const catalog_part *part, const char *key, char tag[CATALOG_TAG_BYTES])
{
    for (size_t i = 0; i < CATALOG_REPOSITORIES && part->gguf_repositories[i]; i++) {
        const size_t bytes = strlen(part->gguf_repositories[i]);
        if (strncmp(key, part->gguf_repositories[i], bytes) == 0 && key[bytes] == '/')
            return catalog_matches(part, key, tag) && *tag;
    }
    *tag = '\0';
    return strcmp(key, part->key) == 0 || str_is_listed(part->copies, key);
}
