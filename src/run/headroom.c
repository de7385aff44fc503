/* The headroom with which a network starts on a device, so that one that overflows f16 is not computed twice
 * in every job.
 *
 * Headroom changes the last bits of a result. So the start is decided once, by the network's first run on
 * this machine, and is kept on disk and never changed. That run gives the same bits when it is repeated from
 * its own answer, and so does every later one. Where nothing can be kept, every job starts at 1. */
#include "base/cache.h"
#include "run/internal.h"

#include <stdio.h>

/* A network is known by its size, and by the start of some matrices, which tells fine-tunes apart. */
enum { SAMPLED_ONE_IN = 16, SAMPLE_BYTES = 256 };

/* A LoRA's tensors lie in memory. A file that cannot be read fails the job when its weights are loaded. */
static void read_sample(const ckpt_tensor *t, uint8_t sample[SAMPLE_BYTES])
{
    gesso_error ignored;
    if (t->file)
        ckpt_read(t, 0, MIN(t->bytes, SAMPLE_BYTES), sample, &ignored);
    else if (t->mapped)
        memcpy(sample, t->mapped, (size_t)MIN(t->bytes, SAMPLE_BYTES));
}

/* The tensor of a weight that starts with its first row, or NULL. */
static const ckpt_tensor *tensor_of(const graph_buffer *b)
{
    return b->role == ROLE_WEIGHT && b->weight.first_row == 0 ? b->weight.tensor : NULL;
}

/* The same for any size of picture. 0 for a network that is too small to be worth a file. */
static uint64_t identify(const run_program *p)
{
    const graph_buffer *first = p->graph.buffers, *end = first + p->graph.buffer_count;
    int64_t bytes = 0, matrices = 0;
    for (const graph_buffer *b = first; b < end; b++)
        bytes += tensor_of(b) ? tensor_of(b)->bytes : 0;
    if (bytes < p->device->least_remembered_bytes)
        return 0;

    const char *device = p->device->be->info.name;
    uint64_t hash = util_hash((uint64_t)bytes, device, strlen(device));
    for (const graph_buffer *b = first; b < end; b++) {
        if (!tensor_of(b) || b->weight.is_vector || matrices++ % SAMPLED_ONE_IN != 0)
            continue;
        uint8_t sample[SAMPLE_BYTES] = {0};
        read_sample(tensor_of(b), sample);
        hash = util_hash(hash, sample, sizeof sample);
    }
    return hash | 1;
}

static void name_file(uint64_t key, char name[48])
{
    snprintf(name, 48, "%016llx.headroom", (unsigned long long)key);
}

static bool save(const run_device *d, const run_headroom *h)
{
    char name[48];
    name_file(h->key, name);
    mem_arena arena = {.heap = d->heap};
    bool is_saved = be_cache_write(&arena, name, &h->start, sizeof h->start);
    mem_arena_clear(&arena);
    return is_saved;
}

/* 0 if there is no valid file. */
static float recall(const run_device *d, uint64_t key)
{
    char name[48];
    name_file(key, name);
    mem_arena arena = {.heap = d->heap};
    size_t bytes = 0;
    const float *kept = be_cache_read(&arena, name, &bytes);
    float start = kept && bytes == sizeof *kept ? *kept : 0;
    mem_arena_clear(&arena);
    return start == 1 || start == HEADROOM_STEP || start == MAX_HEADROOM ? start : 0;
}

static run_headroom *find(const run_program *p)
{
    const run_device *d = p->device;
    for (size_t i = 0; i < d->headroom_count; i++)
        if (d->headrooms[i].key == p->headroom_key)
            return &d->headrooms[i];
    return NULL;
}

gesso_status run_recall_headroom(run_program *p, gesso_error *err)
{
    run_device *d = p->device;
    p->headroom_key = p->graph.options.compute == DT_F16 && !p->unneeded ? identify(p) : 0;
    if (p->headroom_key == 0 || find(p))
        return GESSO_OK;
    run_headroom h = {p->headroom_key, recall(d, p->headroom_key), false};
    if (h.start == 0 && !save(d, &h)) /* which shows whether the decision could be kept */
        return GESSO_OK;
    run_headroom *all =
        mem_grow(d->heap, d->headrooms, &d->headroom_capacity, d->headroom_count + 1, sizeof h);
    if (!all)
        return err_no_memory(err);
    d->headrooms = all;
    all[d->headroom_count++] = h;
    return GESSO_OK;
}

float run_least_headroom(const run_program *p)
{
    const run_headroom *h = find(p);
    return h ? MAX(h->start, 1) : 1;
}

void run_note_headroom(const run_program *p)
{
    run_headroom *h = find(p);
    if (h && h->start == 0)
        h->start = p->headroom, h->is_new = true;
}

void run_keep_headrooms(run_device *d)
{
    for (size_t i = 0; i < d->headroom_count; i++)
        if (d->headrooms[i].is_new && recall(d, d->headrooms[i].key) == 0)
            save(d, &d->headrooms[i]);
    d->headroom_count = 0;
}
