/* The units of A1111's ControlNet extension, IP-Adapters among them. A model is a name in the server's
 * folder, and a picture is never a path. */
#include "base/file.h"
#include "base/str.h"
#include "request/dialects/a1111.h"
#include "request/dialects/listing.h"
#include "request/folder.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#define UNIT "alwayson_scripts: a ControlNet unit's "

/* Image prompts have their own encoder, whichever the module names. */
static const struct module {
    const char *name, *preprocessor, *type;
} modules[] = {
    {"none", NULL, NULL},
    {"canny", "canny", "canny"},
    {"depth_anything_v2", "depth", "depth"},
    {"tile_resample", "tile", "tile"},
    {"inpaint_only", NULL, "repaint"},
    {"ip-adapter-auto", NULL, NULL},
    {"ip-adapter_clip_sd15", NULL, NULL},
    {"ip-adapter_clip_sdxl", NULL, NULL},
    {"ip-adapter_clip_sdxl_plus_vith", NULL, NULL},
    {"CLIP-ViT-H (IPAdapter)", NULL, NULL},
    {"CLIP-ViT-bigG (IPAdapter)", NULL, NULL},
};

static const char *const union_types[][2] = {{"OpenPose", "pose"},      {"Depth", "depth"},
                                             {"Soft Edge", "scribble"}, {"Hard Edge", "canny"},
                                             {"Normal Map", "normal"},  {"Segmentation", "segments"},
                                             {"Tile", "tile"},          {"Inpaint", "repaint"}};

bool a1111_is_controlnet(const char *script)
{
    return strcasecmp(script, "controlnet") == 0;
}

/* ---- Lists ---- */

gesso_status a1111_control_models(const shelf *sh, json_t **result, gesso_error *err)
{
    json_t *files, *names = json_array();
    const gesso_status status = folder_list(sh->settings, STORE_CONTROL, &files, err);
    if (status == GESSO_OK) {
        listing_make_names_unique(files);
        for (size_t i = 0; i < json_array_size(files); i++)
            json_push(&names, json_text(json_string_at(json_array_get(files, i), "name")));
        json_decref(files);
        *result = json_pack("{s:O}", "model_list", names);
    }
    json_decref(names);
    return status;
}

json_t *a1111_control_modules(void)
{
    json_t *names = json_array();
    for (size_t i = 0; i < COUNT(modules); i++)
        json_push(&names, json_string(modules[i].name));
    return json_pack("{s:o, s:{}}", "module_list", names, "module_detail");
}

/* A model is of a type if its name says so, as the extension has it. */
static json_t *describe_type(const json_t *all_models, const char *word, const char *module)
{
    json_t *names = json_pack("[s]", "None");
    for (size_t i = 0; i < json_array_size(all_models); i++) {
        const char *name = json_string_value(json_array_get(all_models, i));
        bool suits = false;
        for (const char *at = name; *at; at++)
            suits |=
                strncasecmp(at, word, strlen(word)) == 0 || strncasecmp(at, "union", strlen("union")) == 0;
        if (suits)
            json_push(&names, json_string(name));
    }
    json_t *offered = json_pack("[s]", "none");
    for (size_t i = 1; i < COUNT(modules); i++)
        if (!*word || strcmp(modules[i].name, module) == 0)
            json_push(&offered, json_string(modules[i].name));
    const char *usual =
        *word && json_array_size(names) > 1 ? json_string_value(json_array_get(names, 1)) : "None";
    return json_pack("{s:o, s:s, s:s, s:o}", "module_list", offered, "default_option", module,
                     "default_model", usual, "model_list", names);
}

gesso_status a1111_control_types(const shelf *sh, json_t **result, gesso_error *err)
{
    static const char *const types[][3] = {{"All", "", "none"},
                                           {"Canny", "canny", "canny"},
                                           {"Depth", "depth", "depth_anything_v2"},
                                           {"OpenPose", "pose", "none"},
                                           {"Tile", "tile", "tile_resample"},
                                           {"Inpaint", "inpaint", "inpaint_only"},
                                           {"IP-Adapter", "ip-adapter", "ip-adapter-auto"}};
    json_t *models;
    TRY(a1111_control_models(sh, &models, err));
    json_t *described = json_object();
    int failed = !models;
    for (size_t i = 0; i < COUNT(types); i++)
        failed |= json_object_set_new(described, types[i][0],
                                      describe_type(json_at(models, "model_list"), types[i][1], types[i][2]));
    *result = failed ? NULL : json_pack("{s:O}", "control_types", described);
    json_decref(described);
    json_decref(models);
    return GESSO_OK;
}

/* ---- A unit ---- */

static gesso_status append(client_request *c, const char *name, const char *label, const char *text,
                           gesso_error *err)
{
    return settings_store(&c->settings, &c->settings,
                          &(option_use){option_named(name), label, text ? text : "none", ORIGIN_CLIENT}, err);
}

static gesso_status append_number(client_request *c, const char *name, const json_t *unit, const char *member,
                                  double usual, gesso_error *err)
{
    const json_t *given = json_at(unit, member);
    if (given && !json_is_number(given))
        return err_fail(err, GESSO_BAD_ARGUMENT, UNIT "%s needs a number", member);
    const char *text = str_format(&c->settings.memory, "%.9g", given ? json_number_value(given) : usual);
    return text ? append(c, name, member, text, err) : err_no_memory(err);
}

/* The extension takes a choice by its name or by its number. */
static bool has_choice(const json_t *unit, const char *member, const char *names, int number)
{
    const json_t *given = json_at(unit, member);
    return !given || (json_is_string(given) ? str_is_listed(names, json_string_value(given))
                                            : json_is_number(given) && json_number_value(given) == number);
}

static gesso_status refuse(const char *member, const char *supported, gesso_error *err)
{
    return err_fail(err, GESSO_UNSUPPORTED, UNIT "%s: Gesso supports only %s", member, supported);
}

static gesso_status check_choices(const client_request *c, const json_t *unit, gesso_error *err)
{
    static const char *const lacking[] = {"guess_mode", "advanced_weighting", "ipadapter_input",
                                          "batch_images"};
    if (!has_choice(unit, "control_mode", "Balanced", 0))
        return refuse("control_mode", "Balanced", err);
    if (c->settings.hires && !has_choice(unit, "hr_option", "Both, HiResFixOption.BOTH", 0))
        return refuse("hr_option", "Both", err);
    for (size_t i = 0; i < COUNT(lacking); i++)
        if (json_at(unit, lacking[i]) && !fields_is_off(json_at(unit, lacking[i])))
            return refuse(lacking[i], "leaving it out", err);
    return GESSO_OK;
}

/* The extension's names end in a hash, as in "control_v11p_sd15_canny [d14c016b]". */
gesso_status a1111_add_control_net(client_request *c, const char *label, const char *given, gesso_error *err)
{
    job_settings *s = &c->settings;
    const char *hash = strstr(given, " ["), *path = NULL;
    const char *name =
        str_format(&s->memory, "%.*s", (int)(hash ? (size_t)(hash - given) : strlen(given)), given);
    if (!name)
        return err_no_memory(err);
    if (*name && file_stays_inside(name))
        TRY(folder_find(s, STORE_CONTROL, &s->memory, name, &path, err));
    if (!path)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s '%.200s' is not in `control_folder`", label, name);
    return append(c, "control_net", label, path, err);
}

static gesso_status find_module(const char *name, const struct module **found, gesso_error *err)
{
    name = *name ? name : "none";
    for (*found = modules; *found < modules + COUNT(modules); ++*found)
        if (strcasecmp((*found)->name, name) == 0)
            return GESSO_OK;
    *found = modules;
    return err_fail(err, GESSO_UNSUPPORTED,
                    UNIT "module: Gesso does not support '%.100s'. Send its result with the module none.",
                    name);
}

/* A negative threshold stands for the module's own. */
static double threshold(const json_t *given, double usual)
{
    return json_is_number(given) && json_number_value(given) >= 0 ? json_number_value(given) : usual;
}

static gesso_status append_module(client_request *c, const struct module *module, const json_t *a,
                                  const json_t *b, gesso_error *err)
{
    mem_arena *memory = &c->settings.memory;
    const char *text = module->preprocessor ? module->preprocessor : "none";
    if (strcmp(text, "canny") == 0)
        text = str_format(memory, "canny:%g:%g", floor(threshold(a, 100)), floor(threshold(b, 200)));
    else if (strcmp(text, "tile") == 0)
        text = threshold(a, 1) > 1 ? str_format(memory, "tile:%g", threshold(a, 1)) : "none";
    return text ? append(c, "control_preprocessor", "module", text, err) : err_no_memory(err);
}

/* Only edges depend on the size at which they are found. */
static gesso_status append_preprocessor(client_request *c, const json_t *unit, const struct module *module,
                                        gesso_error *err)
{
    const gesso_request *r = &c->settings.request;
    const double side = json_number_at(unit, "processor_res");
    if (strcmp(module->name, "canny") == 0 && side > 0 && side != MIN(r->width, r->height) &&
        !json_is_true(json_at(unit, "pixel_perfect")))
        return refuse("processor_res", "the picture's shorter side. Set pixel_perfect", err);
    return append_module(c, module, json_at(unit, "threshold_a"), json_at(unit, "threshold_b"), err);
}

static const char *type_of(const json_t *unit, const struct module *module)
{
    for (size_t i = 0; i < COUNT(union_types); i++)
        if (strcmp(json_string_at(unit, "union_control_type"), union_types[i][0]) == 0)
            return union_types[i][1];
    return module->type;
}

/* Under either name, or as the editor's {"image": ...}. NULL if it is empty. */
static const json_t *picture_of(const json_t *unit, const char *name, const char *other_name)
{
    const json_t *given = json_at(unit, name) ? json_at(unit, name) : json_at(unit, other_name);
    given = json_is_object(given) ? json_at(given, "image") : given;
    return json_is_string(given) && json_string_length(given) == 0 ? NULL : given;
}

/* Without a picture of its own, a unit takes that of img2img. */
static gesso_status append_picture(client_request *c, const json_t *unit, bool repaints, gesso_error *err)
{
    settings_list *images = &c->settings.control.images;
    const json_t *given = picture_of(unit, "image", "input_image");
    if (given && repaints)
        return refuse("image", "inpainting with img2img's own picture and mask", err);
    if (given)
        return pictures_add_listed(c, "control_image", "image", given, GESSO_COLOURS_SRGB, err);
    if (!c->job.init_image)
        return err_fail(err, GESSO_BAD_ARGUMENT, UNIT "image is missing");
    TRY(append(c, "control_image", "image", repaints ? NULL : "init_images", err));
    images->pictures[images->count - 1] = repaints ? NULL : c->job.init_image;
    return GESSO_OK;
}

/* Pictures of the job's shape come out the same in all three ways. */
static gesso_status check_resizing(const client_request *c, const json_t *unit, gesso_error *err)
{
    const settings_list *images = &c->settings.control.images;
    const gesso_picture *picture = images->pictures[images->count - 1];
    const gesso_request *r = &c->settings.request;
    if (!picture || has_choice(unit, "resize_mode", "Crop and Resize, Scale to Fit (Inner Fit)", 1) ||
        (int64_t)picture->image.width * r->height == (int64_t)picture->image.height * r->width)
        return GESSO_OK;
    return refuse("resize_mode", "Crop and Resize, for a picture of another shape", err);
}

static gesso_status read_unit(client_request *c, const json_t *unit, gesso_error *err)
{
    const struct module *module;
    const json_t *region = picture_of(unit, "effective_region_mask", "mask_image");
    TRY(check_choices(c, unit, err));
    TRY(find_module(json_string_at(unit, "module"), &module, err));
    const char *type = type_of(unit, module);
    if (picture_of(unit, "mask", "mask"))
        return refuse("mask", "effective_region_mask, and img2img's own mask", err);
    TRY(a1111_add_control_net(c, UNIT "model", json_string_at(unit, "model"), err));
    TRY(append(c, "control_type", "module", type, err));
    TRY(append_preprocessor(c, unit, module, err));
    TRY(append_number(c, "control_strength", unit, "weight", 1, err));
    TRY(append_number(c, "control_start", unit, "guidance_start", 0, err));
    TRY(append_number(c, "control_end", unit, "guidance_end", 1, err));
    TRY(append_picture(c, unit, type && strcmp(type, "repaint") == 0, err));
    TRY(check_resizing(c, unit, err));
    return region ? pictures_add_listed(c, "control_mask", "effective_region_mask", region,
                                        GESSO_COLOURS_IGNORED, err)
                  : append(c, "control_mask", "mask", NULL, err);
}

/* Clients send their unused units too. */
static bool is_used(const json_t *unit)
{
    const char *model = json_string_at(unit, "model"), *module = json_string_at(unit, "module");
    return !json_is_false(json_at(unit, "enabled")) &&
           ((*model && strcasecmp(model, "none") != 0) || (*module && strcasecmp(module, "none") != 0));
}

gesso_status a1111_read_controls(client_request *c, gesso_error *err)
{
    json_t *scripts = (json_t *)json_at(c->body, "alwayson_scripts");
    for (void *at = json_object_iter(scripts); at; at = json_object_iter_next(scripts, at)) {
        const json_t *units = a1111_is_controlnet(json_object_iter_key(at))
                                  ? json_at(json_object_iter_value(at), "args")
                                  : NULL;
        for (size_t i = 0; i < json_array_size(units); i++) {
            const json_t *unit = json_array_get(units, i);
            if (!json_is_object(unit) && !fields_is_off(unit))
                return refuse("form", "an object for each unit", err);
            if (!is_used(unit))
                continue;
            settings_unset(&c->settings, "canny");
            TRY(read_unit(c, unit, err));
        }
    }
    return GESSO_OK;
}

/* ---- Maps by themselves ---- */

gesso_status a1111_read_detection(client_request *c, gesso_error *err)
{
    static const field fields[] = {{"controlnet_processor_res", field_size, "width"},
                                   {"controlnet_input_images", field_listed_pictures, "control_image"},
                                   {"controlnet_masks", field_lacking, "masks here"},
                                   {0}};
    const char *name = json_string_at(c->body, "controlnet_module");
    const struct module *module;
    c->dialect = DIALECT_A1111;
    if (find_module(name, &module, NULL) != GESSO_OK || (module != modules && !module->preprocessor))
        return err_fail(err, GESSO_UNSUPPORTED,
                        "controlnet_module is none, canny, depth_anything_v2 or tile_resample, not '%.100s'",
                        name);
    settings_unset(&c->settings, "width");
    TRY(fields_read(c, fields, c->body, err));
    if (SETTINGS_ORIGIN(&c->settings, control.images) != ORIGIN_CLIENT)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the request needs a picture in controlnet_input_images");
    return append_module(c, module, json_at(c->body, "controlnet_threshold_a"),
                         json_at(c->body, "controlnet_threshold_b"), err);
}
