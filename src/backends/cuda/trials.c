/* Finds the quickest tiling for each kind of large op on this card, by timing them all on the first such op
 * that it meets. The choices are kept on disk. Every tiling gives the same bits, so none changes a picture.
 */
#include "backends/cuda/device.h"

#include "base/cache.h"

#include <math.h>
#include <stdio.h>

#define TRIAL_SECONDS 0.002  /* for one timing */
#define WARMING_SECONDS 0.1  /* an idle card is slow to raise its clock */
#define MOST_SECONDS 3.0     /* after this long, no more ops are timed until the next job */
#define LONGEST_SECONDS 0.05 /* an op that takes longer keeps its usual tiling */
#define LEAST_GAIN 1.02      /* over the usual tiling */

enum { ROUNDS = 3, MOST_PASSES = 100 };

static int count_tilings(const cuda_device *d, const op *o)
{
    bool is_linear = o->kind == OP_LINEAR;
    if (!is_linear && o->kind != OP_CONV)
        return 1;
    if (2 * (double)o->out.rows * (double)(o->weight.rows * o->weight.cols) < d->least_trial_flops)
        return 1;
    return is_linear ? cuda_bytes_tilings(d, o) : cuda_conv_tilings(d, o);
}

/* Ops with up to twice the rows are of one kind, so that a new prompt or size seldom needs a trial. */
static uint64_t kind_of(const op *o)
{
    const int64_t traits[] = {o->kind,        ilogb((double)o->out.rows), o->weight.rows,    o->weight.cols,
                              o->conv.stride, op_has(&o->residual),       op_has(&o->times), o->may_round};
    uint64_t kind = 0;
    for (size_t i = 0; i < COUNT(traits); i++)
        kind = kind * 1000003 + (uint64_t)traits[i];
    return kind;
}

static const cuda_choice *find_choice(const cuda_device *d, const op *o)
{
    uint64_t kind = kind_of(o);
    for (uint64_t i = 0; i < d->trials.count; i++)
        if (d->trials.choices[i].kind == kind)
            return &d->trials.choices[i];
    return NULL;
}

int cuda_tiling(const cuda_device *d, const op *o)
{
    int count = count_tilings(d, o);
    const cuda_choice *choice = count > 1 ? find_choice(d, o) : NULL;
    return choice && choice->tiling < (uint64_t)count ? (int)choice->tiling : 0;
}

/* ---- The file ---- */

/* `--without` gives a card other kernels, and so another file. */
static void name_file(const cuda_device *d, char name[48])
{
    const bool features[] = {d->as_sm75, d->is_hopper, d->base.info.has_f16_sums};
    const char *card = d->base.info.description;
    uint64_t hash = util_hash(util_hash(0, card, strcspn(card, ",")), features, sizeof features);
    snprintf(name, 48, "cuda-%016llx.tiles", (unsigned long long)hash);
}

static bool save(const cuda_device *d)
{
    char name[48];
    name_file(d, name);
    mem_arena arena = {.heap = d->heap};
    bool is_saved = be_cache_write(&arena, name, &d->trials, sizeof d->trials);
    mem_arena_clear(&arena);
    return is_saved;
}

static void recall(cuda_device *d)
{
    char name[48];
    name_file(d, name);
    d->trials.version =
        util_hash(cuda_kernels_version(d), &d->api.driver_version, sizeof d->api.driver_version);
    mem_arena arena = {.heap = d->heap};
    size_t bytes = 0;
    const cuda_trials *kept = be_cache_read(&arena, name, &bytes);
    if (kept && bytes == sizeof *kept && kept->version == d->trials.version &&
        kept->count <= CUDA_MOST_CHOICES)
        d->trials = *kept;
    mem_arena_clear(&arena);
}

/* ---- Timing ---- */

static gesso_status time_passes(const cuda_run *r, int passes, double *seconds, gesso_error *err)
{
    double start = os_seconds();
    for (int i = 0; i < passes; i++)
        TRY(cuda_run_tiled(r, err));
    TRY(CUDA_CALL(&r->device->api, err, cuStreamSynchronize, r->device->stream));
    *seconds = fmax(os_seconds() - start, 1e-6) / passes;
    return GESSO_OK;
}

static gesso_status find_best(cuda_run r, double warming_seconds, int *best, gesso_error *err)
{
    double seconds, least = INFINITY, warm = os_seconds() + warming_seconds;
    do {
        TRY(time_passes(&r, 1, &seconds, err));
    } while (os_seconds() < warm);
    int count = count_tilings(r.device, r.o), passes = (int)MIN(TRIAL_SECONDS / seconds + 1, MOST_PASSES);
    int timings = seconds < LONGEST_SECONDS ? ROUNDS * count : 0;
    for (int i = 0; i < timings; i++) {
        r.tiling = i % count;
        TRY(time_passes(&r, passes, &seconds, err));
        seconds *= r.tiling == 0 ? 1 : LEAST_GAIN;
        if (seconds < least)
            least = seconds, *best = r.tiling;
    }
    return GESSO_OK;
}

static bool needs_trial(const cuda_device *d, const op *o)
{
    return d->trials.count < CUDA_MOST_CHOICES && count_tilings(d, o) > 1 && !find_choice(d, o);
}

static int count_needed(const cuda_device *d, const op *ops, size_t count)
{
    int needed = 0;
    for (const op *o = ops; o < ops + count; o++) {
        bool is_new = needs_trial(d, o);
        for (const op *before = o; is_new && before-- > ops;)
            is_new = kind_of(before) != kind_of(o) || !needs_trial(d, before);
        needed += is_new;
    }
    return needed;
}

/* Where the choices cannot be kept, every start would pay for them, so none are made. */
gesso_status cuda_run_trials(cuda_device *d, const op *ops, size_t count, void **states, gesso_error *err)
{
    for (size_t i = 0; i < count && d->trials.version == 0; i++)
        if (count_tilings(d, &ops[i]) > 1)
            recall(d);
    int needed = d->trial_seconds < MOST_SECONDS ? count_needed(d, ops, count) : 0, done = 0;
    if (needed == 0 || !save(d))
        return GESSO_OK;
    for (size_t i = 0; i < count && d->trial_seconds < MOST_SECONDS; i++) {
        if (!needs_trial(d, &ops[i]))
            continue;
        be_report_trials(&d->base, done, needed);
        double start = os_seconds();
        int best = 0;
        TRY(find_best((cuda_run){d, &ops[i], states[i], 1, 0}, done++ == 0 ? WARMING_SECONDS : 0, &best,
                      err));
        d->trials.choices[d->trials.count++] = (cuda_choice){kind_of(&ops[i]), (uint64_t)best};
        d->trial_seconds += os_seconds() - start;
    }
    be_report_trials(&d->base, needed, needed);
    save(d);
    return GESSO_OK;
}
