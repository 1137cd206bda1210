/* Packed and derived weights belong to the set: held once, for longer than plans, and current. */
#include "support/test.h"

#include <pthread.h>
#include <stdio.h>

enum { DEPTH = 160, WIDTH = 208, MOST_ROWS = 300 };

typedef struct fixture {
    tn_context *context;
    tn_parameters *set;
    tn_type type;
    int64_t depth, width;
    float *values; /* [depth, width], as the set has them */
    void *stored;
    size_t bytes;
} fixture;

typedef tn_node weight_fn(tn_node w);

static tn_node as_it_is(tn_node w)
{
    return w;
}

static tn_node doubled(tn_node w)
{
    return tn_add(w, w);
}

/* Small whole numbers, so that every type holds them and all their sums that the tests make. */
static void write_weights(fixture *f, uint32_t seed)
{
    const size_t count = (size_t)(f->depth * f->width);
    for (size_t i = 0; i < count; i++)
        f->values[i] = (float)((seed = seed * 1664525 + 1013904223) >> 30) - 1;
    tn_convert(f->stored, f->type, f->values, TN_F32, count);
    assert_ok(tn_parameters_write(f->set, "w", f->stored, f->bytes));
}

static fixture start(const char *device, tn_type type, int64_t depth, int64_t width)
{
    fixture f = {open_or_skip(device, 0), .type = type, .depth = depth, .width = width};
    f.set = tn_parameters_new(f.context);
    f.bytes = (size_t)(depth * width) * tn_type_size(type);
    assert_non_null(f.values = malloc((size_t)(depth * width) * sizeof(float)));
    assert_non_null(f.stored = malloc(f.bytes));
    assert_ok(tn_parameters_add(f.set, "w", TN_ROLE_WEIGHT, type, TN_SHAPE(depth, width), NULL));
    write_weights(&f, 1);
    return f;
}

static void finish(fixture *f)
{
    tn_parameters_free(f->set);
    tn_close(f->context);
    free(f->values);
    free(f->stored);
}

static tn_plan *compile_output(tn_node y)
{
    tn_graph *graph = tn_node_graph(y);
    tn_output(tn_cast(y, TN_F32), "y");
    tn_plan *plan = NULL;
    assert_ok(tn_compile(graph, NULL, &plan));
    tn_graph_free(graph);
    return plan;
}

static tn_node product(const fixture *f, int64_t rows, bool transposed, weight_fn *change)
{
    tn_graph *graph = tn_graph_new(f->set);
    tn_node x = tn_input(graph, "x", TN_F32, TN_SHAPE(rows, transposed ? f->width : f->depth));
    tn_node w = change(tn_parameter(graph, "w"));
    return tn_matmul(tn_cast(x, f->type), transposed ? tn_transpose(w, 0, 1) : w);
}

static float input_at(int64_t row, int64_t k)
{
    return (row + k) % 7 == 0 ? (float)(k % 3 - 1) : 0;
}

/* Asserts nothing, as threads call it too. */
static bool is_right(const fixture *f, tn_plan *plan, int64_t rows, bool transposed, double factor)
{
    const int64_t depth = transposed ? f->width : f->depth;
    const int64_t width = transposed ? f->depth : f->width;
    float *x = malloc(rows * depth * sizeof *x), *y = malloc(rows * width * sizeof *y);
    for (int64_t i = 0; x && i < rows * depth; i++)
        x[i] = input_at(i / depth, i % depth);
    bool right = x && y && tn_plan_set(plan, "x", x, rows * depth * sizeof *x) == TN_OK &&
                 tn_plan_run(plan) == TN_OK &&
                 tn_plan_get(plan, "y", y, rows * width * sizeof *y) == TN_OK;
    for (int64_t i = 0; right && i < rows * width; i++) {
        const int64_t row = i / width, column = i % width;
        double sum = 0;
        for (int64_t k = (7 - row % 7) % 7; k < depth; k += 7)
            sum +=
                input_at(row, k) * f->values[transposed ? column * depth + k : k * width + column];
        right = y[i] == factor * sum;
    }
    free(x);
    free(y);
    return right;
}

static void check_product(const fixture *f, int64_t rows, bool transposed, weight_fn *change)
{
    tn_plan *plan = compile_output(product(f, rows, transposed, change));
    assert_true(is_right(f, plan, rows, transposed, change == doubled ? 2 : 1));
    tn_plan_free(plan);
}

static void check_reading(const fixture *f)
{
    void *read = malloc(f->bytes);
    assert_ok(tn_parameters_read(f->set, "w", read, f->bytes));
    assert_true(memcmp(read, f->stored, f->bytes) == 0);
    free(read);
}

#define assert_copies(f, count) assert_int_equal(tn_parameters_memory((f).set), (count) * (f).bytes)

/* Packing holds two copies for a moment, which the device's peak would show. */
static void assert_not_packed_again(const fixture *f, int copies)
{
    assert_in_range(tn_device_take_peak_memory(tn_context_device(f->context, 0)), copies * f->bytes,
                    (copies + 1) * f->bytes - 1);
}

static void one_copy_serves_every_number_of_rows(void **state)
{
    static const tn_type types[] = {TN_F32, TN_F16, TN_BF16, TN_I16};
    for (size_t i = 0; i < 2 * COUNT_OF(types); i++) {
        fixture f = start(*state, types[i / 2], DEPTH, WIDTH);
        for (int64_t rows = 1; rows <= MOST_ROWS; rows = rows < 4 ? rows + 1 : 4 * rows + 1) {
            check_product(&f, rows, i % 2, as_it_is);
            assert_copies(f, 1);
        }
        check_reading(&f);
        assert_copies(f, 1);
        finish(&f);
    }
}

static void packed_weights_outlive_plans(void **state)
{
    fixture f = start(*state, TN_F32, 512, 512);
    check_product(&f, 1, false, as_it_is);
    assert_true(tn_device_take_peak_memory(tn_context_device(f.context, 0)) >= 2 * f.bytes);
    check_product(&f, 9, false, as_it_is);
    assert_not_packed_again(&f, 1);
    finish(&f);
}

static void every_bit_comes_back(void **state)
{
    fixture f = start(*state, TN_F16, 260, 259);
    for (size_t i = 0; i < f.bytes / 2; i++)
        ((uint16_t *)f.stored)[i] = (uint16_t)i;
    assert_ok(tn_parameters_write(f.set, "w", f.stored, f.bytes));
    tn_plan_free(compile_output(product(&f, 4, false, as_it_is)));
    assert_true(tn_parameters_memory(f.set) < 3 * f.bytes / 2);
    check_reading(&f);
    finish(&f);
}

static void a_write_reaches_plans_and_leaves_one_copy(void **state)
{
    fixture f = start(*state, TN_F32, DEPTH, WIDTH);
    tn_plan *plan = compile_output(product(&f, 5, false, as_it_is));
    for (uint32_t seed = 2; seed < 4; seed++) {
        write_weights(&f, seed);
        assert_copies(f, 1);
        assert_true(is_right(&f, plan, 5, false, 1));
    }
    tn_plan_free(plan);
    write_weights(&f, 4);
    assert_copies(f, 1);
    check_product(&f, 5, false, as_it_is);
    finish(&f);
}

static void another_layout_is_made_from_the_first(void **state)
{
    fixture f = start(*state, TN_F32, DEPTH, WIDTH);
    for (int turn = 0; turn < 4; turn++) {
        check_product(&f, 3, turn % 2, as_it_is);
        assert_copies(f, turn ? 2 : 1);
    }
    check_reading(&f);
    finish(&f);
}

static tn_plan *compile_tied(const fixture *f)
{
    tn_graph *graph = tn_graph_new(f->set);
    tn_node w = tn_parameter(graph, "w");
    tn_node rows = tn_gather(w, tn_input(graph, "index", TN_I32, TN_SHAPE(1)), 0);
    return compile_output(tn_matmul(rows, tn_transpose(w, 0, 1)));
}

/* A small one is held in both forms, and a large one only as it is. */
static void tied_weights_stay(void **state)
{
    for (int large = 0; large < 2; large++) {
        fixture f = start(*state, TN_F32, large ? 9216 : 1024, 512);
        float *y = malloc(f.depth * sizeof *y);
        for (int turn = 0; turn < 2; turn++) {
            tn_plan *plan = compile_tied(&f);
            assert_ok(tn_plan_set(plan, "index", &(int32_t){0}, sizeof(int32_t)));
            assert_ok(tn_plan_run(plan));
            assert_ok(tn_plan_get(plan, "y", y, f.depth * sizeof *y));
            tn_plan_free(plan);
            assert_copies(f, 2 - large);
        }
        for (int64_t row = 0; row < f.depth; row++) {
            double sum = 0;
            for (int64_t k = 0; k < f.width; k++)
                sum += f.values[k] * f.values[row * f.width + k];
            assert_true(y[row] == sum);
        }
        free(y);
        finish(&f);
    }
}

static void inference_follows_training(void **state)
{
    fixture f = start(*state, TN_F32, DEPTH, WIDTH);
    tn_plan *inference = compile_output(product(&f, 2, false, as_it_is));
    tn_plan *derived = compile_output(product(&f, 2, false, doubled));
    tn_graph *graph = tn_graph_new(f.set);
    tn_assign(tn_parameter(graph, "w"), tn_negate(tn_parameter(graph, "w")));
    tn_plan *training = compile_output(tn_fill(graph, TN_F32, TN_SCALAR, 0));
    for (int step = 0; step < 4; step++) {
        assert_true(is_right(&f, inference, 2, false, step % 2 ? -1 : 1));
        assert_true(is_right(&f, derived, 2, false, step % 2 ? -2 : 2));
        assert_copies(f, step ? 4 : 3);
        assert_ok(tn_plan_run(training));
    }
    tn_plan_free(training);
    tn_plan_free(derived);
    tn_plan_free(inference);
    finish(&f);
}

/* These are packed in parts, and their plain pages are given back meanwhile. */
static void large_weights_survive_packing(void **state)
{
    for (int transposed = 0; transposed < 2; transposed++) {
        fixture f = start(*state, TN_F32, 1100, 8203);
        check_product(&f, 2, transposed, as_it_is);
        check_reading(&f);
        finish(&f);
    }
}

static void a_result_of_weights_is_held_once(void **state)
{
    fixture f = start(*state, TN_F32, DEPTH, WIDTH);
    tn_plan *plans[4];
    for (int i = 0; i < 4; i++) {
        plans[i] = compile_output(product(&f, i + 1, false, doubled));
        assert_true(is_right(&f, plans[i], i + 1, false, 2));
        tn_plan_info info = {.size = sizeof info};
        assert_ok(tn_plan_get_info(plans[i], &info));
        assert_true(info.memory < f.bytes / 2);
        assert_copies(f, 2);
    }
    write_weights(&f, 2);
    for (int i = 0; i < 4; i++) {
        assert_true(is_right(&f, plans[i], i + 1, false, 2));
        tn_plan_free(plans[i]);
    }
    assert_copies(f, 2);
    assert_int_equal(tn_parameters_count(f.set), 1);
    finish(&f);
}

static void few_unused_results_are_kept(void **state)
{
    fixture f = start(*state, TN_F32, DEPTH, WIDTH);
    for (int factor = 2; factor < 12; factor++) {
        tn_graph *graph = tn_graph_new(f.set);
        tn_node w =
            tn_multiply(tn_parameter(graph, "w"), tn_fill(graph, TN_F32, TN_SCALAR, factor));
        tn_plan *plan =
            compile_output(tn_matmul(tn_input(graph, "x", TN_F32, TN_SHAPE(1, DEPTH)), w));
        assert_true(is_right(&f, plan, 1, false, factor));
        tn_plan_free(plan);
    }
    assert_in_range(tn_parameters_memory(f.set), 2 * f.bytes, 5 * f.bytes);
    finish(&f);
}

/* Each call of the device fails in one turn, among them those that pack and unpack. */
static void a_failure_loses_no_weight(void **state)
{
    (void)state;
    int call = 1;
    for (bool has_failed = true; has_failed; call++) {
        has_failed = false;
        char device[64];
        snprintf(device, sizeof device, "faulty:wrap=cpu:late=1:fail=%d", call);
        fixture f = start(device, TN_F32, DEPTH, WIDTH);
        for (int turn = 0; turn < 3; turn++) {
            tn_node y = product(&f, 2, turn == 1, turn == 2 ? doubled : as_it_is);
            tn_output(y, "y");
            tn_plan *plan = NULL;
            has_failed |= tn_compile(tn_node_graph(y), NULL, &plan) != TN_OK ||
                          !is_right(&f, plan, 2, turn == 1, turn == 2 ? 2 : 1);
            tn_graph_free(tn_node_graph(y));
            tn_plan_free(plan);
        }
        /* A failure may have been kept for the next wait. */
        has_failed |= tn_device_synchronize(tn_context_device(f.context, 0)) != TN_OK;
        if (has_failed) {
            check_reading(&f);
            check_product(&f, 2, false, doubled);
        }
        finish(&f);
    }
    assert_true(call > 40);
}

static void *run_plans(void *shared)
{
    const fixture *f = shared;
    bool right = true;
    for (int turn = 0; turn < 30 && right; turn++) {
        tn_node y = product(f, turn + 1, turn % 2, turn % 3 ? as_it_is : doubled);
        tn_output(y, "y");
        tn_plan *plan = NULL;
        right = tn_compile(tn_node_graph(y), NULL, &plan) == TN_OK &&
                is_right(f, plan, turn + 1, turn % 2, turn % 3 ? 1 : 2);
        tn_graph_free(tn_node_graph(y));
        tn_plan_free(plan);
    }
    return right ? shared : NULL;
}

static void threads_run_while_another_reads(void **state)
{
    fixture f = start(*state, TN_F32, DEPTH, WIDTH);
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_plans, &f), 0);
    for (int turn = 0; turn < 200; turn++)
        check_reading(&f);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *outcome;
        pthread_join(threads[i], &outcome);
        assert_non_null(outcome);
    }
    finish(&f);
}

#define ON_BOTH(test)                                                                              \
    cmocka_unit_test_prestate(test, "cpu"),                                                        \
        cmocka_unit_test_prestate(test, "faulty:wrap=cpu:late=1")

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_BOTH(one_copy_serves_every_number_of_rows),
        ON_BOTH(packed_weights_outlive_plans),
        ON_BOTH(every_bit_comes_back),
        ON_BOTH(a_write_reaches_plans_and_leaves_one_copy),
        ON_BOTH(another_layout_is_made_from_the_first),
        ON_BOTH(inference_follows_training),
        ON_BOTH(a_result_of_weights_is_held_once),
        ON_BOTH(threads_run_while_another_reads),
        cmocka_unit_test(a_failure_loses_no_weight),
        cmocka_unit_test_prestate(tied_weights_stay, "cpu"),
        cmocka_unit_test_prestate(large_weights_survive_packing, "cpu"),
        cmocka_unit_test_prestate(few_unused_results_are_kept, "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
