/* The kernels whose threads work together are right on GPUs unlike this machine's: `tenon check`
 * with lowered limits, other subgroup sizes, and the plans made for a large chip. */
#include "support.h"
#include "support/command.h"

#include <stdio.h>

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

/* Needs a GPU, or the newer lavapipe and SDK that docs/gpu.md describes. */
static void each_kind_of_cooperative_matrices_passes(void **state)
{
    (void)state;
    static const char *const kinds[] = {"nv", "khr"};
    int tried = 0;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        char device[32];
        snprintf(device, sizeof device, "vulkan:matrices=%s", kinds[i]);
        tn_context *context = open_or_skip(device, 0);
        uint64_t features = tn_device_get_traits(tn_context_device(context, 0))->features;
        tn_close(context);
        if (!(features & TN_FEATURE_HALF_PRECISION))
            continue;
        tried++;
        assert_exits(shell("tenon check --device %s --seed %zu --cases 12 --op "
                           "matmul,conv,conv_backprop_input,conv_backprop_weights",
                           device, i),
                     0);
    }
    if (tried == 0) {
        print_message("skipped: this driver and build have no cooperative matrices\n");
        skip();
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
        {"", "vulkan:group_size=1", "norm,matmul,sparse_affine_backprop"},
        {"", "opencl:group_size=24:shared_memory=16K:group_count=40:submit_work=16K",
         "softmax,sparse_affine"},
    };
    struct CMUnitTest tests[1 + COUNT_OF(variants)] = {
        cmocka_unit_test(each_kind_of_cooperative_matrices_passes)};
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        tests[1 + i] = (struct CMUnitTest){.name = variants[i].device,
                                           .test_func = passes_the_check,
                                           .initial_state = &variants[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
