#include <dnnl.h>
#include <omp.h>
#include <stdlib.h>

#include "bench.h"

struct onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t product;
    dnnl_exec_arg_t arguments[3];
};

static void demand(dnnl_status_t status)
{
    if (status != dnnl_success)
        abort();
}

static dnnl_memory_desc_t describe(int64_t rows, int64_t cols, dtype type, dnnl_format_tag_t order)
{
    dnnl_memory_desc_t result;
    dnnl_dims_t dims = {rows, cols};
    demand(dnnl_memory_desc_init_by_tag(&result, 2, dims, type == DT_F32 ? dnnl_f32 : dnnl_bf16, order));
    return result;
}

/* The values do not matter to the time, so a weight in oneDNN's own layout is just more random values. */
onednn *onednn_create(bench *b, const op *o, bool repack_weight)
{
    onednn *d = calloc(1, sizeof *d);
    if (!d)
        abort();
    omp_set_num_threads(b->threads);
    demand(dnnl_engine_create(&d->engine, dnnl_cpu, 0));
    demand(dnnl_stream_create(&d->stream, d->engine, dnnl_stream_default_flags));

    dnnl_memory_desc_t x = describe(o->x.rows, o->x.cols, b->compute, dnnl_ab);
    dnnl_memory_desc_t out = describe(o->out.rows, o->out.cols, b->compute, dnnl_ab);
    dnnl_memory_desc_t weight =
        describe(o->x.cols, o->out.cols, b->compute, repack_weight ? dnnl_format_tag_any : dnnl_ba);
    dnnl_matmul_desc_t product;
    demand(dnnl_matmul_desc_init(&product, &x, &weight, NULL, &out));
    if (dnnl_primitive_desc_create(&d->description, &product, NULL, d->engine, NULL) != dnnl_success) {
        onednn_destroy(d);
        return NULL;
    }
    demand(dnnl_primitive_create(&d->product, d->description));

    weight = *dnnl_primitive_desc_query_md(d->description, dnnl_query_weights_md, 0);
    int64_t values = (int64_t)dnnl_memory_desc_get_size(&weight) / dt_block_bytes(b->compute);
    void *weight_data = bench_tensor(b, b->compute, 1, values).buffer;
    d->arguments[0].arg = DNNL_ARG_SRC;
    d->arguments[1].arg = DNNL_ARG_WEIGHTS;
    d->arguments[2].arg = DNNL_ARG_DST;
    demand(dnnl_memory_create(&d->arguments[0].memory, &x, d->engine, o->x.buffer));
    demand(dnnl_memory_create(&d->arguments[1].memory, &weight, d->engine, weight_data));
    demand(dnnl_memory_create(&d->arguments[2].memory, &out, d->engine, o->out.buffer));
    return d;
}

double onednn_run(const bench *b, onednn *d)
{
    double start = bench_clock(b);
    demand(dnnl_primitive_execute(d->product, d->stream, (int)COUNT(d->arguments), d->arguments));
    demand(dnnl_stream_wait(d->stream));
    return bench_clock(b) - start;
}

void onednn_destroy(onednn *d)
{
    if (!d)
        return;
    for (size_t i = 0; i < COUNT(d->arguments); i++)
        dnnl_memory_destroy(d->arguments[i].memory);
    dnnl_primitive_destroy(d->product);
    dnnl_primitive_desc_destroy(d->description);
    dnnl_stream_destroy(d->stream);
    dnnl_engine_destroy(d->engine);
    free(d);
}
