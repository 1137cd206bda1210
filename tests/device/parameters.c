/* Parameter sets on their own. */
#include "device/open_sample.h"

static void tensors_are_listed_read_and_written(void **state)
{
    (void)state;
    tn_context *context = open_list("sample", 0);
    tn_parameters *set = tn_parameters_new(context);
    const float first[] = {1, 2}, second[] = {3, 4}, zeros[2] = {0};
    float read[2];
    assert_ok(tn_parameters_add(set, "w", TN_ROLE_WEIGHT, TN_F32, TN_SHAPE(2), first));
    assert_ok(tn_parameters_add(set, "m", TN_ROLE_STATE, TN_F32, TN_SHAPE(2), NULL));
    assert_ok(tn_parameters_add(set, "none", TN_ROLE_STATE, TN_F32, TN_SHAPE(0), NULL));
    assert_ok(tn_parameters_add(set, "w", TN_ROLE_WEIGHT, TN_F32, TN_SHAPE(2), second));
    assert_int_equal(tn_parameters_count(set), 3);
    assert_ok(tn_parameters_read(set, "w", read, sizeof read));
    assert_memory_equal(read, first, sizeof read);
    assert_ok(tn_parameters_read(set, "m", read, sizeof read));
    assert_memory_equal(read, zeros, sizeof read);
    assert_ok(tn_parameters_write(set, "m", second, sizeof second));
    assert_ok(tn_parameters_read(set, "m", read, sizeof read));
    assert_memory_equal(read, second, sizeof read);
    assert_ok(tn_parameters_write(set, "none", NULL, 0));

    tn_parameter_info info = {.size = sizeof info};
    assert_ok(tn_parameters_freeze(set, "m", true));
    assert_ok(tn_parameters_at(set, 1, &info));
    assert_string_equal(info.name, "m");
    assert_true(info.frozen && info.role == TN_ROLE_STATE && info.bytes == sizeof read);
    assert_fails(tn_parameters_at(set, 3, &info), TN_NOT_FOUND, "number 3");
    tn_parameters_free(set);
    tn_close(context);
}

static void mistakes_change_nothing(void **state)
{
    (void)state;
    tn_context *context = open_list("cpu", 0);
    tn_parameters *set = tn_parameters_new(context);
    float value = 5;
    assert_ok(tn_parameters_add(set, "w", TN_ROLE_WEIGHT, TN_F32, TN_SCALAR, &value));
    assert_fails(tn_parameters_add(set, "w", TN_ROLE_WEIGHT, TN_F32, TN_SHAPE(1), NULL),
                 TN_BAD_ARGUMENT, "exists as f32[], not f32[1]");
    assert_fails(tn_parameters_write(set, "w", &(double){1}, sizeof(double)), TN_BAD_ARGUMENT,
                 "4 bytes, not 8");
    assert_fails(tn_parameters_read(set, "v", &value, sizeof value), TN_NOT_FOUND, "\"v\"");
    assert_ok(tn_parameters_read(set, "w", &value, sizeof value));
    assert_true(value == 5);

    tn_parameter_info older = {.size = offsetof(tn_parameter_info, bytes), .bytes = 77};
    assert_ok(tn_parameters_find(set, "w", &older));
    assert_string_equal(older.name, "w");
    assert_int_equal(older.bytes, 77);
    tn_parameters_free(set);
    tn_close(context);
}

enum { MANY = 5000011 }; /* i32 values: more than a device gets at once */

/* Each element is its own position. It fails from the byte that `user` names, if that is given. */
static tn_status make_positions(void *user, uint64_t offset, void *data, size_t bytes)
{
    if (user && offset + bytes > *(const uint64_t *)user)
        return tn_fail(TN_IO_ERROR, "the disk has gone");
    for (size_t i = 0; i < bytes / sizeof(int32_t); i++)
        ((int32_t *)data)[i] = (int32_t)(offset / sizeof(int32_t) + i);
    return TN_OK;
}

static tn_status count_positions(void *user, uint64_t offset, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes / sizeof(int32_t); i++)
        *(size_t *)user += ((const int32_t *)data)[i] == (int32_t)(offset / sizeof(int32_t) + i);
    return TN_OK;
}

static void chunks_go_straight_to_the_first_device(void **state)
{
    tn_context *context = open_list(*state, 0);
    tn_parameters *set = tn_parameters_new(context);
    size_t right = 0;
    assert_ok(tn_parameters_add(set, "w", TN_ROLE_WEIGHT, TN_I32, TN_SHAPE(MANY), NULL));
    assert_ok(tn_parameters_read_chunks(set, "w", count_positions, &right));
    assert_int_equal(right, 1); /* of zeros */
    assert_fails(tn_parameters_write_chunks(set, "w", make_positions, &(uint64_t){17 << 20}),
                 TN_IO_ERROR, "the disk has gone");
    assert_ok(tn_parameters_write_chunks(set, "w", make_positions, NULL));
    assert_ok(tn_parameters_read_chunks(set, "w", count_positions, &right));
    assert_int_equal(right, 1 + MANY);
    for (size_t i = 0; i < tn_context_device_count(context); i++)
        assert_int_equal(tn_device_take_peak_memory(tn_context_device(context, i)),
                         i == 0 ? MANY * sizeof(int32_t) : 0);
    tn_parameters_free(set);
    tn_close(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_are_listed_read_and_written),
        cmocka_unit_test(mistakes_change_nothing),
        cmocka_unit_test_prestate(chunks_go_straight_to_the_first_device, "cpu"),
        cmocka_unit_test_prestate(chunks_go_straight_to_the_first_device, "sample"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
