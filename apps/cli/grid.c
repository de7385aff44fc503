/* --grid: a picture for each combination of some options' values, and a sheet of them all. The first axis
 * gives the columns, and the others the rows. */
#include "cli/commands.h"

#include "base/file.h"
#include "cli/axes.h"
#include "cli/output.h"
#include "cli/session.h"
#include "cli/sheet.h"
#include "common/log.h"
#include "common/signals.h"
#include "download/pull.h"
#include "request/recipe.h"

#include <string.h>

typedef struct cell {
    app_options options;
    int engine; /* cells that have the same share their model and devices */
    const char *label;
} cell;

typedef struct grid {
    const app_options *options;
    mem_heap heap;
    mem_arena memory;
    axis axes[SETTINGS_MOST_REFERENCES];
    int axis_count;
    cell *cells; /* row by row */
    int count, engine_count;

    session session;
    int open_engine; /* the session's; or -1 */
    int present, made, failures;
    sheet sheet;
    char sheet_name[PATH_MAX];
    json_t *images;
} grid;

/* ---- The cells ---- */

static int value_index(const grid *g, int index, const axis *a)
{
    for (const axis *before = g->axes; before < a; before++)
        index /= before->count;
    return index % a->count;
}

/* A cell's values on some of the axes. NULL if memory runs out. */
static const char *label_of(grid *g, int index, int first_axis, int end_axis, const char *separator)
{
    const char *label = "";
    for (const axis *a = &g->axes[first_axis]; label && a < &g->axes[end_axis]; a++) {
        const option *row = a->use.row;
        const char *value = a->values[value_index(g, index, a)];
        if (row && (option_names_files(row) || row->kind == OPTION_MODEL) && *file_base_name(value))
            value = file_base_name(value);
        label = str_format(&g->memory, "%s%s%s%s%s", label, *label ? separator : "", row ? a->name : "",
                           row ? ": " : "", *value ? value : "(none)");
    }
    return label;
}

static gesso_status read_axes(grid *g, gesso_error *err)
{
    const settings_list *given = &g->options->axes;
    int count = 1;
    for (; g->axis_count < given->count; g->axis_count++) {
        axis *a = &g->axes[g->axis_count];
        if (axis_parse(g->options, given->items[g->axis_count], &g->memory, a, err) != GESSO_OK)
            return err_blame(err, "--grid %.100s", given->items[g->axis_count]);
        for (const axis *before = g->axes; a->use.row && before < a; before++)
            if (before->use.row && before->use.row->field == a->use.row->field)
                return err_fail(err, GESSO_BAD_ARGUMENT, "--grid: two axes set %s", a->flag);
        count *= a->count;
        if (count > AXES_MOST_CELLS)
            return err_fail(err, GESSO_BAD_ARGUMENT, "--grid: a grid has at most %d cells", AXES_MOST_CELLS);
        g->engine_count *= a->is_of_engine ? a->count : 1;
    }
    g->cells = mem_arena_alloc(&g->memory, (size_t)count, sizeof *g->cells);
    g->count = g->cells ? count : 0;
    g->sheet = (sheet){
        .columns = g->axes[0].count, .rows = count / g->axes[0].count, .has_row_labels = g->axis_count > 1};
    return g->cells ? GESSO_OK : err_no_memory(err);
}

/* The axes count as flags would, and "replace" acts on the prompts that come of them. */
static gesso_status describe_cell(grid *g, int index, gesso_error *err)
{
    cell *c = &g->cells[index];
    job_settings *s = &c->options.settings;
    c->options = *g->options;
    settings_derive(s, &g->options->settings);
    c->options.is_of_series = true;
    c->options.first_index = MAX(c->options.first_index, 0) + index;
    for (const axis *a = g->axes; a < g->axes + g->axis_count; a++) {
        c->engine = a->is_of_engine ? c->engine * a->count + value_index(g, index, a) : c->engine;
        if (a->use.row)
            TRY(axis_set(a, value_index(g, index, a), s, err));
    }
    if (s->from)
        TRY(recipe_apply(s, err));
    for (const axis *a = g->axes; a < g->axes + g->axis_count; a++)
        if (!a->use.row)
            TRY(axis_set(a, value_index(g, index, a), s, err));
    settings_settle(s);
    if (!s->request.prompt && !s->from)
        return err_fail(err, GESSO_BAD_ARGUMENT, "no prompt is given. Use -p TEXT.");
    if (!s->engine.model && !s->engine.diffusion_model && !s->from)
        return err_fail(err, GESSO_BAD_ARGUMENT, "no model is named");
    TRY(settings_choose_devices(s, err));
    return settings_find_model(s, pull_offer, err);
}

/* ---- Planning and painting ---- */

static void close_session(grid *g)
{
    if (g->session.result)
        json_array_extend(g->images, json_object_get(g->session.result, "images"));
    session_close(&g->session);
    g->session = (session){0};
    g->open_engine = -1;
}

static void on_saved(session *s, const gesso_image *image)
{
    grid *g = s->user;
    sheet_put(&g->sheet, g->present % g->sheet.columns, g->present / g->sheet.columns, image);
    g->made++;
}

static gesso_status plan_cell(grid *g, cell *c, prepared_job *job, gesso_error *err)
{
    gesso_job *planned;
    TRY(output_check(&c->options, err));
    TRY(prepared_describe(job, g->session.engine, g->session.model, err));
    job->request.output_format = output_format_of(c->options.output ? c->options.output : "");
    TRY(gesso_job_create(g->session.engine, &job->request, &planned, err));
    g->sheet.widest = MAX(g->sheet.widest, gesso_job_picture(planned)->image.width);
    g->sheet.tallest = MAX(g->sheet.tallest, gesso_job_picture(planned)->image.height);
    gesso_job_destroy(planned);
    if (c != g->cells)
        return GESSO_OK;
    app_options first = c->options;
    first.named = &job->request;
    return output_sheet_name(&first, g->sheet_name, err);
}

/* A cell whose settings give no usable picture is a result too, and the others go on. */
static gesso_status paint_cell(grid *g, cell *c, prepared_job *job, gesso_error *err)
{
    g->session.on_saved = on_saved;
    g->session.user = g;
    log_line(LOG_INFO, "Cell %d of %d: %s", g->made + g->failures + 1, g->count, c->label);
    const gesso_status status = session_run(&g->session, &c->options, job, err);
    if (status != GESSO_BAD_RESULT)
        return status;
    log_line(LOG_ERROR, "%s: %s", c->label, err->message);
    sheet_write(&g->sheet, g->present % g->sheet.columns, g->present / g->sheet.columns, "failed");
    g->failures++;
    return GESSO_OK;
}

typedef gesso_status cell_use(grid *g, cell *c, prepared_job *job, gesso_error *err);

static gesso_status use_cell(grid *g, cell_use *use, cell *c, gesso_error *err)
{
    if (signals_received())
        return err_fail(err, GESSO_CANCELLED, "cancelled");
    if (g->open_engine != c->engine) {
        close_session(g);
        TRY(session_open(&g->session, &c->options, err));
        g->open_engine = c->engine;
    }
    prepared_job job;
    prepared_init(&job, &c->options.settings);
    gesso_status status = prepared_load(&job, err);
    if (status == GESSO_OK)
        status = use(g, c, &job, err);
    prepared_clear(&job);
    return status;
}

/* Model by model, so that each is loaded once. */
static gesso_status use_cells(grid *g, cell_use *use, gesso_error *err)
{
    for (int engine = 0; engine < g->engine_count; engine++)
        for (g->present = 0; g->present < g->count; g->present++) {
            cell *c = &g->cells[g->present];
            if (c->engine == engine && use_cell(g, use, c, err) != GESSO_OK)
                return err_blame(err, "%.300s", c->label);
        }
    return GESSO_OK;
}

/* ---- The whole ---- */

static gesso_status start_sheet(grid *g, gesso_error *err)
{
    sheet *s = &g->sheet;
    TRY(sheet_start(s, err));
    for (int i = 0; i < s->columns + (s->has_row_labels ? s->rows : 0); i++) {
        const int row = i < s->columns ? -1 : i - s->columns;
        const char *label =
            row < 0 ? label_of(g, i, 0, 1, "") : label_of(g, row * s->columns, 1, g->axis_count, "\n");
        if (!label)
            return err_no_memory(err);
        sheet_write(s, row < 0 ? i : -1, row, label);
    }
    return GESSO_OK;
}

static gesso_status save_sheet(grid *g, gesso_error *err)
{
    signals_set_writing(true);
    const gesso_status status = shelter_save_picture(NULL, &(gesso_picture){.image = g->sheet.image},
                                                     SHELTER_NEW_NAME, g->sheet_name, err);
    signals_set_writing(false);
    TRY(status);
    log_line(LOG_INFO, "Saved the sheet %s (%d by %d cells)", g->sheet_name, g->sheet.columns, g->sheet.rows);
    close_session(g);
    json_t *result = json_pack("{s:o, s:O}", "sheet", json_text(g->sheet_name), "images", g->images);
    const gesso_status shown = command_show(g->options, result, NULL, err);
    json_decref(result);
    return shown;
}

static bool is_first_of_its_engine(const grid *g, int index)
{
    for (const axis *a = g->axes; a < g->axes + g->axis_count; a++)
        if (!a->is_of_engine && value_index(g, index, a) > 0)
            return false;
    return true;
}

/* Only a model's first cell says where its files were found, as the others would repeat it. */
static gesso_status describe_cells(grid *g, gesso_error *err)
{
    gesso_status status = GESSO_OK;
    for (int i = 0; i < g->count && status == GESSO_OK; i++) {
        const char *label = g->cells[i].label = label_of(g, i, 0, g->axis_count, ", ");
        log_set_muted(!is_first_of_its_engine(g, i));
        status = !label                                 ? err_no_memory(err)
                 : describe_cell(g, i, err) == GESSO_OK ? GESSO_OK
                                                        : err_blame(err, "%.300s", label);
    }
    log_set_muted(false);
    return status;
}

static gesso_status run_grid(grid *g, gesso_error *err)
{
    TRY(read_axes(g, err));
    TRY(describe_cells(g, err));
    log_set_muted(true); /* each cell's warnings come with its turn */
    gesso_status status = use_cells(g, plan_cell, err);
    log_set_muted(false);
    TRY(status);
    TRY(start_sheet(g, err));
    status = use_cells(g, paint_cell, err);
    if (status != GESSO_OK) { /* the sheet then shows what there is */
        if (g->made > 0)
            (void)save_sheet(g, &(gesso_error){0});
        return status;
    }
    TRY(save_sheet(g, err));
    return g->failures == 0 ? GESSO_OK
                            : err_fail(err, GESSO_BAD_RESULT, "%d of %d cells failed", g->failures, g->count);
}

gesso_status command_grid(const app_options *o, gesso_error *err)
{
    grid g = {
        .options = o, .memory.heap = &g.heap, .engine_count = 1, .open_engine = -1, .images = json_array()};
    const gesso_status status = run_grid(&g, err);
    close_session(&g);
    for (int i = 0; i < g.count; i++)
        settings_clear(&g.cells[i].options.settings);
    sheet_clear(&g.sheet);
    json_decref(g.images);
    mem_arena_clear(&g.memory);
    return status;
}
