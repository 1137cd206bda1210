/* `tenon devices`, and naming devices. */
#include "support/command.h"

static json_t *find(const json_t *array, const char *key, const char *value)
{
    size_t index;
    json_t *entry;
    json_array_foreach (array, index, entry)
        if (strcmp(text_field(entry, key), value) == 0)
            return entry;
    fail_msg("no entry has %s = %s", key, value);
    return NULL;
}

static void lists_devices_and_why_others_are_missing(void **state)
{
    (void)state;
    const char *command = "mkdir -p more; echo text >more/tenon-broken.so;"
                          " TENON_PLUGIN_PATH=$PWD/more:$TENON_PLUGIN_PATH tenon devices";
    outcome result = assert_exits(shell("%s --json", command), 0);
    json_t *devices = json_object_get(result.json, "devices");
    assert_string_equal(text_field(find(devices, "id", "cpu:0"), "kind"), "cpu");
    assert_true(number_field(find(devices, "id", "cpu:0"), "memory_bytes") > 0);
    assert_string_equal(text_field(find(devices, "id", "reference:0"), "kind"), "software");
    assert_string_equal(text_field(find(devices, "id", "crooked:0"), "name"),
                        "=1+1, \"odd\" <b> & ?");
    json_t *problem = find(json_object_get(result.json, "problems"), "plugin", "broken");
    assert_contains(text_field(problem, "reason"), "more/tenon-broken.so");

    result = assert_exits(shell("%s", command), 0);
    assert_contains(result.out, "cpu:0");
    assert_contains(result.out, "more/tenon-broken.so");
}

static void works_without_any_driver(void **state)
{
    (void)state;
    const char *no_drivers = "mkdir -p none; export OCL_ICD_VENDORS=$PWD/none"
                             " VK_ICD_FILENAMES=$PWD/none VK_DRIVER_FILES=$PWD/none;";
    outcome result = assert_exits(shell("%s tenon devices --json", no_drivers), 0);
    find(json_object_get(result.json, "devices"), "id", "cpu:0");
    if (getenv("TENON_TEST_ALL_BACKENDS")) {
        find(json_object_get(result.json, "problems"), "plugin", "vulkan");
        find(json_object_get(result.json, "problems"), "plugin", "opencl");
    }
    result = assert_exits(shell("%s tenon bench empty --device vulkan", no_drivers), 1);
    assert_contains(result.err, "vulkan");
    assert_string_equal(result.out, "");
}

static void unknown_names_list_the_known_ones(void **state)
{
    (void)state;
    assert_contains(assert_exits(shell("tenon bench empty --device gpu"), 1).err, "reference");
    assert_contains(assert_exits(shell("tenon bench empty --device cpu:cores=2"), 1).err,
                    "threads");
}

static void the_flag_overrides_the_environment(void **state)
{
    (void)state;
    const char *command = "TENON_DEVICE=reference tenon bench empty --seconds 0";
    assert_contains(assert_exits(shell("%s", command), 0).out, "reference:0");
    outcome result = assert_exits(shell("%s --device ' CPU:Threads=1 , reference'", command), 0);
    assert_contains(result.out, "cpu:0");
    assert_null(strstr(result.out, "reference:0"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_devices_and_why_others_are_missing),
        cmocka_unit_test(works_without_any_driver),
        cmocka_unit_test(unknown_names_list_the_known_ones),
        cmocka_unit_test(the_flag_overrides_the_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
