#include "models/vision/vision.h"

gesso_status vision_open(mem_heap *heap, const ckpt *file, vision *v, gesso_error *err)
{
    *v = (vision){0};
    graph trial = {.heap = heap};
    const g_scope s = {&trial, &v->src, ""};
    if (source_detect(file, &depth_network, &v->src)) {
        TRY(depth_check_version(heap, ckpt_path(file), err));
        depth_measure(s, v);
        depth_graph(v, &trial, (model_size){v->patch, v->patch});
    } else if (source_detect(file, &yolo_network, &v->src)) {
        yolo_measure(s, v);
        yolo_graph(v, &trial, (model_size){YOLO_SIZE_MULTIPLE, YOLO_SIZE_MULTIPLE});
    } else {
        return err_fail(err, GESSO_UNSUPPORTED,
                        "%s: this is neither Depth Anything V2 nor a YOLOv8 detector. Other versions of YOLO "
                        "are not supported.",
                        ckpt_path(file));
    }
    const gesso_status status = graph_finish(&trial, err);
    graph_clear(&trial);
    return status;
}
