/* The flags: the library's options, those of stable-diffusion.cpp that Gesso lacks, and the programs' own. */
#ifndef GESSO_APPS_FLAGS_H
#define GESSO_APPS_FLAGS_H

#include "common/options.h"

/* In the order of the help, and ended by NULL. */
extern const option_group *const flag_groups[];

/* Whether the group's fields are in app_options, and not in its settings. */
bool flags_are_own(const option_group *group);

bool flag_suits_workflows(const option_group *group, const option *f);
bool flag_serves(const option *f, app_command command);

/* Whether the command's help has it. */
bool flag_is_listed(const option_group *group, const option *f, app_command command);

/* What help shows after its names, such as " PATH"; "" for a switch. */
const char *flag_placeholder(const option *f);

/* Its help and its default; "" if it has neither. */
enum { FLAG_HELP_BYTES = 256 };
const char *flag_help(const option *f, char text[FLAG_HELP_BYTES]);

#endif
