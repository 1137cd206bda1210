/* What products of a few rows take in as prologues, and what a write to a cache does. */
#include "session.h"

enum { WIDTH = 96, HIDDEN = 160, HEADS = 2, CAPACITY = 5 };

typedef struct layer {
    int64_t rows;
    tn_method method;
    bool interleaved;
} layer;

static tn_node norm(tn_node x, const layer *of)
{
    tn_graph *graph = tn_node_graph(x);
    tn_node scale = tn_weight(graph, "scale", TN_F32, TN_SHAPE(WIDTH), TN_UNIFORM, 1, 0.5);
    tn_node shift = tn_weight(graph, "shift", TN_F32, TN_SHAPE(WIDTH), TN_UNIFORM, 0, 0.5);
    return tn_normalize(x, scale, shift, of->method, TN_SHAPE(1), 1e-5, NULL);
}

static void build_layer(session *run, const layer *of)
{
    tn_node x = f32_input(run, "x", TN_SHAPE(of->rows, WIDTH));
    tn_node normed = norm(tn_add(x, tn_scalar(x, 3)), of);
    tn_node gate = tn_linear(normed, "gate", HIDDEN);
    tn_output(tn_linear(tn_swiglu(gate, tn_linear(normed, "up", HIDDEN)), "down", WIDTH), "y");

    tn_node positions = tn_range(run->graph, TN_I32, of->rows, 1, 1);
    tn_node keys = tn_reshape(tn_linear(normed, "keys", WIDTH), TN_SHAPE(of->rows, HEADS, -1));
    keys = tn_rotary(keys, tn_reshape(positions, TN_SHAPE(-1, 1)), 100, of->interleaved);
    tn_node cache = f32_parameter(run, "cache", TN_SHAPE(CAPACITY, WIDTH), NULL);
    tn_node written =
        tn_scatter(cache, positions, tn_reshape(keys, TN_SHAPE(-1, WIDTH)), 0, TN_METHOD_REPLACE);
    tn_assign(cache, written);
    tn_output(tn_reduce(written, TN_METHOD_SUM, TN_SHAPE(0), false), "sums");
}

static void run_both(session *fused, session *plain)
{
    compile(fused, 0);
    compile(plain, TN_PLAN_NO_FUSION);
    set_inputs(fused->plan, 3);
    set_inputs(plain->plan, 3);
    assert_ok(tn_plan_run(fused->plan));
    assert_ok(tn_plan_run(plain->plan));
    assert_same_outputs(fused->plan, plain->plan);
}

static uint64_t level_of(tn_plan *plan, const char *op, size_t skipped)
{
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++)
        if (strcmp(step.op, op) == 0 && skipped-- == 0)
            return step.level;
    fail_msg("there are too few steps of %s", op);
    return 0;
}

static void a_layer_takes_two_levels(void **state)
{
    const layer layers[] = {{1, TN_METHOD_RMS, false}, {3, TN_METHOD_STANDARD, true}};
    for (const layer *each = layers; each < layers + COUNT_OF(layers); each++) {
        session fused = start_or_skip(*state), plain = start("reference");
        build_layer(&fused, each);
        build_layer(&plain, each);
        run_both(&fused, &plain);
        const char *device = tn_device_id(tn_context_device(fused.context, 0));
        uint64_t first = level_of(fused.plan, "matmul", 0);
        assert_int_equal(count_steps(fused.plan, "norm", device, ""), 0);
        assert_int_equal(level_of(fused.plan, "matmul", 2), first);
        assert_int_equal(level_of(fused.plan, "matmul", 3), first + 1);
        assert_int_equal(level_of(fused.plan, "scatter", 0), first + 1);
        finish(&fused);
        finish(&plain);
    }
}

/* The product's rows are parts of the normalised ones, several of them, or their columns. */
static void other_rows_keep_their_norm(void **state)
{
    for (int form = 0; form < 3; form++) {
        session runs[] = {start_or_skip(*state), start("reference")};
        for (session *run = runs; run < runs + 2; run++) {
            tn_node y = norm(f32_input(run, "x", TN_SHAPE(form == 2 ? WIDTH : 2, WIDTH)),
                             &(layer){.method = TN_METHOD_STANDARD});
            y = form == 0   ? tn_slice(y, 1, 0, 64, 1)
                : form == 1 ? tn_reshape(y, TN_SHAPE(1, -1))
                            : tn_slice(tn_transpose(y, 0, 1), 0, 0, 2, 1);
            tn_output(tn_linear(y, "l", HIDDEN), "y");
        }
        run_both(&runs[0], &runs[1]);
        const char *device = tn_device_id(tn_context_device(runs[0].context, 0));
        assert_int_equal(count_steps(runs[0].plan, "norm", device, ""), 1);
        finish(&runs[0]);
        finish(&runs[1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_layer_takes_two_levels, "reference"),
        cmocka_unit_test_prestate(a_layer_takes_two_levels, "vulkan"),
        cmocka_unit_test_prestate(a_layer_takes_two_levels, "vulkan:subgroups=off"),
        cmocka_unit_test_prestate(other_rows_keep_their_norm, "reference"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
