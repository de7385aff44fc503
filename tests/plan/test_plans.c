/* The planner on random graphs and limits, and the verifier on plans with planted faults. */
#include "graph/builder.h"
#include "plan/plan.h"
#include "plan/random_graph.h"
#include "support/random.h"
#include "support/unit.h"

enum { GRAPHS = 10000, FAULTY_GRAPHS = 200 };

/* Scratch that is absent, follows the result or the weight, is capped, or grows as an op shrinks. */
typedef struct query_device {
    be_device base;
    int habit;
} query_device;

static gesso_status query(const be_device *device, const op *o, int64_t *scratch_bytes, gesso_error *err)
{
    (void)err;
    int64_t result = o->out.rows * o->out.cols * 4, weight = o->weight.rows * o->weight.cols * 2;
    const int64_t habits[] = {0, result, weight, MIN(result + weight, 4096), 4096 - MIN(o->out.rows, 1024)};
    *scratch_bytes = o->kind == OP_MAP ? 0 : habits[((const query_device *)device)->habit];
    return GESSO_OK;
}

static const backend query_only = {.query = query};

typedef struct trial {
    mem_heap heap;
    query_device device;
    graph graph;
    plan_limits limits;
    plan plan;
} trial;

/* Makes a graph, and plans it in a part of the memory that it takes as written. False if it is refused. */
static bool try_seed(trial *t, const void *weights, uint64_t seed)
{
    static const dtype types[] = {DT_F32, DT_BF16, DT_F16};
    uint64_t random = ~seed;
    gesso_error err;
    bool too_small;
    *t = (trial){.device = {{.backend = &query_only}, (int)random_between(&random, 0, 4)}};
    t->graph = random_graph(weights, &t->heap, seed, types[seed % COUNT(types)]);
    t->limits = (plan_limits){&t->device.base, 1024 * MIB, 1024 * MIB, 0, true, NULL};
    assert_ok(plan_create(&t->graph, &t->limits, &t->plan, &too_small, &err), err);
    assert_int_equal(t->plan.graph.op_count, t->graph.op_count);
    int64_t whole_bytes = t->plan.work_bytes;
    plan_clear(&t->plan);

    t->limits.as_written = false;
    t->limits.work_bytes = whole_bytes * random_between(&random, 20, 120) / 100;
    t->limits.spill_bytes = random_chance(&random, 5) ? 0 : whole_bytes * random_between(&random, 1, 8) / 4;
    if (random_chance(&random, 2))
        t->limits.block_bytes = PLAN_ALIGNMENT * random_between(&random, 64, 256);
    gesso_status status = plan_create(&t->graph, &t->limits, &t->plan, &too_small, &err);
    if (status != (too_small ? GESSO_NO_MEMORY : GESSO_OK))
        fail_msg("seed %d: %s", (int)seed, err.message);
    return !too_small;
}

static void trial_clear(trial *t)
{
    plan_clear(&t->plan);
    graph_clear(&t->graph);
}

/* plan_create has the verifier check each plan that it gives. */
static void random_graphs_get_sound_plans(void **state)
{
    int fitted = 0, split = 0, spilled = 0, in_blocks = 0, kinds[OP_MAP + 1] = {0}, strided_upsamples = 0;
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        trial t;
        if (try_seed(&t, *state, seed)) {
            assert_true(t.plan.work_bytes <= t.limits.work_bytes);
            assert_true(t.plan.spill_bytes <= t.limits.spill_bytes);
            fitted++;
            split += t.plan.graph.op_count > t.graph.op_count;
            spilled += t.plan.spill_bytes > 0;
            in_blocks += t.plan.work_bytes > t.limits.block_bytes;
            for (const graph_op *o = t.graph.ops; o < t.graph.ops + t.graph.op_count; o++) {
                kinds[o->op.kind]++;
                strided_upsamples += o->op.conv.upsample && o->op.conv.stride == 2;
            }
        }
        trial_clear(&t);
    }
    print_message("%d fitted: %d split, %d spilled, %d in several blocks\n", fitted, split, spilled,
                  in_blocks);
    assert_true(fitted > GRAPHS * 3 / 4 && fitted < GRAPHS);
    assert_true(split > GRAPHS / 2 && spilled > GRAPHS / 10 && in_blocks > GRAPHS / 10);
    assert_true(strided_upsamples > GRAPHS / 100);
    for (size_t kind = 0; kind < COUNT(kinds); kind++)
        assert_true(kinds[kind] > GRAPHS / 4);
}

/* A whole block of lines has no room for the two more that a piece makes after upsampling. */
static void any_block_that_holds_a_few_lines_will_do(void **state)
{
    (void)state;
    enum { SIDE = 32, COLS = 8 };
    trial t = {.device.base.backend = &query_only};
    t.graph.heap = &t.heap;
    g_scope s = {.g = &t.graph};
    const g_value values[] = {g_output(s, "out", 4 * SIDE * SIDE, COLS), g_input(s, "in", SIDE * SIDE, COLS),
                              g_weight(s, (graph_weight){.rows = COLS, .cols = 9 * COLS})};
    graph_op o = {.op = {.kind = OP_CONV, .conv = {SIDE, SIDE, true, 1, 1, 1, 1, 1}}};
    for (size_t i = 0; i < COUNT(values); i++) {
        o.op.operands[i] = (op_tensor){NULL, 0, values[i].rows, values[i].cols, values[i].cols, DT_F32};
        o.buffers[i] = values[i].buffer;
    }
    graph_add_op(&t.graph, &o);
    for (int64_t lines = 3; lines <= 2 * SIDE; lines++) {
        gesso_error err;
        bool too_small;
        t.limits = (plan_limits){
            &t.device.base, lines * dt_bytes(DT_F32, 2 * SIDE * COLS), 1024 * MIB, 0, false, NULL};
        plan_clear(&t.plan);
        assert_ok(plan_create(&t.graph, &t.limits, &t.plan, &too_small, &err), err);
        assert_int_equal(t.plan.band_bytes, t.limits.block_bytes); /* at the first try */
    }
    trial_clear(&t);
}

/* ---- Faults. Each gives false if the plan has no place for it ---- */

static plan_step *find_step(plan *p, plan_action action, bool spills)
{
    for (size_t i = 0; i < p->step_count; i++)
        if (p->steps[i].action == action && (p->steps[i].spill_span >= 0) == spills)
            return &p->steps[i];
    return NULL;
}

static bool remove_step(plan *p, const plan_step *step)
{
    if (!step)
        return false;
    size_t at = (size_t)(step - p->steps);
    memmove(&p->steps[at], step + 1, (--p->step_count - at) * sizeof *step);
    for (size_t i = 0; i < p->span_count + p->spill_span_count; i++) {
        plan_span *span = i < p->span_count ? &p->spans[i] : &p->spill_spans[i - p->span_count];
        span->first -= span->first > at;
        span->last -= span->last > at;
    }
    return true;
}

static bool overlap(plan_span *spans, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        if (spans[i].first <= spans[i - 1].last) {
            spans[i].offset = spans[i - 1].offset = 0;
            return true;
        }
    }
    return false;
}

static bool plant(trial *t, int fault)
{
    plan *p = &t->plan;
    plan_step *first_run = find_step(p, PLAN_RUN, false), *load = find_step(p, PLAN_LOAD, false);
    plan_span *result = &p->spans[p->operand_spans[0][0]];
    op *first_op = &p->graph.ops[0].op;
    switch (fault) {
    case 0: return overlap(p->spans, p->span_count);
    case 1: return overlap(p->spill_spans, p->spill_span_count);
    case 2: return remove_step(p, load);
    case 3: return remove_step(p, find_step(p, PLAN_STORE, true));
    case 4: return remove_step(p, find_step(p, PLAN_LOAD, true));
    case 5: return remove_step(p, find_step(p, PLAN_STORE, false));
    case 6: return remove_step(p, first_run);
    case 7: t->limits.work_bytes = p->work_bytes - 1; break;
    case 8: t->limits.spill_bytes = p->spill_bytes - 1; break;
    case 9: t->limits.block_bytes = result->bytes - 1; break;
    case 10: result->offset += 4; break;
    case 11: result->offset = p->work_bytes; break;
    case 12: result->bytes = 1; break;
    case 13: p->spans[load->span].last = (size_t)(load - p->steps); break;
    case 14: load->port_offset += 4; break;
    case 15: load->bytes--; break;
    case 16: first_op->x.offset_bytes += result->bytes + p->spans[p->operand_spans[0][1]].bytes; break;
    case 17: first_op->scratch = (op_tensor){.rows = 1, .cols = p->work_bytes + 1}; break;
    default:
        p->operand_spans[0][1] = p->operand_spans[0][0];
        return p->graph.ops[0].buffers[0] != p->graph.ops[0].buffers[1];
    }
    return true;
}

static void the_verifier_catches_planted_faults(void **state)
{
    enum { FAULTS = 19, TIMES = 10 };
    for (int fault = 0; fault < FAULTS; fault++) {
        int planted = 0;
        for (uint64_t seed = 0; seed < FAULTY_GRAPHS && planted < TIMES; seed++) {
            trial t;
            if (try_seed(&t, *state, seed) && plant(&t, fault)) {
                if (plan_verify(&t.plan, &t.limits, NULL) != GESSO_DEVICE_ERROR)
                    fail_msg("fault %d was missed with seed %d", fault, (int)seed);
                planted++;
            }
            trial_clear(&t);
        }
        assert_int_equal(planted, TIMES);
    }
}

/* Running out of host memory must not be mistaken for a plan that does not fit. */
static void each_allocation_may_fail(void **state)
{
    for (uint64_t seed = 0; seed < 20; seed++) {
        trial t;
        bool fits = try_seed(&t, *state, seed), too_small;
        for (long long nth = 1;; nth++) {
            plan_clear(&t.plan);
            t.heap.fail_at = t.heap.requests + nth;
            gesso_status status = plan_create(&t.graph, &t.limits, &t.plan, &too_small, NULL);
            bool failed = t.heap.requests >= t.heap.fail_at;
            assert_int_equal(status, fits && !failed ? GESSO_OK : GESSO_NO_MEMORY);
            assert_int_equal(too_small, !fits && !failed);
            if (!failed)
                break;
        }
        trial_clear(&t);
    }
}

static void add_op(graph *g, op_kind kind, bool in_bytes, int out, int x, int64_t x_cols)
{
    graph_op o = {.op = {.kind = kind, .in_bytes = in_bytes}, .buffers = {out, x}};
    o.op.out = (op_tensor){.rows = 4, .cols = 512, .stride = 512, .type = DT_BF16};
    o.op.x = o.op.out, o.op.x.cols = x_cols;
    graph_add_op(g, &o);
}

static void a_norm_passes_bytes_only_if_nothing_needs_its_values(void **state)
{
    (void)state;
    static const struct {
        op_kind writer, reader;
        bool in_bytes;
        int cols;
        bool passes;
    } cases[] = {{OP_NORM, OP_LINEAR, true, 512, true},
                 {OP_NORM, OP_LINEAR, false, 512, false},
                 {OP_NORM, OP_LINEAR, true, 256, false},
                 {OP_NORM, OP_NORM, false, 512, false},
                 {OP_MAP, OP_LINEAR, true, 512, false}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        graph g = {.heap = &(mem_heap){0}};
        for (int b = 0; b < 3; b++)
            graph_add_buffer(&g, (graph_buffer){.role = ROLE_WORK, .rows = 4, .cols = 512});
        add_op(&g, cases[i].writer, false, 1, 0, 512);
        add_op(&g, OP_LINEAR, true, 2, 1, 512);
        add_op(&g, cases[i].reader, cases[i].in_bytes, 2, 1, cases[i].cols);
        graph_pass_bytes(&g);
        for (size_t at = 0; at < 3; at++)
            assert_int_equal(g.ops[at].op.passes_bytes, cases[i].passes);
        graph_clear(&g);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_get_sound_plans),
        cmocka_unit_test(any_block_that_holds_a_few_lines_will_do),
        cmocka_unit_test(the_verifier_catches_planted_faults),
        cmocka_unit_test(each_allocation_may_fail),
        cmocka_unit_test(a_norm_passes_bytes_only_if_nothing_needs_its_values),
    };
    return cmocka_run_group_tests(tests, random_weights_open, random_weights_close);
}
