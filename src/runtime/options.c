/* What gesso_engine_options say of threads, memory and arithmetic. */
#include "runtime/runtime.h"

#include "base/options.h"
#include "base/system.h"
#include "sample/names.h"

#include <stdio.h>

enum { MAX_THREADS = 1024 };

static const char features[] = "bf16,cudnn,sm80,sm90,datacenter,coopmat,coopmat2,cubin,int8,guard,f16sums,"
                               "overlap,tuning,amx,vnni,avx512,avx2,avx,neon";

const char *runtime_precision_name(int index)
{
    static const char *const names[] = {"auto", "f32", "fast"};
    return index < (int)COUNT(names) ? names[index] : NULL;
}

const char *runtime_weight_type_name(int index)
{
    static const dtype types[] = {DT_F32,  DT_F16,  DT_BF16, DT_Q8_0, DT_Q4_0, DT_Q4_1, DT_Q5_0,
                                  DT_Q5_1, DT_Q2_K, DT_Q3_K, DT_Q4_K, DT_Q5_K, DT_Q6_K};
    return index < (int)COUNT(types) ? dt_name(types[index]) : NULL;
}

static gesso_status check_features(const char *without, gesso_error *err)
{
    if (without && strlen(without) >= RUN_MAX_WITHOUT_BYTES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the list of device features is longer than %d bytes",
                        RUN_MAX_WITHOUT_BYTES - 1);
    for (const char *word = without; word && *word;) {
        size_t length = strcspn(word, ",");
        char name[RUN_MAX_WITHOUT_BYTES];
        snprintf(name, sizeof name, "%.*s", (int)length, word);
        if (!be_lacks(features, name))
            return err_fail(err, GESSO_BAD_ARGUMENT, "unknown device feature '%s'. Choose from %s.", name,
                            features);
        word += length + (word[length] == ',');
    }
    return GESSO_OK;
}

gesso_status runtime_check_options(const gesso_engine_options *options, gesso_engine_options *checked,
                                   gesso_error *err)
{
    gesso_engine_options *o = checked;
    *o = (gesso_engine_options){0};
    if (!options_take(o, sizeof *o, options))
        return err_fail(err, GESSO_BAD_ARGUMENT, "the options' `size` is not set to their sizeof");
    o->max_device_bytes = MAX(o->max_device_bytes, INT64_MIN / 2);
    const char **texts[] = {&o->model,
                            &o->diffusion_model,
                            &o->text_encoder,
                            &o->autoencoder,
                            &o->variant,
                            &o->text_encoder_device,
                            &o->autoencoder_device,
                            &o->device,
                            &o->without,
                            &o->precision,
                            &o->weight_type,
                            &o->device_profile,
                            &o->tiny_autoencoder,
                            &o->type_rules,
                            &o->tokenizer,
                            &o->clip_l,
                            &o->clip_g,
                            &o->inversions,
                            &o->prediction,
                            &o->upscaler_device,
                            &o->vision_tower};
    for (size_t i = 0; i < COUNT(texts); i++)
        if (*texts[i] && !**texts[i])
            *texts[i] = NULL;

    if (o->threads < 0 || o->threads > MAX_THREADS)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%d threads: the most is %d", o->threads, MAX_THREADS);
    if (o->max_host_bytes < 0 || (o->max_buffer_bytes != 0 && o->max_buffer_bytes < MIB))
        return err_fail(err, GESSO_BAD_ARGUMENT, "a limit on %s",
                        o->max_host_bytes < 0 ? "host memory cannot be negative"
                                              : "buffers must be at least 1 MiB");
    int index;
    if (o->precision)
        TRY(smp_find_name("precision", runtime_precision_name, o->precision, &index, err));
    if (o->weight_type)
        TRY(smp_find_name("weight type", runtime_weight_type_name, o->weight_type, &index, err));
    return check_features(o->without, err);
}

gesso_status runtime_start_threads(mem_heap *heap, int threads, pool **result, gesso_error *err)
{
    return pool_create(heap, threads ? threads : MIN(os_cores(), MAX_THREADS), result, err);
}

runtime_precision runtime_precision_of(const gesso_engine_options *checked)
{
    const char *name = checked->precision ? checked->precision : "auto";
    dtype type = checked->weight_type ? dt_named(checked->weight_type) : DT_OTHER;
    return (runtime_precision){strcmp(name, "f32") == 0 || type == DT_F32, strcmp(name, "fast") == 0, type};
}

graph_options runtime_graph_options(const run_device *d, runtime_precision precision)
{
    dtype type = precision.weight_type;
    const be_info *info = &d->be->info;
    graph_options options = {.compute = info->has_bf16  ? DT_BF16
                                        : info->has_f16 ? DT_F16
                                                        : DT_F32,
                             .has_bytes = info->has_bytes,
                             .has_low_rank = info->has_low_rank,
                             .retype = !info->host_memory,
                             .piece_bytes = d->piece_bytes};
    if (precision.is_f32) {
        options.compute = DT_F32;
    } else {
        options.rounding = precision.is_fast ? ROUND_ALL : ROUND_QUANTISED;
        if (type == DT_F16 && info->has_f16)
            options.compute = DT_F16;
    }
    if (type > DT_BF16 && type != DT_OTHER)
        options.quantise_to = type;
    return options;
}
