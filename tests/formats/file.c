#define _XOPEN_SOURCE 700
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "support.h"

static void assert_holds(const char *path, const char *text)
{
    blob b = load(path);
    assert_int_equal(b.bytes, strlen(text));
    assert_memory_equal(b.data, text, b.bytes);
    free(b.data);
}

static void test_listing_is_sorted(void **state)
{
    (void)state;
    char name[32];
    for (int i = 0; i < 100; i++) {
        snprintf(name, sizeof name, "%02d", i * 37 % 100);
        save(name, (blob){0});
    }
    save(".hidden", (blob){0});
    mem_arena arena = {.heap = &heap};
    const char **paths;
    size_t count;
    gesso_error err;
    assert_ok(file_list(&arena, ".", &paths, &count, &err), err);
    assert_int_equal(count, 100);
    for (int i = 0; i < 100; i++) {
        snprintf(name, sizeof name, "./%02d", i);
        assert_string_equal(paths[i], name);
    }
    assert_int_equal(file_list(&arena, "00", &paths, &count, &err), GESSO_IO_ERROR);
    assert_contains(err.message, "cannot list 00");
    assert_true(file_kind_of("00") == FILE_REGULAR && file_kind_of(".") == FILE_FOLDER);
    assert_int_equal(file_kind_of("00/x"), FILE_MISSING);
    assert_string_equal(file_beside(&arena, "a", "b"), "b");
    assert_string_equal(file_beside(&arena, "/a", "b"), "/b");
    assert_string_equal(file_inside(&arena, "a/", "b"), "a/b");
    mem_arena_clear(&arena);
}

static void test_offsets_pass_4_gib(void **state)
{
    (void)state;
    int descriptor = open("sparse", O_WRONLY | O_CREAT, 0600);
    assert_int_equal(pwrite(descriptor, "end", 4, 5000 * MIB), 4);
    close(descriptor);
    file_reader *f;
    gesso_error err;
    char text[4];
    assert_ok(file_open(&heap, "sparse", &f, &err), err);
    assert_int_equal(file_bytes(f), 5000 * MIB + 4);
    assert_ok(file_read(f, 5000 * MIB, 4, text, &err), err);
    assert_string_equal(text, "end");
    assert_string_equal(file_map(f) + 5000 * MIB, "end");
    file_close(f);
}

static void test_replacing_keeps_links_and_permissions(void **state)
{
    (void)state;
    gesso_error err;
    char longest[256] = {0};
    memset(longest, 'x', 255);
    assert_ok(file_replace(longest, "old", 3, &err), err);
    assert_int_equal(chmod(longest, 0640), 0);
    assert_int_equal(symlink(longest, "link"), 0);
    assert_ok(file_replace("link", "newer", 5, &err), err);
    assert_holds(longest, "newer");
    struct stat info;
    assert_int_equal(stat(longest, &info), 0);
    assert_int_equal(info.st_mode & 0777, 0640);
}

/* The limit on file size stands in for a disk that fills up halfway. */
static void test_a_failed_write_leaves_no_trace(void **state)
{
    (void)state;
    assert_int_equal(mkdir("out", 0700), 0);
    save("out/kept", json_blob("old"));
    struct rlimit usual;
    gesso_error err;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, usual.rlim_max}), 0);
    gesso_status over_old = file_replace("out/kept", "too long", 8, NULL);
    gesso_status as_new = file_replace("out/new", "too long", 8, &err);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_true(over_old == GESSO_IO_ERROR && as_new == GESSO_IO_ERROR);
    assert_contains(err.message, "cannot write out/new: File too large");
    assert_holds("out/kept", "old");
    assert_int_equal(unlink("out/kept"), 0);
    assert_int_equal(rmdir("out"), 0); /* so nothing else was in it */

    assert_int_equal(file_replace("out/new", "x", 1, &err), GESSO_IO_ERROR);
    assert_contains(err.message, "No such file");
}

static void test_special_files_are_never_replaced(void **state)
{
    (void)state;
    gesso_error err;
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_int_equal(file_replace("pipe", "x", 1, &err), GESSO_IO_ERROR);
    assert_int_equal(file_kind_of("pipe"), FILE_SPECIAL);
    assert_int_equal(file_replace(".", "x", 1, &err), GESSO_IO_ERROR);
    assert_contains(err.message, "it is a folder");

    /* A terminal of the test's own is a character device that a fault here cannot harm. */
    int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    assert_true(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    assert_int_equal(symlink(ptsname(terminal), "device"), 0);
    file_reader *f;
    assert_int_equal(file_open(&heap, "device", &f, &err), GESSO_IO_ERROR);
    assert_ok(file_replace("device", "x", 1, &err), err);
    assert_int_equal(file_kind_of("device"), FILE_SPECIAL);
    char got = 0;
    assert_true(read(terminal, &got, 1) == 1 && got == 'x');
    close(terminal);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(test_listing_is_sorted),
        folder_test(test_offsets_pass_4_gib),
        folder_test(test_replacing_keeps_links_and_permissions),
        folder_test(test_a_failed_write_leaves_no_trace),
        folder_test(test_special_files_are_never_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
