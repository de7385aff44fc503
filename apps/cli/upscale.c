/* gesso upscale and -M upscale. */
#include "cli/commands.h"

#include "base/buffer.h"
#include "base/file.h"
#include "cli/output.h"
#include "common/log.h"
#include "common/signals.h"
#include "common/upscale.h"
#include "request/settings.h"

static gesso_status save(const app_options *o, const gesso_picture *picture, gesso_error *err)
{
    char path[PATH_MAX] = "";

    signals_set_writing(true);
    const gesso_status status = output_save(o, 0, NULL, picture, path, err);
    signals_set_writing(false);
    output_warn_of_lost_alpha(picture, path);
    if (o->settings.manners->peer_wording)
        log_line(LOG_INFO, "save result image 0 to '%s' (%s)", path,
                 status == GESSO_OK ? "success" : "failure");
    TRY(status);
    if (o->settings.manners->peer_wording)
        log_line(LOG_INFO, "1/1 images saved");
    else
        log_line(LOG_INFO, "Saved %s", path);
    return GESSO_OK;
}

/* The result keeps the parameters and the colour profile of the picture that it came from. */
static gesso_status enlarge(const app_options *o, gesso_upscaler **upscaler, bool *cannot_go_on,
                            gesso_error *err)
{
    gesso_picture *small = NULL;
    gesso_image *large = NULL;
    TRY(output_check(o, err));
    *cannot_go_on = false;
    TRY(gesso_picture_load(o->settings.init_image, GESSO_COLOURS_OWN, INT64_MAX, &small, err));
    gesso_status status = *upscaler ? GESSO_OK : upscale_open(&o->settings, NULL, upscaler, err);
    if (status == GESSO_OK)
        status = upscale_run(*upscaler, &o->settings, &small->image, &large, err);
    *cannot_go_on =
        !*upscaler || status == GESSO_OK || status == GESSO_CANCELLED || status == GESSO_DEVICE_ERROR;
    if (status == GESSO_OK && large)
        status = save(o,
                      &(gesso_picture){*large, small->profile, small->profile_bytes,
                                       o->settings.no_metadata ? NULL : small->parameters},
                      err);
    gesso_image_free(large);
    gesso_picture_free(small);
    return status;
}

/* Adds a file, or the pictures that are directly in a folder, to a list of paths. */
static gesso_status add_inputs(mem_arena *memory, const char *operand, byte_buffer *list, gesso_error *err)
{
    const char **paths = &operand;
    size_t count = 1;
    const size_t before = list->bytes;
    if (file_kind_of(operand) == FILE_FOLDER)
        TRY(file_list(memory, operand, &paths, &count, err));
    for (size_t i = 0; i < count; i++)
        if (paths == &operand || (output_has_extension(paths[i]) && file_kind_of(paths[i]) == FILE_REGULAR))
            buffer_append(list, (const void *)&paths[i], sizeof *paths);
    if (list->failed)
        return err_no_memory(err);
    return list->bytes > before
               ? GESSO_OK
               : err_fail(err, GESSO_BAD_FILE, "'%.1500s' has no PNG, JPEG or WebP picture", operand);
}

/* A picture that cannot be read, or is too large, does not stop the others. */
static gesso_status enlarge_all(const app_options *given, const char *const *paths, size_t count,
                                gesso_upscaler **upscaler, gesso_error *err)
{
    app_options o = *given;
    size_t failures = 0;
    o.is_of_series = count > 1 || paths[0] != given->settings.init_image;
    o.output = o.output || !o.is_of_series ? o.output : "{name}-upscaled.png";
    for (size_t i = 0; i < count; i++, o.first_index++) {
        bool cannot_go_on = true;
        o.settings.init_image = paths[i];
        const gesso_status status = signals_received() ? err_fail(err, GESSO_CANCELLED, "cancelled")
                                                       : enlarge(&o, upscaler, &cannot_go_on, err);
        if (status != GESSO_OK && (cannot_go_on || count == 1))
            return status;
        if (status != GESSO_OK)
            log_line(LOG_ERROR, "%s%s%s", strstr(err->message, paths[i]) ? "" : paths[i],
                     strstr(err->message, paths[i]) ? "" : ": ", err->message);
        failures += status != GESSO_OK;
    }
    return failures == 0
               ? GESSO_OK
               : err_fail(err, GESSO_BAD_FILE, "%zu of %zu pictures could not be enlarged", failures, count);
}

gesso_status command_upscale(const app_options *o, gesso_error *err)
{
    mem_heap heap = {0};
    mem_arena memory = {.heap = &heap};
    byte_buffer list = {.heap = &heap};
    gesso_upscaler *upscaler = NULL;
    gesso_status status = GESSO_OK;
    for (int i = 0; i < o->operand_count && status == GESSO_OK; i++)
        status = add_inputs(&memory, o->operands[i], &list, err);
    if (status == GESSO_OK) /* sd-cli has no operands, but -i */
        status = enlarge_all(o, list.data ? (const char *const *)list.data : &o->settings.init_image,
                             MAX(list.bytes / sizeof(char *), 1), &upscaler, err);
    upscale_close(upscaler);
    mem_free(list.data);
    mem_arena_clear(&memory);
    return status;
}
