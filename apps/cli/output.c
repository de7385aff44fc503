#include "cli/output.h"

#include "base/file.h"
#include "base/str.h"
#include "base/system.h"
#include "cli/names.h"
#include "common/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* ---- Names ---- */

/* Where the picture format's extension starts; the end of the name if it has none. */
static const char *find_extension(const char *name)
{
    static const char *const known[] = {".png", ".jpg", ".jpeg", ".jpe", ".webp"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < COUNT(known); i++)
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
static void print_name(byte_buffer *out, const app_options *o, const char *pattern, long long number,
                       bool in_batch, int part)
{
    const char *extension = find_extension(pattern);
    const bool counted = has_counter(pattern);
    for (const char *at = pattern; at < extension;) {
        const size_t bytes = counted ? counter_bytes(at) : 0;
        const size_t field_bytes = names_print_field(out, o, at);
        if (field_bytes) {
            at += field_bytes;
        } else if (bytes) {
            buffer_print(out, "%0*lld", (int)strtol(at + 1, NULL, 10), number);
            at += bytes;
        } else {
            buffer_print(out, "%c", *at);
            at += counted && strncmp(at, "%%", 2) == 0 ? 2 : 1;
        }
    }
    if (in_batch && !counted)
        buffer_print(out, "_%lld", number);
    if (part >= 0)
        buffer_print(out, "_%d", part);
    buffer_print(out, "%s", *extension ? extension : ".png");
}

gesso_status output_name(const app_options *o, int index, char name[PATH_MAX], gesso_error *err)
{
    const char *pattern = o->output ? o->output : "output.png";
    const bool is_series = o->settings.request.batch_count > 1 || o->is_of_series;
    const char *last = file_base_name(pattern);
    if (!*last || str_is_listed("., ..", last))
        return shelter_refuse(pattern, "it names a folder. Add a file name.", err);

    byte_buffer out = {.heap = &(mem_heap){0}};
    const long long first = o->first_index > 0 ? o->first_index : 0;
    if (o->line)
        print_name(&out, o, pattern, first + o->line, true, is_series ? index : -1);
    else
        print_name(&out, o, pattern, first + index, (is_series || index > 0) && !names_have_fields(o), -1);
    const size_t bytes = out.bytes;
    char *text = buffer_take_text(&out);
    gesso_status status = text ? GESSO_OK : err_no_memory(err);
    if (status == GESSO_OK && bytes >= PATH_MAX)
        status = shelter_refuse(pattern, strerror(ENAMETOOLONG), err);
    if (status == GESSO_OK)
        memcpy(name, text, bytes + 1);
    free(text);
    return status;
}

/* Scripts for stable-diffusion.cpp read the names that they expect. So does one that edits a picture in
 * place. */
shelter_policy output_policy(const app_options *o, const char *name)
{
    const bool is_plain = o->output && !o->output_is_folder && !has_counter(o->output) &&
                          !names_have_fields(o) && o->settings.request.batch_count == 1 && !o->line &&
                          !o->is_of_series;
    if (is_plain)
        return inputs_have_picture(o, name) ? SHELTER_MOVE_OLD : SHELTER_NONE;
    return o->command == APP_SD_CLI ? SHELTER_MOVE_OLD : SHELTER_NEW_NAME;
}

/* Counts on to a free name, where the number is Gesso's to choose. A name of fields alone has none. */
static gesso_status find_name(const app_options *o, int *index, char name[PATH_MAX], gesso_error *err)
{
    for (;;) {
        TRY(output_name(o, (*index)++, name, err));
        if (o->line || (names_have_fields(o) && !has_counter(o->output)) ||
            output_policy(o, name) != SHELTER_NEW_NAME || !shelter_is_taken(name))
            return GESSO_OK;
    }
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
        folder[file_base_name(folder) - folder] = '\0';
        file_trim_separators(folder);
    } while (folder[os_root_bytes(folder)] && !os_look_at_link(folder, &(os_info){0}) && errno == ENOENT);

    for (const char *name = path + strlen(folder); *(name += strspn(name, OS_SEPARATORS));) {
        const size_t bytes = strcspn(name, OS_SEPARATORS);
        const char *fault = os_name_fault(*folder ? folder : ".", name, bytes);
        if (fault)
            return fault;
        name += bytes;
    }
    if (names_only)
        return NULL;
    os_random(&drawn, sizeof drawn);
    snprintf(probe, sizeof probe, "%s%s.gesso-%08" PRIx32, folder, folder[os_root_bytes(folder)] ? "/" : "",
             drawn);
    const int file = os_open(probe, OS_CREATE);
    if (file < 0)
        return strerror(errno);
    os_close(file);
    os_remove_file(probe);
    return NULL;
}

/* For a batch's first line, unless each has a folder of its own. A kill can leave a probe among the pictures.
 */
static bool was_probed(const app_options *o)
{
    const char *counter = o->output ? strchr(o->output, '%') : NULL;
    return o->line > 1 && (!counter || counter >= file_base_name(o->output));
}

/* Returns NULL, or what is wrong. */
static const char *check_old_file(const app_options *o, output_kind kind, const char *path)
{
    os_info info;
    if (!os_look(path, &info))
        return errno != ENOENT ? strerror(errno) : *file_base_name(path) ? NULL : "it is a folder";
    if (info.kind == OS_FOLDER)
        return "it is a folder";
    if (kind != OUTPUT_REPORT && info.kind != OS_FILE)
        return "it is not a plain file";
    const char *objection = inputs_objection(o, kind, path);
    return objection ? objection : os_is_writable(path) ? NULL : strerror(errno);
}

/* A picture is renamed into place, so its folder must take a new file. A report is written where it is,
 * which lets it be a pipe or /dev/stdout. */
gesso_status output_check_file(const app_options *o, output_kind kind, shelter_policy policy,
                               const char *path, gesso_error *err)
{
    char name[PATH_MAX];
    const char *cause =
        policy == SHELTER_NEW_NAME && shelter_is_taken(path) ? NULL : check_old_file(o, kind, path);
    if (cause)
        return shelter_refuse(path, cause, err);
    if (kind == OUTPUT_REPORT && file_exists(path))
        return GESSO_OK;
    int number = 0;
    do {
        if (!shelter_spare_name(path, number++, name))
            return shelter_refuse(path, strerror(errno), err);
    } while (policy != SHELTER_NONE && shelter_is_taken(name));
    cause = probe_folder(name, was_probed(o));
    return cause ? shelter_refuse(name, cause, err) : GESSO_OK;
}

/* Cuts the last name off a path, and gives "." for none. */
static const char *folder_of(const char *path, char folder[PATH_MAX])
{
    snprintf(folder, PATH_MAX, "%.*s", (int)(file_base_name(path) - path), path);
    file_trim_separators(folder);
    return *folder ? folder : ".";
}

/* Whether two outputs would be one file, though neither it nor its folders need exist yet. */
static bool same_place(const char *a, const char *b)
{
    char folders[2][PATH_MAX], paths[2][PATH_MAX];
    while (b && !file_is_same(a, b)) {
        if (file_exists(a) || strcmp(file_base_name(a), file_base_name(b)) != 0 || !*file_base_name(a))
            return false;
        snprintf(paths[0], PATH_MAX, "%s", folder_of(a, folders[0]));
        snprintf(paths[1], PATH_MAX, "%s", folder_of(b, folders[1]));
        a = paths[0];
        b = paths[1];
    }
    return b != NULL;
}

/* A report that goes where the log does is printed there, so that it cannot empty a file of logs. */
static FILE *standard_stream(const char *path)
{
    FILE *const streams[] = {stdout, stderr};
    os_info named, open;
    for (size_t i = 0; i < COUNT(streams); i++)
        if (os_look(path, &named) && named.kind == OS_FILE && os_look_at_open(fileno(streams[i]), &open) &&
            named.volume == open.volume && named.number == open.number)
            return streams[i];
    return NULL;
}

gesso_status output_preview_name(const app_options *o, char name[PATH_MAX], gesso_error *err)
{
    const char *path = o->preview_path ? o->preview_path : "preview.png";
    const bool as_it_is = *find_extension(path) || !*file_base_name(path);
    if (snprintf(name, PATH_MAX, "%s%s", path, as_it_is ? "" : ".png") >= PATH_MAX)
        return shelter_refuse(path, strerror(ENAMETOOLONG), err);
    if (same_place(name, o->report))
        return shelter_refuse(name, "both the preview and --report name it", err);
    return output_check_file(o, OUTPUT_PREVIEW, SHELTER_NONE, name, err);
}

/* gesso bench keeps its picture only if asked to. */
int output_count(const app_options *o)
{
    return o->command == APP_BENCH && !o->output ? 0 : o->settings.request.batch_count;
}

gesso_status output_check(const app_options *o, gesso_error *err)
{
    for (int i = 0, index = 0; i < output_count(o); i++) {
        char name[PATH_MAX];
        TRY(find_name(o, &index, name, err));
        TRY(output_check_file(o, OUTPUT_PICTURE, output_policy(o, name), name, err));
        if (same_place(name, o->report))
            return shelter_refuse(name, "both -o and --report name it", err);
    }
    return o->report && !standard_stream(o->report)
               ? output_check_file(o, OUTPUT_REPORT, SHELTER_NONE, o->report, err)
               : GESSO_OK;
}

/* ---- Writing ---- */

bool output_has_extension(const char *name)
{
    return *find_extension(name) != '\0';
}

const char *output_format_of(const char *name)
{
    const char *extension = find_extension(name);
    return strncasecmp(extension, ".jp", strlen(".jp")) == 0 ? "jpeg"
           : strcasecmp(extension, ".webp") == 0             ? "webp"
                                                             : "png";
}

void output_warn_of_lost_alpha(const gesso_picture *picture, const char *name)
{
    if (picture->image.channels == 4 && strcmp(output_format_of(name), "jpeg") == 0)
        log_line(LOG_WARN,
                 "JPEG has no transparency, so the picture is laid over white. PNG and WebP keep it.");
}

gesso_status output_choose_numbers(const app_options *o, int *numbers, gesso_error *err)
{
    char name[PATH_MAX];
    for (int i = 0, index = 0; i < output_count(o); i++) {
        TRY(find_name(o, &index, name, err));
        numbers[i] = index - 1;
    }
    return GESSO_OK;
}

gesso_status output_save(const app_options *o, int number, gesso_job *job, const gesso_picture *picture,
                         char name[PATH_MAX], gesso_error *err)
{
    TRY(find_name(o, &number, name, err));
    return shelter_save_picture(job, picture, output_policy(o, name), name, err);
}

gesso_status output_sheet_name(const app_options *o, char name[PATH_MAX], gesso_error *err)
{
    char first[PATH_MAX];
    app_options alone = *o;
    alone.is_of_series = false;
    TRY(output_name(&alone, 0, first, err));
    const char *extension = find_extension(first);
    if (snprintf(name, PATH_MAX, "%.*s_grid%s", (int)(extension - first), first, extension) >= PATH_MAX)
        return shelter_refuse(first, strerror(ENAMETOOLONG), err);
    return output_check_file(o, OUTPUT_PICTURE, SHELTER_NEW_NAME, name, err);
}

bool output_print_json(FILE *stream, const json_t *value, bool indented)
{
    return json_dumpf(value, stream, JSON_INDENT(indented ? 2 : 0) | JSON_REAL_PRECISION(15)) == 0 &&
           fputc('\n', stream) != EOF && fflush(stream) == 0;
}

gesso_status output_save_json(const char *path, const json_t *value, gesso_error *err)
{
    FILE *file = standard_stream(path);
    if (file)
        return output_print_json(file, value, true) ? GESSO_OK : shelter_refuse(path, strerror(errno), err);
    TRY(shelter_make_folders(path, err));
    file = os_stream(path, true);
    if (!file)
        return shelter_refuse(path, strerror(errno), err);
    const bool printed = output_print_json(file, value, true);
    if (fclose(file) == 0 && printed)
        return GESSO_OK;
    const int cause = errno;
    os_info info;
    if (os_look_at_link(path, &info) && info.kind == OS_FILE)
        os_remove_file(path);
    return shelter_refuse(path, strerror(cause), err);
}
