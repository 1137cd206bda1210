/* Starting and ending: missing drivers, both drivers at once, threads, locales and exits. Drivers
 * are found once in a process, so each test runs this program again with a scene to play. */
#include "support.h"
#include "support/command.h"

#include <locale.h>
#include <pthread.h>
#include <stdio.h>

static const char *self;

/* ---- Scenes --------------------------------------------------------------------------------- */

static void compute_once(const char *driver)
{
    rig test = rig_open(driver, "");
    assert_computes(&test);
    rig_close(&test);
}

static void share_a_process(const char *first)
{
    const char *second = strcmp(first, "vulkan") == 0 ? "opencl" : "vulkan";
    rig tests[] = {rig_open(first, ""), rig_open(second, ""), rig_open(first, "")};
    for (size_t i = 0; i < COUNT_OF(tests); i++)
        assert_computes(&tests[i]);
    for (size_t i = 0; i < COUNT_OF(tests); i++)
        rig_close(&tests[i]);
    compute_once(first);
}

static void *compute_in_thread(void *driver)
{
    compute_once(driver);
    return NULL;
}

static void open_from_threads(const char *driver)
{
    pthread_t threads[8];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, compute_in_thread, (void *)driver), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
}

static void use_decimal_commas(const char *driver)
{
    assert_non_null(setlocale(LC_NUMERIC, "commas"));
    assert_string_equal(localeconv()->decimal_point, ",");
    rig test = rig_open(driver, ":cache=off");
    assert_computes(&test);
    rig_close(&test);
}

static void leave_everything(const char *driver)
{
    static rig left;
    left = rig_open(driver, "");
    assert_computes(&left);
    for (int i = 0; i < 50; i++)
        assert_ok(tn_plan_run(left.plan));
}

static const struct {
    const char *name;
    void (*play)(const char *driver);
} scenes[] = {
    {"compute", compute_once},      {"share", share_a_process},  {"threads", open_from_threads},
    {"commas", use_decimal_commas}, {"leave", leave_everything},
};

/* ---- Tests ---------------------------------------------------------------------------------- */

static void play(const char *environment, const char *scene, const char *driver)
{
    tn_close(open_or_skip(driver, 0));
    outcome result = shell("CMOCKA_TEST_ABORT=1 %s '%s' %s %s", environment, self, scene, driver);
    assert_string_equal(assert_exits(result, 0).out, "played\n");
}

/* With `environment` set, cpu works, and both a listing and a request explain the absence. */
static void assert_absent(const char *environment, const char *driver, const char *reason)
{
    tn_close(open_or_skip(driver, 0));
    play(environment, "compute", "cpu");
    outcome listed = assert_exits(shell("export %s; tenon devices 2>&1", environment), 0);
    assert_contains(listed.out, "cpu:0");
    assert_contains(listed.out, reason);
    outcome asked = shell("export %s; tenon bench empty --device %s 2>&1", environment, driver);
    assert_contains(assert_exits(asked, 1).out, reason);
}

static void a_missing_driver_is_explained(void **state)
{
    assert_exits(shell("mkdir -p empty"), 0);
    if (strcmp(*state, "vulkan") == 0)
        assert_absent("VK_DRIVER_FILES=./none.json VK_ICD_FILENAMES=./none.json", *state,
                      "no Vulkan driver");
    else
        assert_absent("OCL_ICD_VENDORS=./empty OCL_ICD_FILENAMES=", *state, "no OpenCL platform");
}

static void an_unusable_loader_is_explained(void **state)
{
    const char *loader = strcmp(*state, "vulkan") == 0 ? "libvulkan.so.1" : "libOpenCL.so.1";
    assert_exits(shell("mkdir -p broken && touch broken/%s", loader), 0);
    assert_absent("LD_LIBRARY_PATH=\"$PWD/broken\"", *state, loader);
}

static void both_drivers_and_several_contexts_share_a_process(void **state)
{
    tn_close(open_or_skip("vulkan,opencl", 0));
    play("", "share", *state);
}

static void eight_threads_open_at_once_and_exit(void **state)
{
    play("", "threads", *state);
}

static void decimal_commas_change_no_kernel(void **state)
{
    assert_exits(shell("test -d commas || localedef -i de_DE -f ISO-8859-1 ./commas"), 0);
    play("LOCPATH=\"$PWD\"", "commas", *state);
}

static void main_may_return_with_tensors_and_work_left(void **state)
{
    play("LSAN_OPTIONS=detect_leaks=0", "leave", *state); /* leaving things is the point */
}

static void mistaken_options_name_their_cause(void **state)
{
    static const char *const mistakes[][2] = {
        {"group_size=0", "above 0"},       {"memory=1.5G", "whole number"},
        {"memory=99999999999T", "memory"}, {"subgroups=maybe", "on or off"},
        {"matrices=all", "khr"},           {"speed=9", "shared_memory"},
    };
    tn_close(open_or_skip(*state, 0));
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        char devices[64];
        tn_context *context;
        snprintf(devices, sizeof devices, "%s:%s", (const char *)*state, mistakes[i][0]);
        assert_fails(tn_open(devices, &context), TN_BAD_ARGUMENT, mistakes[i][1]);
    }
}

int main(int count, char **arguments)
{
    self = arguments[0];
    for (size_t i = 0; count == 3 && i < COUNT_OF(scenes); i++) {
        if (strcmp(arguments[1], scenes[i].name) == 0) {
            scenes[i].play(arguments[2]);
            return puts("played") < 0;
        }
    }
    const struct CMUnitTest tests[] = {
        ON_BOTH(a_missing_driver_is_explained),
        ON_BOTH(an_unusable_loader_is_explained),
        ON_BOTH(both_drivers_and_several_contexts_share_a_process),
        ON_BOTH(eight_threads_open_at_once_and_exit),
        ON_BOTH(decimal_commas_change_no_kernel),
        ON_BOTH(main_may_return_with_tensors_and_work_left),
        ON_DRIVER(main_may_return_with_tensors_and_work_left, "cpu"),
        ON_BOTH(mistaken_options_name_their_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
