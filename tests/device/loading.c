/* Finding plugins, and refusing the files that are none. */
#include "device/open_sample.h"

#include <stdio.h>
#include <unistd.h>

static const struct {
    const char *name, *reason;
} broken[] = {
    {"future", "major version 2"},
    {"openless", "lacks the required slot open"},
    {"entryless", "does not export tenon_plugin"},
    {"text", "cannot be loaded"},
};

static void a_run_on_cpu_maps_no_gpu_library(void **state)
{
    (void)state;
    tn_context *context = open_list("cpu", 0);
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_output(tn_linear(tn_random_normal(graph, TN_F32, TN_SHAPE(2, 3)), "l1", 4), "y");
    tn_plan *plan;
    assert_ok(tn_compile(graph, NULL, &plan));
    assert_ok(tn_plan_run(plan));
    tn_plan_free(plan);
    tn_graph_free(graph);
    tn_parameters_free(set);
    tn_close(context);

    FILE *maps = fopen("/proc/self/maps", "r");
    assert_non_null(maps);
    bool has_cpu = false;
    for (char line[1024]; fgets(line, sizeof line, maps);) {
        has_cpu |= strstr(line, "tenon-cpu.so") != NULL;
        assert_null(strstr(line, "libvulkan"));
        assert_null(strstr(line, "libOpenCL"));
    }
    fclose(maps);
    assert_true(has_cpu);
}

static void bad_files_are_refused_by_name_and_reason(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(broken); i++) {
        tn_context *context;
        char file[64];
        snprintf(file, sizeof file, "tenon-%s.so", broken[i].name);
        for (int again = 0; again < 2; again++) {
            assert_fails(try_open(broken[i].name, 0, &context), TN_BAD_FILE, broken[i].reason);
            assert_contains(tn_last_error(), file);
            assert_null(context);
        }
    }
    assert_fails(tn_plugin_load("no-such-file.so", NULL), TN_NOT_FOUND, "no-such-file.so");
}

typedef struct listing {
    size_t problems;
    bool has_cpu, has_sample;
} listing;

static void visit(void *user, const char *id, const tn_device_info *info, const char *problem)
{
    listing *seen = user;
    assert_true(!info != !problem);
    seen->has_cpu |= strcmp(id, "cpu:0") == 0;
    seen->has_sample |= strcmp(id, "sample:0") == 0;
    for (size_t i = 0; i < COUNT_OF(broken); i++)
        seen->problems +=
            problem && strcmp(id, broken[i].name) == 0 && strstr(problem, broken[i].reason);
}

static void the_others_still_load(void **state)
{
    (void)state;
    listing seen = {0};
    assert_ok(tn_list_devices(&(tn_open_options){sizeof(tn_open_options), 0, TEST_PLUGINS}, visit,
                              &seen));
    assert_int_equal(seen.problems, COUNT_OF(broken));
    assert_true(seen.has_cpu && seen.has_sample);
}

static void options_without_their_size_are_refused(void **state)
{
    (void)state;
    tn_open_options options = {.plugin_path = TEST_PLUGINS};
    tn_context *context;
    assert_fails(tn_open_with("sample", &options, &context), TN_BAD_ARGUMENT, "size");
    assert_fails(tn_list_devices(&options, visit, &(listing){0}), TN_BAD_ARGUMENT, "size");
}

static void the_working_directory_is_never_searched(void **state)
{
    (void)state;
    tn_context *context;
    assert_int_equal(chdir(TEST_PLUGINS), 0);
    setenv("TENON_PLUGIN_PATH", ":/no/such/folder::", 1);
    assert_fails(tn_open("sample", &context), TN_NOT_FOUND, "unknown device");
    setenv("TENON_PLUGIN_PATH", "/no/such/folder:" TEST_PLUGINS "/", 1);
    assert_ok(tn_open("sample", &context));
    tn_close(context);
    unsetenv("TENON_PLUGIN_PATH");
}

static void a_loaded_file_is_known_by_its_name(void **state)
{
    (void)state;
    const tn_plugin *plugin;
    tn_context *context;
    assert_ok(tn_plugin_load(TEST_PLUGINS "/tenon-sample.so", &plugin));
    assert_ok(tn_open(plugin->name, &context));
    assert_string_equal(tn_device_id(tn_context_device(context, 0)), "sample:0");
    tn_close(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_on_cpu_maps_no_gpu_library),
        cmocka_unit_test(bad_files_are_refused_by_name_and_reason),
        cmocka_unit_test(the_others_still_load),
        cmocka_unit_test(options_without_their_size_are_refused),
        cmocka_unit_test(the_working_directory_is_never_searched),
        cmocka_unit_test(a_loaded_file_is_known_by_its_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
