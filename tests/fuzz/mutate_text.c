/* libFuzzer's changes seldom leave JSON whole. Half of these replace or repeat one value, or one line. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t most_bytes);

enum { MOST_VALUE_BYTES = 512 };

static const char edges[] =
    "0 1 -1 2 3 4 7 8 15 16 17 63 64 65 255 256 257 1000 4096 4097 16384 65535 65536 2147483647 2147483648 "
    "-2147483648 -2147483649 4294967295 4294967296 72057594037927936 9223372036854775807 "
    "-9223372036854775808 18446744073709551615 18446744073709551616 0.5 -0.0 1.0 1e-45 1e-300 1e9 1e19 "
    "3.4e38 1e39 1e308 -1e308 true false null [] {} [0] [[]] [{}] [null] [\"\"] [1e39,-1] \"\" \"0\" \"nan\" "
    "\"inf\" \"\\u0000\" \"\\n\" \"..\" ";

static bool is_separator(uint8_t byte)
{
    return byte == '\0' || strchr("\n\r,:=[]{}", byte);
}

static size_t splice(uint8_t *data, size_t bytes, size_t most_bytes, size_t start, size_t end,
                     const void *value, size_t value_bytes)
{
    if (bytes - (end - start) + value_bytes > most_bytes)
        return bytes;
    memmove(data + start + value_bytes, data + end, bytes - end);
    memcpy(data + start, value, value_bytes);
    return bytes - (end - start) + value_bytes;
}

/* Finds the stretch between two separators that follows a random one. Keys are passed over. */
static void choose_value(const uint8_t *data, size_t bytes, unsigned *seed, size_t *start, size_t *end)
{
    *end = (size_t)rand_r(seed) % bytes;
    while (*end < bytes && !is_separator(data[*end]))
        ++*end;
    do {
        *start = *end = MIN(*end + 1, bytes);
        while (*end < bytes && !is_separator(data[*end]))
            ++*end;
    } while (*end < bytes && (*start == *end || (data[*end] == ':' && data[*end - 1] == '"')));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t most_bytes, unsigned seed)
{
    int choice = rand_r(&seed) % 12;
    if (bytes == 0 || choice >= 6)
        return LLVMFuzzerMutate(data, bytes, most_bytes);
    size_t start, end;
    choose_value(data, bytes, &seed, &start, &end);
    if (choice < 3) {
        const char *edge = edges + (size_t)rand_r(&seed) % (sizeof edges - 1);
        while (edge > edges && edge[-1] != ' ')
            edge--;
        return splice(data, bytes, most_bytes, start, end, edge, strcspn(edge, " "));
    }

    uint8_t value[MOST_VALUE_BYTES];
    if (choice == 3) { /* another's value, or this one with what leads to it once more */
        size_t from, to;
        choose_value(data, bytes, &seed, &from, &to);
        if (start > 0 && rand_r(&seed) % 4 == 0) {
            from = --start;
            to = end;
            end = start;
        }
        size_t value_bytes = MIN(to - from, sizeof value);
        return splice(data, bytes, most_bytes, start, end, memcpy(value, data + from, value_bytes),
                      value_bytes);
    }
    start += start < end && data[start] == '"';
    end -= start < end && data[end - 1] == '"';
    size_t value_bytes = MIN(end - start, sizeof value);
    memcpy(value, data + start, value_bytes);
    return splice(data, bytes, most_bytes, start, end, value,
                  LLVMFuzzerMutate(value, value_bytes, sizeof value));
}
