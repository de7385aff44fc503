#include "fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

static char folder[PATH_MAX];

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    fuzz_target(data, bytes);
    return 0;
}

void fuzz_fail(const char *file, int line, const char *condition)
{
    /* libFuzzer may have closed stderr, but its report has this call's stack. */
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

void *fuzz_alloc(size_t bytes)
{
    void *memory = malloc(bytes ? bytes : 1);
    require(memory);
    return memory;
}

char *fuzz_text(const void *data, size_t bytes)
{
    char *text = memcpy(fuzz_alloc(bytes + 1), data, bytes);
    text[bytes] = '\0';
    return text;
}

char *fuzz_valid_text(const void *data, size_t bytes)
{
    char *kept = fuzz_text(data, bytes);
    size_t kept_bytes = 0;
    for (size_t at = 0; at < bytes;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t length =
            utf8proc_iterate((const uint8_t *)data + at, (utf8proc_ssize_t)(bytes - at), &code);
        if (code > 0)
            kept_bytes += (size_t)utf8proc_encode_char(code, (uint8_t *)kept + kept_bytes);
        at += length > 0 ? (size_t)length : 1;
    }
    char *text = fuzz_text(kept, kept_bytes);
    free(kept);
    return text;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *where)
{
    (void)info;
    (void)kind;
    (void)where;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

bool fuzz_enter_folder(void)
{
    if (folder[0])
        return false;
    const char *temporary = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/gesso-fuzz-XXXXXX", temporary ? temporary : "/tmp");
    require(mkdtemp(folder) && chdir(folder) == 0 && getcwd(folder, sizeof folder));
    require(atexit(remove_folder) == 0);
    return true;
}

void fuzz_save(const char *path, const void *data, size_t bytes)
{
    require(folder[0]);
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        char *parent = fuzz_text(path, (size_t)(slash - path));
        mkdir(parent, 0700);
        free(parent);
    }
    /* Emptying a file first would make ext4 write it to the disk. */
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    require(file >= 0 && write(file, data, bytes) == (ssize_t)bytes && ftruncate(file, (off_t)bytes) == 0);
    close(file);
}
