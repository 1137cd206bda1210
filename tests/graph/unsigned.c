/* u16, u32 and u64 against C's arithmetic, on every pair of values around their edges. The first
 * argument names the device, on which everything must run. */
#include "graph/session.h"

enum { VALUES = 12, PAIRS = VALUES * VALUES, MOST_RESULTS = 40 };

static const char *device;

typedef struct trial {
    session run;
    tn_type type;
    uint64_t highest, values[VALUES];
    size_t count;
    struct {
        const char *name;
        uint64_t wanted[PAIRS];
    } results[MOST_RESULTS];
} trial;

/* Gives the place for the node's elements, as tn_convert makes u64 of them. */
static uint64_t *add_result(trial *t, const char *name, tn_node node)
{
    assert_true(t->count < MOST_RESULTS);
    tn_output(node, name);
    t->results[t->count].name = name;
    return t->results[t->count++].wanted;
}

#define EXPECT(count, node, formula)                                                               \
    for (uint64_t *wanted = add_result(t, #node, node), i = 0; i < (count); i++) {                 \
        __attribute__((unused)) uint64_t a = t->values[i / VALUES], b = t->values[i % VALUES];     \
        wanted[i] = (formula);                                                                     \
    }

static void expect_elementwise(trial *t, tn_node list)
{
    tn_node x = tn_reshape(list, TN_SHAPE(VALUES, 1)), y = list;
    uint64_t mask = t->highest, width = t->type == TN_U64 ? 64 : 32;
    EXPECT(PAIRS, tn_subtract(tn_multiply(x, y), y), (a * b - b) & mask)
    EXPECT(PAIRS, tn_divide(x, y), b ? a / b : 0)
    EXPECT(PAIRS, tn_floor_mod(x, y), b ? a % b : 0)
    EXPECT(PAIRS, tn_less(tn_add(x, y), y), ((a + b) & mask) < b)
    EXPECT(PAIRS, tn_greater_equal(x, y), a >= b)
    EXPECT(PAIRS, tn_minimum(x, y), a < b ? a : b)
    EXPECT(PAIRS, tn_maximum(x, y), a > b ? a : b)
    EXPECT(PAIRS, tn_shift_right(x, y), a >> b % width)
    EXPECT(PAIRS, tn_shift_left(x, y), a << b % width & mask)
    EXPECT(VALUES, tn_equal(tn_not(y), tn_scalar(y, (double)mask)), b == 0)
    EXPECT(VALUES, tn_add(tn_abs(y), tn_sign(y)), (b + (b != 0)) & mask)
    EXPECT(VALUES, tn_clamp(y, -5, 5e9), b < 5000000000 ? b : 5000000000)
    EXPECT(VALUES, tn_cast(y, TN_U64), b)
    EXPECT(VALUES, tn_cast(y, TN_U16), b & UINT16_MAX)
    EXPECT(VALUES, tn_cast(y, TN_I32), (uint64_t)(int32_t)b)
    EXPECT(VALUES, tn_cast(tn_cast(y, TN_I8), t->type), (uint64_t)(int8_t)b & mask)
    EXPECT(VALUES, tn_cast(y, TN_F32), (float)b < 0x1p64F ? (uint64_t)(float)b : UINT64_MAX)
    EXPECT(VALUES, tn_cast(tn_abs(tn_cast(y, TN_F32)), t->type),
           (float)b < 0x1p64F ? (uint64_t)(float)b & mask : UINT64_MAX)
}

/* The values rise, so what is found in the reversed list is known. */
static void expect_orders(trial *t, tn_node list)
{
    tn_node falling = tn_slice(list, 0, VALUES - 1, VALUES, -1), places;
    tn_node last = tn_fill(t->run.graph, TN_I32, TN_SHAPE(VALUES), VALUES - 1);
    tn_node fours = tn_fill(t->run.graph, t->type, TN_SHAPE(VALUES), 4);
    EXPECT(1, tn_reduce(list, TN_METHOD_MAX, TN_SHAPE(0), false), t->highest)
    EXPECT(1, tn_reduce(falling, TN_METHOD_ARGMIN, TN_SHAPE(0), false), VALUES - 1)
    EXPECT(VALUES, tn_scan(list, TN_METHOD_MAX, 0), b)
    EXPECT(VALUES, tn_sort(falling, 0, false, &places), b)
    EXPECT(VALUES, places, VALUES - 1 - i)
    EXPECT(VALUES, tn_scatter(fours, last, list, 0, TN_METHOD_MAX), i < VALUES - 1 ? 4 : t->highest)
}

static void compare_results(const trial *t)
{
    tn_port_info port = {.size = sizeof port};
    for (size_t i = 0; tn_plan_output(t->run.plan, i, &port) == TN_OK; i++) {
        uint64_t stored[PAIRS], actual[PAIRS];
        size_t count = (size_t)tn_shape_elements(port.shape);
        assert_ok(tn_plan_get(t->run.plan, port.name, stored, port.bytes));
        tn_convert(actual, TN_U64, stored, port.type, count);
        for (size_t k = 0; k < count; k++)
            if (actual[k] != t->results[i].wanted[k])
                fail_msg("%s of %s is %ju at %zu, not %ju", port.name, tn_type_name(t->type),
                         (uintmax_t)actual[k], k, (uintmax_t)t->results[i].wanted[k]);
    }
}

static void the_sign_bit_is_a_digit(void **state)
{
    (void)state;
    tn_context *context = open_or_skip(device, 0);
    for (tn_type type = TN_U16; type <= TN_U64; type++) {
        uint64_t top = UINT64_C(1) << (8 * tn_type_size(type) - 1), highest = 2 * (top - 1) + 1;
        trial t = {session_open(context), type, highest,
                   .values = {0, 1, 2, 3, 17, top / 3, top - 1, top, top + 1, top + top / 3,
                              highest - 1, highest}};
        tn_node list = tn_input(t.run.graph, "list", type, TN_SHAPE(VALUES));
        expect_elementwise(&t, list);
        expect_orders(&t, list);
        session_compile(&t.run);
        uint64_t stored[VALUES];
        tn_convert(stored, type, t.values, TN_U64, VALUES);
        assert_ok(tn_plan_set(t.run.plan, "list", stored, VALUES * tn_type_size(type)));
        assert_ok(tn_plan_run(t.run.plan));
        compare_results(&t);
        tn_plan_info info = {.size = sizeof info};
        assert_ok(tn_plan_get_info(t.run.plan, &info));
        assert_int_equal(info.fallback_ops, 0);
        session_close(&t.run);
    }
    tn_close(context);
}

static void no_device_is_offered_one_unasked(void **state)
{
    (void)state;
    tn_context *context = open_or_skip(device, 0);
    tn_operand operand = {
        .size = sizeof operand, .type = TN_U32, .rank = 1, .shape = {1}, .strides = {1}};
    const tn_operand *operands[] = {&operand};
    tn_op op = {.size = sizeof op,
                .kind = TN_OP_REDUCE,
                .axes = 1,
                .input_count = 1,
                .output_count = 1,
                .inputs = operands,
                .outputs = operands};
    assert_fails(tn_device_supports(tn_context_device(context, 0), &op), TN_UNSUPPORTED, "u32");
    tn_close(context);
}

int main(int argc, char **argv)
{
    device = argc > 1 ? argv[1] : "cpu";
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_sign_bit_is_a_digit),
                                       cmocka_unit_test(no_device_is_offered_one_unasked)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
