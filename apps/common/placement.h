/* Which device runs each part of a model, and how much of its memory may be used. */
#ifndef GESSO_APPS_PLACEMENT_H
#define GESSO_APPS_PLACEMENT_H

#include "common/values.h"

enum {
    PLACE_DIFFUSION,
    PLACE_TEXT_ENCODER,
    PLACE_AUTOENCODER,
    PLACE_UPSCALER,
    PLACE_DEFAULT,
    PLACE_UNUSED,
    PLACE_COUNT
};
enum { PLACE_NAME_BYTES = VALUE_WORD_BYTES };

/* Start from zero. */
typedef struct placement {
    char devices[PLACE_COUNT][PLACE_NAME_BYTES];
    bool text_encoder_on_cpu, autoencoder_on_cpu; /* where `devices` names none */
    const char *max_vram;                         /* "GiB" or "device=GiB,..." */
    int64_t max_device_bytes;                     /* set by placement_finish */
} placement;

/* Takes "device" or "module=device,...". A later entry for a module replaces an earlier one. */
gesso_status placement_assign(placement *p, const char *flag, const char *list, gesso_error *err);

/* Gives the first four of `devices` names that the library knows, and reads `max_vram`. */
gesso_status placement_finish(placement *p, gesso_error *err);

#endif
