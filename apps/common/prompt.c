#include "common/prompt.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PROMPT_BYTES = 1 << 20, /* the library's limit */
    FILE_BYTES =
        4 * PROMPT_BYTES + 4,        /* CR LF in UTF-16 takes 4 bytes for 1; then a mark, and some to spare */
    TEXT_BYTES = FILE_BYTES / 2 * 3, /* 2 bytes of UTF-16 become at most 3 */
};

static gesso_status replace(char **prompt, const char *text, gesso_error *err)
{
    free(*prompt);
    *prompt = strdup(text);
    return *prompt ? GESSO_OK : app_no_memory(err);
}

gesso_status prompt_from_text(const char *flag, const char *text, char **prompt, gesso_error *err)
{
    json_t *checked = json_string(text);
    if (!checked)
        return app_fail(err, GESSO_BAD_FILE, "%s: the text is not UTF-8", flag);
    json_decref(checked);
    return replace(prompt, text, err);
}

static gesso_status read_file(const char *flag, const char *path, char *raw, size_t *bytes, gesso_error *err)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return app_fail(err, GESSO_IO_ERROR, "%s: cannot open '%s': %s", flag, path, strerror(errno));
    *bytes = fread(raw, 1, FILE_BYTES, file);
    const int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause)
        return app_fail(err, GESSO_IO_ERROR, "%s: cannot read '%s': %s", flag, path, strerror(cause));
    return GESSO_OK;
}

/* Turns CR LF and CR into LF, ends the text with a zero byte, and returns its new length. */
static size_t unify_line_ends(char *text, size_t bytes)
{
    size_t kept = 0;
    for (size_t i = 0; i < bytes; i++) {
        if (text[i] != '\r')
            text[kept++] = text[i];
        else if (i + 1 == bytes || text[i + 1] != '\n')
            text[kept++] = '\n';
    }
    text[kept] = '\0';
    return kept;
}

static int count_lines(const char *text)
{
    int lines = 1;
    for (; *text; text++)
        lines += *text == '\n';
    return lines;
}

static gesso_status refuse_size(const char *flag, const char *path, gesso_error *err)
{
    return app_fail(err, GESSO_BAD_FILE, "%s: '%s' is too large; a prompt has at most 1 MiB", flag, path);
}

static gesso_status decode(const char *flag, const char *path, char *raw, size_t raw_bytes, char *text,
                           gesso_error *err)
{
    if (raw_bytes == FILE_BYTES)
        return refuse_size(flag, path, err);
    const bool wide = raw_bytes >= 2 && (memcmp(raw, "\xFF\xFE", 2) == 0 || memcmp(raw, "\xFE\xFF", 2) == 0);
    const char *encoding = wide ? "UTF-16" : "UTF-8";
    const size_t mark_bytes = raw_bytes >= 3 && memcmp(raw, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    raw += mark_bytes; /* iconv takes UTF-16's mark itself */
    raw_bytes -= mark_bytes;

    iconv_t converter = iconv_open("UTF-8", encoding);
    if (converter == (iconv_t)-1)
        return app_fail(err, GESSO_UNSUPPORTED, "%s: this system cannot read the %s of '%s'", flag, encoding,
                        path);
    char *end = text;
    size_t room = TEXT_BYTES;
    const bool valid = iconv(converter, &raw, &raw_bytes, &end, &room) != (size_t)-1;
    iconv_close(converter);

    const size_t bytes = unify_line_ends(text, (size_t)(end - text));
    if (!valid || strlen(text) != bytes)
        return app_fail(err, GESSO_BAD_FILE, "%s: line %d of '%s' %s%s. Save the prompt as UTF-8 text.", flag,
                        count_lines(text), path, valid ? "has a zero byte" : "is not ",
                        valid ? "" : encoding);
    return bytes > PROMPT_BYTES ? refuse_size(flag, path, err) : GESSO_OK;
}

gesso_status prompt_from_file(const char *flag, const char *path, char **prompt, gesso_error *err)
{
    char *raw = malloc(FILE_BYTES), *text = malloc(TEXT_BYTES + 1);
    size_t bytes = 0;
    gesso_status status = raw && text ? read_file(flag, path, raw, &bytes, err) : app_no_memory(err);
    if (status == GESSO_OK)
        status = decode(flag, path, raw, bytes, text, err);
    if (status == GESSO_OK)
        status = prompt_from_text(flag, text, prompt, err);
    free(raw);
    free(text);
    return status;
}

/* The length of the tag that starts at `at`, or 0. A name has no ':' or '>', and a weight no '<' or '>'. */
static size_t lora_tag_bytes(const char *at, const char **weight)
{
    static const char opening[] = "<lora:";
    if (strncmp(at, opening, strlen(opening)) != 0)
        return 0;
    const char *name = at + strlen(opening), *colon = strpbrk(name, ":>");
    if (!colon || colon == name || *colon != ':')
        return 0;
    *weight = colon + 1;
    const char *end = strpbrk(*weight, "<>");
    return end && end != *weight && *end == '>' ? (size_t)(end + 1 - at) : 0;
}

gesso_status prompt_without_loras(const char *prompt, char **result, gesso_error *err)
{
    APP_TRY(replace(result, prompt, err));
    char *kept = *result;
    while (*prompt) {
        const char *weight = NULL;
        const size_t bytes = lora_tag_bytes(prompt, &weight);
        if (bytes == 0) {
            *kept++ = *prompt++;
            continue;
        }
        char *end;
        if (strtod(weight, &end) != 0 || *end != '>')
            return app_fail(err, GESSO_UNSUPPORTED,
                            "Gesso does not support LoRA tags. Remove %.*s from the prompt.", (int)bytes,
                            prompt);
        prompt += bytes;
    }
    *kept = '\0';
    return GESSO_OK;
}
