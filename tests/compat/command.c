/* The `tenon` command keeps the flags and the JSON fields of each release. */
#include "support/files.h"

static json_t *released;

static bool is_built(const char *command)
{
#ifdef TENON_HAS_ONNX
    const bool has_onnx = true;
#else
    const bool has_onnx = false;
#endif
    if (has_onnx || !(strstr(command, ".onnx") || strcmp(command, "run") == 0 ||
                      strcmp(command, "generate") == 0))
        return true;
    print_message("skipped: `tenon %s` needs a build with ONNX\n", command);
    return false;
}

static void each_flag_is_kept_and_takes_a_value_if_it_did(void **state)
{
    (void)state;
    const char *command;
    json_t *flags;
    json_object_foreach (json_object_get(released, "flags"), command, flags) {
        if (!is_built(command))
            continue;
        outcome missing = shell("tenon %s --help >help || exit\n"
                                "for flag in %s %s; do\n"
                                "  case $flag in *=) ;; *) flag=\"$flag \" ;; esac\n"
                                "  grep -q -E \"^  (-., |    )--$flag\" help || echo \"$flag\"\n"
                                "done",
                                command, text_field(released, "common"), json_string_value(flags));
        assert_string_equal(assert_exits(missing, 0).out, "");
    }
}

static json_type type_of(const json_t *value)
{
    return json_is_boolean(value) ? JSON_TRUE : json_typeof(value);
}

/* `actual` has each field of `model`, with the same type unless that is null. Of an array, the
 * first item counts. */
static void assert_has_form(const json_t *actual, json_t *model, const char *name)
{
    if (!actual)
        fail_msg("\"%s\" is missing", name);
    else if (!json_is_null(model) && type_of(actual) != type_of(model))
        fail_msg("\"%s\" has another type", name);
    if (json_array_size(model))
        assert_has_form(json_array_get(actual, 0), json_array_get(model, 0), name);
    const char *key;
    json_t *value;
    json_object_foreach (model, key, value)
        assert_has_form(json_object_get(actual, key), value, key);
}

static void each_json_field_is_kept_with_its_type(void **state)
{
    (void)state;
    assert_exits(shell("mkdir -p images broken; echo text >broken/tenon-broken.so"), 0);
    put_images("images/train", 4);
    put_images("images/t10k", 4);
    const char *line;
    json_t *model;
    json_object_foreach (json_object_get(released, "outputs"), line, model) {
        if (!is_built(line))
            continue;
        outcome result = shell("TENON_PLUGIN_PATH=broken:$BUILD/tests/cli tenon %s --json", line);
        print_message("%s", result.json ? "" : result.err);
        assert_has_form(result.json, model, line);
    }
}

static void csv_columns_keep_their_places(void **state)
{
    (void)state;
    const char *columns = text_field(released, "csv");
    outcome result = assert_exits(shell("tenon bench empty --device cpu --seconds 0 --csv"), 0);
    assert_ptr_equal(strstr(result.out, columns), result.out);
}

static const char *release;

static int read_released(void **state)
{
    outcome result = shell("cp \"$RELEASES\"/%s/*.* . && cat command.json", release);
    released = json_incref(result.json);
    return released ? enter_scratch_folder(state) : -1;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_flag_is_kept_and_takes_a_value_if_it_did),
        cmocka_unit_test(each_json_field_is_kept_with_its_type),
        cmocka_unit_test(csv_columns_keep_their_places),
    };
    static const char *const releases[] = {"0.1", "0.2"};
    int failed = 0;
    for (size_t i = 0; i < COUNT_OF(releases); i++) {
        release = releases[i];
        failed += cmocka_run_group_tests_name(release, tests, read_released, NULL);
        json_decref(released);
    }
    return failed;
}
