/* Comparing an exported model with its graph: see round_trip.h. */
#include "export/round_trip.h"

tn_context *reference;

int open_reference(void **state)
{
    tn_open_options strict = {.size = sizeof strict, .flags = TN_OPEN_STRICT};
    return enter_scratch_folder(state) || tn_open_with("reference", &strict, &reference);
}

int close_reference(void **state)
{
    (void)state;
    tn_close(reference);
    return 0;
}

void add_input(tn_archive *inputs, tn_node input, const double *values)
{
    void *data;
    const tn_shape shape = tn_node_shape(input);
    assert_ok(tn_archive_add(inputs, tn_node_label(input), tn_node_type(input), shape, &data));
    tn_convert(data, tn_node_type(input), values, TN_F64, (size_t)tn_shape_elements(shape));
}

static tn_archive *run_graph_once(const tn_graph *graph, const tn_archive *inputs)
{
    tn_plan *plan;
    tn_archive *outputs = new_archive();
    tn_array input = {.size = sizeof input};
    tn_port_info port = {.size = sizeof port};
    assert_ok(tn_compile(graph, NULL, &plan));
    for (size_t i = 0; tn_archive_at(inputs, i, &input) == TN_OK; i++)
        assert_ok(tn_plan_set(plan, input.name, input.data, input.bytes));
    assert_ok(tn_plan_run(plan));
    for (size_t i = 0; tn_plan_output(plan, i, &port) == TN_OK; i++) {
        void *data;
        assert_ok(tn_archive_add(outputs, port.name, port.type, port.shape, &data));
        assert_ok(tn_plan_get(plan, port.name, data, port.bytes));
    }
    tn_plan_free(plan);
    return outputs;
}

static bool differs(const tn_array *expected, const char *actual, double accuracy)
{
    const size_t size = tn_type_size(expected->type), count = expected->bytes / size;
    double error = 0, norm = 0;
    for (size_t i = 0; i < count && tn_type_is_float(expected->type); i++) {
        double right, given;
        tn_convert(&right, TN_F64, (const char *)expected->data + i * size, expected->type, 1);
        tn_convert(&given, TN_F64, actual + i * size, expected->type, 1);
        if (isfinite(right)) {
            error += (given - right) * (given - right);
            norm += right * right;
        } else if (isnan(right) ? !isnan(given) : given != right) {
            return true;
        }
    }
    if (tn_type_is_float(expected->type))
        return !(sqrt(error) <= accuracy * sqrt(fmax(norm, (double)count)));
    return memcmp(expected->data, actual, expected->bytes) != 0;
}

static void keep_for_peers(const char *title, const tn_archive *inputs, tn_archive *outputs,
                           double accuracy)
{
    const char *folder = getenv("TENON_TEST_EXPORTS");
    char bound[32];
    if (!folder)
        return;
    snprintf(bound, sizeof bound, "%g", accuracy);
    assert_ok(tn_archive_set_metadata(outputs, "accuracy", bound));
    assert_ok(tn_archive_write_safetensors(inputs, "model.in.safetensors"));
    assert_ok(tn_archive_write_safetensors(outputs, "model.want.safetensors"));
    assert_exits(shell("mkdir '%s/%s' && cp model.* '%s/%s'", folder, title, folder, title), 0);
}

int count_differences(const char *title, const tn_graph *graph, const tn_archive *inputs,
                      double accuracy)
{
    tn_archive *expected = run_graph_once(graph, inputs);
    keep_for_peers(title, inputs, expected, accuracy);
    keep_seed_file("model.onnx");
    tn_parameters *set = tn_parameters_new(reference);
    tn_onnx_load_options options = {.size = sizeof options, .flags = TN_ONNX_KEEP_UNSIGNED};
    tn_array array = {.size = sizeof array};
    tn_port_info port = {.size = sizeof port};
    tn_onnx *model;
    tn_session *session;
    assert_ok(tn_onnx_load_with(set, "model.onnx", &options, &model));
    assert_ok(tn_onnx_session(model, NULL, &session));
    for (size_t i = 0; tn_archive_at(inputs, i, &array) == TN_OK; i++)
        assert_ok(tn_session_set(session, array.name, array.type, array.shape, array.data));
    assert_ok(tn_session_run(session));
    int differences = 0;
    for (size_t i = 0; tn_archive_at(expected, i, &array) == TN_OK; i++) {
        char *actual = malloc(array.bytes + 1);
        assert_ok(tn_session_output(session, array.name, &port));
        assert_true(port.type == array.type && tn_shape_equal(port.shape, array.shape));
        assert_ok(tn_session_get(session, array.name, actual, array.bytes));
        if (differs(&array, actual, accuracy)) {
            print_error("%s: output \"%s\" differs\n", title, array.name);
            differences++;
        }
        free(actual);
    }
    tn_session_free(session);
    tn_onnx_free(model);
    tn_parameters_free(set);
    tn_archive_free(expected);
    return differences;
}
