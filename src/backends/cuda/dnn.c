/* Fused attention through cuDNN's backend API. Plans are kept from job to job. */
#include "backends/cuda/device.h"

/* The values of cudnn_graph.h, version 9, under its names without CUDNN_. */
enum { DATA_FLOAT = 0, DATA_HALF = 2, DATA_BFLOAT16 = 9, HEUR_MODE_A = 3 };
enum {
    TYPE_HANDLE = 0,
    TYPE_DATA_TYPE = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INT64 = 3,
    TYPE_VOID_PTR = 6,
    TYPE_HEUR_MODE = 8,
    TYPE_BACKEND_DESCRIPTOR = 15,
};
enum {
    BACKEND_ENGINECFG_DESCRIPTOR = 3,
    BACKEND_ENGINEHEUR_DESCRIPTOR = 4,
    BACKEND_EXECUTION_PLAN_DESCRIPTOR = 5,
    BACKEND_OPERATIONGRAPH_DESCRIPTOR = 15,
    BACKEND_VARIANT_PACK_DESCRIPTOR = 16,
    BACKEND_TENSOR_DESCRIPTOR = 17,
    BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR = 41,
};
enum {
    ATTR_ENGINEHEUR_MODE = 200,
    ATTR_ENGINEHEUR_OPERATION_GRAPH = 201,
    ATTR_ENGINEHEUR_RESULTS = 202,
    ATTR_EXECUTION_PLAN_HANDLE = 400,
    ATTR_EXECUTION_PLAN_ENGINE_CONFIG = 401,
    ATTR_EXECUTION_PLAN_WORKSPACE_SIZE = 402,
    ATTR_OPERATIONGRAPH_HANDLE = 800,
    ATTR_OPERATIONGRAPH_OPS = 801,
    ATTR_TENSOR_BYTE_ALIGNMENT = 900,
    ATTR_TENSOR_DATA_TYPE = 901,
    ATTR_TENSOR_DIMENSIONS = 902,
    ATTR_TENSOR_STRIDES = 903,
    ATTR_TENSOR_UNIQUE_ID = 906,
    ATTR_TENSOR_IS_BY_VALUE = 908,
    ATTR_VARIANT_PACK_UNIQUE_IDS = 1000,
    ATTR_VARIANT_PACK_DATA_POINTERS = 1001,
    ATTR_VARIANT_PACK_WORKSPACE = 1003,
    ATTR_OPERATION_SDPA_FWD_QDESC = 2800,
    ATTR_OPERATION_SDPA_FWD_KDESC = 2801,
    ATTR_OPERATION_SDPA_FWD_VDESC = 2802,
    ATTR_OPERATION_SDPA_FWD_ODESC = 2803,
    ATTR_OPERATION_SDPA_FWD_SCALEDESC = 2805,
};

enum { QUERIES, KEYS, VALUES, OUT, SCALE, TENSORS };
enum { ENGINES_TRIED = 4, PLANS_KEPT = 16 };

/* All that a plan depends on. Dimensions are [batch, head, token, channel]. */
typedef struct layout {
    int64_t type, dims[TENSORS][4], strides[TENSORS][4];
} layout;

typedef struct plan {
    struct plan *next;
    layout layout;
    void *chosen; /* NULL if cuDNN declined */
    void *descriptors[TENSORS + 3 + 2 * ENGINES_TRIED];
    int descriptor_count;
} plan;

struct cuda_dnn {
    void *handle;
    plan *plans; /* the most recently used first */
};

typedef struct attribute {
    int name, type, count;
    const void *values;
} attribute;

/* A finished descriptor, or NULL. The attributes end with a zeroed one. */
static void *describe(const cuda_libraries *api, int kind, const attribute *attributes)
{
    void *descriptor = NULL;
    if (api->cudnnBackendCreateDescriptor(kind, &descriptor) != 0)
        return NULL;
    int status = 0;
    for (const attribute *a = attributes; a->values && status == 0; a++)
        status = api->cudnnBackendSetAttribute(descriptor, a->name, a->type, a->count, a->values);
    if (status == 0 && api->cudnnBackendFinalize(descriptor) == 0)
        return descriptor;
    api->cudnnBackendDestroyDescriptor(descriptor);
    return NULL;
}

static void *keep(plan *p, void *descriptor)
{
    if (descriptor)
        p->descriptors[p->descriptor_count++] = descriptor;
    return descriptor;
}

static layout layout_of(const op *o)
{
    const op_tensor *tensors[] = {
        [QUERIES] = &o->x, [KEYS] = &o->keys, [VALUES] = &o->values, [OUT] = &o->out};
    layout l = {
        o->x.type == DT_F16 ? DATA_HALF : DATA_BFLOAT16, {[SCALE] = {1, 1, 1, 1}}, {[SCALE] = {1, 1, 1, 1}}};
    for (size_t i = 0; i < COUNT(tensors); i++) {
        const op_tensor *t = tensors[i];
        int64_t tokens = t->rows / o->batches;
        memcpy(l.dims[i], (int64_t[]){o->batches, t->cols / o->head_dim, tokens, o->head_dim},
               sizeof l.dims[i]);
        memcpy(l.strides[i], (int64_t[]){tokens * t->stride, o->head_dim, t->stride, 1}, sizeof l.strides[i]);
    }
    return l;
}

static void *describe_graph(const cuda_device *d, plan *p)
{
    static const int roles[] = {ATTR_OPERATION_SDPA_FWD_QDESC, ATTR_OPERATION_SDPA_FWD_KDESC,
                                ATTR_OPERATION_SDPA_FWD_VDESC, ATTR_OPERATION_SDPA_FWD_ODESC,
                                ATTR_OPERATION_SDPA_FWD_SCALEDESC};
    void *tensors[TENSORS];
    attribute operands[TENSORS + 1] = {0};
    for (int64_t id = 0; id < TENSORS; id++) {
        bool by_value = id == SCALE;
        int type = by_value ? DATA_FLOAT : (int)p->layout.type;
        int64_t alignment = by_value ? 4 : 16;
        attribute tensor[] = {{ATTR_TENSOR_UNIQUE_ID, TYPE_INT64, 1, &id},
                              {ATTR_TENSOR_DATA_TYPE, TYPE_DATA_TYPE, 1, &type},
                              {ATTR_TENSOR_BYTE_ALIGNMENT, TYPE_INT64, 1, &alignment},
                              {ATTR_TENSOR_DIMENSIONS, TYPE_INT64, 4, p->layout.dims[id]},
                              {ATTR_TENSOR_STRIDES, TYPE_INT64, 4, p->layout.strides[id]},
                              {ATTR_TENSOR_IS_BY_VALUE, TYPE_BOOLEAN, 1, &by_value},
                              {0}};
        tensors[id] = keep(p, describe(&d->api, BACKEND_TENSOR_DESCRIPTOR, tensor));
        if (!tensors[id])
            return NULL;
        operands[id] = (attribute){roles[id], TYPE_BACKEND_DESCRIPTOR, 1, &tensors[id]};
    }
    void *operation = keep(p, describe(&d->api, BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR, operands));
    attribute graph[] = {{ATTR_OPERATIONGRAPH_HANDLE, TYPE_HANDLE, 1, &d->dnn->handle},
                         {ATTR_OPERATIONGRAPH_OPS, TYPE_BACKEND_DESCRIPTOR, 1, &operation},
                         {0}};
    return operation ? keep(p, describe(&d->api, BACKEND_OPERATIONGRAPH_DESCRIPTOR, graph)) : NULL;
}

/* Fills `engines`, best first, and returns how many there are. */
static int64_t rank_engines(const cuda_libraries *api, plan *p, void *graph, void **engines)
{
    int mode = HEUR_MODE_A;
    attribute question[] = {{ATTR_ENGINEHEUR_OPERATION_GRAPH, TYPE_BACKEND_DESCRIPTOR, 1, &graph},
                            {ATTR_ENGINEHEUR_MODE, TYPE_HEUR_MODE, 1, &mode},
                            {0}};
    void *heuristic = keep(p, describe(api, BACKEND_ENGINEHEUR_DESCRIPTOR, question));
    for (int i = 0; i < ENGINES_TRIED; i++) {
        if (!heuristic || api->cudnnBackendCreateDescriptor(BACKEND_ENGINECFG_DESCRIPTOR, &engines[i]) != 0)
            return 0;
        keep(p, engines[i]);
    }
    int64_t count = 0;
    int status = api->cudnnBackendGetAttribute(heuristic, ATTR_ENGINEHEUR_RESULTS, TYPE_BACKEND_DESCRIPTOR,
                                               ENGINES_TRIED, &count, engines);
    return status == 0 ? MIN(count, ENGINES_TRIED) : 0;
}

static void *choose(const cuda_device *d, plan *p, int64_t workspace_bytes)
{
    void *engines[ENGINES_TRIED], *graph = describe_graph(d, p);
    int64_t count = graph ? rank_engines(&d->api, p, graph, engines) : 0;
    for (int64_t i = 0; i < count; i++) {
        attribute wanted[] = {{ATTR_EXECUTION_PLAN_HANDLE, TYPE_HANDLE, 1, &d->dnn->handle},
                              {ATTR_EXECUTION_PLAN_ENGINE_CONFIG, TYPE_BACKEND_DESCRIPTOR, 1, &engines[i]},
                              {0}};
        void *built = keep(p, describe(&d->api, BACKEND_EXECUTION_PLAN_DESCRIPTOR, wanted));
        int64_t bytes = 0, got = 0;
        if (built &&
            d->api.cudnnBackendGetAttribute(built, ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, TYPE_INT64, 1, &got,
                                            &bytes) == 0 &&
            bytes <= workspace_bytes)
            return built;
    }
    return NULL;
}

static plan *find_plan(cuda_device *d, const op *o)
{
    layout wanted = layout_of(o);
    plan **link = &d->dnn->plans;
    while (*link && memcmp(&(*link)->layout, &wanted, sizeof wanted) != 0)
        link = &(*link)->next;
    plan *p = *link;
    if (p) {
        *link = p->next;
    } else {
        p = mem_alloc(d->heap, 1, sizeof *p);
        if (!p)
            return NULL;
        p->layout = wanted;
        p->chosen = choose(d, p, o->scratch.cols);
    }
    p->next = d->dnn->plans;
    d->dnn->plans = p;
    return p;
}

static gesso_status open_dnn(cuda_device *d, gesso_error *err)
{
    if (d->dnn)
        return GESSO_OK;
    d->dnn = mem_alloc(d->heap, 1, sizeof *d->dnn);
    if (!d->dnn)
        return err_no_memory(err);
    if (d->api.cudnnCreate(&d->dnn->handle) == 0 && d->api.cudnnSetStream(d->dnn->handle, d->stream) == 0)
        return GESSO_OK;
    cuda_dnn_close(d);
    return err_fail(err, GESSO_UNSUPPORTED, "cuDNN did not start");
}

/* For the plan that was found last. */
static gesso_status execute(cuda_device *d, void *context, gesso_error *err)
{
    const op *o = *(const op **)context;
    float scale = o->score_scale;
    int64_t ids[TENSORS] = {QUERIES, KEYS, VALUES, OUT, SCALE};
    void *data[TENSORS] = {cuda_address(&o->x), cuda_address(&o->keys), cuda_address(&o->values),
                           cuda_address(&o->out), &scale};
    void *workspace = cuda_address(&o->scratch);
    attribute operands[] = {{ATTR_VARIANT_PACK_UNIQUE_IDS, TYPE_INT64, TENSORS, ids},
                            {ATTR_VARIANT_PACK_DATA_POINTERS, TYPE_VOID_PTR, TENSORS, data},
                            {ATTR_VARIANT_PACK_WORKSPACE, TYPE_VOID_PTR, 1, &workspace},
                            {0}};
    void *pack = describe(&d->api, BACKEND_VARIANT_PACK_DESCRIPTOR, operands);
    if (!pack)
        return err_fail(err, GESSO_UNSUPPORTED, "cuDNN refused the operands");
    int status = d->api.cudnnBackendExecute(d->dnn->handle, d->dnn->plans->chosen, pack);
    d->api.cudnnBackendDestroyDescriptor(pack);
    return status == 0 ? GESSO_OK : err_fail(err, GESSO_UNSUPPORTED, "cuDNN error %d", status);
}

gesso_status cuda_record_attention(cuda_device *d, const op *o, cuda_recording **recording, gesso_error *err)
{
    TRY(open_dnn(d, err));
    const plan *p = find_plan(d, o);
    if (!p)
        return err_no_memory(err);
    if (!p->chosen)
        return err_fail(err, GESSO_UNSUPPORTED, "cuDNN has no kernel for this attention");
    return cuda_record(d, execute, &o, recording, err);
}

/* A refusal is never kept: its cause may have been a passing lack of memory. */
static void drop_plans(cuda_device *d, int kept)
{
    for (plan **link = &d->dnn->plans; *link;) {
        plan *p = *link;
        if (p->chosen && kept-- > 0) {
            link = &p->next;
            continue;
        }
        *link = p->next;
        while (p->descriptor_count > 0)
            d->api.cudnnBackendDestroyDescriptor(p->descriptors[--p->descriptor_count]);
        mem_free(p);
    }
}

bool cuda_dnn_is_crowded(const cuda_device *d)
{
    int count = 0;
    for (const plan *p = d->dnn ? d->dnn->plans : NULL; p; p = p->next)
        if (!p->chosen || ++count > PLANS_KEPT)
            return true;
    return false;
}

void cuda_dnn_trim(cuda_device *d)
{
    drop_plans(d, PLANS_KEPT);
}

void cuda_dnn_close(cuda_device *d)
{
    if (!d->dnn)
        return;
    drop_plans(d, 0);
    if (d->dnn->handle)
        d->api.cudnnDestroy(d->dnn->handle);
    mem_free(d->dnn);
    d->dnn = NULL;
}
