#define _POSIX_C_SOURCE 200809L
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/system.h"

static void demand(gesso_status status, const gesso_error *err)
{
    if (status != GESSO_OK) {
        fprintf(stderr, "%s\n", err->message);
        exit(1);
    }
}

double bench_clock(const bench *b)
{
    return b->threads == 1 ? (double)clock() / CLOCKS_PER_SEC : os_seconds();
}

static void *reserve(bench *b, int64_t bytes)
{
    gesso_error err;
    if (b->block_count == (int)COUNT(b->blocks))
        abort();
    demand(be_cpu.reserve(b->device, bytes, &b->blocks[b->block_count], &err), &err);
    b->block_bytes[b->block_count] = bytes;
    return b->blocks[b->block_count++];
}

op_tensor bench_tensor(bench *b, dtype type, int64_t rows, int64_t cols)
{
    enum { PERIOD = 256 * 61 };
    float values[PERIOD];
    uint8_t stored[4 * PERIOD];
    uint32_t random = (uint32_t)b->block_count;
    for (int i = 0; i < PERIOD; i++) {
        random = random * 1664525 + 1013904223;
        values[i] = (float)(random >> 8) / 0x1p24F - 0.5F;
    }
    /* Types without an encoder get bytes that make every scale a normal number. */
    if (type <= DT_BF16 || (type >= DT_Q8_0 && type <= DT_Q6_K))
        dt_encode(type, values, stored, PERIOD);
    else
        memset(stored, 0x2B, sizeof stored);

    int64_t bytes = dt_bytes(type, rows * cols), period_bytes = dt_bytes(type, PERIOD);
    char *data = reserve(b, bytes);
    for (int64_t at = 0; at < bytes; at += period_bytes)
        memcpy(data + at, stored, (size_t)MIN(period_bytes, bytes - at));
    return (op_tensor){data, 0, rows, cols, cols, type};
}

void bench_clear(bench *b)
{
    while (b->block_count > 0) {
        b->block_count--;
        be_cpu.release(b->device, b->blocks[b->block_count], b->block_bytes[b->block_count]);
    }
}

void bench_prepare(bench *b, op *o)
{
    gesso_error err;
    int64_t bytes;
    o->may_round = b->may_round;
    demand(be_cpu.query(b->device, o, &bytes, &err), &err);
    if (bytes > 0)
        o->scratch = (op_tensor){reserve(b, bytes), 0, 1, bytes, bytes, DT_I8};
}

double bench_run(const bench *b, const op *o)
{
    gesso_error err;
    double start = bench_clock(b);
    demand(be_cpu.run(b->device, o, NULL, 1, &err), &err);
    return bench_clock(b) - start;
}
