/* `tenon run`, `tenon bench MODEL.onnx` and the example, as a user would call them. */
#include "draft.h"

#include <stdio.h>
#include <tenon/io.h>

static const char *in_scratch(const char *name)
{
    static char path[256];
    snprintf(path, sizeof path, "%s/%s", scratch_folder(), name);
    return path;
}

/* Adds an array, and writes it as `file`.npy. */
static void save(tn_archive *archive, const char *name, const char *file, tn_type type,
                 tn_shape shape, const double *values)
{
    void *data;
    assert_ok(tn_archive_add(archive, name, type, shape, &data));
    tn_convert(data, type, values, TN_F64, (size_t)tn_shape_elements(shape));
    assert_ok(tn_archive_write_npy(archive, name, in_scratch(file)));
}

static int write_files(void **state)
{
    (void)state;
    write_draft("pick.onnx", "opset 13; input x f32[rows,2]; input i i64[count];"
                             "tensor w f32[2] 10 100; Mul x w -> m; Gather m i -> y/0;"
                             "output y/0 f32[count,2]");
    write_draft("scores.onnx",
                "opset 13; input image f32[batch,1,2]; tensor w f32[2,3] 0 1 0 0 1 0;"
                "Flatten image -> f; MatMul f w -> scores; output scores f32[batch,3]");
    tn_archive *archive;
    assert_ok(tn_archive_new(&archive));
    const double counting[] = {1, 2, 3, 4, 5, 6};
    save(archive, "x", "x.npy", TN_F64, TN_SHAPE(3, 2), counting);
    save(archive, "i", "i.npy", TN_I32, TN_SHAPE(1), counting + 1);
    assert_ok(tn_archive_write_safetensors(archive, in_scratch("in=puts.safetensors")));
    save(archive, "image", "image.npy", TN_F32, TN_SHAPE(2, 1, 2), counting);
    save(archive, "half", "half.npy", TN_F32, TN_SHAPE(1), (double[]){0.5});
    tn_archive_free(archive);
    return 0;
}

static void run_writes_outputs(void **state)
{
    (void)state;
    outcome result = assert_exits(
        shell("tenon run pick.onnx --device cpu --input in=puts.safetensors --output out --json"),
        0);
    assert_int_equal(number_field(result.json, "fallback_ops"), 0);
    assert_string_equal(
        text_field(json_array_get(json_object_get(result.json, "outputs"), 0), "name"), "y/0");
    tn_archive *archive;
    tn_array output = {.size = sizeof output};
    assert_ok(tn_archive_new(&archive));
    assert_ok(tn_archive_read_safetensors(archive, in_scratch("out")));
    assert_ok(tn_archive_find(archive, "y/0", &output));
    assert_true(tn_shape_equal(output.shape, TN_SHAPE(1, 2)));
    assert_memory_equal(output.data, ((float[]){50, 600}), 2 * sizeof(float));
    tn_archive_free(archive);

    result =
        assert_exits(shell("tenon run pick.onnx --device cpu --input x=x.npy --input i=i.npy"), 0);
    assert_string_equal(result.out, "y/0 f32[1, 2]: 50 600\n");
    result =
        assert_exits(shell("tenon run scores.onnx --device cpu --input image.npy --explain"), 0);
    assert_contains(result.out, "node_scores");
    assert_contains(result.out, "scores f32[2, 3]: 0 3 0 0 7 0");
}

static void run_names_what_is_wrong(void **state)
{
    (void)state;
    static const struct {
        const char *flags;
        int status;
        const char *reason;
    } cases[] = {
        {"--input x=x.npy", 1, "input 'i' is missing"},
        {"--input x=image.npy --input i=i.npy", 1, "[2, 1, 2], but the model takes [rows, 2]"},
        {"--input x=x.npy --input i=half.npy", 1, "cannot hold its value 0.5"},
        {"--input z=x.npy", 1, "its inputs are: x [rows, 2], i [count]"},
        {"--input x.npy", 1, "--input NAME=x.npy"},
        {"--input x=absent.npy", 1, "absent.npy"},
        {"--input in=puts.safetensors --output ./pick.onnx", 2, "would overwrite pick.onnx"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        outcome result = shell("tenon run pick.onnx --device cpu %s", cases[i].flags);
        assert_contains(assert_exits(result, cases[i].status).err, cases[i].reason);
    }
}

static void bench_times_a_model(void **state)
{
    (void)state;
    outcome result =
        assert_exits(shell("tenon bench scores.onnx --device cpu --batch 5 --seconds 0 --json"), 0);
    const json_t *first = json_array_get(json_object_get(result.json, "results"), 0);
    assert_string_equal(text_field(first, "workload"), "scores.onnx");
    assert_true(number_field(first, "median_ms") > 0 && number_field(first, "error") < 1e-5);
    result = assert_exits(shell("tenon bench scores.onnx --device cpu --width 5"), 1);
    assert_contains(result.err, "--width changes nothing");
}

static void the_example_classifies(void **state)
{
    (void)state;
    const char *example = TENON_EXAMPLE_FOLDER "/example-classify";
    outcome result = assert_exits(shell("'%s' scores.onnx image.npy cpu", example), 0);
    assert_string_equal(result.out, "image 0: class 1\nimage 1: class 1\n");
    assert_contains(assert_exits(shell("'%s' pick.onnx image.npy cpu", example), 1).err,
                    "the model takes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(run_writes_outputs),
        cmocka_unit_test(run_names_what_is_wrong),
        cmocka_unit_test(bench_times_a_model),
        cmocka_unit_test(the_example_classifies),
    };
    return cmocka_run_group_tests(tests, write_files, NULL);
}
