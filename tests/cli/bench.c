/* `tenon bench` at tiny shapes: what it checks and reports. No test looks at how fast it was. */
#include "support/command.h"

#include <math.h>

#define TINY "--seconds 0 --batch 6 --width 37"

static json_t *result_at(outcome run, size_t index)
{
    json_t *entry = json_array_get(json_object_get(run.json, "results"), index);
    assert_non_null(entry);
    return entry;
}

static void every_workload_is_right_on_the_cpu(void **state)
{
    (void)state;
    outcome run = assert_exits(shell("tenon bench --device cpu --strict --json " TINY), 0);
    json_t *entry, *results = json_object_get(run.json, "results");
    assert_int_equal(json_array_size(results), 21);
    size_t index;
    json_array_foreach (results, index, entry) {
        double median = number_field(entry, "median_ms");
        assert_true(median > 0 && number_field(entry, "first_result_ms") > 0);
        assert_true(number_field(entry, "min_ms") <= median);
        assert_true(number_field(entry, "max_ms") >= median);
        assert_true(number_field(entry, "error") <=
                    (strstr(text_field(entry, "workload"), "f16") ? 2e-3 : 1e-5));
        assert_true(number_field(entry, "peak_bytes") > 0);
        assert_true(number_field(entry, "fallback_ops") == 0);
        assert_string_not_equal(text_field(entry, "checked_against"), "cpu");
    }
    assert_string_equal(text_field(result_at(run, 20), "workload"), "chain");
    assert_true(number_field(result_at(run, 20), "kernels") == 10);
}

#define TINY_GPT "--layers 2 --heads 1 --tokens 19 --vocabulary 53"

static void large_models_are_right_at_other_sizes(void **state)
{
    (void)state;
    outcome run =
        shell("tenon bench gpt attention attention-f16 gpt-bf16 --device cpu --strict --json"
              " --gradient --recompute " TINY " " TINY_GPT);
    json_t *gpt = result_at(assert_exits(run, 0), 0), *attention = result_at(run, 1);
    assert_true(number_field(gpt, "layers") == 2 && number_field(gpt, "vocabulary") == 53);
    assert_true(number_field(gpt, "update_error") < 1e-3);
    assert_true(number_field(attention, "tokens") == 19 && number_field(attention, "layers") == 0);
    assert_true(json_is_true(json_object_get(attention, "gradient")));
    assert_exits(
        shell("tenon bench resnet-bf16 --device cpu --strict " TINY " --layers 10 --batch 3"), 0);

    assert_contains(assert_exits(shell("tenon bench gpt --device cpu --heads 7"), 1).err,
                    "7 heads");
    assert_contains(assert_exits(shell("tenon bench resnet --device cpu --layers 9"), 1).err, "18");
}

#define TINY_LLAMA                                                                                 \
    "--seconds 0 --layers 2 --width 64 --heads 4 --key-heads 2 --hidden 96 --vocabulary 101 "

static void generation_is_checked_and_timed(void **state)
{
    (void)state;
    outcome run = shell("tenon bench decode-f16 decode-q8 decode-q4 prefill-f16 prefill-q4 "
                        "--device cpu --strict --json --batch 2 --tokens 3 " TINY_LLAMA);
    for (size_t i = 0; i < 5; i++) {
        json_t *entry = result_at(assert_exits(run, 0), i);
        assert_true(number_field(entry, "median_ms") > 0 && number_field(entry, "kernels") > 0);
        assert_true(number_field(entry, "error") < 2e-3 && number_field(entry, "hidden") == 96);
        assert_string_equal(text_field(entry, "checked_against"), "reference");
    }
    run = shell("tenon bench decode-q4 --device cpu " TINY_LLAMA "--key-heads 3");
    assert_contains(assert_exits(run, 1).err, "3 key heads");
}

static void large_models_that_are_wrong_get_no_time(void **state)
{
    (void)state;
    outcome run =
        shell("tenon bench gpt attention --device crooked:kind=%d --json " TINY " " TINY_GPT,
              TN_OP_MATMUL);
    assert_contains(text_field(result_at(assert_exits(run, 1), 0), "failure"), "off by");
    assert_contains(text_field(result_at(run, 1), "failure"), "off by");
}

static void run_on_gpu_plugin(const char *device)
{
    tn_close(open_or_skip(device, 0));
    assert_exits(shell("tenon bench mlp xent upload --device %s --strict " TINY, device), 0);
}

static void runs_on_vulkan(void **state)
{
    (void)state;
    run_on_gpu_plugin("vulkan");
}

static void runs_on_opencl(void **state)
{
    (void)state;
    run_on_gpu_plugin("opencl");
}

static void each_transposition_is_right(void **state)
{
    (void)state;
    static const char *const names[] = {"none", "a", "b", "both"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        outcome run = shell("tenon bench gemm --device cpu --json --transpose %s " TINY, names[i]);
        json_t *entry = result_at(assert_exits(run, 0), 0);
        assert_string_equal(text_field(entry, "transpose"), names[i]);
        double flops = number_field(entry, "tflop_per_s") * number_field(entry, "median_ms") * 1e9;
        assert_true(fabs(flops / (2 * 6 * 37 * 37) - 1) < 1e-6);
    }
}

static void a_wrong_result_gets_no_time(void **state)
{
    (void)state;
    static const struct {
        const char *workload;
        tn_op_kind kind;
    } faults[] = {
        {"gemm", TN_OP_MATMUL},
        {"swiglu", TN_OP_MATMUL},
        {"xent", TN_OP_SOFTMAX_CROSSENTROPY},
        {"adam", TN_OP_MAP},
        {"softmax", TN_OP_SOFTMAX},
        {"mlp", TN_OP_MATMUL},
        {"lenet", TN_OP_CONV_BACKPROP_WEIGHTS}, /* leaves the loss and Adam's first step right */
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        const char *name = faults[i].workload;
        assert_exits(shell("tenon bench %s select --device crooked " TINY, name), 0);
        outcome run =
            shell("tenon bench %s download gemm-f16 --device crooked:kind=%d --json " TINY, name,
                  faults[i].kind);
        assert_contains(assert_exits(run, 1).err, "wrong");
        assert_true(json_is_null(json_object_get(result_at(run, 0), "median_ms")));
        assert_contains(text_field(result_at(run, 0), "failure"), "off by");
        assert_true(number_field(result_at(run, 1), "median_ms") > 0);
    }
}

static void devices_stand_side_by_side_with_their_marks(void **state)
{
    (void)state;
    const char *command = "tenon bench select --device cpu --device crooked " TINY;
    outcome run = assert_exits(shell("%s --json --precision half", command), 0);
    json_t *first = result_at(run, 0), *second = result_at(run, 1);
    assert_string_equal(text_field(second, "device"), "crooked:0");
    assert_string_equal(text_field(second, "precision"), "full");
    assert_true(number_field(second, "fallback_ops") > 0);
    double ratio = number_field(first, "median_ms") / number_field(second, "median_ms");
    assert_true(fabs(number_field(second, "ratio") / ratio - 1) < 1e-6);

    assert_contains(assert_exits(shell("%s", command), 0).out, "[software] [fallback: ");
    assert_contains(assert_exits(shell("%s --strict", command), 1).err, "select");
}

static void by_default_only_real_devices_run(void **state)
{
    (void)state;
    outcome run = assert_exits(shell("unset TENON_DEVICE; tenon bench empty --seconds 0"), 0);
    assert_contains(run.out, "cpu:0");
    assert_null(strstr(run.out, "[software]"));
}

static void decimal_commas_reach_neither_json_nor_csv(void **state)
{
    (void)state;
    assert_exits(shell("localedef -i de_DE -f ISO-8859-1 ./commas"), 0);
    const char *german = "export LOCPATH=\"$PWD\" LC_ALL=commas; tenon bench softmax --device cpu";
    outcome run = assert_exits(shell("%s --json " TINY, german), 0);
    assert_true(number_field(result_at(run, 0), "median_ms") > 0);
    /* The row has a fraction, and as many fields as the heading. */
    run = shell("%s --csv " TINY " | sed 's/\"[^\"]*\"//g' | "
                "awk -F, 'NR == 1 { count = NF } NR == 2 { print NF - count, /[0-9][.][0-9]/ }'",
                german);
    assert_string_equal(assert_exits(run, 0).out, "0 1\n");
}

static void text_stays_text_in_csv_and_svg(void **state)
{
    (void)state;
    outcome run = shell("tenon bench softmax --device cpu --device crooked,cpu --csv --explain"
                        " --svg chart.svg " TINY);
    assert_memory_equal(assert_exits(run, 0).out, "workload,device,", strlen("workload,device,"));
    assert_contains(run.out, "\nsoftmax,crooked:0,\"crooked,cpu\",\"'=1+1, \"\"odd\"\" <b> & ?\",");
    run = assert_exits(shell("xmllint --xpath 'string(/*)' chart.svg"), 0);
    assert_contains(run.out, "crooked,cpu: =1+1, \"odd\" <b> & ?");
    assert_contains(run.out, "[software]");
}

static void results_outlive_a_chart_that_cannot_be_written(void **state)
{
    (void)state;
    outcome run = shell("tenon bench empty --device cpu --seconds 0 --json --svg no/chart.svg");
    assert_contains(assert_exits(run, 1).err, "no/chart.svg");
    result_at(run, 0);
}

static void resident_memory_is_measured_on_request(void **state)
{
    (void)state;
    const char *command = "tenon bench adam --device cpu --seconds 0 --width 2000000 --json";
    json_t *entry = result_at(assert_exits(shell("%s", command), 0), 0);
    assert_true(json_is_null(json_object_get(entry, "resident_bytes")));
    entry = result_at(assert_exits(shell("%s --resident", command), 0), 0);
    /* The weights, their gradient and two moments. A sanitizer's shadow would add to them. */
    assert_true(number_field(entry, "resident_bytes") > 0.9 * 4 * 2000000 * sizeof(float));
}

static void save_json(const json_t *value, const char *name)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", scratch_folder(), name);
    assert_int_equal(json_dump_file(value, path, 0), 0);
}

static void the_comparison_with_pytorch_is_charted(void **state)
{
    (void)state;
    outcome run = shell("tenon bench mlp gemm --device cpu --json " TINY);
    json_t *entry, *results = json_object_get(assert_exits(run, 0).json, "results");
    json_object_set_new(run.json, "pytorch", json_string("2.0 <&>"));
    save_json(run.json, "incomplete.json");
    size_t index;
    json_array_foreach (results, index, entry)
        json_object_set_new(entry, "peer", json_pack("{s:f}", "best_ms", 12.5 + (double)index));
    save_json(run.json, "ratios.json");

    run = shell("\"$CHART\" ratios.json ratios.svg && xmllint --xpath 'string(/*)' ratios.svg");
    assert_contains(assert_exits(run, 0).out, "PyTorch: 2.0 <&>");
    assert_contains(run.out, "PyTorch: 12.50 ms");
    assert_contains(run.out, "PyTorch: 13.50 ms");
    assert_contains(assert_exits(shell("\"$CHART\" incomplete.json no.svg"), 1).err, "peer");
}

static void an_impossible_shape_is_refused(void **state)
{
    (void)state;
    outcome run = shell("tenon bench xent --device cpu --batch 2147483647 --width 2147483647");
    assert_contains(assert_exits(run, 1).err, "xent on cpu:0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_workload_is_right_on_the_cpu),
        cmocka_unit_test(large_models_are_right_at_other_sizes),
        cmocka_unit_test(generation_is_checked_and_timed),
        cmocka_unit_test(large_models_that_are_wrong_get_no_time),
        cmocka_unit_test(runs_on_vulkan),
        cmocka_unit_test(runs_on_opencl),
        cmocka_unit_test(each_transposition_is_right),
        cmocka_unit_test(a_wrong_result_gets_no_time),
        cmocka_unit_test(devices_stand_side_by_side_with_their_marks),
        cmocka_unit_test(by_default_only_real_devices_run),
        cmocka_unit_test(decimal_commas_reach_neither_json_nor_csv),
        cmocka_unit_test(text_stays_text_in_csv_and_svg),
        cmocka_unit_test(results_outlive_a_chart_that_cannot_be_written),
        cmocka_unit_test(resident_memory_is_measured_on_request),
        cmocka_unit_test(the_comparison_with_pytorch_is_charted),
        cmocka_unit_test(an_impossible_shape_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
