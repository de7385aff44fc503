/* The controls that are open for a model. */
#include "base/file.h"
#include "runtime/model.h"

static void close_control(gesso_runtime *rt, model_control *c)
{
    control_clear(&c->control);
    files_close(rt, c->eye);
    files_close(rt, c->file);
    mem_free(c);
}

void controls_close_idle(gesso_model *m, int kept)
{
    for (model_control **at = &m->controls; *at;) {
        model_control *c = *at;
        if (c->users > 0 || kept-- > 0) {
            at = &c->next;
        } else {
            *at = c->next;
            close_control(m->runtime, c);
        }
    }
}

/* Takes it off the model's list. A file that has changed on disk is another `ckpt`. */
static model_control *take_known(gesso_model *m, const model_control *wanted)
{
    model_control **at = &m->controls;
    while (*at && ((*at)->file != wanted->file || (*at)->eye != wanted->eye))
        at = &(*at)->next;
    model_control *known = *at;
    if (known)
        *at = known->next;
    return known;
}

/* If it is missing, control_open says so. */
static gesso_status open_companion(gesso_model *m, const char *name, model_control *c, gesso_error *err)
{
    mem_arena arena = {.heap = &m->runtime->heap};
    const char *path = file_beside(&arena, ckpt_path(c->file), name);
    gesso_status status = path ? GESSO_OK : err_no_memory(err);
    if (path && file_exists(path))
        status = files_open(m->runtime, path, m->maps_files, &c->eye, err);
    mem_arena_clear(&arena);
    return status;
}

static gesso_status open_files(gesso_model *m, const char *path, const char *eye_path, model_control *c,
                               gesso_error *err)
{
    if (path)
        TRY(files_open(m->runtime, path, m->maps_files, &c->file, err));
    else if (m->parts.control)
        c->file = files_share(m->runtime, m->parts.control);
    if (c->file && control_companion(c->file))
        return open_companion(m, control_companion(c->file), c, err);
    if (c->file && eye_path && control_needs_eye(c->file))
        TRY(files_open(m->runtime, eye_path, m->maps_files, &c->eye, err));
    return GESSO_OK;
}

/* Takes `c`, whose files were opened with this status. */
static gesso_status adopt(gesso_model *m, model_control *c, gesso_status status, model_control **result,
                          gesso_error *err)
{
    gesso_runtime *rt = m->runtime;
    model_control *known = status == GESSO_OK ? take_known(m, c) : NULL;
    if (status == GESSO_OK && !known)
        status = control_open(&rt->heap, &m->networks, c->file, c->eye, &c->control, err);
    if (status != GESSO_OK || known)
        close_control(rt, c);
    if (status != GESSO_OK)
        return status;
    if (known)
        c = known;
    else
        c->serial = ++rt->models_opened;
    c->users++;
    c->next = m->controls;
    *result = m->controls = c;
    controls_close_idle(m, MODEL_MAX_CONTROLS);
    return GESSO_OK;
}

gesso_status controls_open(gesso_model *m, const char *path, const char *eye_path, model_control **result,
                           gesso_error *err)
{
    model_control *c = mem_alloc(&m->runtime->heap, 1, sizeof *c);
    return c ? adopt(m, c, open_files(m, path, eye_path, c, err), result, err) : err_no_memory(err);
}

gesso_status controls_open_eye(gesso_model *m, const char *path, model_control **result, gesso_error *err)
{
    model_control *c = mem_alloc(&m->runtime->heap, 1, sizeof *c);
    return c ? adopt(m, c, files_open(m->runtime, path, m->maps_files, &c->eye, err), result, err)
             : err_no_memory(err);
}
