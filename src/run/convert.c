/* Turns a checkpoint's tensors into the weights that ops read, on many threads and without allocating. */
#include "run/internal.h"

enum {
    RUN_VALUES = 4096, /* converted at a time: whole blocks, and whole groups of a rotation */
    TASK_BYTES = 256 << 10,
};

typedef struct conversion {
    const graph_weight *w;
    int64_t first_row, rows, task_rows;
    uint8_t *out;
    atomic_bool failed;
    gesso_error error; /* written by the task that set `failed` */
} conversion;

/* At most RUN_VALUES of the tensor's values, with the weight's change. */
static gesso_status read_values(const graph_weight *w, int64_t first, int64_t count, float *values,
                                gesso_error *err)
{
    float change[RUN_VALUES];
    TRY(ckpt_read_values(w->tensor, first, count, values, err));
    if (!w->change)
        return GESSO_OK;
    TRY(ckpt_read_values(w->change, first, count, change, err));
    for (int64_t i = 0; i < count; i++)
        values[i] += w->change_strength * change[i];
    return GESSO_OK;
}

static gesso_status convert_values(const graph_weight *w, int64_t first, int64_t count, uint8_t *out,
                                   gesso_error *err)
{
    float values[RUN_VALUES];
    for (int64_t done = 0; done < count; done += RUN_VALUES) {
        int64_t length = MIN(RUN_VALUES, count - done);
        TRY(read_values(w, first + done, length, values, err));
        for (int64_t i = 0; w->form == FORM_PLUS_ONE && i < length; i++)
            values[i] += 1;
        dt_encode(w->type, values, out + dt_bytes(w->type, done), length);
    }
    return GESSO_OK;
}

static gesso_status convert_scales(const graph_weight *w, float *out, gesso_error *err)
{
    const ckpt_tensor *scale = w->tensor->scale;
    if (scale->count > 1)
        return ckpt_read_values(scale, w->first_row, w->cols, out, err);
    TRY(ckpt_read_values(scale, 0, 1, out, err));
    for (int64_t i = 1; i < w->cols; i++)
        out[i] = out[0];
    return GESSO_OK;
}

/* One output channel, from (channel, frame, dy, dx) to (dy, dx, channel). Earlier frames meet zeros. */
static gesso_status convert_taps(const graph_weight *w, int64_t row, uint8_t *out, gesso_error *err)
{
    enum { CHANNELS = RUN_VALUES / 27 };
    float stored[RUN_VALUES], tap_values[CHANNELS];
    int64_t in = w->cols / 9, kernel = 9 * w->frames;
    for (int64_t first = 0; first < in; first += CHANNELS) {
        int64_t count = MIN(CHANNELS, in - first);
        TRY(read_values(w, (row * in + first) * kernel, count * kernel, stored, err));
        for (int64_t tap = 0; tap < 9; tap++) {
            for (int64_t c = 0; c < count; c++)
                tap_values[c] = stored[(c + 1) * kernel - 9 + tap];
            dt_encode(w->type, tap_values, out + dt_bytes(w->type, tap * in + first), count);
        }
    }
    return GESSO_OK;
}

/* Each of the file's rows gives one column of these rows. */
static gesso_status convert_transposed(const graph_weight *w, int64_t first, int64_t rows, uint8_t *out,
                                       gesso_error *err)
{
    float values[RUN_VALUES];
    for (int64_t done = 0; done < rows; done += RUN_VALUES) {
        int64_t count = MIN(RUN_VALUES, rows - done);
        for (int64_t col = 0; col < w->cols; col++) {
            TRY(ckpt_read_values(w->tensor, col * (w->tensor->count / w->cols) + first + done, count, values,
                                 err));
            for (int64_t i = 0; i < count; i++)
                dt_encode(w->type, &values[i], out + dt_bytes(w->type, (done + i) * w->cols + col), 1);
        }
    }
    return GESSO_OK;
}

static void convert_rotation(const graph_weight *w, int64_t row, uint8_t *out)
{
    float values[RUN_VALUES] = {0};
    values[row] = 1;
    ckpt_rotate(values, (int)w->cols);
    dt_encode(w->type, values, out, w->cols);
}

static gesso_status convert_rows(const graph_weight *w, int64_t first, int64_t rows, uint8_t *out,
                                 gesso_error *err)
{
    int64_t row_bytes = dt_bytes(w->type, w->cols);
    switch (w->form) {
    case FORM_STORED:
        return ckpt_read(w->tensor, (w->first_row + first) * row_bytes, rows * row_bytes, out, err);
    case FORM_VALUES:
    case FORM_PLUS_ONE: return convert_values(w, (w->first_row + first) * w->cols, rows * w->cols, out, err);
    case FORM_SCALES: return convert_scales(w, (void *)out, err);
    case FORM_TRANSPOSED: return convert_transposed(w, w->first_row + first, rows, out, err);
    case FORM_TAPS:
        for (int64_t i = 0; i < rows; i++)
            TRY(convert_taps(w, w->first_row + first + i, out + i * row_bytes, err));
        break;
    case FORM_ROTATION:
        for (int64_t i = 0; i < rows; i++)
            convert_rotation(w, first + i, out + i * row_bytes);
        break;
    }
    return GESSO_OK;
}

static void convert_task(void *context, int64_t index, int thread)
{
    (void)thread;
    conversion *c = context;
    gesso_error err;
    int64_t done = index * c->task_rows;
    uint8_t *out = c->out + done * dt_bytes(c->w->type, c->w->cols);
    if (convert_rows(c->w, c->first_row + done, MIN(c->task_rows, c->rows - done), out, &err) != GESSO_OK &&
        !atomic_exchange(&c->failed, true))
        c->error = err;
}

typedef struct copying {
    uint8_t *to;
    const uint8_t *from;
    int64_t bytes;
} copying;

static void copy_task(void *context, int64_t index, int thread)
{
    (void)thread;
    const copying *c = context;
    int64_t first = index * TASK_BYTES;
    memcpy(c->to + first, c->from + first, (size_t)MIN(TASK_BYTES, c->bytes - first));
}

void run_copy(pool *threads, void *to, const void *from, int64_t bytes)
{
    pool_run(threads, CEIL_DIV(bytes, TASK_BYTES), copy_task, &(copying){to, from, bytes});
}

gesso_status run_convert(pool *threads, const graph_weight *w, int64_t first_row, int64_t rows, uint8_t *out,
                         gesso_error *err)
{
    conversion c = {.w = w, .first_row = first_row, .rows = rows, .out = out};
    c.task_rows = CEIL_DIV(TASK_BYTES, dt_bytes(w->type, w->cols));
    pool_run(threads, CEIL_DIV(rows, c.task_rows), convert_task, &c);
    if (c.error.status != GESSO_OK && err)
        *err = c.error;
    return c.error.status;
}
