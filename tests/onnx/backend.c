/* ONNX's own node cases, as write_cases.py writes them, on the devices named by the argument.
 *
 * Each must give the expected outputs, except that those in backend_refused.txt must be refused as
 * unsupported. Further arguments are patterns for cases to run alone, and to report on. The sole
 * argument --update-list writes that file anew. ONNX_TEST_DATA names another folder of cases, for
 * which the list does not count.
 */
#include "onnx.pb-c.h"
#include "onnx/narrow.h"
#include "support/test.h"

#include <fnmatch.h>
#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <tenon/onnx.h>

static const char *const expected_to_differ[] = {
    /* NumPy has drawn their values. */
    "test_bernoulli*",
    "test_training_dropout",
    "test_training_dropout_default*",
    "test_training_dropout_mask",
    /* These expect NumPy's rounding error of 2e-7, where the exact result is 0. */
    "test_dft_inverse",
    "test_dft_inverse_opset19",
    /* This counts the taps beyond the padding, which ONNX Runtime and PyTorch do not. */
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    NULL,
};

static const char *program, *devices;
static const char *const *chosen_cases; /* ends with NULL */
static size_t sample_step = 1;

typedef enum verdict { PASSED, REFUSED, DIFFERED, FAILED } verdict;

typedef struct trial {
    const char *folder;
    tn_parameters *set;
    tn_onnx *model;
    tn_session *session;
    double relative, absolute; /* tolerances */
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
    assert_int_equal(fseek(file, 0, SEEK_SET), 0);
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

/* The tensor's raw data becomes that of the type that holds its values. */
static void *widen_codes(Onnx__TensorProto *tensor, const onnx_narrow *narrow, size_t count)
{
    uint8_t *values = malloc(count * tn_type_size(narrow->holder) + 1);
    uint8_t *codes = tensor->n_int32_data ? (uint8_t *)tensor->int32_data : tensor->raw_data.data;
    for (size_t i = 0; i < tensor->n_int32_data; i++)
        codes[i] = (uint8_t)tensor->int32_data[i];
    onnx_widen_codes(narrow, codes, 0, narrow->bits, values, count);
    free(tensor->raw_data.data);
    return tensor->raw_data.data = values;
}

/* Cases of 16-bit floats keep their bits in a list of int32, where others have raw data. */
static void *elements_of(Onnx__TensorProto *tensor, tn_type type)
{
    size_t count = (size_t)tn_shape_elements(shape_of(tensor)), size = tn_type_size(type);
    if (onnx_find_narrow(tensor->data_type))
        return widen_codes(tensor, onnx_find_narrow(tensor->data_type), count);
    if (tensor->n_float_data || tensor->n_double_data || tensor->n_int64_data)
        return tensor->n_float_data    ? (void *)tensor->float_data
               : tensor->n_double_data ? (void *)tensor->double_data
                                       : tensor->int64_data;
    for (size_t i = 0; i < tensor->n_int32_data; i++)
        memmove((char *)tensor->int32_data + i * size, &tensor->int32_data[i], size);
    assert_int_equal(tensor->n_int32_data * size + tensor->raw_data.len, count * size);
    return tensor->n_int32_data ? (void *)tensor->int32_data : tensor->raw_data.data;
}

/* The tolerance is the one that ONNX's own runner has, unless the type itself is coarser. */
static tn_status compare_elements(const trial *run, const tn_port_info *port, const char *actual,
                                  const char *wanted)
{
    size_t size = tn_type_size(port->type);
    double tolerance = fmax(run->relative, port->type == TN_BF16 ? 0x1p-6 : 0);
    for (size_t offset = 0; offset < port->bytes; offset += size) {
        if (memcmp(actual + offset, wanted + offset, size) == 0)
            continue;
        double got, expected;
        tn_convert(&got, TN_F64, actual + offset, port->type, 1);
        tn_convert(&expected, TN_F64, wanted + offset, port->type, 1);
        bool close = isfinite(expected)
                         ? fabs(got - expected) <= run->absolute + tolerance * fabs(expected)
                         : isnan(got) && isnan(expected);
        if (!close || !tn_type_is_float(port->type))
            return tn_fail(TN_BAD_INDEX, "%s[%zu] is %.9g, not %.9g", port->name, offset / size,
                           got, expected);
    }
    return TN_OK;
}

static tn_status compare_output(const trial *run, const tn_port_info *port,
                                Onnx__TensorProto *wanted)
{
    if (!tn_shape_equal(port->shape, shape_of(wanted)))
        return tn_fail(TN_BAD_ARGUMENT, "%s is %s, not %s", port->name,
                       tn_shape_format(port->shape).text, tn_shape_format(shape_of(wanted)).text);
    char *actual = malloc(port->bytes + 1);
    tn_status status = tn_session_get(run->session, port->name, actual, port->bytes);
    if (status == TN_OK)
        status = compare_elements(run, port, actual, elements_of(wanted, port->type));
    free(actual);
    return status;
}

static void read_tolerance(trial *run)
{
    char path[512], text[100] = "1e-3 1e-7", *rest;
    snprintf(path, sizeof path, "%s/tolerance", run->folder);
    FILE *file = fopen(path, "r");
    if (file) {
        assert_non_null(fgets(text, sizeof text, file));
        fclose(file);
    }
    run->relative = strtod(text, &rest);
    run->absolute = strtod(rest, NULL);
}

static tn_status run_and_compare(trial *run)
{
    char path[512];
    snprintf(path, sizeof path, "%s/model.onnx", run->folder);
    const tn_onnx_load_options options = {sizeof options, .flags = TN_ONNX_KEEP_UNSIGNED};
    TN_TRY(tn_onnx_load_with(run->set, path, &options, &run->model));
    TN_TRY(tn_onnx_session(run->model, NULL, &run->session));
    tn_onnx_port port = {.size = sizeof port};
    for (size_t i = 0; tn_onnx_input(run->model, i, &port) == TN_OK; i++) {
        Onnx__TensorProto *input = read_tensor(run->folder, "input", i);
        tn_status status = tn_session_set(run->session, port.name, port.type, shape_of(input),
                                          elements_of(input, port.type));
        onnx__tensor_proto__free_unpacked(input, NULL);
        TN_TRY(status);
    }
    TN_TRY(tn_session_run(run->session));
    read_tolerance(run);
    for (size_t i = 0; tn_onnx_output(run->model, i, &port) == TN_OK; i++) {
        tn_port_info output = {.size = sizeof output};
        TN_TRY(tn_session_output(run->session, port.name, &output));
        Onnx__TensorProto *wanted = read_tensor(run->folder, "output", i);
        tn_status status = compare_output(run, &output, wanted);
        onnx__tensor_proto__free_unpacked(wanted, NULL);
        TN_TRY(status);
    }
    return TN_OK;
}

static bool matches_any(const char *name, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns;
}

static verdict judge(trial *run, const char *name)
{
    tn_status status = run_and_compare(run);
    if (status == TN_UNSUPPORTED && strstr(tn_last_error(), "not supported: "))
        return REFUSED;
    if (status == TN_BAD_INDEX && matches_any(name, expected_to_differ))
        return DIFFERED;
    return status == TN_OK ? PASSED : FAILED;
}

static const char *name_of(const char *folder)
{
    return strrchr(folder, '/') + 1;
}

static verdict run_case(tn_context *context, const char *folder, bool may_be_refused)
{
    const char *name = name_of(folder);
    trial run = {.folder = folder, .set = tn_parameters_new(context)};
    verdict result = judge(&run, name);
    if (result == FAILED || (result == REFUSED && !may_be_refused) ||
        (result != PASSED && *chosen_cases))
        print_message("%s%s: %s\n", name, result == FAILED ? " fails" : "", tn_last_error());
    tn_session_free(run.session);
    tn_onnx_free(run.model);
    tn_parameters_free(run.set);
    return result;
}

static bool is_chosen(const char *name, size_t index)
{
    return *chosen_cases ? matches_any(name, chosen_cases) : index % sample_step == sample_step / 2;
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
    snprintf(pattern, sizeof pattern, "%s/{node,pytorch-*}/test_*", root ? root : CASES_FOLDER);
    glob_t found;
    if (glob(pattern, GLOB_BRACE, NULL, &found) != 0) {
        print_message("ONNX's cases are missing, which `tools/test tests` would write: %s\n",
                      pattern);
        assert_null(getenv("TENON_TEST_ALL_BACKENDS"));
        skip();
    }
    qsort(found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, compare_names);
    return found;
}

static bool is_listed(FILE *list, const char *name)
{
    assert_int_equal(fseek(list, 0, SEEK_SET), 0);
    for (char line[256]; fscanf(list, "%255s", line) == 1;)
        if (strcmp(line, name) == 0)
            return true;
    return false;
}

static void all_pass_but_the_listed(void **state)
{
    (void)state;
    glob_t found = find_cases_or_skip();
    tn_context *context = open_or_skip(devices, 0);
    FILE *list = fopen(REFUSED_LIST, "r");
    assert_non_null(list);
    bool list_counts = !getenv("ONNX_TEST_DATA");
    size_t counts[FAILED + 1] = {0}, against_list = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *name = name_of(found.gl_pathv[i]);
        if (!is_chosen(name, i))
            continue;
        bool listed = is_listed(list, name);
        verdict result = run_case(context, found.gl_pathv[i], listed || !list_counts);
        counts[result]++;
        if (list_counts && listed != (result == REFUSED)) {
            print_message("%s is %slisted as refused\n", name, listed ? "" : "not ");
            against_list++;
        }
    }
    print_message("%s, of %zu cases: %zu passed, %zu refused, %zu differ as expected, %zu failed\n",
                  devices, found.gl_pathc, counts[PASSED], counts[REFUSED], counts[DIFFERED],
                  counts[FAILED]);
    fclose(list);
    tn_close(context);
    globfree(&found);
    if (against_list)
        print_message("To update %s, run: %s --update-list\n", REFUSED_LIST, program);
    assert_int_not_equal(counts[PASSED] + counts[REFUSED], 0);
    assert_int_equal(counts[FAILED] + against_list, 0);
}

/* The file is written only after every case has run, and none has failed. */
static void update_list(void **state)
{
    (void)state;
    glob_t found = find_cases_or_skip();
    tn_context *context = open_or_skip("cpu", 0);
    verdict *results = test_calloc(found.gl_pathc, sizeof *results);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        results[i] = run_case(context, found.gl_pathv[i], true);
        assert_int_not_equal(results[i], FAILED);
    }
    tn_close(context);
    FILE *file = fopen(REFUSED_LIST, "w");
    assert_non_null(file);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (results[i] == REFUSED)
            fprintf(file, "%s\n", name_of(found.gl_pathv[i]));
    assert_int_equal(fclose(file), 0);
    globfree(&found);
    test_free(results);
    print_message("Wrote %s\n", REFUSED_LIST);
}

int main(int argc, char **argv)
{
    program = argv[0];
    devices = argc > 1 ? argv[1] : "cpu";
    chosen_cases = (const char *const *)argv + (argc > 1 ? 2 : argc);
    if (argc == 2 && strcmp(argv[1], "--update-list") == 0) {
        const struct CMUnitTest update[] = {cmocka_unit_test(update_list)};
        return cmocka_run_group_tests(update, NULL, NULL);
    }
    /* Software drivers take long to compile each plan. */
    if (!getenv("TENON_TEST_FULL") && strcmp(devices, "cpu") != 0)
        sample_step = strcmp(devices, "opencl") == 0 ? 127 : 23;
    const struct CMUnitTest tests[] = {cmocka_unit_test(all_pass_but_the_listed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
