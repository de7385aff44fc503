/* A session's life, its runtime, and the stand-in for that. */
#include "comfy/session.h"

#include "base/options.h"
#include "base/system.h"

#include <stdio.h>

static gesso_status take_options(gesso_comfy *comfy, const gesso_comfy_options *options, gesso_error *err)
{
    gesso_comfy_options *o = &comfy->options;
    gesso_engine_options given = {.size = sizeof given}, *e = &comfy->engine;
    if (options && !options_take(o, sizeof *o, options))
        return err_fail(err, GESSO_BAD_ARGUMENT, "the options' `size` is not set to their sizeof");
    if (o->engine)
        TRY(runtime_check_options(o->engine, &given, err));
    *e = given;
    e->size = sizeof *e;
    e->runtime = NULL;
    e->model = e->diffusion_model = e->text_encoder = e->autoencoder = e->tiny_autoencoder = e->clip_l =
        e->clip_g = e->variant = e->tokenizer = e->inversions = e->prediction = e->vision_tower = NULL;
    o->engine = e;
    const char **texts[] = {
        &o->models_folder,       &o->input_folder,       &o->output_folder,   &o->temp_folder, &e->device,
        &e->text_encoder_device, &e->autoencoder_device, &e->upscaler_device, &e->without,     &e->precision,
        &e->weight_type,         &e->device_profile,     &e->type_rules};
    for (size_t i = 0; i < COUNT(texts); i++)
        if (*texts[i] && !(*texts[i] = mem_arena_strndup(&comfy->memory, *texts[i], strlen(*texts[i]))))
            return err_no_memory(err);
    comfy->stock.options = *e;
    return folders_add_usual(comfy, err);
}

gesso_status gesso_comfy_open(const gesso_comfy_options *options, gesso_comfy **comfy, gesso_error *err)
{
    gesso_comfy *opened = *comfy = mem_alloc(&(mem_heap){0}, 1, sizeof *opened);
    if (!opened)
        return err_no_memory(err);
    opened->memory.heap = &opened->heap;
    pthread_mutex_init(&opened->rehearsal_turn, NULL);
    pthread_mutex_init(&opened->stand_in_turn, NULL);
    const gesso_status status = take_options(opened, options, err);
    if (status != GESSO_OK) {
        gesso_comfy_close(opened);
        *comfy = NULL;
    }
    return status;
}

void gesso_comfy_close(gesso_comfy *comfy)
{
    if (!comfy)
        return;
    gesso_comfy_use_runtime(comfy, NULL);
    pthread_mutex_destroy(&comfy->rehearsal_turn);
    pthread_mutex_destroy(&comfy->stand_in_turn);
    mem_arena_clear(&comfy->memory);
    mem_free(comfy);
}

/* ---- The runtime ---- */

/* What the runtime holds itself counts as free, since a job may have it. */
static void note_memory(gesso_comfy *comfy)
{
    gesso_runtime *rt = comfy->stock.runtime;
    if (!rt || rt->card_count == 0)
        return;
    run_device *card = &rt->cards[0]->run;
    const be_info *info = &card->be->info;
    comfy_stand_in seen = {true,
                           .host_bytes = MIN(os_available_bytes(), INT64_MAX / 4) + rt->host.held_bytes};
    if (!info->host_memory) {
        const int64_t free_bytes = card->be->backend->free_bytes(card->be);
        const int64_t usable = MIN(
            MIN(free_bytes, info->total_bytes) + card->held_bytes + info->overhead_bytes, info->total_bytes);
        snprintf(seen.profile, sizeof seen.profile,
                 "{\"backend\": \"%.*s\", \"total_mib\": %lld, \"free_mib\": %lld, \"max_buffer_mib\": %lld, "
                 "\"overhead_mib\": %lld, \"bf16\": %s, \"shared_memory\": %s}",
                 (int)strcspn(info->name, "0123456789"), info->name, (long long)(info->total_bytes / MIB),
                 (long long)(MAX(usable, 0) / MIB), (long long)(info->max_buffer_bytes / MIB),
                 (long long)(info->overhead_bytes / MIB), info->has_bf16 ? "true" : "false",
                 info->gpu_class == BE_DISCRETE ? "false" : "true");
    }
    pthread_mutex_lock(&comfy->stand_in_turn);
    comfy->stand_in = seen;
    pthread_mutex_unlock(&comfy->stand_in_turn);
}

/* The keys of results hold the serial numbers of one runtime's models. */
static void forget_jobs(gesso_comfy *comfy)
{
    for (comfy_saved *entry = comfy->saved; entry < comfy->saved + COUNT(comfy->saved); entry++) {
        json_decref(entry->files);
        entry->files = NULL;
    }
    mem_free(comfy->signatures);
    comfy->signatures = NULL;
    comfy->signature_count = 0;
}

void gesso_comfy_use_runtime(gesso_comfy *comfy, gesso_runtime *runtime)
{
    if (runtime != comfy->stock.runtime) {
        if (runtime)
            runtime->references++;
        forget_jobs(comfy);
        stock_trim(&comfy->stock, 0);
        gesso_runtime_close(comfy->stock.runtime);
        comfy->stock.runtime = runtime;
    }
    note_memory(comfy);
}

gesso_runtime *gesso_comfy_runtime(const gesso_comfy *comfy)
{
    return comfy->stock.runtime;
}

gesso_status session_start(gesso_comfy *comfy, gesso_error *err)
{
    if (!comfy->stock.runtime)
        TRY(gesso_runtime_open(&comfy->engine, &comfy->stock.runtime, err));
    note_memory(comfy);
    return GESSO_OK;
}

static const char *if_on_cpu(const char *device)
{
    return device && strcmp(device, "cpu") == 0 ? device : NULL;
}

gesso_status session_open_stand_in(gesso_comfy *comfy, comfy_stock *stock, bool *knows_memory,
                                   gesso_error *err)
{
    pthread_mutex_lock(&comfy->stand_in_turn);
    const comfy_stand_in seen = comfy->stand_in;
    pthread_mutex_unlock(&comfy->stand_in_turn);
    *knows_memory = seen.is_known;
    *stock = (comfy_stock){.options = comfy->engine};
    gesso_engine_options *o = &stock->options;
    o->threads = 1;
    o->device = *seen.profile ? NULL : "cpu";
    o->text_encoder_device = if_on_cpu(o->text_encoder_device);
    o->autoencoder_device = if_on_cpu(o->autoencoder_device);
    o->upscaler_device = if_on_cpu(o->upscaler_device);
    gesso_engine_options described = *o;
    described.device_profile = seen.profile;
    TRY(gesso_runtime_open(&described, &stock->runtime, err));
    stock->runtime->host.lent_bytes = MAX(seen.host_bytes - os_available_bytes(), 0);
    return GESSO_OK;
}
