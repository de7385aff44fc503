/* The fields of an output's name, such as {seed}. Any other braces are text. */
#ifndef GESSO_APPS_NAMES_H
#define GESSO_APPS_NAMES_H

#include "base/buffer.h"
#include "common/options.h"

bool names_have_fields(const app_options *o);

/* If a field starts at `at`, appends its value and gives its length there; otherwise 0. A value is never more
 * than a part of one plain name. Until `o->named` is set, the model's defaults are not known. */
size_t names_print_field(byte_buffer *out, const app_options *o, const char *at);

/* A batch is resumed by its pictures' names, so this refuses those that would not be the same again. */
gesso_status names_check_for_batch(const app_options *o, gesso_error *err);

#endif
