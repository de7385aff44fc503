/* A checkpoint: the tensors of a safetensors, GGUF or PyTorch file, or of a set of shards. Opening reads
 * headers only, and proves that every tensor lies inside its file. Every error names the file. */
#ifndef GESSO_WEIGHTS_CHECKPOINT_H
#define GESSO_WEIGHTS_CHECKPOINT_H

#include "base/error.h"
#include "base/memory.h"
#include "weights/dtype.h"

enum { CKPT_MAX_RANK = 8 };

/* The `type_name` of bytes that run from a least to a greatest value, as in Fooocus's patches. */
#define CKPT_RANGED_BYTES "u8_ranged"

typedef struct ckpt ckpt;

typedef struct ckpt_tensor {
    const char *name;
    const char *path; /* of the file that holds it */
    dtype type;
    const char *type_name; /* dt_name, or the file's word for a DT_OTHER */

    /* Outermost first, as in PyTorch. GGUF files may lack or merge outer dimensions. Blocks run through
     * the values in this order, and may cross the ends of rows. */
    int rank;
    int64_t shape[CKPT_MAX_RANK];
    int64_t count, bytes;

    const uint8_t *mapped; /* the stored bytes, at any alignment; NULL if unmapped or strided */

    /* The true values are the stored ones times `scale` (one value, or one for each row), with each run of
     * `rotation_group` columns then passed through ckpt_rotate. NULL and 0 where they do not apply. */
    const struct ckpt_tensor *scale;
    int rotation_group;

    /* Unless NULL, the bytes are codes whose scales lie in other tensors, as in nvfp4. The type is then
     * DT_OTHER, the shape is that of the values, and only ckpt_read_values gives them. */
    const struct ckpt_packing *packing;

    /* Unless NULL, why the values cannot be had, as in "is stored as iq2_xs, which Gesso cannot read". This
     * stops a load only if the tensor is needed. Always set for a DT_OTHER that has no packing. */
    const char *refusal;

    const struct ckpt_file *file;
    int64_t offset_bytes;
    bool is_strided; /* a PyTorch view whose values are not in order; the readers gather them */
    int64_t strides[CKPT_MAX_RANK]; /* then, in values */
} ckpt_tensor;

/* `path` is a file (recognised by its contents), a *.safetensors.index.json, any one of a set of numbered
 * shards, or a folder that holds exactly one of those. */
gesso_status ckpt_open(mem_heap *heap, const char *path, bool map, ckpt **result, gesso_error *err);

/* A folder's files. Of the variants of one file, such as X.safetensors and X.fp16.safetensors, only the best
 * is listed. */
gesso_status ckpt_list_folder(mem_arena *arena, const char *folder, const char ***paths, size_t *count,
                              gesso_error *err);

/* The bytes must outlive the checkpoint. `name` stands for the path. */
gesso_status ckpt_open_memory(mem_heap *heap, const char *name, const uint8_t *data, int64_t bytes,
                              ckpt **result, gesso_error *err);
void ckpt_close(ckpt *c);

const char *ckpt_path(const ckpt *c);   /* as given */
const char *ckpt_format(const ckpt *c); /* "safetensors", "gguf" or "pytorch" */

/* What is kept of a header's metadata, under the same keys in safetensors and GGUF. */
typedef enum ckpt_key {
    CKPT_TITLE,
    CKPT_GGUF_NAME,
    CKPT_ARCHITECTURE,
    CKPT_PREDICTION,
    CKPT_TRAINED_V,
    CKPT_TRAINED_ZERO_SNR,
    CKPT_LLLITE_VERSION,
    CKPT_LLLITE_HIDES_MASKED,
    CKPT_LLLITE_DILATIONS,
    CKPT_KEYS
} ckpt_key;

/* NULL if the file does not say. The text need not be UTF-8. */
const char *ckpt_metadata(const ckpt *c, ckpt_key key);

/* Tensors, sorted by name. They live as long as the checkpoint. */
size_t ckpt_count(const ckpt *c);
const ckpt_tensor *ckpt_at(const ckpt *c, size_t index);
const ckpt_tensor *ckpt_find(const ckpt *c, const char *name);

/* The two readers allocate nothing, and may be called from several threads at once. */
gesso_status ckpt_read(const ckpt_tensor *t, int64_t offset_bytes, int64_t bytes, void *stored,
                       gesso_error *err);

/* True values `first` to `first + count - 1`, scale and rotation applied. Any range will do, except that
 * a rotated tensor is read in whole groups. */
gesso_status ckpt_read_values(const ckpt_tensor *t, int64_t first, int64_t count, float *values,
                              gesso_error *err);

/* Reads the whole tensor, to tell whether it is free of NaN and infinity. */
gesso_status ckpt_is_finite(const ckpt_tensor *t, bool *is_finite, gesso_error *err);

/* The read-only shared mapping of the tensor's whole file; NULL if it is not mapped from one. */
const uint8_t *ckpt_mapping(const ckpt_tensor *t, int64_t *bytes);

/* ConvRot: multiplies `group` values, a power of 4, by a symmetric matrix that is its own inverse. */
void ckpt_rotate(float *values, int group);

#endif
