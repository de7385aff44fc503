/* A control's preprocessor, from its name to its node. */
#include "sample/args.h"
#include "workflow/workflow.h"

enum { MOST_NUMBERS = 2 };

static const struct preprocessor {
    const char *name, *kind;
    const char *numbers[MOST_NUMBERS]; /* the arguments that may follow its name: all of them, or none */
} preprocessors[] = {
    {"canny", "canny", {"low", "high"}},
    {"depth", "depth", {NULL}},
    {"tile", "coarsen", {"factor"}},
};

static bool read_numbers(const struct preprocessor *p, args_text rest, gesso_argument *arguments)
{
    const bool has_numbers = rest.bytes > 0;
    for (int i = 0; i < MOST_NUMBERS && p->numbers[i] && has_numbers; i++) {
        arguments[i].name = p->numbers[i];
        if (!args_number(args_cut(&rest, ":"), &arguments[i].number))
            return false;
    }
    return rest.bytes == 0;
}

gesso_value gesso_workflow_preprocess(gesso_workflow *workflow, gesso_value picture, const char *preprocessor,
                                      gesso_value estimator)
{
    gesso_argument arguments[1 + MOST_NUMBERS + 1] = {{"picture", .value = picture}};
    args_text rest = args_of(preprocessor);
    const args_text name = args_cut(&rest, ":");
    const struct preprocessor *p = NULL;
    if (workflow->error.status != GESSO_OK)
        return (gesso_value){0};
    for (size_t i = 0; i < COUNT(preprocessors); i++)
        p = args_is(name, preprocessors[i].name) ? &preprocessors[i] : p;
    if (!p || !read_numbers(p, rest, arguments + 1))
        err_set(
            &workflow->error, GESSO_BAD_ARGUMENT,
            "`control_preprocessor` is none, canny, canny:LOW:HIGH, depth, tile or tile:FACTOR, not '%.100s'",
            preprocessor ? preprocessor : "");
    else if (args_is(name, "depth") && !estimator.id)
        err_set(&workflow->error, GESSO_BAD_ARGUMENT,
                "the preprocessor depth needs Depth Anything V2. Name its file with `depth_model`.");
    else if (args_is(name, "depth"))
        arguments[1] = (gesso_argument){"estimator", .value = estimator};
    return p ? gesso_workflow_add(workflow, p->kind, arguments) : (gesso_value){0};
}
