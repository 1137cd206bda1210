/* The kernels whose threads work together are right on GPUs unlike this machine's: `tenon check`
 * with lowered limits, other subgroup sizes, and the plans made for a large chip. */
#include "support.h"
#include "support/command.h"

typedef struct variant {
    const char *environment, *device;
    const char *sample; /* the ops to check, unless TENON_TEST_FULL asks for all */
} variant;

static void passes_the_check(void **state)
{
    static int seed;
    const variant *tried = *state;
    tn_close(open_or_skip(tried->device, 0));
    bool full = getenv("TENON_TEST_FULL");
    outcome result =
        shell("%s tenon check --json --device %s --seed %d --cases %d %s %s", tried->environment,
              tried->device, ++seed, full ? 8 : 2, full ? "" : "--op", full ? "" : tried->sample);
    assert_exits(result, 0);
    assert_true(number_field(result.json, "passed") > number_field(result.json, "unsupported"));
}

static void subgroups_of_any_size_pass(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("opencl", 0);
    bool is_software =
        tn_device_get_info(tn_context_device(context, 0))->kind == TN_DEVICE_SOFTWARE;
    tn_close(context);
    if (!is_software) {
        print_message("skipped: subgroups are imitated only on a software driver\n");
        skip();
    }
    static const char *const samples[][2] = {{"1", "reduce"}, {"64", "softmax"}, {"128", "reduce"}};
    bool full = getenv("TENON_TEST_FULL");
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        const char *ops =
            full ? "reduce,softmax,softmax_crossentropy,norm,norm_backprop" : samples[i][1];
        outcome result = shell("WARP_SIZE=%s LD_PRELOAD='%s' "
                               "ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 "
                               "tenon check --json --device opencl:atomics=off --cases %d --op %s",
                               samples[i][0], WIDE_SUBGROUPS, full ? 12 : 2, ops);
        assert_exits(result, 0);
        assert_true(number_field(result.json, "passed") > number_field(result.json, "unsupported"));
    }
}

int main(void)
{
    /* The variable gives lavapipe subgroups of 4 or 16. Other drivers ignore it. */
    static variant variants[] = {
        {"LP_NATIVE_VECTOR_WIDTH=128", "vulkan:shared_memory=16K:group_size=128",
         "reduce,softmax_crossentropy,matmul,sparse_affine_backprop"},
        {"LP_NATIVE_VECTOR_WIDTH=512", "vulkan:compute_units=128", "reduce,softmax,sparse_affine"},
        {"", "vulkan:subgroups=off:atomics=off:group_count=40:submit_work=16K",
         "softmax_crossentropy,norm_backprop,scatter_add,conv"},
        {"", "vulkan:tiles=intel", "matmul,attention,attention_backprop"},
        {"", "vulkan:tiles=mobile:shared_memory=16K:group_size=128", "conv,attention"},
        {"", "vulkan:group_size=1", "norm,matmul,sparse_affine_backprop,sort,scan"},
        {"", "opencl:group_size=24:shared_memory=16K:group_count=40:submit_work=16K",
         "softmax,sparse_affine"},
    };
    struct CMUnitTest tests[1 + COUNT_OF(variants)] = {
        cmocka_unit_test(subgroups_of_any_size_pass)};
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        tests[1 + i] = (struct CMUnitTest){.name = variants[i].device,
                                           .test_func = passes_the_check,
                                           .initial_state = &variants[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
