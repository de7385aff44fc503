/* Finds the quickest tile for large products on this card, by timing a few on the first such op that it
 * meets. The choice is kept on disk. Every tile adds the same terms in the same order, so none changes a
 * picture. */
#include "backends/vulkan/device.h"

#include "base/cache.h"

#include <math.h>
#include <stdio.h>

#define TRIAL_SECONDS 0.01  /* for one timing */
#define WARMING_SECONDS 0.3 /* an idle card is slow to raise its clock */
#define MOST_SECONDS 2.0    /* for one kind of product, compiling aside */
#define LEAST_GAIN 1.03     /* over the maker's usual tile */

enum { ROUNDS = 3, FEWEST_ROWS = 768 /* a multiple of every tile's */ };

typedef struct trial {
    vk_device *device;
    op o;
    vk_tile *tile; /* in the device's tuning */
} trial;

/* ---- The file ---- */

typedef struct record {
    uint64_t version;
    uint8_t choices[TRIAL_KINDS]; /* as in vk_device */
} record;

static void name_file(const vk_device *d, char name[48])
{
    snprintf(name, 48, "vulkan-%04x-%04x.tiles", d->adapter.properties.vendorID,
             d->adapter.properties.deviceID);
}

static vk_tile *tile_of(vk_device *d, int kind)
{
    return &(kind / 2 ? d->tuning.integers : d->tuning.large)[kind % 2];
}

/* The usual tile is the first. */
static int list_tiles(const vk_device *d, int kind, vk_tile tiles[MOST_TRIAL_TILES])
{
    return vk_trial_tiles(&d->adapter, (vk_path)(kind % 2), kind / 2, tiles);
}

static uint64_t version_of(const vk_device *d)
{
    const VkPhysicalDeviceProperties *p = &d->adapter.properties;
    uint64_t hash = util_hash(vk_shaders_version(), &p->driverVersion, sizeof p->driverVersion);
    return util_hash(hash, p->pipelineCacheUUID, VK_UUID_SIZE);
}

void vk_recall_trials(vk_device *d)
{
    char name[48];
    name_file(d, name);
    mem_arena arena = {.heap = d->heap};
    size_t bytes = 0;
    const record *r = be_cache_read(&arena, name, &bytes);
    for (int kind = 0; r && bytes == sizeof *r && r->version == version_of(d) && kind < TRIAL_KINDS; kind++) {
        vk_tile tiles[MOST_TRIAL_TILES];
        if (r->choices[kind] == 0 || r->choices[kind] > list_tiles(d, kind, tiles))
            continue;
        d->trial_choices[kind] = r->choices[kind];
        *tile_of(d, kind) = tiles[r->choices[kind] - 1];
    }
    mem_arena_clear(&arena);
}

static void save(const vk_device *d)
{
    char name[48];
    name_file(d, name);
    record r;
    memset(&r, 0, sizeof r); /* its padding too */
    r.version = version_of(d);
    memcpy(r.choices, d->trial_choices, sizeof r.choices);
    mem_arena arena = {.heap = d->heap};
    be_cache_write(&arena, name, &r, sizeof r);
    mem_arena_clear(&arena);
}

/* ---- Timing ---- */

/* The product alone, without the rounding or expanding before it. */
static gesso_status find_launch(const vk_device *d, const op *o, vk_launches *l, gesso_error *err)
{
    TRY(vk_launches_for(&d->adapter, &d->tuning, o, l, err));
    l->items[0] = l->items[l->count - 1];
    l->count = 1;
    return GESSO_OK;
}

static gesso_status time_passes(const trial *t, int passes, double *seconds, gesso_error *err)
{
    vk_device *d = t->device;
    vk_launches l;
    TRY(find_launch(d, &t->o, &l, err));
    TRY(vk_want_launches(d, &l, err));
    TRY(vk_make_pipelines(d, err));
    vk_drain(d);
    double start = d->clock();
    for (int i = 0; i < passes; i++)
        TRY(vk_dispatch_all(d, &l, 1, err));
    vk_drain(d);
    *seconds = fmax(d->clock() - start, 1e-6) / passes;
    return GESSO_OK;
}

static void set_rows(op *o, int64_t rows)
{
    op_tensor *activations[] = {&o->out, &o->x, &o->times, &o->residual};
    for (size_t i = 0; i < COUNT(activations); i++)
        activations[i]->rows = op_has(activations[i]) ? rows : 0;
}

/* A slow card gets only some of the op's rows. Gives the passes that one timing takes. */
static gesso_status warm_up(trial *t, int *passes, gesso_error *err)
{
    int64_t all_rows = t->o.x.rows, rows = FEWEST_ROWS;
    double seconds = 0, spent = 0;
    for (*passes = 1; spent < WARMING_SECONDS;) {
        set_rows(&t->o, MIN(rows, all_rows));
        TRY(time_passes(t, *passes, &seconds, err));
        spent += seconds * *passes;
        if (seconds < TRIAL_SECONDS && rows < all_rows)
            rows *= 2;
        else
            *passes = (int)MIN(TRIAL_SECONDS / seconds, 1000) + 1;
    }
    return GESSO_OK;
}

/* On all threads at once. */
static gesso_status compile(const trial *t, const vk_tile *tiles, int count, gesso_error *err)
{
    for (int i = 0; i < count; i++) {
        vk_launches l;
        *t->tile = tiles[i];
        TRY(find_launch(t->device, &t->o, &l, err));
        TRY(vk_want_launches(t->device, &l, err));
    }
    return vk_make_pipelines(t->device, err);
}

static gesso_status find_best(trial *t, const vk_tile *tiles, int count, int *best, gesso_error *err)
{
    int passes;
    be_report_trials(&t->device->base, 0, ROUNDS * count);
    TRY(compile(t, tiles, count, err));
    *t->tile = tiles[0];
    TRY(warm_up(t, &passes, err));
    double least = INFINITY, spent = 0;
    for (int i = 0; i < ROUNDS * count && spent < MOST_SECONDS; i++) {
        double seconds;
        be_report_trials(&t->device->base, i, ROUNDS * count);
        *t->tile = tiles[i % count];
        TRY(time_passes(t, passes, &seconds, err));
        spent += seconds * passes;
        seconds *= i % count == 0 ? 1 : LEAST_GAIN;
        if (seconds < least)
            least = seconds, *best = i % count;
    }
    be_report_trials(&t->device->base, ROUNDS * count, ROUNDS * count);
    return GESSO_OK;
}

/* -1 unless it is a large product in f16 or in bytes. */
static int kind_of(const vk_device *d, const op *o)
{
    vk_launches l;
    if (o->kind != OP_LINEAR ||
        2 * (double)o->x.rows * (double)(o->weight.rows * o->weight.cols) < d->tuning.least_trial_flops ||
        find_launch(d, o, &l, NULL) != GESSO_OK || !l.items[0].variant.whole_steps)
        return -1;
    uint32_t shader = l.items[0].variant.shader;
    return shader == SHADER_product_halves ? -1 : (int)(shader - SHADER_product_plain);
}

/* A trial that fails leaves the usual tile. If the device itself has failed, the job soon finds that out. */
void vk_run_trials(vk_device *d, const op *ops, size_t count)
{
    for (const op *o = ops; o < ops + count; o++) {
        int kind = kind_of(d, o), best = 0;
        if (kind < 0 || d->trial_choices[kind] > 0)
            continue;
        vk_tile tiles[MOST_TRIAL_TILES];
        int tile_count = list_tiles(d, kind, tiles);
        trial t = {d, *o, tile_of(d, kind)};
        bool ended =
            find_best(&t, tiles, tile_count, &best, NULL) == GESSO_OK && d->failure.status == GESSO_OK;
        d->pipeline_count = d->made_count;
        best = ended ? best : 0;
        *t.tile = tiles[best];
        d->trial_choices[kind] = (uint8_t)(best + 1);
        if (ended)
            save(d);
    }
}
