/* In libFuzzer's place: gives a target the files that are named by absolute paths, and says which it took. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fuzz.h"

static bool replay(const char *path)
{
    FILE *file = fopen(path, "rb");
    require(file && fseek(file, 0, SEEK_END) == 0);
    long bytes = ftell(file);
    require(bytes >= 0 && fseek(file, 0, SEEK_SET) == 0);
    uint8_t *data = fuzz_alloc((size_t)bytes);
    require(fread(data, 1, (size_t)bytes, file) == (size_t)bytes);
    fclose(file);
    bool taken = fuzz_target(data, (size_t)bytes);
    free(data);
    return taken;
}

int main(int argc, char **argv)
{
    int verdicts = dup(STDOUT_FILENO); /* apart from what the code under test prints */
    require(verdicts >= 0 && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0);
    for (int i = 1; i < argc; i++) {
        dprintf(verdicts, "%s: ", argv[i]);
        dprintf(verdicts, "%s\n", replay(argv[i]) ? "taken" : "refused");
    }
    return 0;
}
