#include "text/unicode.h"

#include <utf8proc.h>

#define NFC (UTF8PROC_STABLE | UTF8PROC_COMPOSE)

enum {
    LONGEST_DECOMPOSITION = 4, /* code points; UAX #15, section 9 */
    COMBINING_CLASSES = 256,
    /* A vowel that composes with nothing. utf8proc takes it for "no final consonant" and drops it after a
     * Hangul syllable, so text is composed in parts that start at it. */
    JUNGSEONG_O_YAE = 0x11A7
};

static utf8proc_ssize_t iterate(const char *text, size_t bytes, int32_t *code)
{
    return utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)bytes, code);
}

gesso_status unicode_check(const char *text, size_t bytes, size_t max_bytes, gesso_error *err)
{
    if (bytes > max_bytes)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the text has %zu bytes, and the limit is %zu", bytes,
                        max_bytes);
    for (size_t at = 0; at < bytes;) {
        int32_t code;
        utf8proc_ssize_t length = iterate(text + at, bytes - at, &code);
        if (length < 0)
            return err_fail(err, GESSO_BAD_ARGUMENT, "the text is not valid UTF-8 at byte %zu (0x%02X)",
                            at + 1, (unsigned)(uint8_t)text[at]);
        at += (size_t)length;
    }
    return GESSO_OK;
}

size_t unicode_read(const char *text, size_t bytes, int32_t *code)
{
    return (size_t)iterate(text, bytes, code);
}

size_t unicode_cluster_bytes(const char *text, size_t bytes)
{
    int32_t last, next, state = 0;
    size_t end = unicode_read(text, bytes, &last);
    while (end < bytes) {
        size_t length = unicode_read(text + end, bytes - end, &next);
        if (utf8proc_grapheme_break_stateful(last, next, &state))
            break;
        end += length;
        last = next;
    }
    return end;
}

bool unicode_is_space(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

gesso_status unicode_append(unicode_buffer *buffer, const char *text, size_t bytes, gesso_error *err)
{
    char *grown = mem_grow(buffer->heap, buffer->text, &buffer->capacity, buffer->bytes + bytes, 1);
    if (!grown)
        return err_no_memory(err);
    memcpy(grown + buffer->bytes, text, bytes);
    buffer->text = grown;
    buffer->bytes += bytes;
    return GESSO_OK;
}

/* Returns the number of code points, and stores them unless `codes` is NULL. */
static size_t decompose(const char *text, size_t bytes, int32_t *codes)
{
    size_t count = 0;
    for (size_t at = 0; at < bytes;) {
        int32_t code, unused[LONGEST_DECOMPOSITION];
        at += unicode_read(text + at, bytes - at, &code);
        int32_t *target = codes ? codes + count : unused;
        count += (size_t)utf8proc_decompose_char(code, target, LONGEST_DECOMPOSITION, NFC, NULL);
    }
    return count;
}

static uint8_t combining_class(int32_t code)
{
    return (uint8_t)utf8proc_get_property(code)->combining_class;
}

/* A stable counting sort by combining class. */
static void sort_marks(int32_t *marks, size_t count, int32_t *scratch)
{
    uint32_t starts[COMBINING_CLASSES + 1] = {0};
    for (size_t i = 0; i < count; i++)
        starts[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < COMBINING_CLASSES; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        scratch[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, scratch, count * sizeof *marks);
}

/* utf8proc_map would do this by swapping neighbours, which takes quadratic time on a long run of marks. */
static void order_marks(int32_t *codes, size_t count, int32_t *scratch)
{
    for (size_t start = 0, end; start < count; start = end + 1) {
        end = start;
        while (end < count && combining_class(codes[end]) != 0)
            end++;
        if (end - start > 1)
            sort_marks(codes + start, end - start, scratch);
    }
}

static gesso_status append_composed(unicode_buffer *buffer, const int32_t *codes, size_t count,
                                    int32_t *scratch, gesso_error *err)
{
    for (size_t start = 0, end; start < count; start = end) {
        end = start + 1;
        while (end < count && codes[end] != JUNGSEONG_O_YAE)
            end++;
        memcpy(scratch, codes + start, (end - start) * sizeof *codes);
        utf8proc_ssize_t bytes = utf8proc_reencode(scratch, (utf8proc_ssize_t)(end - start), NFC);
        TRY(unicode_append(buffer, (const char *)scratch, (size_t)bytes, err));
    }
    return GESSO_OK;
}

gesso_status unicode_append_nfc(unicode_buffer *buffer, const char *text, size_t bytes, gesso_error *err)
{
    size_t count = decompose(text, bytes, NULL);
    /* The second half is scratch, with room for the zero that utf8proc_reencode ends with. */
    int32_t *codes = mem_alloc(buffer->heap, 2 * count + 1, sizeof *codes);
    if (!codes)
        return err_no_memory(err);
    decompose(text, bytes, codes);
    order_marks(codes, count, codes + count);
    gesso_status status = append_composed(buffer, codes, count, codes + count, err);
    mem_free(codes);
    return status;
}

/* `tokenizers` knows the capitals of Unicode 16, which utf8proc 2.8 does not. */
static int32_t lower_case(int32_t code)
{
    static const int32_t recent[][2] = {
        {0x1C89, 0x1C8A}, {0xA7CB, 0x264}, {0xA7CC, 0xA7CD}, {0xA7DA, 0xA7DB}, {0xA7DC, 0x19B}};
    for (size_t i = 0; i < COUNT(recent); i++)
        if (code == recent[i][0])
            return recent[i][1];
    return code >= 0x10D50 && code <= 0x10D65 ? code + 0x20 : utf8proc_tolower(code);
}

gesso_status unicode_append_lower(unicode_buffer *buffer, const char *text, size_t bytes, gesso_error *err)
{
    enum { CAPITAL_I_WITH_DOT = 0x130 }; /* the only one that becomes two characters */
    for (size_t at = 0; at < bytes;) {
        int32_t code;
        utf8proc_uint8_t lower[4];
        at += unicode_read(text + at, bytes - at, &code);
        size_t length = (size_t)utf8proc_encode_char(lower_case(code), lower);
        TRY(unicode_append(buffer, (const char *)lower, length, err));
        if (code == CAPITAL_I_WITH_DOT)
            TRY(unicode_append(buffer, "\xCC\x87", 2, err));
    }
    return GESSO_OK;
}
