#include "common/shelter.h"

#include "base/file.h"
#include "base/system.h"

#include "common/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char *find_extension(const char *name)
{
    const char *dot = strrchr(file_base_name(name), '.');
    return dot ? dot : name + strlen(name);
}

gesso_status shelter_make_folders(const char *path, gesso_error *err)
{
    char folder[PATH_MAX];
    return file_make_parents(path, folder) ? GESSO_OK : shelter_refuse(path, strerror(errno), err);
}

bool shelter_spare_name(const char *name, int number, char spare[PATH_MAX])
{
    const char *extension = find_extension(name);
    errno = ENAMETOOLONG;
    return (number ? snprintf(spare, PATH_MAX, "%.*s.%d%s", (int)(extension - name), name, number, extension)
                   : snprintf(spare, PATH_MAX, "%s", name)) < PATH_MAX;
}

bool shelter_is_taken(const char *name)
{
    return os_look_at_link(name, &(os_info){0});
}

gesso_status shelter_waiting_name(const char *name, char waiting[PATH_MAX], gesso_error *err)
{
    uint64_t drawn;
    if (!os_random(&drawn, sizeof drawn))
        return shelter_refuse(name, strerror(errno), err);
    if (snprintf(waiting, PATH_MAX, "%.*s.gesso-%016" PRIx64 "%s", (int)(file_base_name(name) - name), name,
                 drawn, find_extension(name)) >= PATH_MAX)
        return shelter_refuse(name, strerror(ENAMETOOLONG), err);
    return GESSO_OK;
}

/* Gives `file` the first free spare name of `name`, from this number on. */
static bool move_to_spare(const char *file, const char *name, int number, char spare[PATH_MAX])
{
    while (shelter_spare_name(name, number++, spare)) {
        if (os_rename_if_free(file, spare))
            return true;
        if (errno != EEXIST)
            break;
    }
    return false;
}

gesso_status shelter_move_old(const char *name, gesso_error *err)
{
    char spare[PATH_MAX];
    if (!move_to_spare(name, name, 1, spare))
        return errno == ENOENT ? GESSO_OK : shelter_refuse(name, strerror(errno), err);
    log_line(LOG_INFO, "the older '%s' is now '%s'", name, spare);
    return GESSO_OK;
}

static gesso_status place(const char *waiting, shelter_policy policy, char name[PATH_MAX], gesso_error *err)
{
    char spare[PATH_MAX];
    if (policy == SHELTER_NONE)
        return os_rename(waiting, name) ? GESSO_OK : shelter_refuse(name, strerror(errno), err);
    if (policy == SHELTER_NEW_NAME) {
        if (!move_to_spare(waiting, name, 0, spare))
            return shelter_refuse(name, strerror(errno), err);
        memcpy(name, spare, strlen(spare) + 1);
        return GESSO_OK;
    }
    while (!os_rename_if_free(waiting, name))
        TRY(errno == EEXIST ? shelter_move_old(name, err) : shelter_refuse(name, strerror(errno), err));
    return GESSO_OK;
}

gesso_status shelter_place(const char *waiting, shelter_policy policy, char name[PATH_MAX], gesso_error *err)
{
    const gesso_status status = place(waiting, policy, name, err);
    if (status != GESSO_OK)
        os_remove_file(waiting);
    return status;
}

gesso_status shelter_write(gesso_job *job, const gesso_picture *picture, const char *path, gesso_error *err)
{
    return job ? gesso_job_save(job, path, picture->parameters, err) : gesso_picture_save(picture, path, err);
}

gesso_status shelter_save_bytes(const void *data, size_t bytes, shelter_policy policy, char name[PATH_MAX],
                                gesso_error *err)
{
    char waiting[PATH_MAX];
    TRY(shelter_make_folders(name, err));
    if (policy == SHELTER_NONE)
        return file_replace(name, data, (int64_t)bytes, err);
    TRY(shelter_waiting_name(name, waiting, err));
    if (file_replace(waiting, data, (int64_t)bytes, err) != GESSO_OK)
        return err_blame(err, "'%.400s' is not saved", name);
    return shelter_place(waiting, policy, name, err);
}

gesso_status shelter_save_picture(gesso_job *job, const gesso_picture *picture, shelter_policy policy,
                                  char name[PATH_MAX], gesso_error *err)
{
    char waiting[PATH_MAX];
    TRY(shelter_make_folders(name, err));
    if (policy == SHELTER_NONE) /* which keeps a file's links and permissions */
        return shelter_write(job, picture, name, err);
    TRY(shelter_waiting_name(name, waiting, err));
    if (shelter_write(job, picture, waiting, err) != GESSO_OK)
        return err_blame(err, "'%.400s' is not saved", name);
    return shelter_place(waiting, policy, name, err);
}
