/* ONNX's own backend tests, read where they are installed, on the devices named by the argument.
 *
 * The cases in backend_passing.txt must give the expected outputs, and the others must be refused
 * as unsupported. Further arguments are patterns for cases to run alone, and to report on. The sole
 * argument --update-list writes that file anew. ONNX_TEST_DATA names another release's folder of
 * cases.
 */
#include "onnx.pb-c.h"
#include "support/test.h"

#include <fnmatch.h>
#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <tenon/onnx.h>

enum { MAX_PORTS = 16 };

/* The list is made from this release. The data names no version, so its size identifies it. */
#define LIST_RELEASE "1.12"
enum { LIST_RELEASE_CASES = 1049 };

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

static const char *program, *devices;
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

static const char *name_of(const char *folder)
{
    return strrchr(folder, '/') + 1;
}

static verdict run_case(tn_context *context, const char *folder, bool must_pass)
{
    const char *name = name_of(folder);
    trial run = {.folder = folder, .set = tn_parameters_new(context)};
    run.graph = tn_graph_new(run.set);
    verdict result = judge(&run, name);
    if (result != PASSED && (result == FAILED || must_pass || *chosen_cases))
        print_message("%s%s: %s\n", name, must_pass ? " is listed as passing" : "",
                      tn_last_error());
    tn_plan_free(run.plan);
    tn_onnx_builder_free(run.builder);
    tn_graph_free(run.graph);
    tn_onnx_free(run.model);
    tn_parameters_free(run.set);
    for (size_t i = 0; i < MAX_PORTS; i++)
        onnx__tensor_proto__free_unpacked(run.inputs[i], NULL);
    return result;
}

static bool matches_a_pattern(const char *name)
{
    for (char **pattern = chosen_cases; *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    return false;
}

static bool is_chosen(const char *name, size_t index)
{
    return *chosen_cases ? matches_a_pattern(name) : index % sample_step == sample_step / 2;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(name_of(*(char *const *)left), name_of(*(char *const *)right));
}

/* The folders of the installed cases, sorted by the cases' names. Free them with globfree(). */
static glob_t find_cases_or_skip(void)
{
    const char *root = getenv("ONNX_TEST_DATA");
    char pattern[400];
    snprintf(pattern, sizeof pattern, "%s/{node,pytorch-*}/test_*",
             root ? root : "/usr/share/libonnx-testdata/data");
    glob_t found;
    if (glob(pattern, GLOB_BRACE, NULL, &found) != 0) {
        print_message("ONNX's test data is not installed: %s\n", pattern);
        assert_null(getenv("TENON_TEST_ALL_BACKENDS"));
        skip();
    }
    qsort(found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, compare_names);
    return found;
}

/* Returns whether each installed case is in the list, for free(). Listed cases that are not
 * installed are reported and counted. */
static bool *read_list(const glob_t *found, size_t *missing)
{
    FILE *file = fopen(PASSING_LIST, "r");
    assert_non_null(file);
    bool *listed = calloc(found->gl_pathc, sizeof *listed);
    assert_non_null(listed);
    *missing = 0;
    for (char name[256]; fscanf(file, "%255s", name) == 1;) {
        size_t i = 0;
        while (i < found->gl_pathc && strcmp(name, name_of(found->gl_pathv[i])) != 0)
            i++;
        if (i < found->gl_pathc) {
            listed[i] = true;
        } else if (!*chosen_cases || matches_a_pattern(name)) {
            print_message("%s is listed as passing, but is not installed\n", name);
            ++*missing;
        }
    }
    fclose(file);
    return listed;
}

static void the_listed_cases_pass_and_no_others(void **state)
{
    (void)state;
    glob_t found = find_cases_or_skip();
    tn_context *context = open_or_skip(devices, 0);
    size_t counts[FAILED + 1] = {0}, tried = 0, regressed = 0, unlisted = 0, missing;
    bool *listed = read_list(&found, &missing);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *name = name_of(found.gl_pathv[i]);
        if (!is_chosen(name, i))
            continue;
        verdict result = run_case(context, found.gl_pathv[i], listed[i]);
        tried++;
        counts[result]++;
        regressed += listed[i] && result != PASSED;
        if (!listed[i] && result == PASSED) {
            print_message("%s passes, but is not listed\n", name);
            unlisted++;
        }
    }
    print_message("%s, of %zu cases: %zu passed, %zu refused, %zu differ as expected, %zu failed\n",
                  devices, found.gl_pathc, counts[PASSED], counts[REFUSED], counts[DIFFERED],
                  counts[FAILED]);
    bool same_release = found.gl_pathc == LIST_RELEASE_CASES;
    tn_close(context);
    free(listed);
    globfree(&found);

    if (missing + unlisted > 0 && same_release)
        print_message("To update %s, run: %s --update-list\n", PASSING_LIST, program);
    else if (missing + unlisted > 0)
        print_message("The list is for ONNX " LIST_RELEASE ", and this is another release, so %zu "
                      "missing and %zu unlisted cases do not fail the test\n",
                      missing, unlisted);
    assert_int_not_equal(tried, 0);
    assert_int_equal(counts[FAILED], 0);
    assert_int_equal(regressed, 0);
    if (same_release)
        assert_int_equal(missing + unlisted, 0);
}

/* The file is written only after every case has run, and none has failed. */
static void update_list(void **state)
{
    (void)state;
    glob_t found = find_cases_or_skip();
    if (found.gl_pathc != LIST_RELEASE_CASES)
        fail_msg("The list is for ONNX " LIST_RELEASE ". To move it to this release, change "
                 "LIST_RELEASE, and set LIST_RELEASE_CASES to %zu.",
                 found.gl_pathc);
    tn_context *context = open_or_skip("cpu", 0);
    verdict results[LIST_RELEASE_CASES];
    for (size_t i = 0; i < LIST_RELEASE_CASES; i++) {
        results[i] = run_case(context, found.gl_pathv[i], false);
        assert_int_not_equal(results[i], FAILED);
    }
    tn_close(context);
    FILE *file = fopen(PASSING_LIST, "w");
    assert_non_null(file);
    for (size_t i = 0; i < LIST_RELEASE_CASES; i++)
        if (results[i] == PASSED)
            fprintf(file, "%s\n", name_of(found.gl_pathv[i]));
    assert_int_equal(fclose(file), 0);
    globfree(&found);
    print_message("Wrote %s\n", PASSING_LIST);
}

int main(int argc, char **argv)
{
    program = argv[0];
    devices = argc > 1 ? argv[1] : "cpu";
    chosen_cases = argv + (argc > 1 ? 2 : argc);
    if (argc == 2 && strcmp(argv[1], "--update-list") == 0) {
        const struct CMUnitTest update[] = {cmocka_unit_test(update_list)};
        return cmocka_run_group_tests(update, NULL, NULL);
    }
    /* Software drivers take long to compile each plan. */
    if (!getenv("TENON_TEST_FULL") && strcmp(devices, "cpu") != 0)
        sample_step = strcmp(devices, "opencl") == 0 ? 41 : 9;
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_listed_cases_pass_and_no_others)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
