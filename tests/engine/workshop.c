#define _POSIX_C_SOURCE 200809L
#include "engine/workshop.h"

#include "engine/mini_model.h"
#include "support/random.h"

#include <stdio.h>
#include <unistd.h>

struct workshop_files workshop_files;

int workshop_write_files(void **state)
{
    (void)state;
    struct workshop_files *f = &workshop_files;
    char folder[] = "/tmp/gesso-workshop-XXXXXX";
    bool written = mkdtemp(folder) != NULL;
    snprintf(f->folder, sizeof f->folder, "%s", folder);
    snprintf(f->lora, sizeof f->lora, "%s/lora.safetensors", folder);
    snprintf(f->picture, sizeof f->picture, "%s/saved.png", folder);
    for (int i = 0; i < WORKSHOP_MODELS; i++) {
        snprintf(f->models[i], sizeof f->models[i], "%s/%d.safetensors", folder, i);
        written = written && mini_model_write(f->models[i], (uint64_t)i + 1);
    }
    return written && mini_lora_write(f->lora, 9) ? 0 : -1;
}

int workshop_remove_files(void **state)
{
    (void)state;
    mem_arena memory = {.heap = &(mem_heap){0}};
    const char **paths;
    size_t count = 0;
    file_list(&memory, workshop_files.folder, &paths, &count, NULL);
    for (size_t i = 0; i < count; i++)
        unlink(paths[i]);
    mem_arena_clear(&memory);
    return rmdir(workshop_files.folder);
}

/* ---- Two fake GPUs, each the one device of a back end of its own ---- */

static workshop *opening;

static int list_gpu(int which, be_info *devices, int capacity, gesso_error *why)
{
    fake_gpu_select(&opening->gpus[which]);
    return be_fake_gpu.list(devices, capacity, why);
}

static gesso_status open_gpu(int which, const be_options *options, be_device **device, gesso_error *err)
{
    fake_gpu_select(&opening->gpus[which]);
    TRY(be_fake_gpu.open(0, options, device, err));
    snprintf((*device)->info.name, sizeof(*device)->info.name, which ? "right" : "left");
    return GESSO_OK;
}

static int list_left(be_info *devices, int capacity, gesso_error *why)
{
    return list_gpu(0, devices, capacity, why);
}

static int list_right(be_info *devices, int capacity, gesso_error *why)
{
    return list_gpu(1, devices, capacity, why);
}

static gesso_status open_left(int index, const be_options *options, be_device **device, gesso_error *err)
{
    return open_gpu(index, options, device, err);
}

static gesso_status open_right(int index, const be_options *options, be_device **device, gesso_error *err)
{
    return open_gpu(index + 1, options, device, err);
}

static const backend left = {.list = list_left, .open = open_left};
static const backend right = {.list = list_right, .open = open_right};
static const named_backend backends[] = {
    {"left", &left, false}, {"right", &right, false}, {"cpu", &be_cpu, false}, {0}};

/* ---- The runtime ---- */

workshop workshop_usual(void)
{
    const fake_gpu gpu = {.inner = &be_cpu, .total_bytes = 64 * MIB, .overhead_bytes = 4 * MIB};
    return (workshop){
        .gpus = {gpu, gpu},
        .options = {
            .size = sizeof(gesso_engine_options), .device = "left", .precision = "f32", .threads = 1}};
}

gesso_status workshop_try_open(workshop *shop, long long fail_at)
{
    gesso_engine_options options = shop->options;
    opening = shop;
    TRY(runtime_create(&options, backends, fail_at, &shop->runtime, &shop->err));
    for (int i = 0; i < WORKSHOP_MODELS; i++) {
        options.model = workshop_files.models[i];
        TRY(gesso_model_open(shop->runtime, &options, &shop->models[i], &shop->err));
    }
    options.model = WORKSHOP_UPSCALER;
    return gesso_model_open_upscaler(shop->runtime, &options, &shop->upscaler, &shop->err);
}

void workshop_open(workshop *shop)
{
    assert_ok(workshop_try_open(shop, 0), shop->err);
}

void workshop_close(workshop *shop)
{
    gesso_runtime *rt = shop->runtime;
    for (int i = 0; i < WORKSHOP_MODELS; i++)
        gesso_model_close(shop->models[i]);
    gesso_model_close(shop->upscaler);
    if (rt) { /* the account is down to what caches hold, and closed files have no weights on a device */
        assert_int_equal(rt->host.held_bytes, runtime_cached_host_bytes(rt));
        for (size_t i = 0; i < rt->device_count; i++)
            assert_int_equal(rt->devices[i].run.slab_count, 0);
    }
    gesso_runtime_close(rt);
    for (int i = 0; i < 2; i++) {
        assert_string_equal(shop->gpus[i].breach, "");
        assert_int_equal(shop->gpus[i].open_devices, 0);
    }
}

gesso_engine *workshop_engine(workshop *shop, int index, gesso_request *request)
{
    gesso_engine_options options = shop->options;
    gesso_engine *engine;
    options.runtime = shop->runtime;
    options.model = workshop_files.models[index];
    assert_ok(gesso_engine_open(&options, &engine, &shop->err), shop->err);
    request->size = sizeof *request;
    gesso_request_defaults(engine, GESSO_DEFAULTS_OFFICIAL, request);
    request->prompt = "a red circle";
    request->width = request->height = 16;
    request->steps = 2;
    request->cfg_scale = 1;
    return engine;
}

/* ---- Workflows ---- */

gesso_value workshop_picture(gesso_workflow *w, int width, int height, int channels, uint64_t seed)
{
    static uint8_t pixels[64 * 64 * 4];
    assert_true(width <= 64 && height <= 64);
    for (int i = 0; i < width * height * channels; i++)
        pixels[i] = (uint8_t)random_between(&seed, 0, 255);
    return gesso_workflow_picture(w, &(gesso_picture){.image = {width, height, channels, pixels}});
}

digest workshop_digest(const gesso_image *image)
{
    digest d = {0};
    digest_add(&d, image->pixels, (size_t)image->width * (size_t)image->height * (size_t)image->channels);
    return d;
}

static gesso_value add_text(gesso_workflow *w, gesso_value reader, const char *text)
{
    return ADD(w, "text", {"model", .value = reader}, {"text", .text = text});
}

/* An inpainted 8 x 8 latent, begun by one model and finished by the other. */
static gesso_value add_first_pass(workshop *shop, gesso_workflow *w, gesso_value second, gesso_value *photo)
{
    gesso_value first = ADD(w, "lora", {"model", .value = gesso_workflow_model(w, shop->models[0])},
                            {"path", .text = workshop_files.lora});
    gesso_value mask = workshop_picture(w, 8, 8, 1, 1);
    *photo = ADD(w, "srgb", {"picture", .value = workshop_picture(w, 20, 12, 4, 2)});
    gesso_value part = ADD(w, "crop", {"picture", .value = *photo}, {"x", .number = -2},
                           {"width", .number = 8}, {"height", .number = 8});
    part = ADD(w, "fill", {"picture", .value = part}, {"mask", .value = mask});
    gesso_value early =
        ADD(w, "during", {"conditioning", .value = add_text(w, first, "a")}, {"steps", .text = "1"});
    early = ADD(w, "region", {"conditioning", .value = early}, {"mask", .value = mask});
    gesso_value both = ADD(w, "combine", {"conditionings", .value = early},
                           {"conditionings", .value = add_text(w, first, "b")});
    gesso_value begun =
        ADD(w, "sample", {"model", .value = first}, {"positive", .value = both},
            {"negative", .value = add_text(w, first, "c")}, {"mask", .value = mask}, {"steps", .number = 2},
            {"latent", .value = ADD(w, "encode", {"model", .value = first}, {"picture", .value = part})},
            {"stop_at", .number = 0.5}, {"preview", .text = "full"});
    return ADD(w, "resume", {"model", .value = second}, {"positive", .value = add_text(w, second, "d")},
               {"latent", .value = begun}, {"cfg_scale", .number = 1});
}

gesso_workflow *workshop_everything(workshop *shop, const char *second_prompt)
{
    gesso_workflow *w;
    if (gesso_workflow_create(shop->runtime, &w, &shop->err) != GESSO_OK)
        return NULL;
    gesso_value second = gesso_workflow_model(w, shop->models[1]), photo;
    gesso_value latent = ADD(w, "resize_latent", {"latent", .value = add_first_pass(shop, w, second, &photo)},
                             {"width", .number = 16}, {"height", .number = 8});
    latent = ADD(w, "sample", {"model", .value = second},
                 {"positive", .value = add_text(w, second, second_prompt)}, {"latent", .value = latent},
                 {"negative", .value = add_text(w, second, "f")}, {"steps", .number = 1},
                 {"cfg_scale", .number = 30}, {"strength", .number = 0.5});
    gesso_value paint = ADD(w, "resize", {"picture", .value = ADD(w, "decode", {"latent", .value = latent})},
                            {"width", .number = 6}, {"height", .number = 4});
    paint = ADD(w, "upscale", {"upscaler", .value = gesso_workflow_model(w, shop->upscaler)},
                {"picture", .value = paint});
    photo = ADD(w, "canny", {"picture", .value = ADD(w, "coarsen", {"picture", .value = photo})});
    gesso_value marks = workshop_picture(w, 20, 12, 1, 3);
    photo = ADD(w, "zoom_in", {"picture", .value = photo}, {"mask", .value = marks}, {"width", .number = 9},
                {"height", .number = 9});
    photo = ADD(w, "zoom_out", {"picture", .value = photo}, {"mask", .value = marks});
    gesso_value whole =
        ADD(w, "paste", {"picture", .value = photo}, {"paint", .value = paint}, {"x", .number = 3});
    ADD(w, "save", {"picture", .value = whole}, {"path", .text = workshop_files.picture});
    gesso_workflow_keep(w, whole);

    gesso_value tiling =
        ADD(w, "seamless", {"model", .value = second}, {"x", .number = 0}, {"y", .number = 0});
    gesso_workflow_keep(w, ADD(w, "empty", {"model", .value = tiling}));
    return w;
}
