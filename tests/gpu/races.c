/* Oclgrind finds no data race in the kernels whose threads meet at the same memory. */
#include "support.h"
#include "support/command.h"

/* The update of the weight is fused into the product, whose tiles reach past the result's edges. */
static void update_in_place(int64_t depth)
{
    enum { ROWS = 10, COLUMNS = 14 };
    rig test = rig_open("opencl", ":cache=off:compute_units=16");
    tn_node weight = tn_weight(test.graph, "w", TN_F32, TN_SHAPE(ROWS, COLUMNS), TN_UNIFORM, 1, 0);
    tn_node a = rig_pattern(&test, "a", TN_SHAPE(ROWS, depth));
    tn_node b = rig_pattern(&test, "b", TN_SHAPE(depth, COLUMNS));
    tn_assign(weight, tn_subtract(weight, tn_matmul(a, b)));
    rig_compile(&test, tn_sum(b));
    free(rig_run(&test));
    rig_close(&test);
}

/* OpenCL has no instruction for this, so the threads swap. */
static void add_to_one_row(void)
{
    static const int32_t indices[8];
    rig test = rig_open("opencl", ":cache=off");
    tn_node table = rig_pattern(&test, "table", TN_SHAPE(3, 4));
    tn_node picks = rig_tensor(&test, "picks", TN_I32, TN_SHAPE(8), indices);
    rig_compile(&test, tn_scatter_add(table, picks, rig_pattern(&test, "rows", TN_SHAPE(8, 4)), 0));
    free(rig_run(&test));
    rig_close(&test);
}

/* Threads past the last row or column read that one, which the gradient replaces. */
static void overwrite_logits(int64_t columns)
{
    static const int32_t labels[] = {2, 0, 1};
    rig test = rig_open("opencl", ":cache=off");
    tn_node weight = tn_weight(test.graph, "w", TN_F32, TN_SHAPE(2, columns), TN_UNIFORM, 1, 0);
    tn_node logits = tn_matmul(rig_pattern(&test, "x", TN_SHAPE(3, 2)), weight), gradient;
    tn_node loss = tn_sum(
        tn_softmax_crossentropy(logits, rig_tensor(&test, "labels", TN_I32, TN_SHAPE(3), labels)));
    tn_gradients(loss, &weight, 1, &gradient);
    rig_compile(&test, tn_add(loss, tn_sum(gradient)));
    free(rig_run(&test));
    rig_close(&test);
}

static const char *self;

static void oclgrind_is_silent(void **state)
{
    (void)state;
    if (shell("oclgrind --version").status != 0) {
        print_message("skipped: Oclgrind is not installed\n");
        skip();
    }
    outcome result =
        shell("oclgrind --data-races --inst-counts '%s' run 2>found >counts &&"
              "grep -q product_tiled counts && grep -q sum_splits counts && head found",
              self);
    assert_string_equal(assert_exits(result, 0).out, "");
}

int main(int count, char **arguments)
{
    self = arguments[0];
    if (count == 2) {
        update_in_place(40);
        update_in_place(4096);
        add_to_one_row();
        overwrite_logits(3);
        overwrite_logits(70);
        return 0;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(oclgrind_is_silent)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
