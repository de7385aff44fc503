/* Small arithmetic and string helpers. */
#ifndef GESSO_BASE_UTIL_H
#define GESSO_BASE_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__MINGW32__) /* where "printf" means Microsoft's old one */
#define UTIL_PRINTF(format_at, args_at) __attribute__((format(gnu_printf, format_at, args_at)))
#elif defined(__GNUC__)
#define UTIL_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))
#else
#define UTIL_PRINTF(format_at, args_at)
#endif

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(n, unit) (((n) + (unit)-1) / (unit))
#define ROUND_UP(n, unit) (CEIL_DIV(n, unit) * (unit))
#define MIB ((int64_t)1 << 20)

/* Multiplies two sizes that are not negative; false if the product does not fit. */
static inline bool util_multiply(int64_t a, int64_t b, int64_t *product)
{
    if (a < 0 || b < 0 || (b != 0 && a > INT64_MAX / b))
        return false;
    *product = a * b;
    return true;
}

/* FNV-1a. */
#define UTIL_HASH_START 0xCBF29CE484222325U

static inline uint64_t util_hash(uint64_t hash, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001B3U;
    return hash;
}

static inline bool util_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool util_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

#endif
