/* The table of options. A row says all that there is to know of one: its type and range, where its value
 * lands, and what each program calls it. Flags, help, completions, HTTP fields, OpenAPI, a picture's metadata
 * and Python's keywords are all read from here. */
#ifndef GESSO_REQUEST_OPTIONS_H
#define GESSO_REQUEST_OPTIONS_H

#include "base/json.h"

/* The comments give the type of the option's field. */
typedef enum option_kind {
    OPTION_SWITCH,       /* int */
    OPTION_INT,          /* int */
    OPTION_BYTES,        /* int64_t */
    OPTION_FLOAT,        /* float */
    OPTION_SEED,         /* uint64_t */
    OPTION_SIGMAS,       /* const float *, and then an int that counts them */
    OPTION_TEXT,         /* const char *, as are the kinds up to OPTION_PICTURE */
    OPTION_PROMPT,       /* must be UTF-8 */
    OPTION_MODEL,        /* a path or a name, which is looked for as far as its origin is trusted */
    OPTION_CHOICE,       /* one of `choices` */
    OPTION_NAME,         /* one of the library's `list` */
    OPTION_LIST,         /* the uses are joined with commas */
    OPTION_RULES,        /* the uses are joined with semicolons */
    OPTION_PROMPT_FILE,  /* the text of the file that is named */
    OPTION_FOLDER,       /* may be empty */
    OPTION_PATH,         /* may not */
    OPTION_PATH_OR_NONE, /* an empty path is none, as front ends send it */
    OPTION_PICTURE,      /* likewise */
    OPTION_PICTURES,     /* settings_list: each use adds one, unless it is empty */
    OPTION_FILES,        /* likewise */
    OPTION_NUMBERS,      /* settings_list: each use adds one, as it was written */
    OPTION_TEXTS,        /* likewise; each must be UTF-8 */
    OPTION_BACKEND,      /* placement */
    OPTION_ON_OFF,       /* none: a flag that takes the next word only if it is "on" or "off" */
    OPTION_MODES,        /* none: "mode" or "module=mode,...", each mode one of `choices` */
} option_kind;

/* The tasks that take an option. */
enum {
    FOR_PICTURES = 1 << 0,
    FOR_BATCHES = 1 << 1,
    FOR_PLANS = 1 << 2,
    FOR_REPEATS = 1 << 3, /* of a picture, by its metadata */
    FOR_UPSCALING = 1 << 4,
    FOR_CONVERTING = 1 << 5,
    FOR_CHECKS = 1 << 6, /* of a device */
    FOR_FILES = 1 << 7,  /* pictures that are saved, and not served */
    FOR_MAPS = 1 << 8,   /* of a preprocessor */
    FOR_BITS = 9,        /* a program may use the others for its own flags */
};

/* The few options that are not read as the rest of their kind. */
enum {
    OPTION_TURNS_OFF = 1 << 0,       /* a switch that clears its field */
    OPTION_COUNTS_STEPS = 1 << 1,    /* a server has a lower limit for it */
    OPTION_COUNTS_PICTURES = 1 << 2, /* likewise */
    OPTION_ZERO_IS_UNSET = 1 << 3,   /* in the peer's API, as is a negative number; in all, if it may be 0 */
    OPTION_EMPTY_IS_SET = 1 << 4,    /* in a client's request, where "" usually leaves an option unset */
    OPTION_NULL_IF_UNSET = 1 << 5,   /* in a server's list of defaults, as it depends on the job */
};

/* The ways to call an option. The first three are the HTTP APIs. */
typedef enum option_dialect {
    DIALECT_PEER, /* stable-diffusion.cpp's */
    DIALECT_A1111,
    DIALECT_OPENAI,
    DIALECT_FLAGS,
    DIALECT_NAMES, /* the table's own, which are Python's keywords */
} option_dialect;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): rows are written in this order */
typedef struct option {
    const char *name;  /* that of its field in gesso.h, if it has one; NULL for a mere flag */
    const char *flags; /* "-p, --prompt"; NULL for none */
    option_kind kind;
    size_t field; /* its offset in job_settings; 0 if the value is checked and dropped */
    const char *help;

    double low, high; /* both 0 for the whole range of the type */
    const char *choices;
    gesso_list list;
    const char *usual; /* its default, unless that is the model's or nothing */
    const char *needs; /* "a, b": it changes nothing unless one of these options is on */
    unsigned tasks;    /* 0 is FOR_PICTURES */
    unsigned traits;

    const char *peer, *a1111, *openai; /* its fields in those APIs, as "a.b, c"; a later one wins */
    const char *member, *label;        /* in a picture's JSON, and in its line of settings */
    const char *nearest_flag;          /* what a message calls it, if it has no flag */
    const char
        *neutral; /* "a, b": what clients send to leave it unset, or the number that a lacking flag accepts */
} option;

typedef enum option_role {
    OPTIONS_OF_ENGINE,
    OPTIONS_OF_RUN,  /* the same for all the lines of a batch */
    OPTIONS_OF_JOB,  /* may differ between those */
    OPTIONS_INERT,   /* accepted, and cannot change the picture */
    OPTIONS_LACKING, /* refused by name; `help` names the feature */
} option_role;

typedef struct option_group {
    const char *title;
    option_role role;
    const option *options;
    size_t count;
} option_group;

#define OPTION_GROUP(title, role, options)   \
    {                                        \
        title, role, options, COUNT(options) \
    }

enum {
    GROUP_MODEL,
    GROUP_DEVICES,
    GROUP_PICTURE,
    GROUP_CACHE,
    GROUP_INPUTS,
    GROUP_CONTROL,
    GROUP_DETAILER,
    GROUP_HIRES,
    GROUP_REFINER,
    GROUP_FOLDERS,
    GROUP_RESULTS,
    GROUP_COUNT
};

extern const option_group option_groups[GROUP_COUNT];

/* NOLINTBEGIN(bugprone-macro-parentheses): `row` is a declarator */
#define FOR_OPTIONS_IN(group, row) \
    for (const option *row = (group)->options; row < (group)->options + (group)->count; row++)
#define FOR_EACH_OPTION(row)                                                                         \
    for (const option_group *group_ = option_groups; group_ < option_groups + GROUP_COUNT; group_++) \
        FOR_OPTIONS_IN(group_, row)
/* NOLINTEND(bugprone-macro-parentheses) */

/* NULL if no option has this name. */
const option *option_named(const char *name);

/* The list of its names in a dialect, or NULL. */
const char *option_names_in(const option *row, option_dialect dialect);

static inline bool option_serves(const option *row, unsigned tasks)
{
    return ((row->tasks ? row->tasks : FOR_PICTURES) & tasks) != 0;
}

static inline bool option_holds_text(const option *row)
{
    return row->kind >= OPTION_TEXT && row->kind <= OPTION_PICTURE;
}

/* A stranger may never set one of these. */
static inline bool option_names_files(const option *row)
{
    return row->kind >= OPTION_PROMPT_FILE && row->kind <= OPTION_FILES;
}

/* Whether its field is a settings_list. */
static inline bool option_repeats(const option *row)
{
    return row->kind >= OPTION_PICTURES && row->kind <= OPTION_TEXTS;
}

/* The words that it accepts, as "a, b, c"; NULL if it takes others too. */
enum { OPTION_CHOICES_BYTES = 512 };
const char *option_choices(const option *row, char buffer[OPTION_CHOICES_BYTES]);

/* The shortest decimal that gives this float, so that 0.7 is not shown as 0.699999988. */
double option_decimal(float value);

/* The value in an option's field. NULL text and NaN are JSON's null. */
json_t *option_json(const option *row, const void *field);

/* The JSON Schema of its values. */
json_t *option_schema(const option *row);

/* The library's messages call an option by its name in backticks. This rewrites each as the dialect has it,
 * or else as a flag. `used` may be NULL, or an object with the fields that a client sent under those names.
 */
void option_respell(char *message, size_t capacity, option_dialect dialect, const json_t *used);

#endif
