/* `tenon ops`, and the table in docs/support.md that it must equal. */
#include "support/command.h"

static void shows_what_a_device_refuses(void **state)
{
    (void)state;
    outcome result =
        assert_exits(shell("tenon ops --device faulty:only=matmul,reference --json"), 0);
    const json_t *devices = json_object_get(result.json, "devices");
    const json_t *some = json_object_get(json_array_get(devices, 0), "ops");
    const json_t *all = json_object_get(json_array_get(devices, 1), "ops");
    assert_string_equal(text_field(json_array_get(devices, 0), "id"), "faulty:0");
    assert_int_equal(json_array_size(json_object_get(some, "matmul")), 9);
    assert_int_equal(json_array_size(json_object_get(some, "map")), 0);
    assert_int_equal(json_array_size(json_object_get(all, "map")), 10);
    assert_int_equal(json_array_size(json_object_get(all, "conv")), 4);
    for (tn_op_kind kind = 0; tn_op_name(kind); kind++)
        assert_int_equal(json_object_get(all, tn_op_name(kind)) != NULL, kind != TN_OP_CUSTOM);
}

static void the_manual_has_the_same_table(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("vulkan:0,opencl:0", TN_OPEN_STRICT);
    bool on_software = true;
    for (size_t i = 0; i < tn_context_device_count(context); i++)
        on_software &=
            tn_device_get_info(tn_context_device(context, i))->kind < TN_DEVICE_INTEGRATED;
    tn_close(context);
    if (!on_software) {
        print_message("skipped: the manual's table is that of lavapipe and PoCL\n");
        skip();
    }
    assert_exits(shell("tenon ops --device cpu,vulkan:0,opencl:0 > table && "
                       "grep '^|' '" SUPPORT_PAGE "' | diff - table"),
                 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shows_what_a_device_refuses),
        cmocka_unit_test(the_manual_has_the_same_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
