/* `tenon tune`, and the options by which a GPU keeps its results. */
#include "support/command.h"

#define ON_VULKAN "--device vulkan:cache=./kept:tiles=mobile"

static void need_vulkan(void)
{
    tn_close(open_or_skip("vulkan", 0));
}

static void only_a_right_and_faster_variant_is_kept(void **state)
{
    (void)state;
    outcome run = shell("tenon tune gemm --width 4 --seconds 0 --device tunable --json");
    json_t *kept = json_object_get(assert_exits(run, 0).json, "kept");
    assert_int_equal(json_object_size(kept), 1);
    assert_string_equal(text_field(kept, "product_tiles"), "medium");
    json_t *rejected = json_array_get(json_object_get(run.json, "rejected"), 0);
    assert_string_equal(text_field(rejected, "option"), "product_tiles=small");
    assert_contains(text_field(rejected, "reason"), "gemm: wrong result");
    assert_contains(run.err, "told to keep medium");
    assert_null(strstr(run.err, "told to keep small"));

    run = shell("tenon tune gemm --width 4 --seconds 0 --device tunable:product_tiles=large");
    assert_contains(assert_exits(run, 0).out, "No other choice is faster");
}

static bool has_large_tiles(const char *options)
{
    outcome run =
        shell("tenon bench gemm --width 256 --seconds 0 --explain " ON_VULKAN "%s", options);
    return !strstr(assert_exits(run, 0).out, "4x4 a thread");
}

static void kept_choices_serve_later_programs(void **state)
{
    (void)state;
    need_vulkan();
    assert_false(has_large_tiles(""));
    assert_exits(shell("tenon ops " ON_VULKAN ":product_tiles=large:tuning=keep"), 0);
    assert_exits(shell("tenon ops " ON_VULKAN ":winograd=off:tuning=keep"), 0);
    assert_contains(shell("cat kept/*-mobile.tuning").out, "\nproduct_tiles=large\nwinograd=off\n");
    assert_true(has_large_tiles(""));
    assert_false(has_large_tiles(":tuning=off"));
    assert_false(has_large_tiles(":product_tiles=small"));

    /* As an editor, or a later version, may leave the file. */
    shell("printf '\\357\\273\\277 Product_Tiles = LARGE\\r\\n\\r\\nlater=1\\r\\n' | tee "
          "kept/*.tuning");
    assert_true(has_large_tiles(""));
    assert_contains(assert_exits(shell("tenon ops " ON_VULKAN), 0).err, "no known choice");
    assert_exits(shell("tenon tune --reset " ON_VULKAN), 0);
    assert_false(has_large_tiles(""));
}

static void a_real_driver_takes_every_variant(void **state)
{
    (void)state;
    need_vulkan();
    outcome run =
        shell("tenon tune gemm softmax --width 96 --batch 96 --seconds 0 --json " ON_VULKAN);
    assert_int_equal(json_array_size(json_object_get(assert_exits(run, 0).json, "rejected")), 0);
    assert_contains(run.err, "product_threads=64 takes");
    assert_true(number_field(json_array_get(json_object_get(run.json, "results"), 1), "after_ms") >
                0);

    run = shell("tenon tune gemm --width 8 --seconds 0 --device vulkan:cache=off");
    assert_contains(assert_exits(run, 1).err, "the kernel cache, which is off");
    run = shell("touch file && tenon tune gemm --width 8 --seconds 0 --device vulkan:cache=./file");
    assert_contains(assert_exits(run, 1).err, "Not a directory");
}

static void mistakes_are_named(void **state)
{
    (void)state;
    assert_contains(assert_exits(shell("tenon tune --device cpu"), 1).err, "no kernel variants");
    assert_contains(assert_exits(shell("tenon tune gemm --reset"), 2).err, "name no workload");
    assert_contains(assert_exits(shell("tenon tune gem"), 2).err, "unknown workload");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_right_and_faster_variant_is_kept),
        cmocka_unit_test(kept_choices_serve_later_programs),
        cmocka_unit_test(a_real_driver_takes_every_variant),
        cmocka_unit_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
