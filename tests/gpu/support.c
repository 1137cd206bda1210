/* Rigs, and the graphs that several tests run on them. */
#include "support.h"
#include "support/command.h"

#include <stdio.h>

rig rig_on(tn_context *context)
{
    rig test = {.context = context, .set = tn_parameters_new(context)};
    test.graph = tn_graph_new(test.set);
    return test;
}

rig rig_open(const char *driver, const char *options)
{
    char devices[4096];
    snprintf(devices, sizeof devices, "%s%s", driver, options);
    return rig_on(open_or_skip(devices, TN_OPEN_STRICT));
}

void rig_close(rig *test)
{
    tn_plan_free(test->plan);
    tn_graph_free(test->graph);
    tn_parameters_free(test->set);
    tn_close(test->context);
}

void rig_need_matrices(rig *test, uint64_t feature)
{
    if (tn_device_get_traits(tn_context_device(test->context, 0))->features & feature)
        return;
    print_message("skipped: no cooperative matrices; see docs/gpu.md for a lavapipe with them\n");
    rig_close(test);
    skip();
}

void rig_compile(rig *test, tn_node result)
{
    tn_output(result, "y");
    tn_plan_options options = {
        .size = sizeof options, .flags = test->flags, .precision = test->precision};
    assert_ok(tn_compile(test->graph, &options, &test->plan));
    for (size_t i = 0; i < test->input_count; i++) {
        tn_port_info port = {.size = sizeof port};
        assert_ok(tn_plan_input(test->plan, i, &port));
        assert_ok(tn_plan_set(test->plan, port.name, test->inputs[i], port.bytes));
        free(test->inputs[i]);
    }
}

void *rig_run(rig *test)
{
    tn_port_info port = {.size = sizeof port};
    assert_ok(tn_plan_output(test->plan, 0, &port));
    assert_ok(tn_plan_run(test->plan));
    void *result = malloc(port.bytes);
    assert_non_null(result);
    assert_ok(tn_plan_get(test->plan, "y", result, port.bytes));
    return result;
}

tn_node rig_tensor(rig *test, const char *name, tn_type type, tn_shape shape, const void *data)
{
    size_t bytes = (size_t)tn_shape_elements(shape) * tn_type_size(type);
    void *copy = malloc(bytes + 1);
    if (!copy || test->input_count == COUNT_OF(test->inputs))
        fail_at(__FILE__, __LINE__);
    test->inputs[test->input_count++] = memcpy(copy, data, bytes);
    return tn_input(test->graph, name, type, shape);
}

tn_node rig_pattern(rig *test, const char *name, tn_shape shape)
{
    int64_t count = tn_shape_elements(shape);
    float *values = malloc((size_t)count * sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; i < count; i++)
        values[i] = pattern(i);
    tn_node node = rig_tensor(test, name, TN_F32, shape, values);
    free(values);
    return node;
}

float *rough_values(size_t count, uint32_t seed)
{
    float *values = malloc(count * sizeof *values);
    if (!values)
        fail_at(__FILE__, __LINE__);
    for (size_t i = 0; i < count; i++) {
        seed = seed * 1664525u + 1013904223u;
        values[i] = (float)(int32_t)seed * 0x1p-31f;
    }
    return values;
}

size_t count_kernels(tn_plan *plan, const char *part)
{
    tn_step_info step = {.size = sizeof step};
    size_t count = 0;
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++)
        count += strstr(step.kernel, part) != NULL;
    return count;
}

void assert_computes(rig *test)
{
    enum { COUNT = 100 };
    tn_node x = rig_pattern(test, "x", TN_SHAPE(COUNT));
    rig_compile(test, tn_add(tn_multiply(x, tn_scalar(x, 0.375)), tn_sum(x)));
    float *y = rig_run(test), sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += pattern(i);
    for (int i = 0; i < COUNT; i++)
        assert_true(y[i] == pattern(i) * 0.375f + sum);
    free(y);
}

void assert_computes_with_cache(const char *driver, const char *folder)
{
    char options[2048];
    snprintf(options, sizeof options, ":cache=%s/%s", scratch_folder(), folder);
    rig test = rig_open(driver, options);
    assert_computes(&test);
    rig_close(&test);
}

void assert_computes_nothing(rig *test)
{
    char nothing[1] = "";
    tn_tensor *tensor;
    assert_ok(tn_tensor_new(tn_context_device(test->context, 0), TN_F32, TN_SHAPE(3, 0), &tensor));
    assert_ok(tn_tensor_write(tensor, 0, nothing, 0));
    assert_ok(tn_tensor_read(tensor, 0, nothing, 0));
    tn_tensor_free(tensor);

    tn_node x = rig_tensor(test, "x", TN_F32, TN_SHAPE(0, 3), nothing);
    rig_compile(test, tn_softmax(tn_exp(x), 1));
    assert_ok(tn_plan_run(test->plan));
    assert_ok(tn_plan_get(test->plan, "y", nothing, 0));
}

void assert_holds_ten_thousand_tensors(tn_device *device)
{
    static tn_tensor *tensors[10000];
    for (int32_t i = 0; i < (int32_t)COUNT_OF(tensors); i++) {
        assert_ok(tn_tensor_new(device, TN_I32, TN_SHAPE(1 + i % 300), &tensors[i]));
        assert_ok(tn_tensor_write(tensors[i], i % 300 * sizeof i, &i, sizeof i));
    }
    /* A stride that shares no factor with the count frees them in a scattered order. */
    for (size_t freed = 0; freed < COUNT_OF(tensors); freed++) {
        int32_t i = (int32_t)(freed * 7919 % COUNT_OF(tensors)), found;
        assert_ok(tn_tensor_read(tensors[i], i % 300 * sizeof i, &found, sizeof found));
        assert_int_equal(found, i);
        tn_tensor_free(tensors[i]);
    }
}

static tn_node indices(rig *test, const char *name, tn_shape shape, int32_t limit)
{
    int32_t values[1024];
    assert_in_range(tn_shape_elements(shape), 1, COUNT_OF(values));
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = (int32_t)(i * 7 + i / 5) % limit;
    return rig_tensor(test, name, TN_I32, shape, values);
}

void rig_compile_training(rig *test)
{
    enum { BATCH = 40, CLASSES = 5, FEATURES = 24 };
    tn_graph_set_training(test->graph, true);
    tn_window_options taps = tn_square_window(3, 1, 1), halving = tn_square_window(2, 2, 0);
    tn_node x = rig_pattern(test, "images", TN_SHAPE(BATCH, 2, 16, 16));
    x = tn_batch_norm(tn_convolution(x, "c1", 4, &taps, TN_LAYER_NO_BIAS), "n1", 1e-5, 0.1);
    x = tn_reshape(tn_pool(tn_relu(x), TN_METHOD_MAX, &halving), TN_SHAPE(BATCH, -1));
    tn_node lists = indices(test, "lists", TN_SHAPE(BATCH, 6), FEATURES);
    tn_node both[] = {tn_relu(tn_linear(x, "l1", 8)),
                      tn_screlu(tn_sparse_linear(lists, "l2", TN_F32, FEATURES, 8))};
    tn_node logits = tn_linear(tn_concat(both, 2, 1), "l3", CLASSES);
    tn_node labels = indices(test, "labels", TN_SHAPE(BATCH), CLASSES);
    tn_node loss = tn_mean(tn_softmax_crossentropy(logits, labels));
    tn_optimizer adam = tn_adam(0.002f);
    tn_minimize(loss, &adam);
    rig_compile(test, loss);
}
