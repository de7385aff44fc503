/* Runs linear layers as a job's step does, for tests/outliers.
 *
 *     product_probe FILE DEVICE WITHOUT RESULTS
 *
 * FILE holds products.N.x and products.N.weight. They run twice, and RESULTS gets the f32 results of each
 * run. */
#include "graph/builder.h"
#include "runtime/runtime.h"

#include <stdio.h>
#include <stdlib.h>

static gesso_error error;

static void must(gesso_status status)
{
    if (status != GESSO_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

static void ignore_loading(void *user, int64_t bytes)
{
    (void)user, (void)bytes;
}

static const ckpt_tensor *x_of(g_scope s, int index)
{
    return g_tensor(g_in(s, "products.%d", index), "x");
}

static int build(g_scope s)
{
    int count = g_blocks(s, "products");
    for (int i = 0; i < count && x_of(s, i); i++) {
        char layer[32];
        snprintf(layer, sizeof layer, "products.%d", i);
        g_value x = g_input(s, "x", x_of(s, i)->shape[0], x_of(s, i)->shape[1]);
        g_linear(s, layer, x, .into = g_output(s, "y", x.rows, g_outs(s, layer)));
    }
    must(graph_finish(s.g, &error));
    return count;
}

static void run_twice(run_program *p, g_scope s, FILE *results)
{
    static const atomic_int never;
    const run_watch watch = {&never, .on_loaded = ignore_loading};
    int count = build(s);
    run_layout layout;
    bool too_small;
    must(run_plan(p->device, (run_list){&p, 1},
                  (run_budget){run_capacity(p->device), run_host_room(p->device->caps.host, 0)}, &layout,
                  &too_small, &error));
    must(run_reserve(p->device, (run_list){&p, 1}, &layout, &error));
    must(run_load(p->device, (run_list){&p, 1}, &watch, &error));
    for (int i = 0; i < count; i++)
        must(ckpt_read_values(x_of(s, i), 0, x_of(s, i)->count, run_find_port(p, "x", i).values, &error));
    for (int turn = 0; turn < 2; turn++) {
        must(run_start(p, &watch, &error));
        must(run_finish(p, &watch, &error));
        for (int i = 0; i < count; i++) {
            run_port y = run_find_port(p, "y", i);
            fwrite(y.values, sizeof(float), (size_t)(y.rows * y.cols), results);
        }
    }
    run_release(p->device);
}

int main(int argc, char **argv)
{
    FILE *results = argc == 5 ? fopen(argv[4], "wb") : NULL;
    if (!results)
        return EXIT_FAILURE;
    const gesso_engine_options options = {
        .size = sizeof options, .device = argv[2], .without = argv[3], .threads = 1};
    mem_heap heap = {0};
    ckpt *file;
    gesso_runtime *runtime;
    must(ckpt_open(&heap, argv[1], true, &file, &error));
    must(gesso_runtime_open(&options, &runtime, &error));

    run_device *device = &runtime->cards[0]->run;
    run_program p = {
        .graph = {.heap = &heap, .options = runtime_graph_options(device, runtime_precision_of(&options))},
        .device = device};
    run_twice(&p, (g_scope){.g = &p.graph, .src = &(source){.file = file}}, results);
    printf("{\"compute_type\": \"%s\", \"matrices_in_8_bits\": %d, \"matrices_widened\": %d, "
           "\"rounding_retries\": %d}\n",
           dt_name(p.graph.options.compute), p.rounding.rounded_count, p.rounding.widened_count,
           p.rounding.retries);

    run_program_clear(&p);
    gesso_runtime_close(runtime);
    ckpt_close(file);
    return fclose(results) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
