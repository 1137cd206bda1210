/* The kernels whose threads work together are right on GPUs unlike this machine's: `tenon check`
 * with lowered limits, other subgroup sizes, and the plans made for a large chip. */
#include "support.h"
#include "support/command.h"

typedef struct variant {
    const char *environment, *device;
    int sample; /* cases for each op, unless TENON_TEST_FULL is set */
} variant;

static void passes_the_check(void **state)
{
    static int seed;
    const variant *tried = *state;
    tn_close(open_or_skip(tried->device, 0));
    outcome result = shell("%s tenon check --device %s --seed %d --cases %d --json --op "
                           "reduce,softmax_crossentropy,norm,norm_backprop,matmul,conv,scatter_add,"
                           "sparse_affine,sparse_affine_backprop",
                           tried->environment, tried->device, ++seed,
                           getenv("TENON_TEST_FULL") ? 30 : tried->sample);
    assert_exits(result, 0);
    assert_true(number_field(result.json, "passed") > number_field(result.json, "unsupported"));
}

int main(void)
{
    /* The variable gives lavapipe subgroups of 4 or 16. Other drivers ignore it. */
    static variant variants[] = {
        {"LP_NATIVE_VECTOR_WIDTH=128", "vulkan:shared_memory=16K:group_size=128", 2},
        {"LP_NATIVE_VECTOR_WIDTH=512", "vulkan:compute_units=128", 2},
        {"", "vulkan:subgroups=off:atomics=off:group_count=40:submit_work=16K", 2},
        {"", "vulkan:group_size=1", 2},
        {"", "opencl:group_size=24:shared_memory=16K:group_count=40:submit_work=16K", 1},
    };
    struct CMUnitTest tests[COUNT_OF(variants)];
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        tests[i] = (struct CMUnitTest){.name = variants[i].device,
                                       .test_func = passes_the_check,
                                       .initial_state = &variants[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
