#include "sample/args.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

bool args_is(args_text text, const char *word)
{
    return strlen(word) == text.bytes && memcmp(text.start, word, text.bytes) == 0;
}

args_text args_cut(args_text *list, const char *separators)
{
    args_text part = {list->start, 0};
    while (part.bytes < list->bytes && !strchr(separators, part.start[part.bytes]))
        part.bytes++;
    size_t taken = MIN(part.bytes + 1, list->bytes);
    *list = (args_text){list->start + taken, list->bytes - taken};
    while (part.bytes > 0 && *part.start == ' ')
        part = (args_text){part.start + 1, part.bytes - 1};
    while (part.bytes > 0 && part.start[part.bytes - 1] == ' ')
        part.bytes--;
    return part;
}

bool args_number(args_text text, double *value)
{
    char digits[64], *end;
    if (text.bytes == 0 || text.bytes >= sizeof digits)
        return false;
    memcpy(digits, text.start, text.bytes);
    digits[text.bytes] = '\0';
    char *point = strchr(digits, '.');
    if (point)
        *point = *localeconv()->decimal_point;
    *value = strtod(digits, &end);
    return !*end && isfinite(*value);
}

/* How much of a text a message shows. It is cut between characters. */
static int shown(args_text text)
{
    size_t bytes = MIN(text.bytes, 80);
    while (bytes > 0 && bytes < text.bytes && ((unsigned char)text.start[bytes] & 0xC0) == 0x80)
        bytes--;
    return (int)bytes;
}

static int place_among(args_text word, const char *choices)
{
    args_text list = args_of(choices);
    for (int place = 0; list.bytes > 0; place++) {
        args_text choice = args_cut(&list, ",");
        if (choice.bytes == word.bytes && memcmp(choice.start, word.start, word.bytes) == 0)
            return place;
    }
    return -1;
}

static gesso_status store(const args_key *key, args_text value, void *field, gesso_error *err)
{
    static const char switches[] = "0, 1, false, true, off, on, no, yes";
    const char *choices = key->kind == ARGS_SWITCH ? switches : key->choices;
    int place = place_among(value, choices);
    double number = 0;
    bool whole = key->kind == ARGS_WHOLE;
    if (choices && place < 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s is '%.*s', but it must be one of: %s", key->name,
                        shown(value), value.start, choices);
    if ((whole || key->kind == ARGS_REAL) && (!args_number(value, &number) || number < key->low ||
                                              number > key->high || (whole && number != floor(number))))
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s is '%.*s', but it must be a %snumber from %g to %g",
                        key->name, shown(value), value.start, whole ? "whole " : "", key->low, key->high);
    switch (key->kind) {
    case ARGS_REAL: *(double *)field = number; break;
    case ARGS_WHOLE: *(int *)field = (int)number; break;
    case ARGS_SWITCH: *(bool *)field = place % 2; break;
    case ARGS_CHOICE: *(int *)field = place; break;
    case ARGS_TEXT: *(args_text *)field = value; break;
    case ARGS_UNUSED: break;
    }
    return GESSO_OK;
}

static gesso_status read_entry(args_text entry, const args_key *keys, void *result, gesso_error *err)
{
    if (!memchr(entry.start, '=', entry.bytes))
        return err_fail(err, GESSO_BAD_ARGUMENT, "'%.*s' is not of the form key=value", shown(entry),
                        entry.start);
    args_text name = args_cut(&entry, "=");
    char known[640] = "";
    for (const args_key *key = keys; key->name; key++) {
        if (args_is(name, key->name))
            return store(key, args_cut(&entry, ","), (char *)result + key->offset, err);
        if (key->kind != ARGS_UNUSED)
            snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", *known ? ", " : "",
                     key->name);
    }
    return err_fail(err, GESSO_UNSUPPORTED, "Gesso does not support '%.*s'. It has: %s.", shown(name),
                    name.start, known);
}

gesso_status args_read(const char *what, args_text list, const args_key *keys, void *result, gesso_error *err)
{
    while (list.bytes > 0) {
        args_text entry = args_cut(&list, ",;");
        gesso_status status = entry.bytes > 0 ? read_entry(entry, keys, result, err) : GESSO_OK;
        if (status != GESSO_OK) {
            err_prefix(err, "%s", what);
            return status;
        }
    }
    return GESSO_OK;
}
