/* Reads the "parameters" text of a picture, as Gesso, stable-diffusion.cpp and A1111 write it. */
#ifndef GESSO_REQUEST_INFOTEXT_H
#define GESSO_REQUEST_INFOTEXT_H

#include "base/json.h"

#define INFOTEXT_WHY_NONE \
    "Editors and web sites often remove them. A ComfyUI picture runs with `gesso run --workflow`."

/* Gives an object with the whole text as "parameters", its "prompt" and "negative_prompt", "settings" (the
 * last line's names and values, all strings) and, if that line ends with stable-diffusion.cpp's JSON,
 * "sdcpp". A picture without the text is an error. */
gesso_status infotext_load(const char *path, json_t **result, gesso_error *err);

/* The same from the text itself, which it changes. NULL if that is not UTF-8. */
json_t *infotext_parse(char *text);

#endif
