/* An input is a file. One that starts with "{" is an index if it has a weight_map, and otherwise a header, a
 * zero and the data: the length is then put before it, as few changes would leave that right. */
#include <stdlib.h>
#include <string.h>

#include "weights.h"

static uint8_t *with_length(const void *header, size_t header_bytes, const void *data, size_t data_bytes)
{
    uint8_t *file = fuzz_alloc(8 + header_bytes + data_bytes);
    memcpy(file, &(uint64_t){header_bytes}, 8);
    memcpy(file + 8, header, header_bytes);
    memcpy(file + 8 + header_bytes, data, data_bytes);
    return file;
}

static void save_shard(const char *path, const char *header)
{
    uint8_t *file = with_length(header, strlen(header), &(float){2}, sizeof(float));
    fuzz_save(path, file, 8 + strlen(header) + sizeof(float));
    free(file);
}

bool fuzz_target(const uint8_t *data, size_t bytes)
{
    if (fuzz_enter_folder()) {
        save_shard("a", "{\"weight\":{\"dtype\":\"I8\",\"shape\":[1,4],\"data_offsets\":[0,4]}}");
        save_shard("b", "{\"weight_scale\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[0,4]}}");
        save_shard("more/c", "{\"weight\":{\"dtype\":\"F16\",\"shape\":[2],\"data_offsets\":[0,4]}}");
    }
    char *header = fuzz_text(data, bytes);
    size_t header_bytes = strlen(header), start = header_bytes + (header_bytes < bytes);
    bool opened;
    if (header[0] != '{') {
        opened = fuzz_weights(data, bytes);
    } else if (strstr(header, "weight_map")) {
        opened = fuzz_index(data, bytes);
    } else {
        uint8_t *file = with_length(header, header_bytes, data + start, bytes - start);
        opened = fuzz_weights(file, 8 + header_bytes + bytes - start);
        free(file);
    }
    free(header);
    return opened;
}
