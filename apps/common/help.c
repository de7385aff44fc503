/* Front ends fill their menus from this text: a flag's "[a, b, c]" must open on the line that starts with
 * its name, so lists are never wrapped. */
#include "common/flags.h"

#include <stdio.h>
#include <string.h>

enum { HELP_COLUMN = 34, HELP_WIDTH = 100 };

const char *flag_placeholder(const option *f)
{
    switch (f->kind) {
    case OPTION_SWITCH: return "";
    case OPTION_ON_OFF: return " [on|off]";
    case OPTION_PATH:
    case OPTION_PATH_OR_NONE:
    case OPTION_MODEL:
    case OPTION_FOLDER:
    case OPTION_PICTURE:
    case OPTION_PICTURES:
    case OPTION_FILES:
    case OPTION_PROMPT_FILE: return " PATH";
    case OPTION_CHOICE:
    case OPTION_MODES:
    case OPTION_NAME: return " NAME";
    case OPTION_INT:
    case OPTION_SEED: return " N";
    case OPTION_NUMBERS:
    case OPTION_FLOAT: return " X";
    case OPTION_SIGMAS:
    case OPTION_LIST:
    case OPTION_BACKEND: return " LIST";
    default: return " TEXT";
    }
}

const char *flag_help(const option *f, char text[FLAG_HELP_BYTES])
{
    snprintf(text, FLAG_HELP_BYTES, f->usual ? "%s (%s)" : "%s", f->help ? f->help : "", f->usual);
    option_respell(text, FLAG_HELP_BYTES, DIALECT_FLAGS, NULL);
    return text;
}

/* Returns the column reached. */
static int print_names(FILE *stream, const option *f)
{
    int column = fprintf(stream, " ");
    for (const char *name = f->flags; *name; name += strspn(name, " ")) {
        const int bytes = (int)strcspn(name, " ");
        if (column + bytes >= HELP_WIDTH)
            column = fprintf(stream, "\n     ") - 1;
        column += fprintf(stream, " %.*s", bytes, name);
        name += bytes;
    }
    return column + fprintf(stream, "%s", flag_placeholder(f));
}

static void print_flag(FILE *stream, const option *f, bool with_choices)
{
    char buffer[OPTION_CHOICES_BYTES], help[FLAG_HELP_BYTES];
    const char *choices = with_choices ? option_choices(f, buffer) : NULL;
    int column = print_names(stream, f);
    if (f->help || choices) {
        if (column >= HELP_COLUMN - 1 && !choices)
            column = fprintf(stream, "\n") - 1;
        fprintf(stream, "%*s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "");
    }
    if (f->help)
        fprintf(stream, "%s%s", flag_help(f, help), choices ? ": " : "");
    if (choices)
        fprintf(stream, "[%s]", choices);
    if (f->neutral && !f->name)
        fprintf(stream, "; accepts [%s]", f->neutral);
    fputc('\n', stream);
}

/* Their lists of names are left to the whole help. */
void options_print_some(FILE *stream, app_command command, const char *flags)
{
    for (char name[STR_ITEM_BYTES]; str_next_item(&flags, name);)
        for (const option_group *const *group = flag_groups; *group; group++)
            FOR_OPTIONS_IN(*group, f)
                if (flag_is_listed(*group, f, command) && str_is_listed(f->flags, name))
                    print_flag(stream, f, false);
}

void options_print_help(FILE *stream, app_command command)
{
    for (const option_group *const *group = flag_groups; *group; group++) {
        bool titled = false;
        FOR_OPTIONS_IN(*group, f) {
            if (!flag_is_listed(*group, f, command))
                continue;
            if (!titled)
                fprintf(stream, "\n%s\n", (*group)->title);
            titled = true;
            print_flag(stream, f, true);
        }
    }
}
