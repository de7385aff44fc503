/* What the nodes "depth", "detect" and "detected_mask" share. */
#ifndef GESSO_NODES_VISION_H
#define GESSO_NODES_VISION_H

#include "pictures/pixels.h"
#include "workflow/node.h"

enum { DETECTIONS_MOST = 300 };

/* In pixels of the picture. */
typedef struct detection {
    float left, top, right, bottom;
    float weights[YOLO_MOST_PROTOTYPES];
} detection;

/* The data of a VALUE_DETECTIONS, whose size is its picture's. */
typedef struct detections {
    int count;
    detection items[DETECTIONS_MOST];

    /* For outlines: the picture filled the box `shown` of what the detector saw. */
    model_size seen;
    pixels_box shown;
    int prototype_count; /* 0 if there are only boxes */
    float prototypes[];  /* [height, width, prototype_count], at YOLO_PROTOTYPE_STRIDE */
} detections;

static inline const vision *value_vision(const value *v)
{
    return &v->model->opened->vision;
}

/* Refuses a vision model of the other kind, and a picture that is not plain sRGB. */
gesso_status vision_check(const value *opened, vision_kind kind, const value *picture, gesso_error *err);

gesso_status vision_add_program(task *t, const value *opened, const char *stage, program **result,
                                gesso_error *err);

#endif
