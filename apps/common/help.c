/* Front ends fill their menus from this text: a flag's "[a, b, c]" must open on the line that starts with
 * its name, so lists are never wrapped. */
#include "common/flags.h"

#include <string.h>

enum { HELP_COLUMN = 34, HELP_WIDTH = 100 };

const char *flag_placeholder(const flag *f)
{
    switch (f->kind) {
    case FLAG_SWITCH:
    case FLAG_VERBOSE: return "";
    case FLAG_ON_OFF: return " [on|off]";
    case FLAG_PATH:
    case FLAG_PATH_OR_NONE:
    case FLAG_PATHS:
    case FLAG_PROMPT_FILE: return " PATH";
    case FLAG_CHOICE:
    case FLAG_MODES:
    case FLAG_NAME: return " NAME";
    case FLAG_INT:
    case FLAG_SEED: return " N";
    case FLAG_FLOAT: return " X";
    case FLAG_SIGMAS:
    case FLAG_LIST:
    case FLAG_BACKEND: return " LIST";
    default: return " TEXT";
    }
}

/* Returns the column reached. */
static int print_names(FILE *stream, const flag *f)
{
    int column = fprintf(stream, " ");
    for (const char *name = f->names; *name; name += strspn(name, " ")) {
        const int bytes = (int)strcspn(name, " ");
        if (column + bytes >= HELP_WIDTH)
            column = fprintf(stream, "\n     ") - 1;
        column += fprintf(stream, " %.*s", bytes, name);
        name += bytes;
    }
    return column + fprintf(stream, "%s", flag_placeholder(f));
}

static void print_flag(FILE *stream, const flag *f)
{
    char buffer[FLAG_CHOICES_BYTES];
    const char *choices = flag_choices(f, buffer);
    int column = print_names(stream, f);
    if (f->help || choices) {
        if (column >= HELP_COLUMN - 1 && !choices)
            column = fprintf(stream, "\n") - 1;
        fprintf(stream, "%*s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "");
    }
    if (f->help)
        fprintf(stream, "%s%s", f->help, choices ? ": " : "");
    if (choices)
        fprintf(stream, "[%s]", choices);
    if (f->neutral)
        fprintf(stream, "; accepts [%s]", f->neutral);
    fputc('\n', stream);
}

void options_print_help(FILE *stream, app_command command)
{
    for (const flag_group *group = flag_groups; group->title; group++) {
        bool titled = false;
        if (group->role > FLAGS_OF_JOB && !(command & APP_STAND_INS))
            continue;
        for (size_t i = 0; i < group->count; i++) {
            if (!flag_serves(&group->flags[i], command))
                continue;
            if (!titled)
                fprintf(stream, "\n%s\n", group->title);
            titled = true;
            print_flag(stream, &group->flags[i]);
        }
    }
}
