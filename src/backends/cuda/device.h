/* What the parts of the CUDA back end share. device.c and ops.c make the context current for the rest. */
#ifndef GESSO_CUDA_DEVICE_H
#define GESSO_CUDA_DEVICE_H

#include "backends/backend.h"
#include "backends/cuda/kernels/arguments.h"
#include "backends/cuda/libraries.h"

/* A kernel that is _SINGLE has its packed form next, and one that is _F16 its bf16 form. */
typedef enum cuda_kernel {
    CUDA_MAP_SINGLE,
    CUDA_NORM_SINGLE = CUDA_MAP_SINGLE + 2,
    CUDA_ROPE_SINGLE = CUDA_NORM_SINGLE + 2,
    CUDA_GROUP_SUMS_SINGLE = CUDA_ROPE_SINGLE + 2,
    CUDA_GROUP_APPLY_SINGLE = CUDA_GROUP_SUMS_SINGLE + 2,
    CUDA_GROUP_STATS = CUDA_GROUP_APPLY_SINGLE + 2,
    CUDA_EXPAND,
    CUDA_PACK_ROWS,
    CUDA_NORM_TO_BYTES,
    CUDA_PACK_Q4_K,
    CUDA_PRODUCT_BYTES_128,
    CUDA_PRODUCT_BYTES_256,
    CUDA_PRODUCT_HALVES,
    CUDA_MAKE_KEY_TILES,
    CUDA_COMPARE_ATTENTION,
    CUDA_ATTENTION_BYTES,
    CUDA_ATTENTION_BYTES_SHORT,
    CUDA_ATTENTION_GENERAL,
    CUDA_CONV_GENERAL,
    CUDA_GATHER_TAPS,
    CUDA_ATTENTION_F16, /* a pair for each of CUDA_ATTENTION_SHAPES */
    CUDA_ATTENTION_SAMPLE_F16 = CUDA_ATTENTION_F16 + 10,
    CUDA_CONV_F16 = CUDA_ATTENTION_SAMPLE_F16 + 2, /* a pair for each of CUDA_CONV_SHAPES */
    CUDA_CONV_SHORT = CUDA_CONV_F16 + 6,           /* one for each of them */
    CUDA_HOPPER_F16 = CUDA_CONV_SHORT + 3,         /* then bf16 and bytes, for each of CUDA_HOPPER_WIDTHS */
    CUDA_KERNELS = CUDA_HOPPER_F16 + 15,
} cuda_kernel;

typedef struct cuda_function {
    CUfunction function;
    int threads, shared_bytes;
} cuda_function;

typedef struct cuda_recording cuda_recording;
typedef struct cuda_dnn cuda_dnn;

/* What one call of `prepare` made. */
typedef struct cuda_list_states {
    struct cuda_list_states *next;
    mem_arena memory;
    op *ops;
    void **states;
    size_t count;
    cuda_recording *recordings;
} cuda_list_states;

/* NVIDIA's management library, which sees the memory of all programs. */
typedef struct cuda_nvml {
    void *card; /* NULL without the library */
    int (*memory_of)(void *card, unsigned long long total_free_used[3]);
    int (*shut_down)(void);
} cuda_nvml;

enum { CUDA_MOST_CHOICES = 256 };

typedef struct cuda_choice {
    uint64_t kind, tiling;
} cuda_choice;

/* What trials.c has found, as its file holds it. */
typedef struct cuda_trials {
    uint64_t version, count;
    cuda_choice choices[CUDA_MOST_CHOICES];
} cuda_trials;

typedef struct cuda_device {
    be_device base;
    mem_heap *heap;
    cuda_libraries api;

    CUdevice id;
    int multiprocessors;
    int shared_bytes;  /* of each */
    bool as_sm75;      /* runs the kernels that were compiled for sm_75 */
    bool compiles_ptx; /* the driver is older than the toolkit, and cannot load its machine code */
    bool is_hopper, has_dnn, can_pin;
    bool overlaps;      /* our kernels may start before the last has ended, and wait for it themselves */
    bool has_sm90_code; /* which can do that */
    bool is_paged;  /* as on Windows and WSL: memory that does not fit goes to the host's, without an error */
    cuda_nvml nvml; /* only then */

    CUcontext context;
    CUstream stream, upload_stream;
    CUevent marks[BE_MARKS];
    CUmodule module, hopper_module;
    cuda_function kernels[CUDA_KERNELS];
    cublasLtHandle_t blas;
    cuda_dnn *dnn;           /* made on first use */
    cuda_list_states *lists; /* the latest first; new states go into that one */

    cuda_trials trials;
    double least_trial_flops; /* of an op whose tilings are timed */
    double trial_seconds;     /* in this job */
} cuda_device;

/* One op on its way into the queue. */
typedef struct cuda_run {
    cuda_device *device;
    const op *o;
    void *state;
    float headroom;
    int tiling; /* 0 for the usual one; see trials.c */
} cuda_run;

/* ---- device.c ---- */

/* Makes the device's context current on the calling thread. */
gesso_status cuda_enter(const cuda_device *d, gesso_error *err);

/* Enters, and lets both queues run empty. A failure is left for the next call that can report it. */
void cuda_drain(const cuda_device *d);

/* ---- memory.c ---- */

/* Leaves `nvml.card` NULL if it fails. */
void cuda_nvml_open(cuda_device *d);
void cuda_nvml_close(const cuda_device *d);

int64_t cuda_free_bytes(be_device *device);

/* ---- ops.c ---- */

gesso_status cuda_query(const be_device *device, const op *o, int64_t *scratch_bytes, gesso_error *err);
gesso_status cuda_prepare_op(cuda_device *d, const op *o, void **state, gesso_error *err);
gesso_status cuda_run_op(be_device *device, const op *o, void *state, float headroom, gesso_error *err);

/* With the run's own tiling, rather than the one that was chosen for the op. */
gesso_status cuda_run_tiled(const cuda_run *r, gesso_error *err);

/* ---- trials.c ---- */

/* Times the tilings of those prepared ops whose kind is new to this card. */
gesso_status cuda_run_trials(cuda_device *d, const op *ops, size_t count, void **states, gesso_error *err);
int cuda_tiling(const cuda_device *d, const op *o);

/* ---- prepared.c ---- */

gesso_status cuda_prepare(be_device *device, const op *ops, size_t count, void **states, gesso_error *err);
void cuda_discard(be_device *device);

/* Drops all but the latest. The queue must be empty. */
void cuda_keep_lists(cuda_device *d, int kept);

/* ---- launch.c: our own kernels and their arguments ---- */

gesso_status cuda_load_kernels(cuda_device *d, gesso_error *err);
uint64_t cuda_kernels_version(const cuda_device *d);
gesso_status cuda_launch(const cuda_device *d, int kernel, int64_t blocks, void *args, gesso_error *err);

/* With blocks that are smaller than the kernel's bound. */
gesso_status cuda_launch_threads(const cuda_device *d, int kernel, int64_t blocks, int threads, void *args,
                                 gesso_error *err);

/* NULL if the tensor is absent. */
char *cuda_address(const op_tensor *t);

/* Whether every row starts at a multiple of `values`. True for an absent tensor. */
bool cuda_aligned(const op_tensor *t, int values);

/* Whether `out` and all other operands of an epilogue can be moved in packs. */
bool cuda_epilogue_packed(const op *o);

cuda_view cuda_input(const op_tensor *t, float headroom);
cuda_view cuda_output(const op_tensor *t, float headroom);
cuda_vector cuda_vector_of(const op_tensor *t);
cuda_epilogue cuda_epilogue_of(const op *o, float headroom);

/* ---- recording.c: calls of libraries, which allocate, are made once and then repeated without them ---- */

typedef gesso_status (*cuda_work)(cuda_device *d, void *context, gesso_error *err);

/* Notes what `work` puts into the device's stream, without running it. */
gesso_status cuda_record(cuda_device *d, cuda_work work, void *context, cuda_recording **recording,
                         gesso_error *err);
gesso_status cuda_replay(const cuda_device *d, cuda_recording *recording, gesso_error *err);
void cuda_forget_recordings(const cuda_device *d, cuda_recording *first);

/* ---- rows.c ---- */

gesso_status cuda_run_map(const cuda_run *r, gesso_error *err);

/* OP_MAP, with a weight_scale, of a product that holds its values divided by `factor`, whatever its type. */
gesso_status cuda_map_product(const cuda_run *r, float factor, gesso_error *err);

gesso_status cuda_run_norm(const cuda_run *r, gesso_error *err);
gesso_status cuda_run_rope(const cuda_run *r, gesso_error *err);
int64_t cuda_group_stats_scratch(const cuda_device *d, const op *o);
gesso_status cuda_run_group_stats(const cuda_run *r, gesso_error *err);
gesso_status cuda_run_group_apply(const cuda_run *r, gesso_error *err);

/* ---- linear.c and blas.c ---- */

int64_t cuda_linear_scratch(const cuda_device *d, const op *o);
gesso_status cuda_prepare_linear(cuda_device *d, const op *o, void **state, gesso_error *err);
gesso_status cuda_run_linear(const cuda_run *r, gesso_error *err);

/* The op that makes this part of the result. */
op cuda_linear_part(const op *o, int64_t row, int64_t rows, int64_t col, int64_t cols);

/* out = x weight^T + addend + bias, on stored numbers. The last two are optional, and of out's type. */
typedef struct cuda_product {
    op_tensor out, x, weight, addend, bias, workspace;
} cuda_product;

gesso_status cuda_blas_open(cuda_device *d, gesso_error *err);
gesso_status cuda_record_product(cuda_device *d, const cuda_product *p, cuda_recording **recording,
                                 gesso_error *err);

/* ---- products.c ---- */

gesso_status cuda_pack(be_device *device, const op_tensor *weight, gesso_error *err);
bool cuda_takes_8_bits(const be_device *device, const op *o);
int cuda_pack_threads(int64_t cols);
int64_t cuda_bytes_scratch(const op *o);
int cuda_bytes_tilings(const cuda_device *d, const op *o);
gesso_status cuda_run_bytes(const cuda_run *r, gesso_error *err);

/* Whether a product or convolution may sum short runs in f16. */
bool cuda_has_short_sums(const cuda_run *r);

/* Whether cuda_run_halves takes the op, once its weight is aligned f16. */
bool cuda_suits_halves(const cuda_run *r);
gesso_status cuda_run_halves(const cuda_run *r, gesso_error *err);

/* Whether cuda_run_fused takes the op, once its weight is aligned and in the compute type. It rounds the
 * product to that type. */
bool cuda_fuses(const cuda_device *d, const op *o);
gesso_status cuda_run_fused(const cuda_run *r, gesso_error *err);

/* Whether cuda_run_fused takes this convolution too, once its x is upsampled. */
bool cuda_fuses_conv(const cuda_device *d, const op *o);

/* ---- attention.c, attention_bytes.c and dnn.c ---- */

bool cuda_attends_on_tensor_cores(const op *o);
int64_t cuda_attention_scratch(const cuda_device *d, const op *o);
gesso_status cuda_prepare_attention(cuda_device *d, const op *o, void **state, gesso_error *err);
gesso_status cuda_run_attention(const cuda_run *r, gesso_error *err);

/* Whether the two functions after it take the op. `args` are those of the tensor-core kernels. */
bool cuda_attends_in_bytes(const cuda_device *d, const op *o);
int64_t cuda_byte_attention_scratch(const op *o);
gesso_status cuda_run_byte_attention(const cuda_run *r, cuda_attention_args args, gesso_error *err);

/* For a headroom of 1. GESSO_UNSUPPORTED if cuDNN cannot do it within the op's scratch. */
gesso_status cuda_record_attention(cuda_device *d, const op *o, cuda_recording **recording, gesso_error *err);

/* Trimming drops all but the most recently used plans. No recording may be left. */
bool cuda_dnn_is_crowded(const cuda_device *d);
void cuda_dnn_trim(cuda_device *d);
void cuda_dnn_close(cuda_device *d);

/* ---- conv.c ---- */

int64_t cuda_conv_scratch(const cuda_device *d, const op *o);
int cuda_conv_tilings(const cuda_device *d, const op *o);
gesso_status cuda_prepare_conv(cuda_device *d, const op *o, void **state, gesso_error *err);
gesso_status cuda_run_conv(const cuda_run *r, gesso_error *err);

#endif
