#define _XOPEN_SOURCE 700
#include "support.h"

#include "base/file.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

mem_heap heap;

static char home[PATH_MAX], folder[PATH_MAX];

int enter_folder(void **state)
{
    (void)state;
    const char *temporary = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/gesso-test-XXXXXX", temporary ? temporary : "/tmp");
    return getcwd(home, sizeof home) && mkdtemp(folder) ? chdir(folder) : -1;
}

#ifdef _WIN32
/* MinGW's nftw loses Unicode. The script that runs the program removes TMPDIR. */
static int remove_folder(void)
{
    return 0;
}
#else
static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *where)
{
    (void)info;
    (void)kind;
    (void)where;
    return remove(path);
}

static int remove_folder(void)
{
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
#endif

int leave_folder(void **state)
{
    (void)state;
    heap.fail_at = 0;
    return chdir(home) == 0 ? remove_folder() : -1;
}

uint32_t next_random(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*seed >> 32);
}

static size_t capacity_for(size_t bytes)
{
    size_t capacity = 64;
    while (capacity < bytes)
        capacity *= 2;
    return capacity;
}

void put(blob *b, const void *data, size_t bytes)
{
    if (!b->data || b->bytes + bytes > capacity_for(b->bytes)) {
        uint8_t *larger = realloc(b->data, capacity_for(b->bytes + bytes));
        if (!larger)
            abort();
        b->data = larger;
    }
    if (data)
        memcpy(b->data + b->bytes, data, bytes);
    else
        memset(b->data + b->bytes, 0, bytes);
    b->bytes += bytes;
}

void put_text(blob *b, const char *text)
{
    put(b, text, strlen(text));
}

void put_number(blob *b, uint64_t value, size_t bytes)
{
    put(b, &value, bytes);
}

blob load(const char *path)
{
    blob b = {0};
    file_reader *file;
    gesso_error err;
    mem_heap own = {0};
    assert_ok(file_open(&own, path, &file, &err), err);
    put(&b, NULL, (size_t)file_bytes(file));
    assert_ok(file_read(file, 0, file_bytes(file), b.data, &err), err);
    file_close(file);
    return b;
}

void save(const char *path, blob b)
{
    remove(path); /* an earlier checkpoint may still map it */
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    if (b.bytes)
        assert_int_equal(fwrite(b.data, 1, b.bytes, file), b.bytes);
    assert_int_equal(fclose(file), 0);
    free(b.data);
}

static void put_json(blob *b, const char *json)
{
    for (; *json; json++)
        put(b, *json == '\'' ? "\"" : json, 1);
}

blob json_blob(const char *json)
{
    blob b = {0};
    put_json(&b, json);
    return b;
}

void put_counting(blob *b, size_t bytes)
{
    for (size_t i = 0; 4 * i < bytes; i++)
        put(b, &(float){(float)i}, MIN(4, bytes - 4 * i));
}

blob safetensors_blob(const char *header, size_t data_bytes)
{
    blob b = {0};
    put_number(&b, strlen(header), 8);
    put_json(&b, header);
    put_counting(&b, data_bytes);
    return b;
}

blob gguf_blob(uint32_t version, uint64_t tensors, uint64_t keys)
{
    blob b = {0};
    put_text(&b, "GGUF");
    put_number(&b, version, 4);
    put_number(&b, tensors, 8);
    put_number(&b, keys, 8);
    return b;
}

void put_string(blob *b, const char *text)
{
    put_number(b, strlen(text), 8);
    put_text(b, text);
}

void put_key(blob *b, const char *key, uint32_t type)
{
    put_string(b, key);
    put_number(b, type, 4);
}

void put_vector(blob *b, const char *name, uint64_t count, uint32_t type, uint64_t offset)
{
    put_string(b, name);
    put_number(b, 1, 4);
    put_number(b, count, 8);
    put_number(b, type, 4);
    put_number(b, offset, 8);
}

void put_padding(blob *b, size_t alignment)
{
    put(b, NULL, ROUND_UP(b->bytes, alignment) - b->bytes);
}

ckpt *open_checkpoint(const char *path, bool map)
{
    ckpt *c;
    gesso_error err;
    assert_ok(ckpt_open(&heap, path, map, &c, &err), err);
    return c;
}

ckpt *open_blob(blob b)
{
    save("model", b);
    return open_checkpoint("model", true);
}

const ckpt_tensor *tensor(const ckpt *c, const char *name)
{
    const ckpt_tensor *t = ckpt_find(c, name);
    if (!t) {
        fail_msg("no tensor %s", name);
        abort();
    }
    return t;
}

float *values_of(const ckpt_tensor *t)
{
    gesso_error err;
    float *values = malloc((size_t)MAX(t->count, 1) * sizeof *values);
    assert_ok(ckpt_read_values(t, 0, t->count, values, &err), err);
    return values;
}

float value_at(const ckpt *c, const char *name, int64_t index)
{
    float value;
    gesso_error err;
    assert_ok(ckpt_read_values(tensor(c, name), index, 1, &value, &err), err);
    return value;
}

void assert_contains(const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        fail_msg("\"%s\" is not in \"%s\"", part, text ? text : "(null)");
}

void assert_refused(const char *path, gesso_status status, const char *cause)
{
    ckpt *c;
    gesso_error err = {0};
    gesso_status got = ckpt_open(&heap, path, true, &c, &err);
    assert_contains(err.message, cause);
    assert_contains(err.message, path);
    assert_int_equal(got, status);
    assert_int_equal(err.status, status);
    assert_null(c);
    assert_int_equal(ckpt_open(&heap, path, false, &c, NULL), status);
}

void assert_damaged(blob b, const char *cause)
{
    save("damaged.bin", b);
    assert_refused("damaged.bin", GESSO_BAD_FILE, cause);
}

static int lowest_free_descriptor(void)
{
    int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

void assert_survives_no_memory(const char *path)
{
    int descriptor = lowest_free_descriptor();
    for (long long request = 1;; request++) {
        mem_heap failing = {.fail_at = request};
        ckpt *c;
        gesso_error err;
        gesso_status status = ckpt_open(&failing, path, true, &c, &err);
        ckpt_close(c);
        assert_int_equal(lowest_free_descriptor(), descriptor);
        if (failing.requests < request) {
            assert_ok(status, err);
            assert_true(request > 4);
            return;
        }
        assert_int_equal(status, GESSO_NO_MEMORY);
        assert_null(c);
        assert_contains(err.message, path);
    }
}
