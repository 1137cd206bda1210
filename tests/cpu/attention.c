/* Attention and its gradients at sizes that are cut into slices, or whose tasks follow the threads:
 * they agree with the reference, and give the same bits on any number of threads. */
#include "samples.h"

enum { RESULTS = 4, MOST_ELEMENTS = 1 << 15 };

typedef struct attention_case {
    const char *name;
    int64_t heads, key_heads, queries, keys, size;
    uint32_t flags;
    int64_t window;
} attention_case;

static const attention_case cases[] = {
    {"one query", 3, 1, 1, 1300, 20, TN_ATTENTION_CAUSAL | TN_ATTENTION_ALIGN_END, 1000},
    {"one head", 1, 1, 600, 600, 3, TN_ATTENTION_CAUSAL, 0},
    {"strips across heads", 4, 2, 70, 1200, 2, TN_ATTENTION_ALIGN_END, 500},
    {"many strips", 6, 6, 500, 40, 5, 0, 130},
};

static float data[MOST_ELEMENTS + RESULTS];

static void compute(tn_context *context, const attention_case *test, float *results)
{
    static const char *const inputs[] = {"q", "k", "v", "dy"}, *const outputs[] = {"dq", "dk", "dv",
                                                                                   "y"};
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    const tn_shape shapes[] = {TN_SHAPE(test->heads, test->queries, test->size),
                               TN_SHAPE(test->key_heads, test->keys, test->size)};
    tn_node given[RESULTS], made[RESULTS];
    for (int i = 0; i < RESULTS; i++)
        given[i] = tn_input(graph, inputs[i], TN_F32, shapes[i % 3 != 0]);
    const tn_attention_options options = {sizeof options, .flags = test->flags,
                                          .window = test->window};
    made[3] = tn_attention(given[0], given[1], given[2], NULL, &options);
    tn_gradients(tn_sum(tn_multiply(made[3], given[3])), given, 3, made);
    for (int i = 0; i < RESULTS; i++)
        tn_output(made[i], outputs[i]);
    tn_plan *plan = NULL;
    assert_ok(tn_compile(graph, NULL, &plan));
    size_t bytes[RESULTS];
    for (int i = 0; i < RESULTS; i++) {
        bytes[i] = (size_t)tn_shape_elements(shapes[i % 3 != 0]) * sizeof(float);
        assert_ok(tn_plan_set(plan, inputs[i], data + i, bytes[i]));
    }
    assert_ok(tn_plan_run(plan));
    memset(results, 0, sizeof(float[RESULTS][MOST_ELEMENTS]));
    for (int64_t i = 0; i < RESULTS; i++)
        assert_ok(tn_plan_get(plan, outputs[i], results + i * MOST_ELEMENTS, bytes[i]));
    tn_plan_free(plan);
    tn_graph_free(graph);
    tn_parameters_free(set);
    tn_close(context);
}

static void check_case(void **state)
{
    static const char *const instruction_sets[] = {INSTRUCTION_SETS};
    static float expected[RESULTS * MOST_ELEMENTS], alone[COUNT_OF(expected)],
        shared[COUNT_OF(expected)];
    compute(open_or_skip("reference", TN_OPEN_STRICT), *state, expected);
    for (size_t i = 0; i < COUNT_OF(instruction_sets); i++) {
        tn_context *context = open_instruction_set(instruction_sets[i], 1);
        if (!context)
            continue;
        compute(context, *state, alone);
        compute(open_instruction_set(instruction_sets[i], 7), *state, shared);
        for (size_t first = 0; first < COUNT_OF(expected); first += MOST_ELEMENTS)
            assert_close(alone + first, expected + first, MOST_ELEMENTS, 1e-5);
        assert_memory_equal(alone, shared, sizeof alone);
    }
}

int main(void)
{
    for (size_t i = 0; i < COUNT_OF(data); i++)
        data[i] = 2 * (float)sin((double)(i * i));
    struct CMUnitTest tests[COUNT_OF(cases)];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        tests[i] =
            (struct CMUnitTest){cases[i].name, check_case, .initial_state = (void *)&cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
