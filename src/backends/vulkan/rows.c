/* Launches of the ops that only stream through memory. */
#include "backends/vulkan/launch.h"

enum {
    SPANS_PER_LANE = 4,        /* of a row that is normalised */
    STATS_THREADS = 128 << 10, /* enough to fill the largest devices */
    LEAST_PART_ROWS = 16,
};

static int64_t spans(const vk_launch *launch, int64_t values)
{
    return launch->variant.wide ? values / 4 : values;
}

static void set_threads(vk_launch *launch, int64_t threads)
{
    launch->groups = CEIL_DIV(threads, launch->variant.threads);
}

static void set_teams(vk_launch *launch, int64_t teams, int64_t wanted_lanes)
{
    uint32_t lanes = 1;
    while (lanes < wanted_lanes && lanes < launch->variant.threads)
        lanes *= 2;
    launch->arguments.team.lanes = lanes;
    set_threads(launch, teams * lanes);
}

static void launch_group_stats(const op *o, vk_launches *l)
{
    int64_t cols = o->x.cols;
    int64_t parts = MIN(CEIL_DIV(o->x.rows, LEAST_PART_ROWS), CEIL_DIV(4 * STATS_THREADS, cols));
    op_tensor sums = {o->scratch.buffer, o->scratch.offset_bytes, 2 * parts, cols, cols, DT_F32};
    l->scratch_bytes = dt_bytes(DT_F32, sums.rows * cols);

    vk_launch *first = vk_add_launch(l, &(op){o->kind, .out = sums, .x = o->x}, SHADER_group_parts);
    set_threads(first, parts * spans(first, cols));
    vk_launch *second = vk_add_launch(l, &(op){o->kind, .out = o->out, .x = sums}, SHADER_group_stats);
    second->groups = o->groups;
    for (int i = 0; i < 2; i++) {
        l->items[i].arguments.rows = (uint32_t)o->x.rows;
        l->items[i].arguments.group.parts = (uint32_t)parts;
        l->items[i].arguments.group.width = (uint32_t)(cols / o->groups);
    }
}

void vk_launch_rows(const op *o, vk_launches *l)
{
    int64_t rows = o->x.rows, cols = o->x.cols;
    vk_launch *launch;
    switch (o->kind) {
    case OP_NORM:
        launch = vk_add_launch(l, o, SHADER_norm);
        set_teams(launch, rows, spans(launch, cols) / SPANS_PER_LANE);
        break;
    case OP_ROPE:
        launch = vk_add_launch(l, o, SHADER_rope);
        launch->variant.wide &= o->head_dim % 8 == 0;
        launch->arguments.team.head_dim = (uint32_t)o->head_dim;
        set_teams(launch, rows * cols / o->head_dim, spans(launch, o->head_dim) / SPANS_PER_LANE);
        break;
    case OP_GROUP_STATS: launch_group_stats(o, l); break;
    case OP_GROUP_APPLY:
        launch = vk_add_launch(l, o, SHADER_group_apply);
        launch->arguments.group.width = (uint32_t)(cols / o->groups);
        launch->variant.wide &= launch->arguments.group.width % 4 == 0;
        set_threads(launch, rows * spans(launch, cols));
        break;
    default: launch = vk_add_launch(l, o, SHADER_map); set_threads(launch, rows * spans(launch, cols));
    }
}
