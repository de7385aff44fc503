#include "kernels/check.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct owner {
    check check;
    mem_heap heap;
    pool *pool;
} owner;

static void print_failure(const char *which, const char *fault, void *user)
{
    (void)user;
    fprintf(stderr, "%s: %s\n", which, fault);
}

check *check_open(const backend *be, const char *without, int threads)
{
    gesso_error err;
    owner *o = calloc(1, sizeof *o);
    if (!o)
        return NULL;
    check *c = &o->check;
    *c = (check){.heap = &o->heap, .on_failure = print_failure};
    be_options options = {.heap = &o->heap};
    if (pool_create(&o->heap, threads, &o->pool, &err) == GESSO_OK &&
        be_ref.open(0, &options, &c->reference, &err) == GESSO_OK) {
        options.pool = o->pool;
        options.without = without;
        if (be->open(0, &options, &c->device, &err) == GESSO_OK)
            return c;
    }
    fprintf(stderr, "%s\n", err.message);
    c->device = NULL;
    check_close(c);
    return NULL;
}

const be_info *check_info(const check *c)
{
    return &c->device->info;
}

int check_close(check *c)
{
    int failures = c->cases > 0 ? c->failures : 1;
    if (c->device)
        c->device->backend->close(c->device);
    if (c->reference)
        be_ref.close(c->reference);
    pool_destroy(((owner *)c)->pool);
    free(c);
    return failures;
}
