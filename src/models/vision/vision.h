/* Networks that look at a picture and paint nothing: Depth Anything V2, and YOLOv8 detectors. */
#ifndef GESSO_MODELS_VISION_VISION_H
#define GESSO_MODELS_VISION_VISION_H

#include "graph/builder.h"
#include "models/model.h"

typedef enum vision_kind { VISION_DEPTH, VISION_DETECTOR } vision_kind;

typedef struct vision {
    vision_kind kind;
    const char *family, *title;
    source src;

    int patch, grid; /* depth: a patch's side in pixels, and the patches on a side that it was trained at */
    int classes;     /* detector */
    int bins;        /* detector: of the distribution that gives each side of a box */
    int prototypes;  /* detector: the masks that an outline is mixed from; 0 if it gives only boxes */
} vision;

/* Knows the network by its tensors, and checks them all. The file must outlive the result. */
gesso_status vision_open(mem_heap *heap, const ckpt *file, vision *v, gesso_error *err);

/* ---- depth_anything.c ---- */

extern const network depth_network;

/* Refuses version 1 and the metric models, whose tensors are the same, by their config.json or their name. */
gesso_status depth_check_version(mem_heap *heap, const char *path, gesso_error *err);

void depth_measure(g_scope s, vision *v);

/* The size at which the network sees a picture. */
model_size depth_seen_size(const vision *v, model_size picture);

/* The input is "patches". The output, "depth", has a row for each pixel, and is larger where that is nearer.
 */
void depth_graph(const vision *v, graph *g, model_size seen);
void depth_to_patches(const vision *v, const gesso_image *seen, float *patches);

/* ---- yolo.c ---- */

enum {
    YOLO_LEVELS = 3,
    YOLO_FINEST_STRIDE = 8, /* in pixels; it doubles at each level */
    YOLO_SIZE_MULTIPLE = 32,
    YOLO_PROTOTYPE_STRIDE = 4,
    YOLO_MOST_PROTOTYPES = 64
};

extern const network yolo_network;

void yolo_measure(g_scope s, vision *v);

/* The input is "image", from 0 to 1. The nth output "cells" has a row for each cell of level n: the bins of
 * the four sides, a logit for each class, and a weight for each prototype. Those are the output "prototypes".
 */
void yolo_graph(const vision *v, graph *g, model_size seen);

/* One cell's answer, in pixels of what the network has seen. */
typedef struct yolo_box {
    float left, top, right, bottom;
    float confidence;
    int class_index;
    const float *weights; /* of the prototypes */
} yolo_box;

/* Adds the boxes of a level's cells that are more confident than `least`. Returns how many. */
size_t yolo_read_level(const vision *v, const float *cells, int level, model_size seen, float least,
                       yolo_box *boxes);

/* Moves the most confident boxes to the front, but none that overlaps an earlier one of its class by more
 * than this share of their union. Returns how many, which is `most` at most. */
size_t yolo_suppress(yolo_box *boxes, size_t count, float overlap, size_t most);

/* ---- feature_maps.c: what the ops lack for pictures, written as maps over lines and columns ---- */

/* A value without gaps, with a row for each pixel. */
typedef struct feature_map {
    g_value x;
    int height, width;
} feature_map;

/* A 3 x 3 convolution with one pixel of padding, and stride 2 if `a.downsample`. */
feature_map feature_conv(g_scope s, const char *layer, feature_map m, g_args a);

/* Bilinear, with aligned corners. */
feature_map feature_resize(g_scope s, feature_map m, int height, int width);

/* Each pixel is repeated 2 x 2. */
feature_map feature_double(g_scope s, feature_map m);

/* A transposed convolution whose stride is the side of its kernel. */
feature_map feature_unfold(g_scope s, const char *layer, feature_map m, int stride);

/* The largest value within `reach` pixels across and down. */
feature_map feature_max_pool(g_scope s, feature_map m, int reach);

#endif
