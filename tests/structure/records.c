/* The records of primitives and types are complete, and no attribute of an op is overlooked. */
#include "base/types.h"
#include "ops/attributes.h"
#include "ops/record.h"
#include "support/test.h"

static size_t count_words(const char *text)
{
    size_t count = *text != '\0';
    for (; *text; text++)
        count += *text == ' ';
    return count;
}

static void each_primitive_describes_all_its_operands(void **state)
{
    (void)state;
    for (tn_op_kind kind = 0; tn_op_name(kind); kind++) {
        const op_record *record = op_record_of(kind);
        print_message("%s\n", tn_op_name(kind));
        assert_true(record->shared_type && record->types && record->shapes);
        assert_int_equal(strlen(record->types), record->inputs + record->outputs);
        assert_int_equal(strspn(record->types, "TWEIXtwex"), strlen(record->types));
        assert_int_equal(count_words(record->shapes), record->inputs + record->outputs);
        assert_true(record->outputs || record->has_expr || record->is_opaque);
        assert_true(record->check || !strpbrk(record->types, "Xx"));
        assert_true(record->fits || !strchr(record->shapes, '-'));
        assert_true(record->indices || !strchr(record->types, 'I'));
        assert_true(record->prologues >> record->inputs == 0);
        assert_true(__builtin_popcount(record->prologues) <= 2); /* an op_image holds no more */
    }
}

static void each_type_has_names_and_limits_of_its_own(void **state)
{
    (void)state;
    assert_null(tn_type_name((tn_type)TYPE_COUNT));
    for (tn_type type = 0; tn_type_name(type); type++) {
        const type_record *record = &type_records[type];
        assert_non_null(record->safetensors);
        assert_true(record->onnx);
        assert_true(!record->npy || (size_t)(record->npy[1] - '0') == tn_type_size(type));
        assert_true((record->feature != 0) == (type > TN_BOOL));
        const double limits[] = {record->lowest, record->highest};
        double stored[2], restored[2];
        tn_convert(stored, type, limits, TN_F64, 2);
        tn_convert(restored, TN_F64, stored, type, 2);
        assert_memory_equal(restored, limits, sizeof limits);
        for (tn_type other = 0; other < type; other++)
            assert_true(record->onnx != type_records[other].onnx &&
                        type_records[other].safetensors &&
                        strcmp(record->safetensors, type_records[other].safetensors) != 0);
    }
}

static void ops_that_differ_in_any_attribute_are_told_apart(void **state)
{
    (void)state;
    const tn_window window = {.size = sizeof window, .groups = 1},
                    other = {.size = sizeof other, .groups = 2};
    const tn_op op = {.window = &window, .name = "a", .data = "xy", .data_size = 2};
    tn_op changed[9];
    for (size_t i = 0; i < COUNT_OF(changed); i++)
        changed[i] = op;
    changed[0].window = &other;
    changed[1].method = TN_METHOD_MAX;
    changed[2].axes = 1;
    changed[3].precision = TN_PRECISION_HALF;
    changed[4].epsilon = 1e-5f;
    changed[5].name = "b";
    changed[6].data = "xz";
    changed[7].data_size = 1;
    changed[8].attention = &(tn_attention_settings){.size = sizeof(tn_attention_settings)};
    for (size_t i = 0; i < COUNT_OF(changed); i++) {
        assert_false(attributes_equal(&op, &changed[i]));
        assert_int_not_equal(attributes_hash(0, &op), attributes_hash(0, &changed[i]));
    }

    arena pool = {0};
    tn_op kept = op;
    assert_ok(attributes_keep(&pool, &kept));
    assert_true(kept.window != op.window && kept.name != op.name && kept.data != op.data);
    assert_true(attributes_equal(&op, &kept));
    assert_int_equal(attributes_hash(0, &op), attributes_hash(0, &kept));
    arena_free(&pool);
}

static tn_status accept(void *device, const tn_op *op, tn_kernel *kernel)
{
    (void)device, (void)op, (void)kernel;
    return TN_OK;
}

static void a_slot_past_the_end_of_an_older_table_is_empty(void **state)
{
    (void)state;
    const tn_op_table older = {
        .size = offsetof(tn_op_table, custom), .softmax_crossentropy = accept, .custom = accept};
    assert_true(op_slot(&older, TN_OP_SOFTMAX_CROSSENTROPY) == accept);
    assert_true(op_slot(&older, TN_OP_CUSTOM) == NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_primitive_describes_all_its_operands),
        cmocka_unit_test(each_type_has_names_and_limits_of_its_own),
        cmocka_unit_test(ops_that_differ_in_any_attribute_are_told_apart),
        cmocka_unit_test(a_slot_past_the_end_of_an_older_table_is_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
