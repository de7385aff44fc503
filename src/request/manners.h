/* What differs between the library's callers, the gesso command, and the stand-ins for stable-diffusion.cpp.
 * Code asks for one of these habits, never for who is running. */
#ifndef GESSO_REQUEST_MANNERS_H
#define GESSO_REQUEST_MANNERS_H

#include <stdbool.h>

/* The size of a job that starts from a picture, unless both sides are given. */
typedef enum manners_size {
    SIZE_OF_MODEL,
    SIZE_IN_SHAPE,   /* a side that is given, or a moderate area, in the picture's shape */
    SIZE_OF_PICTURE, /* whatever it is */
} manners_size;

typedef struct manners {
    manners_size size;
    bool finds_models;     /* by name, and a lone denoiser's other parts */
    bool confines_tags;    /* the user's own cannot lead out of the folder of LoRAs either */
    bool warns_of_idle;    /* options that change nothing. Front ends send every flag with every job */
    bool picks_in_prompts; /* {a|b} is a choice without being asked for */
    bool passes_over;      /* a bad tag, an unknown sampler or too many steps draws a warning, not an error */
    bool resizes_masked;   /* a masked picture gets the size that is asked for */
    bool peer_defaults;    /* stable-diffusion.cpp's, in jobs and in /sdapi */
    bool peer_wording;     /* metadata, the log and answers read as stable-diffusion.cpp's */
    int most_steps, most_pictures; /* in a client's request */
} manners;

extern const manners manners_of_library, manners_of_gesso, manners_of_peer;

#endif
