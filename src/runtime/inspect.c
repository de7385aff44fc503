/* What a weight file holds, and whether it will run. docs/library.md lists the members. */
#include "base/file.h"
#include "base/json.h"
#include "lora/lora.h"
#include "models/examine.h"
#include "models/upscalers/esrgan.h"
#include "runtime/model.h"

#include <stdio.h>

typedef struct inspection {
    gesso_runtime *runtime; /* for its files alone: it opens no device */
    model_parts parts;
    ckpt *alone;                    /* the file, unless it is among `parts` */
    const ckpt *file;               /* whose tensors are listed */
    const ckpt *files[MODEL_PARTS]; /* those that hold each part */

    const char *kind;
    char detail[64];
    examine_titles made_for;
    gesso_error problem;
} inspection;

/* ---- Judging ---- */

static bool lacks(const inspection *in, int part)
{
    return in->files[MODEL_DENOISER] && !in->files[part] && model_needs(in->files[MODEL_DENOISER], part);
}

static gesso_status check_together(inspection *in, gesso_error *err)
{
    model *m = mem_alloc(&in->runtime->heap, 1, sizeof *m);
    if (!m)
        return err_no_memory(err);
    gesso_status status = model_check_denoiser(in->files[MODEL_DENOISER], err);
    if (status == GESSO_OK)
        status = model_open(&in->runtime->heap, in->files, in->parts.adapter, m, err);
    mem_free(m);
    return status;
}

static gesso_status check_model(inspection *in, gesso_error *err)
{
    bool is_whole = in->files[MODEL_DENOISER] != NULL;
    for (int part = 0; part < MODEL_PARTS; part++)
        is_whole &= !lacks(in, part);
    if (is_whole)
        return check_together(in, err);
    for (int part = 0; part < MODEL_PARTS; part++)
        if (in->files[part])
            TRY(examine_part(&in->runtime->heap, in->files[part], part, err));
    return GESSO_OK;
}

static gesso_status check_purpose(const inspection *in, gesso_error *err)
{
    if (!in->made_for.stranger)
        return GESSO_OK;
    return err_fail(err, GESSO_UNSUPPORTED, "%s: it is for %s, which Gesso does not run", ckpt_path(in->file),
                    in->made_for.stranger);
}

static gesso_status judge_adapter(inspection *in, const char *kind, bool is_refused, gesso_error *err)
{
    in->kind = "adapter";
    in->made_for = examine_adapter(in->file);
    snprintf(in->detail, sizeof in->detail, "%s", kind);
    if (is_refused)
        return err_fail(err, GESSO_UNSUPPORTED, "%s: it is %s, which Gesso cannot apply", ckpt_path(in->file),
                        kind);
    return check_purpose(in, err);
}

static gesso_status judge(inspection *in, gesso_error *err)
{
    if (in->alone && control_recognise(in->file)) {
        in->kind = "control";
        snprintf(in->detail, sizeof in->detail, "%s", control_recognise(in->file));
        return control_check_file(in->file, err);
    }
    in->kind = "model";
    for (int part = 0; part < MODEL_PARTS; part++)
        if (in->files[part])
            return check_model(in, err);
    if (model_recognise_tower(in->file))
        return GESSO_OK;

    bool is_refused;
    const char *adapter = lora_kind_of_file(in->file, &is_refused);
    if (adapter)
        return judge_adapter(in, adapter, is_refused, err);

    esrgan upscaler;
    gesso_status status = esrgan_open(&in->runtime->heap, in->file, &upscaler, err);
    if (upscaler.spelling) {
        in->kind = "upscaler";
        snprintf(in->detail, sizeof in->detail, "ESRGAN, %dx", upscaler.factor);
        return status;
    }
    vision seeing;
    status = vision_open(&in->runtime->heap, in->file, &seeing, err);
    if (seeing.title) {
        in->kind = "vision model";
        snprintf(in->detail, sizeof in->detail, "%s", seeing.title);
        return status;
    }
    in->kind = "textual inversion";
    if (examine_inversion(in->file, &in->made_for))
        return check_purpose(in, err);
    in->made_for = examine_tiny(&in->runtime->heap, in->file);
    in->kind = in->made_for.count > 0 ? "tiny autoencoder" : "unknown";
    return in->made_for.count > 0 ? GESSO_OK : examine_stranger(in->file, err);
}

/* ---- Opening ---- */

/* A folder with a denoiser is read as a job would read it. That parts are lacking is no problem. */
static gesso_status open_folder(inspection *in, const char *path, gesso_error *err)
{
    gesso_error cause;
    gesso_status status = parts_open(in->runtime, &(gesso_engine_options){.model = path, .no_mmap = true},
                                     NULL, &in->parts, &cause);
    if (status == GESSO_NO_MEMORY)
        return err_no_memory(err);
    in->file = in->parts.files[MODEL_DENOISER];
    if (in->file)
        memcpy(in->files, in->parts.files, sizeof in->files);
    if (in->file && status != GESSO_OK && !in->parts.is_lacking)
        in->problem = cause;
    return GESSO_OK;
}

static gesso_status open_files(inspection *in, const char *path, gesso_error *err)
{
    if (file_kind_of(path) == FILE_FOLDER && strcmp(path, "demo") != 0)
        TRY(open_folder(in, path, err));
    if (in->file)
        return GESSO_OK;
    TRY(ckpt_open(&in->runtime->heap, path, false, &in->alone, err));
    in->file = in->alone;
    if (control_recognise(in->file))
        return GESSO_OK;
    const ckpt *denoiser = model_recognise(in->file, MODEL_DENOISER) ? in->file : NULL;
    for (int part = 0; part < MODEL_PARTS; part++)
        if (denoiser ? model_could_use(denoiser, in->file, part) : model_recognise(in->file, part) != NULL)
            in->files[part] = in->file;
    return GESSO_OK;
}

/* ---- Describing ---- */

static json_t *describe_tensor(const ckpt_tensor *t)
{
    json_t *shape = json_array();
    for (int i = 0; i < t->rank; i++)
        json_push(&shape, json_integer(t->shape[i]));
    return json_pack("{so so so}", "name", json_text(t->name), "type", json_text(t->type_name), "shape",
                     shape);
}

static json_t *describe_tensors(const ckpt *file)
{
    json_t *tensors = json_array(), *types = json_object();
    json_int_t bytes = 0, parameters = 0;
    for (size_t i = 0; i < ckpt_count(file); i++) {
        const ckpt_tensor *t = ckpt_at(file, i);
        json_int_t seen = json_integer_value(json_object_get(types, t->type_name));
        json_object_set_new(types, t->type_name, json_integer(seen + 1));
        json_push(&tensors, describe_tensor(t));
        bytes += t->bytes;
        parameters += MIN(t->count, INT64_MAX - parameters);
    }
    return json_pack("{ss sI sI sI so so}", "format", ckpt_format(file), "tensor_count",
                     (json_int_t)ckpt_count(file), "bytes", bytes, "parameters", parameters, "types", types,
                     "tensors", tensors);
}

static json_t *describe_parts(const inspection *in)
{
    json_t *parts = json_array();
    for (int part = 0; part < MODEL_PARTS; part++) {
        const ckpt *file = in->files[part] ? in->files[part] : in->file;
        const char *kind = model_recognise(file, part);
        int64_t width = part == MODEL_DENOISER ? model_encoder_width(file) : 0;
        if (kind && strcmp(in->kind, "control") != 0)
            json_push(&parts, json_pack("{ss ss so*}", "role", model_role_name(part), "kind", kind,
                                        "encoder_width", width > 0 ? json_integer(width) : NULL));
    }
    const char *tower = model_recognise_tower(in->file);
    if (tower)
        json_push(&parts, json_pack("{ss ss}", "role", "vision tower", "kind", tower));
    return parts;
}

static json_t *describe(const inspection *in, const char *path)
{
    const examine_titles *titles = &in->made_for;
    json_t *needs = json_array(), *made_for = json_array();
    for (int part = 0; part < MODEL_PARTS; part++)
        if (lacks(in, part))
            json_push(&needs, json_string(model_role_name(part)));
    for (int i = 0; i < titles->count; i++)
        json_push(&made_for, titles->size ? json_sprintf("%s %s", titles->titles[i], titles->size)
                                          : json_string(titles->titles[i]));
    if (titles->stranger)
        json_push(&made_for, json_string(titles->stranger));
    bool runs = in->problem.status == GESSO_OK;
    json_t *result =
        json_pack("{so ss ss? so so so sb so}", "path", json_text(path), "kind", in->kind, "detail",
                  *in->detail ? in->detail : NULL, "made_for", made_for, "parts", describe_parts(in), "needs",
                  needs, "runs", runs, "problem", runs ? json_null() : json_text(in->problem.message));
    if (json_object_update_new(result, describe_tensors(in->file)) == 0)
        return result;
    json_decref(result);
    return NULL;
}

static gesso_status inspect(inspection *in, const char *path, char **json, gesso_error *err)
{
    gesso_error cause;
    TRY(open_files(in, path, err));
    gesso_status status = judge(in, &cause);
    if (status == GESSO_NO_MEMORY)
        return err_no_memory(err);
    if (status != GESSO_OK && in->problem.status == GESSO_OK)
        in->problem = cause;
    return json_finish(describe(in, path), json, err);
}

gesso_status gesso_inspect(const char *path, char **json, gesso_error *err)
{
    *json = NULL;
    if (!path)
        return err_fail(err, GESSO_BAD_ARGUMENT, "no path was given");
    inspection in = {0};
    TRY(runtime_create(&(gesso_engine_options){.size = sizeof(gesso_engine_options)}, runtime_backends, 0,
                       &in.runtime, err));
    gesso_status status = inspect(&in, path, json, err);
    parts_close(in.runtime, &in.parts);
    ckpt_close(in.alone);
    gesso_runtime_close(in.runtime);
    return status;
}
