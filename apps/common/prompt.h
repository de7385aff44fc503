/* Prompts from arguments and files. Each function replaces a text that the caller frees. */
#ifndef GESSO_APPS_PROMPT_H
#define GESSO_APPS_PROMPT_H

#include "common/util.h"

gesso_status prompt_from_text(const char *flag, const char *text, char **prompt, gesso_error *err);

/* The whole file, final newline included. It is UTF-8, or UTF-16 with a byte-order mark. The mark is
 * dropped and line ends become LF, so that the editor used does not change the picture. */
gesso_status prompt_from_file(const char *flag, const char *path, char **prompt, gesso_error *err);

/* The prompt without its <lora:NAME:WEIGHT> tags, which are refused unless their weight is 0. */
gesso_status prompt_without_loras(const char *prompt, char **result, gesso_error *err);

#endif
