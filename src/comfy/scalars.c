/* The values of widgets. As in ComfyUI they are converted where that is possible, so "12" is a number. */
#include "base/system.h"
#include "comfy/graph.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#define WRONG_TYPE "invalid_input_type"

/* Records the cause, and gives the type. */
#define FAULT(type, ...) (err_set(why, GESSO_BAD_ARGUMENT, __VA_ARGS__), (type))

static bool read_number(const json_t *given, comfy_scalar *s)
{
    const char *text = json_string_value(given);
    s->number = json_is_true(given) ? 1 : json_number_value(given);
    if (text) {
        char *end;
        const os_locale saved = os_use_c_locale();
        s->number = strtod(text, &end);
        os_restore_locale(saved);
        if (end == text || end[strspn(end, " \t\n\r")] || !isfinite(s->number))
            return false;
    }
    s->seed = json_is_integer(given)                 ? (uint64_t)json_integer_value(given)
              : s->number >= 0 && s->number < 0x1p64 ? (uint64_t)s->number
                                                     : 0;
    if (text && !text[strspn(text, "0123456789")]) {
        errno = 0;
        s->seed = strtoull(text, NULL, 10);
        s->number = errno ? fmax(s->number, 0x1p65) : fmin(s->number, nextafter(0x1p64, 0));
    }
    return text || json_is_number(given) || json_is_boolean(given);
}

const char *scalar_read(mem_arena *arena, const comfy_input *in, const json_t *given, comfy_scalar *s,
                        gesso_error *why)
{
    *s = (comfy_scalar){.text = json_string_value(given)};
    switch (in->form) {
    case COMFY_WHOLE:
    case COMFY_SEED:
    case COMFY_REAL:
        if (!read_number(given, s))
            return FAULT(WRONG_TYPE, "it must be a number");
        s->number = in->form == COMFY_REAL ? s->number : trunc(s->number);
        s->text = NULL;
        return NULL;
    case COMFY_SWITCH: /* Python takes any text but the empty one as true */
        *s = (comfy_scalar){.number = s->text ? *s->text != 0
                                              : json_is_true(given) || json_number_value(given) != 0};
        return NULL;
    case COMFY_LINK:
    case COMFY_SERIES:
        if (strcmp(in->type, "*") != 0)
            return FAULT("bad_linked_input", "it must be a link to an output of the type %s", in->type);
        if (!s->text)
            (void)read_number(given, s);
        return NULL;
    default: break;
    }
    if (!s->text && in->form != COMFY_WIDGET && !json_is_number(given))
        return FAULT(WRONG_TYPE, "it must be text");
    if (!s->text && !(s->text = json_dump_in(arena, given)))
        return FAULT(WRONG_TYPE, "out of host memory");
    return NULL;
}

static const char *check_file(const gesso_comfy *comfy, const comfy_input *in, const char *name,
                              gesso_error *why)
{
    mem_arena arena = {.heap = &(mem_heap){0}};
    const char *path = NULL;
    gesso_status status = in->folder ? folders_find_model(comfy, &arena, in->folder, name, &path, why)
                                     : folders_picture_path(comfy, &arena, "input", NULL, name, &path, why);
    if (status == GESSO_OK && file_kind_of(path) != FILE_REGULAR)
        status = err_fail(why, GESSO_IO_ERROR, "there is no picture '%.200s'", name);
    mem_arena_clear(&arena);
    return status == GESSO_OK ? NULL : in->folder ? "value_not_in_list" : "custom_validation_failed";
}

static const char *check_choice(const comfy_input *in, const char *text, gesso_error *why)
{
    if (comfy_list_find(in->choices, text) >= 0)
        return NULL;
    err_set(why, GESSO_UNSUPPORTED, "Gesso has no '%.100s' here. It has: %s", text, in->choices);
    for (char *bar = strstr(why->message, "It has: "); (bar = strchr(bar, '|')) != NULL;)
        *bar = ' ';
    return "value_not_in_list";
}

const char *scalar_check(const gesso_comfy *comfy, const comfy_input *in, comfy_scalar s, gesso_error *why)
{
    if (s.text && strlen(s.text) > GRAPH_MAX_TEXT_BYTES)
        return FAULT(WRONG_TYPE, "a text has at most 1 MiB");
    switch (in->form) {
    case COMFY_SEED:
        if (s.number >= 0 && s.number < 0x1p64)
            return NULL;
        return FAULT(s.number < 0 ? "value_smaller_than_min" : "value_bigger_than_max",
                     "a seed must be from 0 to 2^64 - 1");
    case COMFY_WHOLE:
    case COMFY_REAL:
        if (s.number >= in->least && s.number <= in->most)
            return NULL;
        return FAULT(s.number < in->least ? "value_smaller_than_min" : "value_bigger_than_max",
                     "it is %.10g, but it must be from %.10g to %.10g", s.number, in->least, in->most);
    case COMFY_CHOICE:
    case COMFY_MODE: return check_choice(in, s.text ? s.text : "", why);
    case COMFY_MODEL_FILE:
    case COMFY_PICTURE_FILE: return check_file(comfy, in, s.text ? s.text : "", why);
    default: return NULL;
    }
}
