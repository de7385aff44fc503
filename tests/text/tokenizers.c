/* The tokenizers against the answers of `tokenizers`, which tools/make_tokenizer_cases.py records.
 * An argument names another file of cases. */
#include "support/unit.h"

#include <stdio.h>

#include "text/text.h"

typedef gesso_status encoder(const char *text, size_t bytes, float weight, text_tokens *tokens,
                             gesso_error *err);
static encoder *const encoders[] = {text_qwen_encode, text_t5_encode, text_clip_encode};
static const char *const names[] = {"Qwen", "T5", "CLIP"};

enum { MAX_ITEMS = 1024, LONG_BYTES = 1 << 20 };

typedef struct list {
    uint32_t count, items[MAX_ITEMS];
} list;

typedef struct test_case {
    char text[MAX_ITEMS];
    size_t bytes;
    list expected[COUNT(encoders)];
} test_case;

static bool read_number(FILE *file, uint32_t *number)
{
    *number = 0;
    for (int shift = 0, byte; shift < 32 && (byte = fgetc(file)) != EOF; shift += 7) {
        *number |= (uint32_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool read_list(FILE *file, list *result)
{
    if (!read_number(file, &result->count))
        return false;
    assert_in_range(result->count, 0, MAX_ITEMS);
    for (size_t i = 0; i < result->count; i++)
        assert_true(read_number(file, &result->items[i]));
    return true;
}

/* Calls `agrees` for every case and tokenizer, and names each that fails. */
static void check_file(const char *path, size_t least_cases, bool (*agrees)(const test_case *, size_t which))
{
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    size_t cases = 0, failures = 0;
    test_case c;
    for (list text; read_list(file, &text); cases++) {
        for (c.bytes = 0; c.bytes < text.count; c.bytes++)
            c.text[c.bytes] = (char)text.items[c.bytes];
        for (size_t which = 0; which < COUNT(encoders); which++) {
            assert_true(read_list(file, &c.expected[which]));
            if (agrees(&c, which))
                continue;
            print_message("%s differs on case %zu: \"%.*s\"\n", names[which], cases, (int)c.bytes, c.text);
            failures++;
        }
    }
    fclose(file);
    assert_true(cases >= least_cases);
    assert_int_equal(failures, 0);
}

/* Encodes the unit, repeated to fill `bytes`, from memory of just that size so that ASan sees a stray read.
 */
static text_tokens encode_repeats(mem_heap *heap, const test_case *unit, size_t bytes, size_t which)
{
    char *text = mem_alloc(heap, bytes, 1);
    assert_non_null(text);
    for (size_t at = 0; at < bytes; at += unit->bytes)
        memcpy(text + at, unit->text, unit->bytes);
    text_tokens tokens = {.heap = heap};
    gesso_error err;
    assert_ok(encoders[which](text, bytes, 1, &tokens, &err), err);
    mem_free(text);
    return tokens;
}

static bool ids_agree(const test_case *c, size_t which)
{
    mem_heap heap = {0};
    text_tokens tokens = encode_repeats(&heap, c, c->bytes, which);
    bool same = tokens.count == c->expected[which].count;
    for (size_t i = 0; same && i < tokens.count; i++)
        same = (uint32_t)tokens.items[i].id == c->expected[which].items[i];
    text_tokens_clear(&tokens);
    return same;
}

static bool summaries_agree(const test_case *c, size_t which)
{
    mem_heap heap = {0};
    text_tokens tokens = encode_repeats(&heap, c, LONG_BYTES - LONG_BYTES % MAX(c->bytes, 1), which);
    uint32_t summary[] = {(uint32_t)tokens.count, 0};
    for (size_t i = 0; i < tokens.count; i++)
        summary[1] = 31 * summary[1] + (uint32_t)tokens.items[i].id;
    text_tokens_clear(&tokens);
    return memcmp(summary, c->expected[which].items, sizeof summary) == 0;
}

static void ids_are_those_of_the_reference(void **path)
{
    check_file(*path, 4000, ids_agree);
}

/* In quadratic time these would take hours. */
static void a_mebibyte_of_repeats_is_encoded(void **state)
{
    (void)state;
    check_file("tests/text/long_cases.bin", 12, summaries_agree);
}

static void ids_are_appended_with_their_weight(void **state)
{
    (void)state;
    mem_heap heap = {0};
    gesso_error err;
    text_tokens tokens = {.heap = &heap};
    assert_ok(text_qwen_encode("a cat<think>", 12, 0.5f, &tokens, &err), err);
    assert_ok(text_t5_encode("a cat and more", 5, -2, &tokens, &err), err);
    assert_ok(text_t5_encode(NULL, 0, 3, &tokens, &err), err);
    const struct text_token expected[] = {{64, 0.5f}, {8251, 0.5f}, {151667, 0.5f},
                                          {3, -2},    {9, -2},      {1712, -2}};
    assert_int_equal(tokens.count, COUNT(expected));
    assert_memory_equal(tokens.items, expected, sizeof expected);
    text_tokens_clear(&tokens);
}

static void assert_refused(const char *text, size_t bytes, const char *reason)
{
    for (size_t which = 0; which < COUNT(encoders); which++) {
        mem_heap heap = {0};
        gesso_error err;
        text_tokens tokens = {.heap = &heap};
        assert_int_equal(encoders[which](text, bytes, 1, &tokens, &err), GESSO_BAD_ARGUMENT);
        assert_non_null(strstr(err.message, reason));
        assert_int_equal(tokens.count, 0);
    }
}

static void bad_text_is_refused(void **state)
{
    (void)state;
    /* Latin-1, a stray continuation, overlong forms, a surrogate, past U+10FFFF, cut short. */
    static const char *const texts[] = {"caf\xE9 noir",    "abc\x80",         "abc\xC0\xAF",
                                        "abc\xE0\x80\xAF", "abc\xED\xA0\x80", "abc\xF4\x90\x80\x80",
                                        "abc\xF0\x9F\x98"};
    for (size_t i = 0; i < COUNT(texts); i++)
        assert_refused(texts[i], strlen(texts[i]), "not valid UTF-8 at byte 4");
    assert_refused("猫", 2, "not valid UTF-8 at byte 1 (0xE7)");

    static char too_long[TEXT_MAX_ENCODED_BYTES + 1];
    assert_refused(too_long, sizeof too_long, "the limit is 4194304");
}

static void every_allocation_may_fail(void **state)
{
    (void)state;
    const char *text = "a<|im_start|>cafe\u0301 </s> ﬁne 猫 pneumonoultramicroscopicsilicovolcanoconiosis, "
                       "1234567890 1234567890 1234567890 <think> and so on, and so forth";
    for (size_t which = 0; which < COUNT(encoders); which++) {
        for (long long request = 1;; request++) {
            mem_heap heap = {0};
            gesso_error err;
            text_tokens tokens = {.heap = &heap};
            assert_ok(text_tokens_add(&tokens, 7, 2, &err), err);
            heap.fail_at = heap.requests + request;
            gesso_status status = encoders[which](text, strlen(text), 1, &tokens, &err);
            bool refused = heap.requests >= heap.fail_at;
            assert_int_equal(status, refused ? GESSO_NO_MEMORY : GESSO_OK);
            assert_int_equal(tokens.count == 1, refused);
            assert_true(tokens.items[0].id == 7 && tokens.items[0].weight == 2);
            text_tokens_clear(&tokens);
            if (!refused) {
                assert_true(request > 8);
                break;
            }
        }
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(ids_are_those_of_the_reference,
                                  argc > 1 ? argv[1] : "tests/text/cases.bin"),
        cmocka_unit_test(a_mebibyte_of_repeats_is_encoded),
        cmocka_unit_test(ids_are_appended_with_their_weight),
        cmocka_unit_test(bad_text_is_refused),
        cmocka_unit_test(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
