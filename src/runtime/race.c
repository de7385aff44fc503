/* Times two devices, for when "auto" cannot tell the quicker one by their kinds. The result is kept on disk,
 * so that one seed goes on giving one picture. */
#include "base/cache.h"
#include "runtime/runtime.h"

#include <math.h>
#include <stdio.h>

#define RACE_SECONDS 0.3 /* for each device, and at least two laps */
#define LEAST_GAIN 1.25  /* that the challenger must show */

enum { ROWS = 1024, WIDTH = 2048 };

/* A lap is two products, as from a file in 16 bits and from a quantised one. */
typedef struct runner {
    be_device *device;
    void *buffer, *staging;
    int64_t bytes;
    op ops[2];
    void *states[2];
} runner;

static op_tensor take(runner *r, dtype type, int64_t rows, int64_t cols)
{
    op_tensor t = {NULL, r->bytes, rows, cols, cols, type};
    r->bytes += ROUND_UP(dt_bytes(type, rows * cols), 256);
    return t;
}

static gesso_status lay_out(runner *r, gesso_error *err)
{
    const be_info *info = &r->device->info;
    dtype compute = info->has_bf16 ? DT_BF16 : info->has_f16 ? DT_F16 : DT_F32;
    op_tensor x = take(r, compute, ROWS, WIDTH), out = take(r, compute, ROWS, WIDTH);
    for (int quantised = 0; quantised < 2; quantised++) {
        op *o = &r->ops[quantised];
        *o = (op){OP_LINEAR, .out = out, .x = x, .may_round = quantised,
                  .in_bytes = quantised && info->has_bytes};
        o->weight = take(r, quantised ? DT_Q4_0 : info->host_memory ? DT_BF16 : compute, WIDTH, WIDTH);
        int64_t scratch_bytes = 0;
        TRY(r->device->backend->query(r->device, o, &scratch_bytes, err));
        o->scratch = take(r, DT_I8, scratch_bytes > 0, scratch_bytes);
    }
    return GESSO_OK;
}

/* Zeros would run quicker than real values do. */
static void fill(const op_tensor *t, uint8_t *block)
{
    float values[WIDTH];
    for (int i = 0; i < WIDTH; i++)
        values[i] = sinf((float)(i * i)) * (t->rows == ROWS ? 1 : 0.05F);
    uint8_t *first = block + t->offset_bytes;
    size_t row_bytes = (size_t)dt_bytes(t->type, WIDTH);
    dt_encode(t->type, values, first, WIDTH);
    for (size_t row = 1; row < (size_t)t->rows; row++)
        memcpy(first + row * row_bytes, first, row_bytes);
}

static gesso_status get_ready(runner *r, gesso_error *err)
{
    be_device *d = r->device;
    const backend *be = d->backend;
    TRY(lay_out(r, err));
    TRY(be->reserve(d, r->bytes, &r->buffer, err));
    if (!d->info.host_memory)
        TRY(be->reserve_staging(d, r->bytes, &r->staging, err));
    for (op *o = r->ops; o < r->ops + COUNT(r->ops); o++) {
        o->out.buffer = o->x.buffer = o->weight.buffer = o->scratch.buffer = r->buffer;
        fill(&o->x, r->staging ? r->staging : r->buffer);
        fill(&o->weight, r->staging ? r->staging : r->buffer);
    }
    if (be->prepare)
        TRY(be->prepare(d, r->ops, COUNT(r->ops), r->states, err));
    return r->staging ? be->transfer(d, BE_TO_DEVICE, r->buffer, 0, r->staging, r->bytes, err) : GESSO_OK;
}

static gesso_status run_lap(const runner *r, gesso_error *err)
{
    const backend *be = r->device->backend;
    for (size_t i = 0; i < COUNT(r->ops); i++)
        TRY(be->run(r->device, &r->ops[i], r->states[i], 1, err));
    if (r->device->info.host_memory)
        return GESSO_OK;
    TRY(be->mark(r->device, 0, err));
    return be->wait(r->device, 0, err);
}

/* The seconds of its best lap; infinite if the device fails. */
static double time_device(const race_entry *e, const be_options *options, double (*clock)(void))
{
    runner r = {0};
    if (e->backend->open(e->index, options, &r.device, NULL) != GESSO_OK)
        return INFINITY;
    gesso_status status = get_ready(&r, NULL);
    double best = INFINITY, start = clock(), now = start;
    for (int lap = 0; status == GESSO_OK && (lap < 2 || now - start < RACE_SECONDS); lap++) {
        double before = now;
        status = run_lap(&r, NULL);
        now = clock();
        best = MIN(best, now - before);
    }
    const backend *be = r.device->backend;
    if (be->discard)
        be->discard(r.device);
    if (r.buffer)
        be->release(r.device, r.buffer, r.bytes);
    if (r.staging)
        be->release_staging(r.device, r.staging);
    be->close(r.device);
    return status == GESSO_OK ? best : INFINITY;
}

static uint64_t hash_entry(uint64_t hash, const race_entry *e)
{
    hash = util_hash(hash, e->info.name, strlen(e->info.name));
    return util_hash(hash, e->info.description, strlen(e->info.description));
}

/* A device that failed, perhaps as it was full, has shown nothing. The usual one then stays. */
static const race_entry *run_race(const race_entry *usual, const race_entry *challenger, mem_heap *heap,
                                  double (*clock)(void))
{
    be_options options = {.heap = heap};
    if (runtime_start_threads(heap, 0, &options.pool, NULL) != GESSO_OK)
        return usual;
    double usual_seconds = time_device(usual, &options, clock);
    bool is_beaten =
        isfinite(usual_seconds) && LEAST_GAIN * time_device(challenger, &options, clock) < usual_seconds;
    pool_destroy(options.pool);
    return is_beaten ? challenger : usual;
}

static bool keep(mem_arena *arena, const char *file, const race_entry *winner)
{
    return be_cache_write(arena, file, winner->info.name, strlen(winner->info.name));
}

bool race_is_won(const race_entry *usual, const race_entry *challenger, double (*clock)(void))
{
    char file[48];
    snprintf(file, sizeof file, "auto-%016llx.txt",
             (unsigned long long)hash_entry(hash_entry(0, usual), challenger));
    mem_heap heap = {0};
    mem_arena arena = {.heap = &heap};
    size_t bytes = 0;
    const char *kept = be_cache_read(&arena, file, &bytes);
    bool is_won =
        kept && bytes == strlen(challenger->info.name) && memcmp(kept, challenger->info.name, bytes) == 0;
    if (!kept && keep(&arena, file, usual)) /* a result that could not be kept might differ from run to run */
        is_won = run_race(usual, challenger, &heap, clock) == challenger && keep(&arena, file, challenger);
    mem_arena_clear(&arena);
    return is_won;
}
