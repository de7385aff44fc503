/* Lists of ops with the models' shapes and random operands, timed on a device without the engine. */
#ifndef GESSO_BENCH_CUDA_H
#define GESSO_BENCH_CUDA_H

#include "backends/backend.h"

enum { BENCH_MOST_OPS = 256 };

typedef struct bench {
    be_device *device;
    dtype compute, weights;
    bool in_bytes;
    op ops[BENCH_MOST_OPS];
    const char *names[BENCH_MOST_OPS];
    size_t count;

    void *staging;
    op_tensor owned[4 * BENCH_MOST_OPS];
    size_t owned_count;
} bench;

/* These end the program if the device fails. */

/* Random values between -spread and spread. */
op_tensor bench_tensor(bench *b, dtype type, int64_t rows, int64_t cols, float spread);
void bench_add(bench *b, const char *name, op o);

typedef struct bench_workload {
    const char *name;
    void (*build)(bench *b);
} bench_workload;

/* Ends with a zeroed entry. */
extern const bench_workload bench_workloads[];

#endif
