/* Shards, folders, wrong files, and properties that hold for both formats. */
#define _XOPEN_SOURCE 700
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

#define FIRST "模型/model-00001-of-00002.safetensors"
#define SECOND "模型/model-00002-of-00002.safetensors"
#define INDEX "模型/model.safetensors.index.json"
#define WEIGHT "{'l.weight':{'dtype':'F32','shape':[4],'data_offsets':[0,16]}}"

static const char *const fixtures[] = {"tests/formats/data/types.gguf",
                                       "tests/formats/data/types.safetensors"};

/* As in the Hugging Face cache: links to files that have no extension. The weight's scale, 2, is in the
 * second shard. */
static void save_shards(void)
{
    assert_int_equal(mkdir("模型", 0700), 0);
    save("0a1b", safetensors_blob(WEIGHT, 16));
    save("2c3d", safetensors_blob("{'l.weight_scale':{'dtype':'F32','shape':[],'data_offsets':[8,12]}}", 12));
    assert_int_equal(symlink("../0a1b", FIRST), 0);
    assert_int_equal(symlink("../2c3d", SECOND), 0);
    save("模型/config.json", json_blob("{'a':1}"));
    save("模型/._model.safetensors", json_blob("left by macOS"));
    save("模型/pytorch_model.bin", json_blob("PK\3\4 and the rest"));
}

static void save_index(void)
{
    save("4e5f", json_blob("\xEF\xBB\xBF{\r\n'metadata':{'total_size':20},'weight_map':{"
                           "'l.weight_scale':'model-00002-of-00002.safetensors',"
                           "'l.weight':'model-00001-of-00002.safetensors'}}\r\n"));
    assert_int_equal(symlink("../4e5f", INDEX), 0);
}

static void assert_whole(const char *path)
{
    ckpt *c = open_checkpoint(path, true);
    assert_string_equal(ckpt_path(c), path);
    assert_int_equal(ckpt_count(c), 2);
    assert_string_equal(tensor(c, "l.weight_scale")->path, SECOND);
    assert_true(value_at(c, "l.weight", 3) == 6);
    ckpt_close(c);
    assert_survives_no_memory(path);
}

static void test_any_way_into_a_set_finds_all_of_it(void **state)
{
    (void)state;
    save_shards();
    assert_whole(FIRST);
    assert_whole(SECOND);
    assert_whole("模型");
    save_index();
    assert_whole(INDEX);
    assert_whole("模型/");
}

static void test_gguf_shards(void **state)
{
    (void)state;
    blob b = gguf_blob(3, 0, 1); /* the first may hold nothing but metadata */
    put_key(&b, "split.count", 2);
    put_number(&b, 2, 2);
    save("m-00001-of-00002.gguf", b);
    assert_refused("m-00001-of-00002.gguf", GESSO_BAD_FILE, "the shard m-00002-of-00002.gguf is missing");

    b = gguf_blob(3, 1, 0);
    put_vector(&b, "w", 20000, 0, 0);
    put_padding(&b, 32);
    put_counting(&b, 80000);
    save("m-00002-of-00002.gguf", b);
    ckpt *c = open_checkpoint("m-00001-of-00002.gguf", false);
    float *values = values_of(tensor(c, "w")); /* more than one buffer's worth */
    for (int i = 0; i < 20000; i++)
        assert_true(values[i] == (float)i);
    free(values);
    ckpt_close(c);

    save("m-00002-of-00002.gguf", safetensors_blob(WEIGHT, 16));
    assert_refused(".", GESSO_BAD_FILE, "this shard is safetensors");
}

static void test_broken_sets_are_explained(void **state)
{
    (void)state;
    assert_int_equal(mkdir("void", 0700), 0);
    assert_refused("void", GESSO_BAD_FILE, "holds no .safetensors or .gguf");
    save("void/model.ckpt", json_blob("\x80\2X and the rest"));
    assert_refused("void", GESSO_BAD_FILE, "model.ckpt: the pickle is cut short");

    save_shards();
    save_index();
    save("模型/other.gguf", gguf_blob(3, 0, 0));
    assert_refused("模型", GESSO_BAD_FILE, "more than one checkpoint");
    save("2c3d", safetensors_blob(WEIGHT, 16));
    assert_refused("模型", GESSO_BAD_FILE, "tensor l.weight is also in");
    save("2c3d", safetensors_blob("{}", 0));
    assert_refused(INDEX, GESSO_BAD_FILE, "tensor l.weight_scale is not in its shard");
    save("2c3d", json_blob("{'error':'Unauthorized'}"));
    assert_refused("模型", GESSO_BAD_FILE, SECOND ": this is JSON text");
    assert_int_equal(unlink("2c3d"), 0);
    assert_refused(INDEX, GESSO_BAD_FILE, "the shard model-00002-of-00002.safetensors is missing");
    assert_refused(FIRST, GESSO_BAD_FILE, "the shard model-00002-of-00002.safetensors is missing");

    assert_damaged(json_blob("{'weight_map':{'w':3}}"), "not a file within");
    assert_damaged(json_blob("{'weight_map':{'w':'../model'}}"), "not a file within");
    assert_damaged(json_blob("{'weight_map':{'w':'damaged.bin'}}"), "not in its shard");
    assert_damaged(json_blob("{'weight_map':{'w':"), "the index is not valid JSON");
}

static void test_other_files_are_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "the file is empty"},
        {"abc", "cut short"},
        {"\n<!DOCTYPE html><html>", "HTML page"},
        {"\xEF\xBB\xBF<html><head>", "HTML page"},
        {"version https://git-lfs.github.com/spec/v1\noid sha256:", "git lfs pull"},
        {"PK\3\4 archive/data.pkl", "cut short or damaged"},
        {"\x80\2\x8A\nl\xFC\x9C and t", "pickle is cut short"},
        {"{'error':'Invalid username or password.'}", "JSON text without a weight_map"},
        {"Entry not found", "not a safetensors or GGUF file"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_damaged(json_blob(cases[i][0]), cases[i][1]);
    blob zeros = {0};
    put(&zeros, NULL, 4096);
    assert_damaged(zeros, "starts with zeros");

    assert_refused("absent", GESSO_IO_ERROR, "No such file");
    assert_int_equal(symlink("absent", "link"), 0);
    assert_refused("link", GESSO_IO_ERROR, "link to a missing file");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_refused("pipe", GESSO_IO_ERROR, "not a regular file");
}

static void test_a_file_that_shrinks_while_read_gives_an_error(void **state)
{
    (void)state;
    save("model", safetensors_blob(WEIGHT, 16));
    ckpt *c = open_checkpoint("model", false);
    const ckpt_tensor *t = tensor(c, "l.weight");
    assert_int_equal(truncate("model", t->offset_bytes + 8), 0);
    float values[4];
    gesso_error err;
    assert_int_equal(ckpt_read_values(t, 0, 4, values, &err), GESSO_IO_ERROR);
    assert_contains(err.message, "model: it was cut short");
    ckpt_close(c);
}

static void test_every_allocation_may_fail(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(fixtures); i++)
        assert_survives_no_memory(fixtures[i]);
}

/* Where a fixture's tensors start and end. */
static void find_data(const char *path, int64_t *start, int64_t *end)
{
    ckpt *c = open_checkpoint(path, false);
    *start = INT64_MAX;
    *end = 0;
    for (size_t i = 0; i < ckpt_count(c); i++) {
        *start = MIN(*start, ckpt_at(c, i)->offset_bytes);
        *end = MAX(*end, ckpt_at(c, i)->offset_bytes + ckpt_at(c, i)->bytes);
    }
    ckpt_close(c);
}

static void test_every_cut_is_noticed(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(fixtures); i++) {
        blob whole = load(fixtures[i]);
        int64_t start, end;
        find_data(fixtures[i], &start, &end);
        for (int64_t bytes = end - 1; bytes > 0; bytes -= bytes > start + 997 ? 997
                                                          : bytes > start     ? 31
                                                                              : 1) {
            uint8_t *cut = malloc((size_t)bytes);
            ckpt *c;
            gesso_error err;
            memcpy(cut, whole.data, (size_t)bytes);
            assert_int_equal(ckpt_open_memory(&heap, "cut", cut, bytes, &c, &err), GESSO_BAD_FILE);
            assert_contains(err.message, "cut: the file is cut short");
            if (bytes >= start)
                assert_int_equal(strtoll(strrchr(err.message, ':') + 1, NULL, 10), end - bytes);
            free(cut);
        }
        free(whole.data);
    }
}

/* Digits are changed into digits, which keeps JSON valid and so reaches the checks behind the parser. */
static void mutate(uint8_t *header, int64_t bytes, uint64_t *seed)
{
    static const uint8_t corners[] = {0, 1, 9, 0x7F, 0x80, 0xFF, '-', '"'};
    uint8_t *at = header + next_random(seed) % bytes;
    uint32_t random = next_random(seed);
    if (*at >= '0' && *at <= '9')
        *at = (uint8_t)('0' + random % 10);
    else
        *at = random % 2 ? corners[random / 2 % COUNT(corners)] : (uint8_t)(*at ^ 1 << (random / 2 % 8));
}

static void assert_sound(const ckpt *c, const blob *file)
{
    for (size_t i = 0; i < ckpt_count(c); i++) {
        const ckpt_tensor *t = ckpt_at(c, i);
        assert_true(t->mapped >= file->data && t->mapped + t->bytes <= file->data + file->bytes);
        assert_ptr_equal(ckpt_find(c, t->name), t);
        if (t->type == DT_OTHER)
            assert_non_null(t->refusal);
        else
            assert_int_equal(t->bytes, dt_bytes(t->type, t->count));
        if (!t->refusal)
            free(values_of(t));
    }
}

static void test_a_mutant_is_sound_or_refused(void **state)
{
    (void)state;
    uint64_t seed = 3;
    for (size_t i = 0; i < COUNT(fixtures); i++) {
        blob whole = load(fixtures[i]), mutant = load(fixtures[i]);
        int64_t start, end;
        find_data(fixtures[i], &start, &end);
        int opened = 0;
        for (int trial = 0; trial < 2000; trial++) {
            memcpy(mutant.data, whole.data, (size_t)start);
            for (int k = 0; k <= trial % 3; k++)
                mutate(mutant.data, start, &seed);
            ckpt *c;
            gesso_error err;
            if (ckpt_open_memory(&heap, "mutant", mutant.data, (int64_t)mutant.bytes, &c, &err) == GESSO_OK) {
                assert_sound(c, &mutant);
                opened++;
            } else {
                assert_true(err.status == GESSO_BAD_FILE || err.status == GESSO_UNSUPPORTED);
                assert_true(util_starts_with(err.message, "mutant: "));
            }
            ckpt_close(c);
        }
        assert_in_range(opened, 50, 1950);
        free(whole.data);
        free(mutant.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(test_any_way_into_a_set_finds_all_of_it),
        folder_test(test_gguf_shards),
        folder_test(test_broken_sets_are_explained),
        folder_test(test_other_files_are_named),
        folder_test(test_a_file_that_shrinks_while_read_gives_an_error),
        cmocka_unit_test(test_every_allocation_may_fail),
        cmocka_unit_test(test_every_cut_is_noticed),
        cmocka_unit_test(test_a_mutant_is_sound_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
