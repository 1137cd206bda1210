/* ONNX's own backend tests, read where they are installed, on the devices named by the argument.
 *
 * Every case must give the expected outputs or be refused as unsupported. Further arguments are
 * patterns for cases to run alone, and to report on. ONNX_TEST_DATA names another release's folder
 * of cases.
 */
#include "onnx.pb-c.h"
#include "support/test.h"

#include <fnmatch.h>
#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <tenon/onnx.h>

enum { MAX_PORTS = 16 };

/* These expect numpy's dropout mask. */
static const char *const expected_to_differ[] = {
    "test_training_dropout",
    "test_training_dropout_default",
    "test_training_dropout_default_mask",
    "test_training_dropout_mask",
    NULL,
};

/* The data of these contradicts the input shapes that their models declare. */
static const char *const misshapen[] = {
    "test_castlike_BFLOAT16_to_FLOAT",
    "test_castlike_BFLOAT16_to_FLOAT_expanded",
    "test_castlike_FLOAT_to_BFLOAT16",
    "test_castlike_FLOAT_to_BFLOAT16_expanded",
    NULL,
};

static const char *devices;
static char **chosen_cases; /* ends with NULL */
static size_t sample_step = 1;

typedef enum verdict { PASSED, REFUSED, DIFFERED, FAILED } verdict;

typedef struct trial {
    const char *folder;
    tn_parameters *set;
    tn_onnx *model;
    tn_graph *graph;
    tn_onnx_builder *builder;
    tn_plan *plan;
    Onnx__TensorProto *inputs[MAX_PORTS];
} trial;

static Onnx__TensorProto *read_tensor(const char *folder, const char *kind, size_t index)
{
    char *path;
    assert_true(asprintf(&path, "%s/test_data_set_0/%s_%zu.pb", folder, kind, index) > 0);
    FILE *file = fopen(path, "rb");
    free(path);
    assert_non_null(file);
    fseek(file, 0, SEEK_END);
    size_t size = (size_t)ftell(file);
    uint8_t *bytes = malloc(size);
    rewind(file);
    assert_int_equal(fread(bytes, 1, size, file), size);
    fclose(file);
    Onnx__TensorProto *tensor = onnx__tensor_proto__unpack(NULL, size, bytes);
    free(bytes);
    assert_non_null(tensor);
    return tensor;
}

static tn_shape shape_of(const Onnx__TensorProto *tensor)
{
    assert_true(tensor->n_dims <= TN_MAX_RANK);
    tn_shape shape = {.rank = (int64_t)tensor->n_dims};
    for (size_t axis = 0; axis < tensor->n_dims; axis++)
        shape.sizes[axis] = tensor->dims[axis];
    return shape;
}

/* The tolerance is the one that ONNX's own runner has, unless the type itself is coarser. */
static tn_status compare_elements(const tn_port_info *port, const char *actual, const char *wanted)
{
    size_t size = tn_type_size(port->type);
    double tolerance = port->type == TN_BF16 ? 0x1p-7 : 1e-3;
    for (size_t offset = 0; offset < port->bytes; offset += size) {
        if (memcmp(actual + offset, wanted + offset, size) == 0)
            continue;
        double got, expected;
        tn_convert(&got, TN_F64, actual + offset, port->type, 1);
        tn_convert(&expected, TN_F64, wanted + offset, port->type, 1);
        bool close = isfinite(expected) ? fabs(got - expected) <= 1e-7 + tolerance * fabs(expected)
                                        : isnan(got) && isnan(expected);
        if (!close || !tn_type_is_float(port->type))
            return tn_fail(TN_BAD_INDEX, "%s[%zu] is %.9g, not %.9g", port->name, offset / size,
                           got, expected);
    }
    return TN_OK;
}

static tn_status compare_output(tn_plan *plan, const tn_port_info *port,
                                const Onnx__TensorProto *wanted)
{
    if (!tn_shape_equal(port->shape, shape_of(wanted)) || port->bytes != wanted->raw_data.len)
        return tn_fail(TN_BAD_ARGUMENT, "%s is %s%s, not %s of %zu bytes", port->name,
                       tn_type_name(port->type), tn_shape_format(port->shape).text,
                       tn_shape_format(shape_of(wanted)).text, wanted->raw_data.len);
    char *actual = malloc(port->bytes + 1);
    tn_status status = tn_plan_get(plan, port->name, actual, port->bytes);
    if (status == TN_OK)
        status = compare_elements(port, actual, (const char *)wanted->raw_data.data);
    free(actual);
    return status;
}

static tn_status import(trial *run)
{
    char path[512];
    snprintf(path, sizeof path, "%s/model.onnx", run->folder);
    TN_TRY(tn_onnx_load(run->set, path, &run->model));
    TN_TRY(tn_onnx_builder_new(run->model, run->graph, &run->builder));
    tn_onnx_port port = {.size = sizeof port};
    for (size_t i = 0; i < MAX_PORTS && tn_onnx_input(run->model, i, &port) == TN_OK; i++) {
        const Onnx__TensorProto *input = run->inputs[i] = read_tensor(run->folder, "input", i);
        assert_int_equal(input->raw_data.len,
                         tn_shape_elements(shape_of(input)) * tn_type_size(port.type));
        TN_TRY(tn_onnx_bind_input(run->builder, port.name, shape_of(input), input->raw_data.data));
    }
    return tn_onnx_build(run->builder);
}

static tn_status run_and_compare(trial *run)
{
    TN_TRY(tn_compile(run->graph, NULL, &run->plan));
    tn_onnx_port input = {.size = sizeof input};
    for (size_t i = 0; run->inputs[i] && tn_onnx_input(run->model, i, &input) == TN_OK; i++) {
        ProtobufCBinaryData data = run->inputs[i]->raw_data;
        if (!(input.flags & TN_ONNX_CONSTANT_INPUT))
            TN_TRY(tn_plan_set(run->plan, input.name, data.data, data.len));
    }
    TN_TRY(tn_plan_run(run->plan));
    tn_port_info output = {.size = sizeof output};
    for (size_t i = 0; tn_plan_output(run->plan, i, &output) == TN_OK; i++) {
        Onnx__TensorProto *wanted = read_tensor(run->folder, "output", i);
        tn_status status = compare_output(run->plan, &output, wanted);
        onnx__tensor_proto__free_unpacked(wanted, NULL);
        TN_TRY(status);
    }
    return TN_OK;
}

static bool is_listed(const char *name, const char *const *list)
{
    while (*list && strcmp(name, *list) != 0)
        list++;
    return *list;
}

static verdict judge(trial *run, const char *name)
{
    tn_status status = import(run);
    const char *refusal = is_listed(name, misshapen) ? "but the model takes" : "not supported: ";
    if (status != TN_OK && strstr(tn_last_error(), refusal))
        return REFUSED;
    if (status == TN_OK)
        status = run_and_compare(run);
    if (status == TN_BAD_INDEX && is_listed(name, expected_to_differ))
        return DIFFERED;
    return status == TN_OK ? PASSED : FAILED;
}

static verdict run_case(tn_context *context, const char *folder)
{
    const char *name = strrchr(folder, '/') + 1;
    trial run = {.folder = folder, .set = tn_parameters_new(context)};
    run.graph = tn_graph_new(run.set);
    verdict result = judge(&run, name);
    if (result == FAILED || (result != PASSED && *chosen_cases))
        print_message("%s: %s\n", name, tn_last_error());
    tn_plan_free(run.plan);
    tn_onnx_builder_free(run.builder);
    tn_graph_free(run.graph);
    tn_onnx_free(run.model);
    tn_parameters_free(run.set);
    for (size_t i = 0; i < MAX_PORTS; i++)
        onnx__tensor_proto__free_unpacked(run.inputs[i], NULL);
    return result;
}

static bool is_chosen(const char *folder, size_t index)
{
    for (char **name = chosen_cases; *name; name++)
        if (fnmatch(*name, strrchr(folder, '/') + 1, 0) == 0)
            return true;
    return !*chosen_cases && index % sample_step == sample_step / 2;
}

static void run_suite(const char *suite, size_t least_passed)
{
    const char *root = getenv("ONNX_TEST_DATA");
    char pattern[400];
    snprintf(pattern, sizeof pattern, "%s/%s/test_*",
             root ? root : "/usr/share/libonnx-testdata/data", suite);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0) {
        print_message("ONNX's test data is not installed: %s\n", pattern);
        assert_null(getenv("TENON_TEST_ALL_BACKENDS"));
        skip();
    }
    tn_context *context = open_or_skip(devices, 0);
    size_t counts[FAILED + 1] = {0};
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (is_chosen(found.gl_pathv[i], i))
            counts[run_case(context, found.gl_pathv[i])]++;
    print_message("%s, of %zu cases: %zu passed, %zu refused, %zu differ as listed, %zu failed\n",
                  devices, found.gl_pathc, counts[PASSED], counts[REFUSED], counts[DIFFERED],
                  counts[FAILED]);
    tn_close(context);
    globfree(&found);
    assert_int_equal(counts[FAILED], 0);
    /* A sample can only be held to about its share. */
    if (!*chosen_cases)
        assert_true(counts[PASSED] >=
                    (sample_step == 1 ? least_passed : least_passed / sample_step * 3 / 4));
}

static void node_cases(void **state)
{
    (void)state;
    run_suite("node", 700);
}

static void pytorch_cases(void **state)
{
    (void)state;
    run_suite("pytorch-*", 110);
}

int main(int argc, char **argv)
{
    devices = argc > 1 ? argv[1] : "cpu";
    chosen_cases = argv + (argc > 1 ? 2 : argc);
    /* Software drivers take long to compile each plan. */
    if (!getenv("TENON_TEST_FULL") && strcmp(devices, "cpu") != 0)
        sample_step = strcmp(devices, "opencl") == 0 ? 41 : 9;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(node_cases),
        cmocka_unit_test(pytorch_cases),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
