/* Graphs and device lists at and past their limits. */
#include "resident.h"

#include <stdio.h>

enum { MOST_NODES = 1 << 20 };

static tn_parameters *set;

static tn_status compile(tn_graph *graph)
{
    tn_plan *plan = NULL;
    tn_status status = tn_compile(graph, NULL, &plan);
    tn_plan_free(plan);
    tn_graph_free(graph);
    return status;
}

static void a_tensor_is_bounded(void **state)
{
    (void)state;
    const struct {
        tn_shape shape;
        tn_status status;
        const char *reason;
    } tensors[] = {
        {{TN_MAX_RANK + 1, {1, 1, 1, 1, 1, 1, 1, 1}}, TN_BAD_ARGUMENT, "rank"},
        {TN_SHAPE(1 << 28, (1 << 28) + 1), TN_BAD_ARGUMENT, "too large"},
        {TN_SHAPE(BEYOND_MEMORY), TN_OUT_OF_MEMORY, "out of host memory for"},
    };
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        tn_graph *graph = tn_graph_new(set);
        tn_output(tn_exp(tn_input(graph, "x", TN_F64, tensors[i].shape)), "y");
        assert_fails(compile(graph), tensors[i].status, tensors[i].reason);
    }
}

static void compiling_a_long_axis_of_windows_touches_no_memory(void **state)
{
    (void)state;
    tn_graph *graph = tn_graph_new(set);
    tn_window_options window = tn_square_window(3, 1, 1);
    window.pad_after[0] = 1 << 26;
    tn_output(tn_pool(tn_input(graph, "x", TN_F32, TN_SHAPE(1, 1, 4, 1)), TN_METHOD_MEAN, &window),
              "y");
    assert_ok(compile(graph));
}

static void the_nodes_of_a_graph_are_bounded(void **state)
{
    (void)state;
    tn_graph *graph = tn_graph_new(set);
    tn_node x = tn_input(graph, "x", TN_F32, TN_SHAPE(2));
    for (int nodes = 1; nodes < MOST_NODES; nodes++)
        x = tn_add(x, x);
    assert_ok(tn_graph_status(graph));
    tn_output(tn_add(x, x), "y");
    assert_fails(compile(graph), TN_BAD_ARGUMENT, "at most 1048576 nodes");
}

static void the_options_of_a_device_are_bounded(void **state)
{
    (void)state;
    char list[512] = "cpu";
    for (int i = 0; i <= 32; i++)
        snprintf(list + strlen(list), sizeof list - strlen(list), ":key%d=1", i);
    tn_context *context;
    assert_fails(tn_open(list, &context), TN_BAD_ARGUMENT, "more than 32 options");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        within_1_gib(a_tensor_is_bounded),
        within_1_gib(the_options_of_a_device_are_bounded),
        within_1_gib(compiling_a_long_axis_of_windows_touches_no_memory),
        within_1_gib(the_nodes_of_a_graph_are_bounded),
    };
    tn_context *context;
    assert_ok(tn_open("cpu", &context));
    set = tn_parameters_new(context);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tn_parameters_free(set);
    tn_close(context);
    return failures;
}
