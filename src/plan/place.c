/* Gives spans their offsets, greedily by size (Pisarchyk and Lee, 2020): each takes the lowest gap among
 * those in use with it. */
#include "plan/passes.h"

#include <stdlib.h>

/* To find a span's rivals quickly, each period of this many steps lists the placed spans that start in it,
 * and those that go on in it. */
enum { PERIOD_STEPS = 32 };

typedef struct entry {
    const plan_span *span;
    const struct entry *next;
} entry;

typedef struct placer {
    const entry *(*periods)[2]; /* by whether the spans go on */
    entry *entries;
    size_t entry_count;
    const plan_span **rivals;
    int64_t block_bytes;
} placer;

static int larger_first(const void *left, const void *right)
{
    const plan_span *a = *(const plan_span *const *)left, *b = *(const plan_span *const *)right;
    return a->bytes != b->bytes ? (a->bytes > b->bytes ? -1 : 1) : (a > b) - (a < b);
}

static int lower_first(const void *left, const void *right)
{
    const plan_span *a = *(const plan_span *const *)left, *b = *(const plan_span *const *)right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static void place(placer *p, plan_span *span)
{
    size_t count = 0;
    for (size_t period = span->first / PERIOD_STEPS; period <= span->last / PERIOD_STEPS; period++) {
        /* A rival counts in the period in which the two first meet. */
        bool goes_on = period > span->first / PERIOD_STEPS;
        for (int list = 0; list < 2 - goes_on; list++)
            for (const entry *e = p->periods[period][list]; e; e = e->next)
                if (e->span->first <= span->last && span->first <= e->span->last)
                    p->rivals[count++] = e->span;
        p->entries[p->entry_count] = (entry){span, p->periods[period][goes_on]};
        p->periods[period][goes_on] = &p->entries[p->entry_count++];
    }
    qsort(p->rivals, count, sizeof(const plan_span *), lower_first);
    span->offset = 0;
    for (size_t i = 0; i < count && p->rivals[i]->offset < span->offset + span->bytes; i++)
        span->offset = plan_within_block(MAX(span->offset, p->rivals[i]->offset + p->rivals[i]->bytes),
                                         span->bytes, p->block_bytes);
}

int64_t plan_place(mem_heap *heap, plan_span *spans, size_t count, int64_t block_bytes)
{
    size_t periods = 0, entries = 0;
    for (size_t i = 0; i < count; i++) {
        periods = MAX(periods, spans[i].last / PERIOD_STEPS + 1);
        entries += spans[i].last / PERIOD_STEPS - spans[i].first / PERIOD_STEPS + 1;
    }
    if (count == 0)
        return 0;
    placer p = {mem_alloc(heap, periods, sizeof *p.periods), mem_alloc(heap, entries, sizeof(entry)), 0,
                mem_alloc(heap, count, sizeof(const plan_span *)), block_bytes};
    plan_span **by_size = mem_alloc(heap, count, sizeof(plan_span *));
    int64_t end = -1;
    if (p.periods && p.entries && p.rivals && by_size) {
        for (size_t i = 0; i < count; i++)
            by_size[i] = &spans[i];
        qsort(by_size, count, sizeof(plan_span *), larger_first);
        for (size_t i = 0; i < count; i++) {
            place(&p, by_size[i]);
            end = MAX(end, by_size[i]->offset + by_size[i]->bytes);
        }
    }
    mem_free(p.periods);
    mem_free(p.entries);
    mem_free(p.rivals);
    mem_free(by_size);
    return end;
}
