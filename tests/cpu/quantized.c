/* matmul_quantized on each instruction set: exact integers, the rounding that int8 stands for and
 * no other, the same bits on any number of threads, and weights that are held once. */
#include "samples.h"

typedef struct product {
    int64_t rows, columns, blocks, block;
    int bits;
    bool has_zeros, is_signed;
} product;

enum { MOST_VALUES = 1 << 19 };

static float x[MOST_VALUES], scales[MOST_VALUES], expected[MOST_VALUES];
static uint8_t bytes[MOST_VALUES], weights[MOST_VALUES], zeros[MOST_VALUES];

static uint32_t next_random(void)
{
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return state >> 8;
}

typedef tn_node product_fn(tn_node x, tn_node weights, tn_node scales, tn_node zeros);

static void run(tn_context *context, const product *p, product_fn *multiply, tn_type type, void *y)
{
    const int64_t depth = p->blocks * p->block;
    const tn_type stored = p->is_signed ? TN_I8 : TN_U8;
    const tn_shape blocks = TN_SHAPE(p->columns, p->blocks);
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_output(
        multiply(tn_input(graph, "x", type, TN_SHAPE(p->rows, depth)),
                 tn_constant(graph, stored, TN_SHAPE(p->columns, depth * p->bits / 8), weights),
                 type == TN_F32 ? tn_constant(graph, TN_F32, blocks, scales) : NULL,
                 p->has_zeros ? tn_constant(graph, stored, blocks, zeros) : NULL),
        "y");
    tn_plan *plan = NULL;
    assert_ok(tn_compile(graph, NULL, &plan));
    assert_ok(tn_plan_set(plan, "x", type == TN_F32 ? (void *)x : bytes,
                          p->rows * depth * tn_type_size(type)));
    assert_ok(tn_plan_run(plan));
    assert_ok(tn_plan_get(plan, "y", y, p->rows * p->columns * sizeof(float)));
    tn_plan_free(plan);
    tn_graph_free(graph);
    tn_parameters_free(set);
}

/* Gives the result, which must not depend on the number of threads. */
static const void *result_on(const char *isa, const product *p, product_fn *multiply, tn_type type)
{
    static float y[2][MOST_VALUES];
    for (int i = 0; i < 2; i++) {
        tn_context *context = open_instruction_set(isa, 1 + 2 * i);
        if (!context)
            return NULL;
        run(context, p, multiply, type, y[i]);
        tn_close(context);
    }
    assert_memory_equal(y[0], y[1], p->rows * p->columns * sizeof(float));
    return y[0];
}

static int level_of(uint8_t byte, bool is_signed)
{
    return is_signed ? (int8_t)byte : byte;
}

static const char *const instruction_sets[] = {SETS_WITH_DOTS, NULL};

/* Two products of extreme bytes do not fit 16 bits. */
static void integer_sums_are_exact_at_the_extremes(void **state)
{
    (void)state;
    static const uint8_t extremes[] = {0, 127, 128, 255};
    static const product shapes[] = {
        {1, 70, 1, 1603, .bits = 8}, {50, 70, 1, 1604, .bits = 8}, {200, 20, 1, 147, .bits = 8}};
    static int32_t sums[MOST_VALUES];
    for (int i = 0; i < MOST_VALUES; i++) {
        bytes[i] = extremes[next_random() >> 22];
        weights[i] = extremes[next_random() >> 22];
    }
    for (int variant = 0; variant < 12; variant++) {
        product p = shapes[variant / 4];
        p.is_signed = variant & 1;
        for (int64_t i = 0; i < p.rows * p.columns; i++) {
            sums[i] = 0;
            for (int64_t k = 0; k < p.block; k++)
                sums[i] += level_of(bytes[i / p.columns * p.block + k], variant & 2) *
                           level_of(weights[i % p.columns * p.block + k], p.is_signed);
        }
        for (const char *const *isa = instruction_sets; *isa; isa++) {
            const void *y = result_on(*isa, &p, tn_matmul_quantized, variant & 2 ? TN_I8 : TN_U8);
            if (y)
                assert_memory_equal(y, sums, p.rows * p.columns * sizeof *sums);
        }
    }
}

static double block_sum(const product *p, const float *values, int64_t block, bool rounds)
{
    const int in_byte = 8 / p->bits;
    const double zero = p->has_zeros   ? level_of(zeros[block], p->is_signed)
                        : p->is_signed ? 0
                                       : 1 << (p->bits - 1);
    double step = 0, sum = 0;
    for (int64_t k = 0; k < p->block; k++)
        step = fmax(step, fabsf(values[k]) / 127.0);
    for (int64_t k = 0; k < p->block; k++) {
        const int byte = weights[(block * p->block + k) / in_byte];
        const int level = byte >> k % in_byte * p->bits & ((1 << p->bits) - 1);
        sum += (rounds ? nearbyint(values[k] / step) * step : values[k]) *
               (level_of((uint8_t)level, p->is_signed) - zero);
    }
    return sum * scales[block];
}

/* The activations have an offset, which a zero point must cancel without losing their digits. */
static void check_floats(const product *p, bool rounds)
{
    for (int i = 0; i < MOST_VALUES; i++) {
        x[i] = (float)next_random() * 0x1p-24F - 0.2F;
        scales[i] = (float)next_random() * 0x1p-24F - 0.3F;
        weights[i] = (uint8_t)(next_random() >> 16);
        zeros[i] = (uint8_t)(next_random() >> (24 - p->bits));
    }
    for (int64_t i = 0; i < p->rows * p->columns; i++) {
        double sum = 0;
        for (int64_t block = 0; block < p->blocks; block++)
            sum += block_sum(p, x + (i / p->columns * p->blocks + block) * p->block,
                             i % p->columns * p->blocks + block, rounds);
        expected[i] = (float)sum;
    }
    for (const char *const *isa = instruction_sets; *isa; isa++) {
        const float *y =
            result_on(*isa, p, rounds ? tn_matmul_quantized_int8 : tn_matmul_quantized, TN_F32);
        /* Rounding moves a result by 2e-3, and a value near a tie may go either way. */
        if (y)
            assert_close(y, expected, p->rows * p->columns, rounds ? 1e-4 : 2e-6);
    }
}

static void activations_are_rounded_only_when_asked(void **state)
{
    (void)state;
    static const product shapes[] = {
        {1, 601, 18, 32, .bits = 4},
        {2, 37, 50, 12, .bits = 2, .has_zeros = true},
        {1, 70, 1, 4100, .bits = 8, .has_zeros = true, .is_signed = true},
        {20, 70, 110, 32, .bits = 4, .has_zeros = true},
        {200, 17, 3, 20, .bits = 2},
        {7, 70, 3, 650, .bits = 8, .is_signed = true},
        {9, 33, 7, 6, .bits = 4, .has_zeros = true},
        {4, 90, 9, 128, .bits = 8, .has_zeros = true},
    };
    for (size_t i = 0; i < 2 * sizeof shapes / sizeof *shapes; i++)
        check_floats(&shapes[i / 2], i % 2);
}

static void a_tied_weight_is_held_once(void **state)
{
    (void)state;
    enum { TOKENS = 4096, WIDTH = 256 };
    tn_context *context = open_or_skip("cpu", 0);
    tn_parameters *set = tn_parameters_new(context);
    assert_ok(tn_parameters_add(set, "w", TN_ROLE_STATISTIC, TN_U8, TN_SHAPE(TOKENS, WIDTH / 2),
                                weights));
    for (int64_t rows = 1; rows <= 64; rows *= 64) {
        tn_graph *graph = tn_graph_new(set);
        tn_node table = tn_parameter(graph, "w"), scale = tn_fill(graph, TN_F32, TN_SCALAR, 0.5);
        tn_node picked = tn_gather(table, tn_input(graph, "tokens", TN_I32, TN_SHAPE(rows)), 0);
        tn_output(tn_matmul_quantized(tn_dequantize(picked, scale, NULL, 4), table, scale, NULL),
                  "y");
        tn_plan *plan = NULL;
        assert_ok(tn_compile(graph, NULL, &plan));
        assert_ok(tn_plan_set(plan, "tokens", (int32_t[64]){0}, rows * sizeof(int32_t)));
        assert_ok(tn_plan_run(plan));
        assert_int_equal(tn_parameters_memory(set), TOKENS * WIDTH / 2);
        tn_plan_free(plan);
        tn_graph_free(graph);
    }
    tn_parameters_free(set);
    tn_close(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integer_sums_are_exact_at_the_extremes),
        cmocka_unit_test(activations_are_rounded_only_when_asked),
        cmocka_unit_test(a_tied_weight_is_held_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
