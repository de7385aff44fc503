#include "cli/output.h"

#include "common/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static gesso_status refuse(const char *path, const char *cause, gesso_error *err)
{
    return app_fail(err, GESSO_IO_ERROR, "cannot write '%.1500s': %s", path, cause);
}

/* ---- Names ---- */

/* Where the picture format's extension starts; the end of the name if it has none. */
static const char *find_extension(const char *name)
{
    static const char *const known[] = {".png", ".jpg", ".jpeg", ".jpe", ".webp"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < APP_COUNT(known); i++)
        if (strcasecmp(dot, known[i]) == 0)
            return dot;
    return name + strlen(name);
}

/* The length of a "%d" or "%0Nd" at `at`, or 0. "%20d" stays text, as in "my%20dog.png". */
static size_t counter_bytes(const char *at)
{
    if (*at != '%')
        return 0;
    const size_t digits = at[1] == '0' ? strspn(at + 1, "0123456789") : 0;
    return digits <= 3 && at[1 + digits] == 'd' ? digits + 2 : 0;
}

static bool has_counter(const char *pattern)
{
    for (const char *at = pattern; *at; at += strncmp(at, "%%", 2) == 0 ? 2 : 1)
        if (counter_bytes(at))
            return true;
    return false;
}

/* The pattern is never used as a printf format. `part` is a second number, unless it is negative. */
static void print_name(app_text *out, const char *pattern, long long number, bool in_batch, int part)
{
    const char *extension = find_extension(pattern);
    const bool counted = has_counter(pattern);
    for (const char *at = pattern; at < extension;) {
        const size_t bytes = counted ? counter_bytes(at) : 0;
        if (bytes) {
            text_print(out, "%0*lld", (int)strtol(at + 1, NULL, 10), number);
            at += bytes;
        } else {
            text_print(out, "%c", *at);
            at += counted && strncmp(at, "%%", 2) == 0 ? 2 : 1;
        }
    }
    if (in_batch && !counted)
        text_print(out, "_%lld", number);
    if (part >= 0)
        text_print(out, "_%d", part);
    text_print(out, "%s", *extension ? extension : ".png");
}

gesso_status output_name(const app_options *o, int index, char name[PATH_MAX], gesso_error *err)
{
    const char *pattern = o->output ? o->output : "output.png";
    const char *last = app_base_name(pattern);
    if (!*last || app_is_listed("., ..", last))
        return refuse(pattern, "it names a folder. Add a file name.", err);

    app_text out = {0};
    const long long first = o->first_index > 0 ? o->first_index : 0;
    if (o->line)
        print_name(&out, pattern, first + o->line, true, o->batch_count > 1 ? index : -1);
    else
        print_name(&out, pattern, first + index, o->batch_count > 1, -1);
    const size_t bytes = out.bytes;
    char *text = text_take(&out);
    gesso_status status = text ? GESSO_OK : app_no_memory(err);
    if (status == GESSO_OK && bytes >= PATH_MAX)
        status = refuse(pattern, strerror(ENAMETOOLONG), err);
    if (status == GESSO_OK)
        memcpy(name, text, bytes + 1);
    free(text);
    return status;
}

/* ---- Checks ---- */

/* Tries to create a file in the deepest folder of `path` that exists: access() says yes to root where the
 * file system says no. Missing folders are not made and removed, since another run may be about to use them.
 * Returns NULL, or what is wrong. */
static const char *probe_folder(const char *path, bool names_only)
{
    char folder[PATH_MAX], probe[PATH_MAX + 32];
    uint32_t drawn = 0;
    if (snprintf(folder, sizeof folder, "%s", path) >= PATH_MAX)
        return strerror(ENAMETOOLONG);
    do {
        folder[app_base_name(folder) - folder] = '\0';
        app_trim_separators(folder);
    } while (folder[sys_root_bytes(folder)] && !sys_look_at_link(folder, &(sys_info){0}) && errno == ENOENT);

    for (const char *name = path + strlen(folder); *(name += strspn(name, SYS_SEPARATORS));) {
        const size_t bytes = strcspn(name, SYS_SEPARATORS);
        const char *fault = sys_name_fault(*folder ? folder : ".", name, bytes);
        if (fault)
            return fault;
        name += bytes;
    }
    if (names_only)
        return NULL;
    sys_random(&drawn, sizeof drawn);
    snprintf(probe, sizeof probe, "%s%s.gesso-%08" PRIx32, folder, folder[sys_root_bytes(folder)] ? "/" : "",
             drawn);
    const int file = sys_open(probe, SYS_CREATE);
    if (file < 0)
        return strerror(errno);
    sys_close(file);
    sys_remove_file(probe);
    return NULL;
}

/* For a batch's first line, unless each has a folder of its own. A kill can leave a probe among the pictures.
 */
static bool was_probed(const app_options *o)
{
    const char *counter = o->output ? strchr(o->output, '%') : NULL;
    return o->line > 1 && (!counter || counter >= app_base_name(o->output));
}

/* A picture is renamed into place, so its folder must take a new file. A report is written where it is,
 * which lets it be a pipe or /dev/stdout. */
static gesso_status check_path(const app_options *o, const char *path, bool in_place, gesso_error *err)
{
    sys_info info;
    const bool exists = sys_look(path, &info);
    if (!exists && errno != ENOENT)
        return refuse(path, strerror(errno), err);
    if (exists ? info.kind == SYS_FOLDER : !*app_base_name(path))
        return refuse(path, "it is a folder", err);
    if (exists && !in_place && info.kind != SYS_FILE)
        return refuse(path, "it is not a plain file", err);
    if (exists && (app_same_file(path, o->model) || app_same_file(path, o->diffusion_model) ||
                   app_same_file(path, o->text_encoder) || app_same_file(path, o->autoencoder) ||
                   app_same_file(path, o->clip_l) || app_same_file(path, o->clip_g) ||
                   app_same_file(path, o->vision_tower) || app_same_file(path, o->tiny_autoencoder) ||
                   app_same_file(path, o->upscale_model)))
        return refuse(path, "it is one of the model's files", err);
    if (exists && !sys_is_writable(path))
        return refuse(path, strerror(errno), err);
    const char *cause = exists && in_place ? NULL : probe_folder(path, was_probed(o));
    return cause ? refuse(path, cause, err) : GESSO_OK;
}

gesso_status output_check_file(const app_options *o, const char *path, gesso_error *err)
{
    return check_path(o, path, false, err);
}

gesso_status output_preview_name(const app_options *o, char name[PATH_MAX], gesso_error *err)
{
    const char *path = o->preview_path ? o->preview_path : "preview.png";
    const bool as_it_is = *find_extension(path) || !*app_base_name(path);
    if (snprintf(name, PATH_MAX, "%s%s", path, as_it_is ? "" : ".png") >= PATH_MAX)
        return refuse(path, strerror(ENAMETOOLONG), err);
    bool is_input =
        app_same_file(name, o->init_image) || app_same_file(name, o->mask) || app_same_file(name, o->from);
    for (int i = 0; i < o->references.count; i++)
        is_input |= app_same_file(name, o->references.paths[i]);
    return is_input
               ? refuse(name, "the preview would replace one of the job's pictures. Use --preview-path.", err)
               : check_path(o, name, false, err);
}

/* gesso bench keeps its picture only if asked to. */
int output_count(const app_options *o)
{
    return o->command == APP_BENCH && !o->output ? 0 : o->batch_count;
}

gesso_status output_check(const app_options *o, gesso_error *err)
{
    for (int i = 0; i < output_count(o); i++) {
        char name[PATH_MAX];
        APP_TRY(output_name(o, i, name, err));
        APP_TRY(check_path(o, name, false, err));
        if (app_same_file(name, o->report))
            return refuse(name, "both -o and --report name it", err);
    }
    return o->report ? check_path(o, o->report, true, err) : GESSO_OK;
}

/* ---- Writing ---- */

gesso_status output_make_folders(const char *path, gesso_error *err)
{
    char folder[PATH_MAX];
    return app_make_parents(path, folder) ? GESSO_OK : refuse(path, strerror(errno), err);
}

gesso_status output_save_picture(const char *path, const gesso_image *image, const char *parameters,
                                 gesso_error *err)
{
    APP_TRY(output_make_folders(path, err));
    return gesso_image_save(image, path, parameters, err);
}

bool output_print_json(FILE *stream, const json_t *value, bool indented)
{
    return json_dumpf(value, stream, JSON_INDENT(indented ? 2 : 0) | JSON_REAL_PRECISION(15)) == 0 &&
           fputc('\n', stream) != EOF && fflush(stream) == 0;
}

gesso_status output_save_json(const char *path, const json_t *value, gesso_error *err)
{
    APP_TRY(output_make_folders(path, err));
    FILE *file = sys_stream(path, true);
    if (!file)
        return refuse(path, strerror(errno), err);
    const bool printed = output_print_json(file, value, true);
    if (fclose(file) == 0 && printed)
        return GESSO_OK;
    const int cause = errno;
    sys_info info;
    if (sys_look_at_link(path, &info) && info.kind == SYS_FILE)
        sys_remove_file(path);
    return refuse(path, strerror(cause), err);
}
