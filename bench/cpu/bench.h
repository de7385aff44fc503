/* Timing of ops on the CPU back end, and of oneDNN beside them. docs/cpu.md has the method. */
#ifndef GESSO_BENCH_CPU_BENCH_H
#define GESSO_BENCH_CPU_BENCH_H

#include "backends/backend.h"

typedef struct bench {
    be_device *device;
    dtype compute;
    bool may_round;
    int threads;
    const char *filter; /* only cases whose name holds this are run */
    void *blocks[32];   /* the memory of the present case */
    int64_t block_bytes[32];
    int block_count;
} bench;

/* The clock for all figures: CPU time with one thread, which other programs disturb least, else wall time. */
double bench_clock(const bench *b);

/* Random values, kept until bench_clear. */
op_tensor bench_tensor(bench *b, dtype type, int64_t rows, int64_t cols);
void bench_clear(bench *b);

/* Gives an op its scratch. */
void bench_prepare(bench *b, op *o);
double bench_run(const bench *b, const op *o);

/* oneDNN's product for an OP_LINEAR without an epilogue; NULL if it has none for this type and processor. */
typedef struct onednn onednn;
onednn *onednn_create(bench *b, const op *o, bool repack_weight);
double onednn_run(const bench *b, onednn *d);
void onednn_destroy(onednn *d);

#endif
