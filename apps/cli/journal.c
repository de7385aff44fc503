#include "cli/journal.h"

#include "base/file.h"
#include "base/find.h"
#include "cli/output.h"
#include "common/log.h"
#include "request/folder.h"
#include "request/metadata.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char records_name[] = "done";

struct journal {
    char folder[PATH_MAX], records_path[PATH_MAX + sizeof records_name];
    int records;
    uint64_t model_digest, inversions_digest;
    uint64_t digest; /* of the picture that was last looked up */
    int64_t offset;  /* of its record */
    int kept;
    bool told_of_change;
};

/* ---- Digests: 64-bit FNV-1a, which guards against accidents and not against forgers ---- */

static uint64_t add_number(uint64_t digest, int64_t number)
{
    for (int shift = 0; shift < 64; shift += 8)
        digest = util_hash(digest, &(uint8_t){(uint8_t)((uint64_t)number >> shift)}, 1);
    return digest;
}

static uint64_t add_text(uint64_t digest, const char *text)
{
    return util_hash(digest, text, strlen(text) + 1);
}

/* A file is known by its size and time, as make knows it. Renaming keeps both. */
static uint64_t add_file(uint64_t digest, const char *path)
{
    os_info info;
    if (!path || !os_look(path, &info))
        return add_text(digest, "");
    return add_number(add_number(add_number(digest, info.bytes), info.seconds), info.nanoseconds);
}

/* Every file of a folder, in whatever order they are listed. */
static uint64_t add_folder(uint64_t digest, const char *path)
{
    char file[PATH_MAX + NAME_MAX + 1];
    os_folder *folder = path ? os_folder_open(path) : NULL;
    for (const char *name; folder && (name = os_folder_next(folder)) != NULL;)
        if (*name != '.' && snprintf(file, sizeof file, "%s/%s", path, name) > 0)
            digest += add_file(add_text(UTIL_HASH_START, name), file);
    os_folder_close(folder);
    return digest;
}

/* The weight files of a folder and of those below it. */
static uint64_t digest_weights(const char *folder)
{
    char path[PATH_MAX];
    json_t *files = NULL;
    gesso_error ignored; /* the job that needs them reports it */
    uint64_t digest = UTIL_HASH_START;
    (void)folder_list_weights(folder, &files, &ignored);
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name = json_string_at(json_array_get(files, i), "path");
        snprintf(path, sizeof path, "%s/%s", folder, name);
        digest = add_file(add_text(digest, name), find_is_list(folder) ? name : path);
    }
    json_decref(files);
    return digest;
}

static uint64_t add_picture(uint64_t digest, const gesso_image *image)
{
    if (!image)
        return digest;
    const size_t bytes = (size_t)image->width * (size_t)image->height * (size_t)image->channels;
    return util_hash(add_number(digest, image->width), image->pixels, bytes);
}

/* The devices are left out, so that a batch may go on with another. */
static uint64_t digest_model(const app_options *o, const json_t *model)
{
    uint64_t digest = add_text(UTIL_HASH_START, json_string_at(model, "variant"));
    const json_t *part;
    for (size_t i = 0; (part = json_item_at(model, "parts", i)) != NULL; i++)
        digest = add_file(digest, json_string_at(part, "path"));
    digest =
        add_file(digest, o->settings.engine.tiny_previews_only ? NULL : o->settings.engine.tiny_autoencoder);
    digest = add_folder(digest, o->settings.engine.inversions);
    return add_number(add_file(digest, o->settings.request.upscale_model), o->settings.no_metadata);
}

/* The metadata names every setting, and the files add their contents. A random seed is as good as any other.
 */
static gesso_status digest_job(const prepared_job *job, int index, bool in_format_1, uint64_t *digest,
                               gesso_error *err)
{
    gesso_request r = job->request;
    char *text;
    if (in_format_1 && job->unlimited_width) { /* a picture then gave its size, however large */
        r.width = job->unlimited_width;
        r.height = job->unlimited_height;
    }
    const job_settings *s = job->unpicked ? job->unpicked : job->settings;
    if (job->unpicked) { /* the picks follow from the seed */
        r.prompt = s->request.prompt;
        r.negative_prompt = s->request.negative_prompt;
        r.hires_prompt = s->request.hires_prompt;
        r.hires_negative_prompt = s->request.hires_negative_prompt;
        r.lora_count = 0;
    }
    *request_batch_seed(&r) += (uint64_t)index;
    r.seed = s->seed_is_random ? 0 : r.seed;
    r.variation_seed = s->variation_is_random ? 0 : r.variation_seed;
    const gesso_status status =
        in_format_1 ? metadata_format_1(s, &r, &text, err) : metadata_format(s, &r, NULL, &text, err);
    if (status == GESSO_OK)
        *digest = add_number(add_text(*digest, text), job->settings->seed_is_random);
    free(text);
    *digest = add_number(*digest, isnan(r.eta) != 0); /* without a report, the sampler's own reads as 0 */
    for (int i = 0; i < r.lora_count; i++)
        *digest = add_file(*digest, r.loras[i].path);
    for (int i = 0; i < job->tagged.count && !job->unpicked; i++)
        *digest = add_file(*digest, job->tagged.items[i].path);
    if (r.refiner || r.hires_model)
        *digest = add_file(add_file(*digest, r.refiner), r.hires_model);
    for (int i = 0; i < r.reference_count; i++)
        *digest = add_picture(*digest, &r.references[i]);
    for (const gesso_control *c = job->controls; c < job->controls + job->control_count; c++)
        *digest =
            add_picture(add_picture(add_file(add_file(*digest, c->path), r.clip_vision), c->image), c->mask);
    for (int i = 0; i < r.region_count; i++)
        *digest = add_picture(*digest, r.regions[i].mask);
    if (r.reference_count > 0 && job->settings->engine.vision_tower)
        *digest = add_file(*digest, job->settings->engine.vision_tower);
    *digest = add_file(add_picture(add_picture(*digest, r.init_image), r.mask), r.hires_upscaler);
    return status;
}

/* ---- The folder ---- */

static gesso_status refuse(const char *path, gesso_error *err)
{
    return shelter_refuse(path, strerror(errno), err);
}

/* Removes every file but the records. */
static void sweep(const journal *j)
{
    char path[PATH_MAX + NAME_MAX + 1];
    os_folder *folder = os_folder_open(j->folder);
    for (const char *name; folder && (name = os_folder_next(folder)) != NULL;)
        if (strcmp(name, records_name) != 0 && snprintf(path, sizeof path, "%s/%s", j->folder, name) > 0)
            os_remove_file(path);
    os_folder_close(folder);
}

static gesso_status take_folder(journal *j, const app_options *o, gesso_error *err)
{
    char first[PATH_MAX];
    os_info info;
    TRY(output_name(o, 0, first, err));
    const char *name = file_base_name(first);
    errno = ENAMETOOLONG;
    if (snprintf(j->folder, sizeof j->folder, "%.*s.gesso-batch-%016" PRIx64, (int)(name - first), first,
                 add_text(UTIL_HASH_START, file_base_name(o->output))) >= PATH_MAX - NAME_MAX)
        return refuse(first, err);
    snprintf(j->records_path, sizeof j->records_path, "%s/%s", j->folder, records_name);
    TRY(shelter_make_folders(j->records_path, err));
    if (!os_look_at_link(j->folder, &info) ||
        info.kind != OS_FOLDER) /* a link would have another folder swept */
        return err_fail(err, GESSO_IO_ERROR, "'%.1500s' is in the way of the batch's record. Remove it.",
                        j->folder);
    j->records = os_open(j->records_path, OS_UPDATE);
    if (j->records < 0)
        return refuse(j->records_path, err);
    if (!os_lock(j->records)) {
        os_close(j->records);
        return err_fail(err, GESSO_IO_ERROR,
                        "another batch is writing '%.1500s'. Wait for it, or use another -o.", first);
    }
    sweep(j);
    return GESSO_OK;
}

gesso_status journal_open(const app_options *o, const json_t *model, journal **result, gesso_error *err)
{
    journal *j = calloc(1, sizeof *j);
    const gesso_status status = j ? take_folder(j, o, err) : err_no_memory(err);
    *result = status == GESSO_OK ? j : NULL;
    if (status != GESSO_OK) {
        free(j);
        return status;
    }
    j->model_digest = digest_model(o, model);
    j->inversions_digest = digest_weights(settings_for_engine(&o->settings).inversions);
    return GESSO_OK;
}

void journal_close(journal *j, bool finished)
{
    if (!j)
        return;
    sweep(j);
    os_info info;
    const bool is_spent = finished || (os_look_at_open(j->records, &info) && info.bytes == 0);
    if (is_spent)
        os_remove_file(j->records_path);
    os_close(j->records); /* on Windows, the name may last until now */
    if (is_spent)
        os_remove_folder(j->folder);
    free(j);
}

/* ---- Pictures ---- */

/* Whether the record is of this file, or of one under its spare names. The user may have thinned those out.
 */
static bool is_recorded(const journal *j, uint64_t record, const char *path)
{
    enum { WIDEST_GAP = 16 };
    char spare[PATH_MAX];
    for (int number = 0, gap = 0; gap < WIDEST_GAP && shelter_spare_name(path, number, spare); number++) {
        if (record == add_file(j->digest, spare))
            return true;
        gap = shelter_is_taken(spare) ? 0 : gap + 1;
    }
    return false;
}

gesso_status journal_look_up(journal *j, const app_options *o, const prepared_job *job, int index, bool *done,
                             gesso_error *err)
{

    char path[PATH_MAX];
    uint64_t record = 0;
    TRY(output_name(o, index, path, err));
    uint64_t first_digest = add_text(j->model_digest, file_base_name(path));
    j->digest = first_digest + j->inversions_digest;
    TRY(digest_job(job, index, false, &j->digest, err));
    j->offset = ((int64_t)(o->line - 1) * o->settings.request.batch_count + index) * (int64_t)sizeof record;

    const bool recorded =
        os_read_at(j->records, &record, sizeof record, j->offset) == sizeof record && record != 0;
    *done = recorded && is_recorded(j, record, path);
    if (recorded && !*done && metadata_fits_format_1(job->settings, &job->request)) {
        TRY(digest_job(job, index, true, &first_digest, err));
        *done = record == add_file(first_digest, path);
    }
    j->kept += *done;
    if (recorded && !*done && !j->told_of_change && file_exists(path)) {
        log_line(LOG_WARN,
                 "'%s' or its settings changed since the last run. It is made again under a spare name, as "
                 "are any others that changed.",
                 path);
        j->told_of_change = true;
    }
    return GESSO_OK;
}

gesso_status journal_save(journal *j, char path[PATH_MAX], gesso_job *job, const gesso_picture *picture,
                          gesso_error *err)
{
    char waiting[PATH_MAX + NAME_MAX + 1];
    snprintf(waiting, sizeof waiting, "%s/%s", j->folder, file_base_name(path));
    TRY(shelter_write(job, picture, waiting, err));
    const uint64_t record = add_file(j->digest, waiting);
    errno = ENOSPC; /* what a short write means */
    if (os_write_at(j->records, &record, sizeof record, j->offset) != sizeof record)
        return refuse(j->records_path, err);
    TRY(shelter_make_folders(path, err));
    return shelter_place(waiting, SHELTER_NEW_NAME, path, err);
}

int journal_kept(const journal *j)
{
    return j->kept;
}
