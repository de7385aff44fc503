#include "nodes/vision.h"

gesso_status vision_check(const value *opened, vision_kind kind, const value *picture, gesso_error *err)
{
    const vision *v = value_vision(opened);
    if (v->kind != kind)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s: this is %s, and not %s", ckpt_path(v->src.file),
                        v->title, kind == VISION_DEPTH ? "Depth Anything V2" : "a detector");
    if (picture->profile.bytes > 0 || picture->channels != 3)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "%s takes no alpha and no colour profile. Use the node srgb.", v->title);
    return GESSO_OK;
}

gesso_status vision_add_program(task *t, const value *opened, const char *stage, program **result,
                                gesso_error *err)
{
    const program_options options = {task_stage(t, stage), opened->model, MODEL_AUTOENCODER,
                                     .file = value_vision(opened)->src.file};
    return task_add_program(t, options, result, err);
}
