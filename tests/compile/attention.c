/* Attention's memory grows linearly with the tokens, in its simpler form too. */
#include "compile/session.h"

#define WITHOUT_ATTENTION "faulty:only=matmul+map+reduce+softmax"

static session trained(tn_context *context, int64_t heads, int64_t queries, int64_t keys,
                       int64_t size)
{
    session run = start_in(context);
    tn_node inputs[] = {f32_input(&run, "q", TN_SHAPE(heads, queries, size)),
                        f32_input(&run, "k", TN_SHAPE(1, keys, size)),
                        f32_input(&run, "v", TN_SHAPE(1, keys, size))};
    tn_attention_options options = {sizeof options,
                                    .flags = TN_ATTENTION_CAUSAL | TN_ATTENTION_ALIGN_END};
    tn_node y = tn_attention(inputs[0], inputs[1], inputs[2],
                             f32_input(&run, "mask", TN_SHAPE(keys)), &options);
    tn_node gradients[3];
    tn_gradients(tn_square(y), inputs, 3, gradients);
    tn_output(y, "y");
    for (int i = 0; i < 3; i++)
        tn_output(gradients[i], (const char[]){'d', "qkv"[i], 0});
    compile(&run, 0);
    return run;
}

static void twice_the_tokens_take_twice_the_memory(void **state)
{
    uint64_t bytes[2];
    for (int i = 0; i < 2; i++) {
        int64_t tokens = 2048 << i;
        session run = trained(open_or_skip(*state, TN_OPEN_STRICT), 16, tokens, tokens, 32);
        bytes[i] = info_of(run.plan).memory;
        finish(&run);
    }
    const uint64_t all_scores = UINT64_C(16) * 4096 * 4096 * sizeof(float);
    assert_in_range(bytes[1], bytes[0], bytes[0] * 21 / 10);
    assert_true(bytes[1] < all_scores / 4);
}

/* These sizes give three slices, of which the last is shorter. */
static void slices_of_the_queries_join_to_the_whole(void **state)
{
    (void)state;
    session runs[] = {trained(open_list(WITHOUT_ATTENTION, TN_OPEN_STRICT), 32, 270, 1030, 2),
                      trained(open_list("cpu", 0), 32, 270, 1030, 2)};
    for (int i = 0; i < 2; i++) {
        set_inputs(runs[i].plan, 5);
        assert_ok(tn_plan_run(runs[i].plan));
    }
    assert_same_outputs(runs[0].plan, runs[1].plan);
    finish(&runs[0]);
    finish(&runs[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(twice_the_tokens_take_twice_the_memory, "cpu"),
        cmocka_unit_test_prestate(twice_the_tokens_take_twice_the_memory, WITHOUT_ATTENTION),
        cmocka_unit_test(slices_of_the_queries_join_to_the_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
