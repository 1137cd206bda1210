/* `tenon check` passes with each kind of cooperative matrices that the driver and build have. */
#include "support.h"
#include "support/command.h"

#include <stdio.h>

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
        assert_exits(shell("tenon check --device %s:compute_units=1 --seed %zu --cases 12 --op "
                           "matmul,conv,conv_backprop_input,conv_backprop_weights",
                           device, i),
                     0);
        assert_exits(
            shell("tenon check --device %s --seed %zu --cases 5 --op attention,attention_backprop",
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
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_kind_of_cooperative_matrices_passes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
