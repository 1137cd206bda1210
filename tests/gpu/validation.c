/* Vulkan's validation layer, with its synchronisation checks, finds nothing in real training. */
#include "support.h"
#include "support/command.h"

#include <stdio.h>

/* Covers uploads, replays in flight, a timed run, downloads and freeing. */
static void train(void)
{
    rig test = rig_open("vulkan", ":compute_units=128");
    rig_compile_training(&test);
    float *first = rig_run(&test);
    for (int step = 0; step < 6; step++) {
        assert_ok(tn_parameters_set_rate(test.set, NULL, 0.002));
        assert_ok(tn_plan_run(test.plan));
    }
    assert_ok(tn_plan_profile(test.plan));
    float *last = rig_run(&test);
    assert_true(*last < *first);
    free(first);
    free(last);
    rig_close(&test);
}

static const char *self;

/* The layer's own notice shows that it ran with the checks on. */
static void assert_silent(const char *command)
{
    tn_close(open_or_skip("vulkan", 0));
    outcome result = shell("printf 'khronos_validation.%%s\\n' 'report_flags = error,warn,info' "
                           "'debug_action = VK_DBG_LAYER_ACTION_LOG_MSG' "
                           "'enables = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT,"
                           "VALIDATION_CHECK_ENABLE_SYNCHRONIZATION_VALIDATION_QUEUE_SUBMIT' "
                           ">vk_layer_settings.txt; export CMOCKA_TEST_ABORT=1 "
                           "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation; %s 2>&1",
                           command);
    assert_exits(result, 0);
    if (!strstr(result.out, "Validation Layer Active") && !getenv("TENON_TEST_ALL_BACKENDS")) {
        print_message("skipped: the Khronos validation layer is not installed\n");
        skip();
    }
    assert_contains(result.out, "ENABLE_SYNCHRONIZATION_VALIDATION");
    if (strstr(result.out, "Validation Error") || strstr(result.out, "Validation Warning"))
        fail_msg("%.4000s", result.out);
}

static void training_is_silent(void **state)
{
    (void)state;
    char command[4096];
    snprintf(command, sizeof command, "'%s' train", self);
    assert_silent(command);
}

static void every_slot_of_the_tables_is_silent(void **state)
{
    (void)state;
    assert_silent("tenon check --device vulkan --op device,buffer --cases 8");
}

static void vulkan_1_1_is_silent(void **state)
{
    (void)state;
    assert_silent("LD_PRELOAD='" VULKAN_1_1 "' ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 "
                  "tenon check --device vulkan --op buffer,map,reduce,scatter_add --cases 4");
}

int main(int count, char **arguments)
{
    self = arguments[0];
    if (count == 2) {
        train();
        return 0;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(training_is_silent),
        cmocka_unit_test(vulkan_1_1_is_silent),
        cmocka_unit_test(every_slot_of_the_tables_is_silent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
