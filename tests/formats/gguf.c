#include "support.h"

enum { U32 = 4, I32 = 5, STRING = 8, ARRAY = 9, U64 = 10 }; /* types of metadata */
enum { F32 = 0, Q8_0 = 8, I64 = 27 };                       /* types of tensors */

static void put_array(blob *b, uint32_t type, uint64_t count)
{
    put_number(b, type, 4);
    put_number(b, count, 8);
}

/* Ends a file with its one tensor, w, which holds 0 to 7. */
static blob with_tensor(blob b, size_t alignment)
{
    put_vector(&b, "w", 8, F32, 0);
    put_padding(&b, alignment);
    put_counting(&b, 32);
    return b;
}

static blob with_key(const char *key, uint32_t type, uint64_t value, size_t bytes)
{
    blob b = gguf_blob(3, 1, 1);
    put_key(&b, key, type);
    put_number(&b, value, bytes);
    return b;
}

static void assert_loads(blob b)
{
    ckpt *c = open_blob(b);
    assert_string_equal(ckpt_format(c), "gguf");
    assert_true(value_at(c, "w", 7) == 7);
    ckpt_close(c);
}

static void test_shapes_from_the_gguf_package(void **state)
{
    (void)state;
    ckpt *c = open_checkpoint("tests/formats/data/types.gguf", false);
    const ckpt_tensor *five = tensor(c, "five"), *reshaped = tensor(c, "reshaped"),
                      *rare = tensor(c, "iq2_xxs");
    const int64_t five_shape[] = {2, 3, 1, 4, 5}, true_shape[] = {8, 4, 16};
    assert_true(five->rank == 5 && reshaped->rank == 3);
    assert_memory_equal(five->shape, five_shape, sizeof five_shape);
    assert_memory_equal(reshaped->shape, true_shape, sizeof true_shape);
    assert_true(value_at(c, "reshaped", 300) == 300);
    assert_true(rare->type == DT_OTHER && rare->bytes == 66);
    assert_string_equal(rare->type_name, "iq2_xxs");
    assert_contains(rare->refusal, "iq2_xxs");
    ckpt_close(c);
}

static void test_odd_files_load(void **state)
{
    (void)state;
    assert_loads(with_tensor(gguf_blob(2, 1, 0), 32));
    assert_loads(with_tensor(with_key("general.alignment", U32, 8, 4), 8));
    assert_loads(with_tensor(with_key("general.alignment", U64, 4096, 8), 4096));
    static const size_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};
    for (uint32_t type = 0; type < COUNT(sizes); type++)
        if (type != ARRAY)
            assert_loads(with_tensor(with_key("any", type, 0, sizes[type]), 32));

    blob b = gguf_blob(3, 4, 0);
    put_vector(&b, "future", 5, 1000, 64);
    put_vector(&b, "ids", 1, I64, 32);
    put_vector(&b, "empty", 0, F32, 0);
    b = with_tensor(b, 32);
    put(&b, NULL, 40);
    ckpt *c = open_blob(b);
    assert_true(value_at(c, "w", 7) == 7);
    assert_string_equal(tensor(c, "future")->type_name, "ggml type 1000");
    assert_contains(tensor(c, "ids")->refusal, "i64");
    ckpt_close(c);
}

static void test_a_tokenizer_is_skipped_without_being_stored(void **state)
{
    (void)state;
    blob b = gguf_blob(3, 1, 3);
    put_key(&b, "tokenizer.ggml.tokens", ARRAY);
    put_array(&b, STRING, 150000);
    for (int i = 0; i < 150000; i++)
        put_string(&b, &"some token"[i % 11]);
    put_key(&b, "tokenizer.ggml.token_type", ARRAY);
    put_array(&b, I32, 150000);
    put(&b, NULL, 600000);
    put_key(&b, "tokenizer.chat_template", STRING);
    put_number(&b, 100000, 8);
    put(&b, NULL, 100000);
    long long before = heap.requests;
    assert_loads(with_tensor(b, 32));
    assert_true(heap.requests - before < 10);
}

static blob with_true_shape(int rank, uint64_t first)
{
    blob b = gguf_blob(3, 1, 1);
    put_key(&b, "comfy.gguf.orig_shape.w", ARRAY);
    put_array(&b, I32, (uint64_t)rank);
    for (int i = 0; i < rank; i++)
        put_number(&b, i ? 2 : first, 4);
    return with_tensor(b, 32);
}

static void test_damaged_metadata_is_explained(void **state)
{
    (void)state;
    assert_loads(with_true_shape(2, 4));
    assert_damaged(with_true_shape(2, 5),
                   "tensor w has 8 values, but its shape in comfy.gguf.orig_shape.w has 10");
    assert_damaged(with_true_shape(2, UINT64_MAX), "valid size");
    assert_damaged(with_true_shape(9, 1), "9 dimensions");
    assert_damaged(with_key("comfy.gguf.orig_shape.w", U32, 8, 4), "not an array");
    assert_damaged(with_key("general.alignment", U32, 0, 4), "general.alignment is 0");
    assert_damaged(with_key("general.alignment", STRING, 0, 8), "valid size");
    assert_damaged(with_key("key", 13, 0, 8), "metadata key has the unknown type 13");
    assert_damaged(with_key("key", STRING, UINT64_MAX, 8), "past its limit");
    assert_damaged(with_key("key", STRING, 100, 8), "at least 100 bytes are missing");
    assert_damaged(gguf_blob(3, UINT64_MAX, 0), "18446744073709551615 tensors");
    assert_damaged(gguf_blob(3, 0, 1U << 30), "1073741824 metadata keys");
    assert_damaged(with_tensor(with_key("split.count", U32, 3, 4), 32), "one of 3 shards");

    blob b = with_key("key", ARRAY, U64, 4);
    put_number(&b, (uint64_t)1 << 61, 8); /* times 8 is 0 */
    assert_damaged(with_tensor(b, 32), "past its limit");
    b = with_key("key", ARRAY, 0, 0);
    for (int i = 0; i < 10000; i++)
        put_array(&b, ARRAY, 1);
    assert_damaged(b, "nests arrays");
}

static void test_damaged_tensors_are_explained(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        uint64_t count, offset;
        uint32_t type;
        const char *cause;
    } cases[] = {
        {"v", 10, 32, F32, "cut short: 8 bytes are missing"},
        {"v", 8, 0, F32, "tensors v and w overlap"},
        {"w", 8, 32, F32, "has the name \"w\" twice"},
        {"v", 1, 36, F32, "not a multiple of the alignment, 32"},
        {"v", 1, UINT64_MAX - 31, F32, "tensor v has an offset out of range"},
        {"v", 1, 1024, 1000, "960 bytes are missing"},
        {"v", 8, 32, Q8_0, "tensor v has 8 values, but q8_0 comes in blocks of 32"},
        {"v", (uint64_t)1 << 62, 32, F32, "impossible shape"},
        {"\xC3", 8, 32, F32, "is not text"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        blob b = gguf_blob(3, 2, 0);
        put_vector(&b, cases[i].name, cases[i].count, cases[i].type, cases[i].offset);
        b = with_tensor(b, 32);
        put(&b, NULL, 32);
        assert_damaged(b, cases[i].cause);
    }
    blob b = gguf_blob(3, 1, 0);
    put_key(&b, "w", UINT32_MAX);
    assert_damaged(b, "4294967295 dimensions");
}

static void test_other_versions_are_named(void **state)
{
    (void)state;
    save("model", gguf_blob(1, 0, 0));
    assert_refused("model", GESSO_UNSUPPORTED, "GGUF version 1");
    save("model", gguf_blob(3 << 24, 0, 0));
    assert_refused("model", GESSO_UNSUPPORTED, "big-endian");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_shapes_from_the_gguf_package),
        folder_test(test_odd_files_load),
        folder_test(test_a_tokenizer_is_skipped_without_being_stored),
        folder_test(test_damaged_metadata_is_explained),
        folder_test(test_damaged_tensors_are_explained),
        folder_test(test_other_versions_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
