/* ComfyUI's extra_model_paths.yaml: sections of any name, each with `kind: paths`, and perhaps `base_path`
 * and `is_default`. */
#include "store/layout.h"

#include "base/file.h"
#include "base/str.h"
#include "store/places.h"

#include <ctype.h>
#include <yaml.h>

enum { MOST_YAML_BYTES = 256 << 10 };

/* NULL unless the node is a scalar. */
static const char *text_of(yaml_document_t *document, int index)
{
    const yaml_node_t *node = yaml_document_get_node(document, index);
    return node && node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

/* A node that is no mapping has none. */
static const yaml_node_pair_t *pair_at(const yaml_node_t *node, size_t index)
{
    if (!node || node->type != YAML_MAPPING_NODE)
        return NULL;
    const yaml_node_pair_t *first = node->data.mapping.pairs.start;
    return index < (size_t)(node->data.mapping.pairs.top - first) ? first + index : NULL;
}

/* "" if the section has none. */
static const char *member(yaml_document_t *document, const yaml_node_t *section, const char *name)
{
    const yaml_node_pair_t *pair;
    for (size_t i = 0; (pair = pair_at(section, i)) != NULL; i++) {
        const char *key = text_of(document, pair->key), *value = text_of(document, pair->value);
        if (key && value && strcmp(key, name) == 0)
            return value;
    }
    return "";
}

/* Replaces $NAME, ${NAME} and %NAME%. A variable that is not set stays as it is written. */
static bool expand_variables(char *path, const char *text)
{
    size_t used = 0;
    for (*path = '\0'; *text;) {
        char name[STORE_PATH_BYTES], value[STORE_PATH_BYTES];
        const char *closing = *text == '%' ? "%" : util_starts_with(text, "${") ? "}" : "";
        const char *start = text + 1 + (*closing == '}'), *end = start;
        while (strchr("$%", *text) && (isalnum((unsigned char)*end) || *end == '_'))
            end++;
        const bool is_set = end > start && util_starts_with(end, closing) &&
                            places_format(name, "%.*s", (int)(end - start), start) &&
                            places_variable(name, value);
        const size_t bytes = is_set ? strlen(value) : 1;
        if (used + bytes >= STORE_PATH_BYTES)
            return false;
        memcpy(path + used, is_set ? value : text, bytes);
        path[used += bytes] = '\0';
        text = is_set ? end + strlen(closing) : text + 1;
    }
    return true;
}

static bool join(char *path, const char *folder, const char *name)
{
    const bool fits =
        file_is_absolute(name) ? places_format(path, "%s", name) : places_format(path, "%s/%s", folder, name);
    file_trim_separators(path);
    return fits;
}

static void add_section(layout *l, yaml_document_t *document, const yaml_node_t *section, const char *folder)
{
    char at_home[STORE_PATH_BYTES], text[STORE_PATH_BYTES], base[STORE_PATH_BYTES], path[STORE_PATH_BYTES];
    if (!places_expand(at_home, member(document, section, "base_path")) || !expand_variables(text, at_home) ||
        !join(base, folder, text))
        return;
    const bool is_default =
        str_is_listed("true, True, TRUE, yes, Yes, YES, on, On, ON", member(document, section, "is_default"));
    const yaml_node_pair_t *pair;
    for (size_t i = 0; (pair = pair_at(section, i)) != NULL; i++) {
        const char *kind = text_of(document, pair->key);
        for (const char *lines = text_of(document, pair->value); kind && lines && *lines;) {
            const size_t bytes = strcspn(lines, "\n");
            if (bytes && places_format(text, "%.*s", (int)bytes, lines) && join(path, base, text))
                layout_add(l, kind, path, is_default);
            lines += bytes + (lines[bytes] != '\0');
        }
    }
}

void layout_add_extra_paths(layout *l, const char *path)
{
    char *text, folder[STORE_PATH_BYTES];
    size_t bytes;
    gesso_error err;
    yaml_parser_t parser;
    yaml_document_t document;
    if (file_read_whole(l->memory, path, MOST_YAML_BYTES, &text, &bytes, &err) != GESSO_OK) {
        tell(l->listener, TELL_WARNING, "not using %s", err.message);
        return;
    }
    if (!yaml_parser_initialize(&parser)) {
        l->out_of_memory = true;
        return;
    }
    places_format(folder, "%.*s", (int)(file_base_name(path) - path - 1), path);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, bytes);
    if (yaml_parser_load(&parser, &document)) {
        const yaml_node_pair_t *pair;
        for (size_t i = 0; (pair = pair_at(yaml_document_get_root_node(&document), i)) != NULL; i++)
            add_section(l, &document, yaml_document_get_node(&document, pair->value), folder);
        yaml_document_delete(&document);
    } else {
        tell(l->listener, TELL_WARNING, "not using %s: line %zu: %s", path, parser.problem_mark.line + 1,
             parser.problem ? parser.problem : "out of memory");
    }
    yaml_parser_delete(&parser);
}
