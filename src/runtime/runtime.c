/* A runtime's life, its devices, and room in the host's memory. */
#include "runtime/runtime.h"

#include "sample/args.h"

#include <stdio.h>

static bool copy_text(gesso_runtime *rt, const char *text, const char **copy)
{
    *copy = text ? mem_arena_strndup(&rt->texts, text, strlen(text)) : NULL;
    return !text || *copy;
}

gesso_status runtime_create(const gesso_engine_options *options, const named_backend *backends,
                            long long fail_at, gesso_runtime **result, gesso_error *err)
{
    *result = NULL;
    gesso_engine_options o;
    TRY(runtime_check_options(options, &o, err));
    gesso_runtime *rt = mem_alloc(&(mem_heap){0}, 1, sizeof *rt);
    if (!rt)
        return err_no_memory(err);
    rt->heap.fail_at = fail_at;
    rt->references = 1;
    rt->backends = backends;
    rt->texts.heap = rt->results.heap = &rt->heap;
    rt->host.cap_bytes = o.max_host_bytes;
    rt->results.host = &rt->host;
    rt->options = (gesso_engine_options){
        .threads = o.threads, .max_device_bytes = o.max_device_bytes, .max_buffer_bytes = o.max_buffer_bytes};
    if (!copy_text(rt, o.device, &rt->options.device) || !copy_text(rt, o.without, &rt->options.without) ||
        !copy_text(rt, o.device_profile, &rt->options.device_profile)) {
        gesso_runtime_close(rt);
        return err_no_memory(err);
    }
    *result = rt;
    return GESSO_OK;
}

gesso_status runtime_open(const gesso_engine_options *options, const named_backend *backends,
                          gesso_runtime **runtime, gesso_error *err)
{
    TRY(runtime_create(options, backends, 0, runtime, err));
    gesso_status status = runtime_start(*runtime, err);
    if (status != GESSO_OK) {
        gesso_runtime_close(*runtime);
        *runtime = NULL;
    }
    return status;
}

gesso_status gesso_runtime_open(const gesso_engine_options *options, gesso_runtime **runtime,
                                gesso_error *err)
{
    return runtime_open(options, runtime_backends, runtime, err);
}

void gesso_runtime_close(gesso_runtime *runtime)
{
    if (!runtime || --runtime->references > 0)
        return;
    results_trim(&runtime->results, 0);
    for (size_t i = 0; i < runtime->device_count; i++) {
        run_device_close(&runtime->devices[i].run);
        pthread_mutex_destroy(&runtime->devices[i].turn);
    }
    pool_destroy(runtime->crew);
    pool_destroy(runtime->pool);
    mem_arena_clear(&runtime->texts);
    mem_free(runtime);
}

/* ---- Devices ---- */

static gesso_status add_device(gesso_runtime *rt, device_choice choice, gesso_error *err)
{
    const gesso_engine_options *o = &rt->options;
    if (rt->device_count == RUNTIME_MAX_DEVICES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "a runtime has at most %d devices", RUNTIME_MAX_DEVICES);
    be_device *be;
    be_options wanted = {.heap = &rt->heap, .pool = rt->pool, .without = o->without};
    if (choice.backend == &profile_backend)
        TRY(profile_open(o->device_profile, &wanted, &be, err));
    else
        TRY(choice.backend->open(choice.index, &wanted, &be, err));
    runtime_device *d = &rt->devices[rt->device_count++];
    run_device_init(&d->run, be, &rt->heap, rt->pool,
                    (run_caps){o->max_device_bytes, o->max_buffer_bytes, &rt->host});
    d->run.index = choice.index;
    snprintf(d->run.without, sizeof d->run.without, "%s", o->without ? o->without : "");
    d->choice = choice;
    pthread_mutex_init(&d->turn, NULL);
    return GESSO_OK;
}

/* A profile stands in for every device but the CPU. */
static gesso_status open_device(gesso_runtime *rt, const char *name, runtime_device **result,
                                gesso_error *err)
{
    device_choice choice = {.backend = &profile_backend};
    if (!rt->options.device_profile || strcmp(name, "cpu") == 0)
        TRY(devices_choose(rt->backends, name, &choice, err));
    for (*result = rt->devices; *result < rt->devices + rt->device_count; ++*result)
        if ((*result)->choice.backend == choice.backend && (*result)->choice.index == choice.index)
            return GESSO_OK;
    return add_device(rt, choice, err);
}

static gesso_status open_cards(gesso_runtime *rt, int *count, gesso_error *err)
{
    const char *names = rt->options.device ? rt->options.device : "auto";
    for (args_text list = args_of(names); list.bytes > 0; ++*count) {
        char name[256];
        args_text word = args_cut(&list, "+");
        snprintf(name, sizeof name, "%.*s", (int)MIN(word.bytes, sizeof name - 1), word.start);
        if (*count == RUNTIME_MAX_CARDS)
            return err_fail(err, GESSO_BAD_ARGUMENT, "a job takes at most %d cards", RUNTIME_MAX_CARDS);
        TRY(open_device(rt, name, &rt->cards[*count], err));
        for (int i = 0; i < *count; i++)
            if (rt->cards[i] == rt->cards[*count])
                return err_fail(err, GESSO_BAD_ARGUMENT, "'%.200s' names %s twice", names,
                                rt->cards[i]->run.be->info.name);
    }
    return GESSO_OK;
}

gesso_status runtime_start(gesso_runtime *rt, gesso_error *err)
{
    if (rt->card_count > 0)
        return GESSO_OK;
    int count = 0;
    if (!rt->pool)
        TRY(runtime_start_threads(&rt->heap, rt->options.threads, &rt->pool, err));
    TRY(open_cards(rt, &count, err));
    TRY(pool_create(&rt->heap, count, &rt->crew, err));
    rt->card_count = count;
    return GESSO_OK;
}

gesso_status runtime_find_device(gesso_runtime *rt, const char *name, runtime_device **result,
                                 gesso_error *err)
{
    TRY(runtime_start(rt, err));
    *result = rt->cards[0];
    if (!name || (rt->options.device && strcmp(name, rt->options.device) == 0))
        return GESSO_OK;
    return open_device(rt, name, result, err);
}

/* ---- The host's memory ---- */

int64_t runtime_cached_host_bytes(const gesso_runtime *rt)
{
    int64_t bytes = rt->results.bytes;
    for (size_t i = 0; i < rt->device_count; i++)
        bytes += rt->devices[i].run.held_host_bytes;
    return bytes;
}

bool runtime_make_host_room(gesso_runtime *rt, int64_t bytes)
{
    for (size_t device = 0; run_host_room(&rt->host, run_host_margin(&rt->host) / 2) < bytes;) {
        if (device == rt->device_count)
            return false;
        device += !run_shed_host_memory(&rt->devices[device].run);
    }
    return true;
}
