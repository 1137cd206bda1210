/* `tenon run`, `tenon bench MODEL.onnx` and the example, as a user would call them. */
#include "draft.h"
#include "support/files.h"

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

static void run_writes_each_output_as_npy(void **state)
{
    (void)state;
    write_draft("two.onnx", "opset 13; tensor k f32[2] 1 2; Neg k -> a; Cast k -> b to=7;"
                            "output a f32[2]; output b i64[2]");
    write_draft("one.onnx", "opset 13; tensor k f32[2] 1 2; Neg k -> a; output a f32[2]");
    assert_exits(
        shell("mkdir rate=1 && HOME=$PWD tenon run two.onnx --device cpu --output a=a.npy "
              "--output=b=~/rate=1/b.npy --output all && test -s all && "
              "tenon run one.onnx --device cpu --output rate=1/a.npy && cmp a.npy rate=1/a.npy"),
        0);
    tn_archive *archive = new_archive();
    assert_ok(tn_archive_read_npy(archive, "a", in_scratch("a.npy")));
    assert_ok(tn_archive_read_npy(archive, "b", in_scratch("rate=1/b.npy")));
    assert_memory_equal(array_data(archive, "a", TN_F32, TN_SHAPE(2)), ((float[]){-1, -2}), 8);
    assert_memory_equal(array_data(archive, "b", TN_I64, TN_SHAPE(2)), ((int64_t[]){1, 2}), 16);
    tn_archive_free(archive);
    static const char *const mistakes[][2] = {
        {"two.onnx --output c.npy", "with one of: a, b"},
        {"one.onnx --output c=c.npy", "with one of: a"},
        {"two.onnx --output a=c.npy --output b=c.npy", "twice"},
        {"two.onnx --output a=two.onnx", "would overwrite"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        assert_contains(assert_exits(shell("tenon run --device cpu %s", mistakes[i][0]), 2).err,
                        mistakes[i][1]);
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

static void bench_goes_through_lengths(void **state)
{
    (void)state;
    write_draft("image.onnx", "opset 13; input x f32[n,2,height,width]; tensor w f32[3,2,3,3];"
                              "Conv x w -> y; output y f32[n,3,h,w]");
    const char *bench = "tenon bench image.onnx --device cpu --json --lengths";
    static const char *const ranges[] = {"3:9", "width=3:9:2 --width 3",
                                         "3:9 --lengths batch=1:40"};
    double peaks[COUNT_OF(ranges)];
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        outcome result = assert_exits(shell("%s %s", bench, ranges[i]), 0);
        const json_t *first = json_array_get(json_object_get(result.json, "results"), 0);
        assert_true(number_field(first, "known_shape_ms") > 0);
        assert_true(number_field(first, "worst_ms") >= number_field(first, "new_shape_ms"));
        assert_true(json_is_integer(json_object_get(first, "slow_calls")));
        assert_true(number_field(first, "error") < 1e-5);
        peaks[i] = number_field(first, "peak_bytes");
    }
    assert_true(peaks[1] < peaks[0] && peaks[0] < peaks[2]);
    assert_contains(assert_exits(shell("%s hieght=3:9", bench), 1).err, "are n, height, width");
    assert_contains(assert_exits(shell("%s 1:9", bench), 1).err, "Conv");
    static const char *const wrong[] = {"9:3", "0:3", "3", "3:9:0", "3:9:1:1", "3-9", "3:9 mlp"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_contains(assert_exits(shell("%s %s", bench, wrong[i]), 2).err, "--lengths");
}

static void run_keeps_the_highest_u64(void **state)
{
    (void)state;
    write_draft("not.onnx", "opset 18; input x u64[1]; BitwiseNot x -> y; output y u64[1]");
    tn_archive *archive = new_archive();
    save(archive, "two", "two.npy", TN_U16, TN_SHAPE(1), (double[]){2});
    save(archive, "negative", "negative.npy", TN_I64, TN_SHAPE(1), (double[]){-1});
    tn_archive_free(archive);
    const char *run = "tenon run not.onnx --device cpu --input";
    assert_contains(assert_exits(shell("%s two.npy --output y=y.npy", run), 0).out,
                    "u64[1]: 18446744073709551613");
    assert_contains(assert_exits(shell("%s y.npy", run), 0).out, "u64[1]: 2\n");
    assert_contains(assert_exits(shell("%s negative.npy", run), 1).err, "cannot hold");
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

static void a_given_input_replaces_its_default(void **state)
{
    (void)state;
    write_draft("default.onnx",
                "opset 13; input k f32[1]; tensor k f32[1] 7; Neg k -> y; output y f32[1]");
    assert_string_equal(assert_exits(shell("tenon run default.onnx --device cpu"), 0).out,
                        "y f32[1]: -7\n");
    outcome result = shell("tenon run default.onnx --device cpu --input k=half.npy");
    assert_string_equal(assert_exits(result, 0).out, "y f32[1]: -0.5\n");
    result = shell("tenon run default.onnx --device cpu --input k=half.npy --seconds 0.001 --json");
    assert_true(number_field(assert_exits(result, 0).json, "median_ms") > 0);
}

static void an_input_that_overflows_gets_a_warning(void **state)
{
    (void)state;
    tn_archive *archive;
    assert_ok(tn_archive_new(&archive));
    save(archive, "large", "large.npy", TN_F32, TN_SHAPE(1), (double[]){1e5});
    tn_archive_free(archive);
    write_draft("narrow.onnx", "opset 13; input x f16[1]; output x f16[1]");
    outcome result = assert_exits(shell("tenon run narrow.onnx --device cpu --input large.npy"), 0);
    assert_contains(result.err, "warning: input 'x' is f16, in which its value 100000 is infinite");
    assert_string_equal(shell("tenon run narrow.onnx --device cpu --input half.npy").err, "");
}

static void integers_are_printed_whole(void **state)
{
    (void)state;
    write_draft("long.onnx", "opset 13; tensor y i64[1] 1152921504606846977; output y i64[1]");
    assert_contains(shell("tenon run long.onnx --device cpu").out, " 1152921504606846977\n");
}

/* An escape, its one-character form, and a character that XML forbids. */
#define ODD "a\033[2J\302\2332J\357\277\276z"

static void names_stay_text(void **state)
{
    (void)state;
    write_draft(ODD ".onnx",
                "opset 13; input x" ODD " f32[1]; Neg x" ODD " -> " ODD "; output " ODD " f32[1]");
    static const char *const commands[] = {
        "run *z.onnx", "run *z.onnx --input half.npy --explain --graphviz odd.dot",
        "run *z.onnx --input half.npy --json", "bench *z.onnx --seconds 0 --svg odd.svg",
        "bench *z.onnx --seconds 0 --csv"};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        outcome result = assert_exits(shell("tenon %s --device cpu 2>&1", commands[i]), i == 0);
        assert_contains(result.out, "2J");
        assert_null(strpbrk(result.out, "\033\233\357"));
    }
    assert_exits(shell("xmllint --noout odd.svg && dot -Tsvg odd.dot | xmllint --nonet --noout -"),
                 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(run_writes_outputs),
        cmocka_unit_test(run_writes_each_output_as_npy),
        cmocka_unit_test(run_names_what_is_wrong),
        cmocka_unit_test(bench_times_a_model),
        cmocka_unit_test(bench_goes_through_lengths),
        cmocka_unit_test(run_keeps_the_highest_u64),
        cmocka_unit_test(the_example_classifies),
        cmocka_unit_test(a_given_input_replaces_its_default),
        cmocka_unit_test(an_input_that_overflows_gets_a_warning),
        cmocka_unit_test(integers_are_printed_whole),
        cmocka_unit_test(names_stay_text),
    };
    return cmocka_run_group_tests(tests, write_files, NULL);
}
