/* Stretches that are computed again: the same training, in less memory. */
#include "compile/session.h"

enum { BATCH = 2, HEADS = 2, CLASSES = 10 };

/* Which parts of a model are stretches. */
enum { BLOCKS = 1 << 0, HALVES = 1 << 1, PAIRS = 1 << 2 };

typedef struct design {
    int layers;
    int64_t tokens, width;
    double dropout;
    unsigned stretches;
} design;

static void begin_if(bool wanted, tn_graph *graph)
{
    if (wanted)
        tn_recompute_begin(graph);
}

static void end_if(bool wanted, tn_graph *graph)
{
    if (wanted)
        tn_recompute_end(graph);
}

static tn_node self_attention(tn_node x, design model)
{
    tn_node joined = tn_linear(x, "qkv", 3 * model.width), parts[3];
    for (int i = 0; i < 3; i++) {
        tn_node part = tn_slice(joined, -1, i * model.width, model.width, 1);
        parts[i] = tn_transpose(tn_reshape(part, TN_SHAPE(BATCH, model.tokens, HEADS, -1)), 1, 2);
    }
    tn_node weights = tn_softmax(tn_matmul(parts[0], tn_transpose(parts[1], 2, 3)), -1);
    tn_node y = tn_transpose(tn_matmul(tn_dropout(weights, model.dropout), parts[2]), 1, 2);
    return tn_linear(tn_reshape(y, tn_node_shape(x)), "out", model.width);
}

static tn_node block(tn_node x, design model)
{
    tn_graph *graph = tn_node_graph(x);
    begin_if(model.stretches & HALVES, graph);
    x = tn_add(x, self_attention(tn_layer_norm(x, "n1", 1e-5), model));
    end_if(model.stretches & HALVES, graph);
    tn_node hidden = tn_gelu_tanh(tn_linear(tn_layer_norm(x, "n2", 1e-5), "up", 4 * model.width));
    return tn_add(x, tn_dropout(tn_linear(hidden, "down", model.width), model.dropout));
}

static tn_node gpt_loss(session *run, design model)
{
    tn_graph_set_training(run->graph, true);
    tn_shape shape = TN_SHAPE(BATCH, model.tokens);
    tn_node x =
        tn_embedding(tn_input(run->graph, "x", TN_I32, shape), "e", TN_F32, CLASSES, model.width);
    for (int layer = 0; layer < model.layers; layer++) {
        tn_graph_push_scope(run->graph, "%d", layer);
        begin_if(model.stretches & PAIRS && layer % 2 == 0, run->graph);
        begin_if(model.stretches & BLOCKS, run->graph);
        x = block(x, model);
        end_if(model.stretches & BLOCKS, run->graph);
        end_if(model.stretches & PAIRS && layer % 2 == 1, run->graph);
        tn_graph_pop_scope(run->graph);
    }
    tn_node logits = tn_linear(tn_layer_norm(x, "n", 1e-5), "head", CLASSES);
    return tn_mean(tn_softmax_crossentropy(logits, tn_input(run->graph, "y", TN_I32, shape)));
}

static void train(tn_node loss)
{
    tn_optimizer optimizer = tn_sgd(0.1);
    tn_output(loss, "loss");
    tn_minimize(loss, &optimizer);
}

static void output_parameter(session *run, const char *name)
{
    tn_output(tn_parameter(run->graph, name), name);
}

static void run_three_steps(tn_plan *plan)
{
    set_inputs(plan, 5);
    for (int step = 0; step < 3; step++)
        assert_ok(tn_plan_run(plan));
}

typedef void marked_builder(session *run, unsigned stretches);

/* Three steps with the stretches end like three on the reference without them. */
static void assert_same_training(marked_builder *build, const char *devices, unsigned stretches)
{
    session runs[] = {start_or_skip(devices), start("reference")};
    for (int i = 0; i < 2; i++) {
        build(&runs[i], i == 0 ? stretches : 0);
        compile(&runs[i], 0);
        run_three_steps(runs[i].plan);
    }
    assert_same_outputs(runs[0].plan, runs[1].plan);
    finish(&runs[0]);
    finish(&runs[1]);
}

static void build_gpt(session *run, unsigned stretches)
{
    tn_node loss = gpt_loss(run, (design){2, 6, 8, 0.2, stretches});
    tn_node weights[] = {tn_parameter(run->graph, "e.weight"),
                         tn_parameter(run->graph, "0.qkv.weight")},
            gradients[2];
    tn_gradients(tn_square(loss), weights, 2, gradients);
    tn_output(gradients[0], "by the table");
    tn_output(gradients[1], "by a weight");
    output_parameter(run, "0.n1.bias");
    output_parameter(run, "1.up.weight");
    train(loss);
}

static void a_gpt_with_dropout_trains_the_same(void **state)
{
    assert_same_training(build_gpt, *state, BLOCKS);
    assert_same_training(build_gpt, *state, PAIRS | BLOCKS | HALVES);
}

/* Without dropout the spelled-out attention is recognised, also in its copy. Without fusion both
 * plans round at the same places. */
static void autocast_trains_the_same(void **state)
{
    (void)state;
    session runs[] = {start("cpu"), start("cpu")};
    for (int i = 0; i < 2; i++) {
        tn_graph_set_autocast(runs[i].graph, TN_BF16);
        train(gpt_loss(&runs[i], (design){2, 6, 8, 0, i == 0 ? BLOCKS : 0}));
        output_parameter(&runs[i], "0.qkv.weight");
        compile(&runs[i], TN_PLAN_NO_FUSION);
        run_three_steps(runs[i].plan);
    }
    assert_same_outputs(runs[0].plan, runs[1].plan);
    assert_int_equal(count_steps(runs[0].plan, "attention", "cpu:0", ""), 4);
    finish(&runs[0]);
    finish(&runs[1]);
}

static void build_convnet(session *run, unsigned stretches)
{
    tn_graph_set_training(run->graph, true);
    tn_window_options same = tn_square_window(3, 1, 1), halve = tn_square_window(2, 2, 0);
    tn_node y = f32_input(run, "x", TN_SHAPE(4, 2, 8, 8));
    for (int layer = 0; layer < 2; layer++) {
        tn_graph_push_scope(run->graph, "%d", layer);
        begin_if(stretches, run->graph);
        y = tn_batch_norm(tn_convolution(y, "c", 3, &same, TN_LAYER_NO_BIAS), "n", 1e-5, 0.1);
        y = tn_pool(tn_relu(y), TN_METHOD_MAX, &halve);
        end_if(stretches, run->graph);
        tn_graph_pop_scope(run->graph);
    }
    output_parameter(run, "0.c.weight");
    output_parameter(run, "0.n.running_mean");
    output_parameter(run, "1.n.running_var");
    train_classifier(run, tn_linear(tn_reshape(y, TN_SHAPE(4, -1)), "l", CLASSES), tn_sgd(0.1));
}

static void the_statistics_of_a_batch_norm_move_once(void **state)
{
    (void)state;
    assert_same_training(build_convnet, "cpu", BLOCKS);
}

static void build_penalty(session *run, unsigned stretches)
{
    tn_node x = f32_input(run, "x", TN_SHAPE(4, 5)), slope;
    begin_if(stretches, run->graph);
    tn_node y = tn_tanh(tn_linear(tn_tanh(tn_linear(x, "a", 6)), "b", 3));
    end_if(stretches, run->graph);
    tn_gradients(tn_square(y), &x, 1, &slope);
    output_parameter(run, "a.weight");
    train(tn_mean(tn_square(slope)));
}

static void gradients_of_gradients_stay_the_same(void **state)
{
    (void)state;
    assert_same_training(build_penalty, "cpu", BLOCKS);
}

static uint64_t gpt_memory(const char *devices, design model)
{
    session run = start(devices);
    train(gpt_loss(&run, model));
    compile(&run, 0);
    uint64_t bytes = info_of(run.plan).memory;
    finish(&run);
    return bytes;
}

static void recomputing_each_block_halves_the_activations(void **state)
{
    for (int drops = 0; drops < 2; drops++) {
        design kept = {4, 128, 32, 0.1 * drops, 0}, again = kept;
        again.stretches = BLOCKS;
        assert_true(2 * gpt_memory(*state, again) <= gpt_memory(*state, kept));
    }
}

static tn_status count_call(void *calls, const void *const *inputs, void *const *outputs)
{
    ++*(int *)calls;
    memcpy(outputs[0], inputs[0], sizeof(float));
    return TN_OK;
}

static void the_application_is_called_once(void **state)
{
    (void)state;
    session run = start("cpu");
    int calls = 0;
    tn_custom_op copy = {sizeof copy, 1, "copy", &(tn_type){TN_F32}, &TN_SHAPE(1), .user = &calls};
    tn_node x = f32_input(&run, "x", TN_SHAPE(1)), copied, gradient;
    tn_node w = f32_parameter(&run, "w", TN_SHAPE(1), (const float[]){3});
    tn_recompute_begin(run.graph);
    tn_call_host(run.graph, &copy, count_call, (tn_node[]){tn_square(x)}, 1, &copied);
    tn_node y = tn_square(tn_multiply(copied, w));
    tn_recompute_end(run.graph);
    tn_gradients(tn_negate(y), &w, 1, &gradient);
    tn_output(gradient, "gradient");
    compile(&run, 0);
    assert_ok(tn_plan_set(run.plan, "x", (const float[]){2}, sizeof(float)));
    assert_ok(tn_plan_run(run.plan));
    assert_output(run.plan, "gradient", -96);
    assert_int_equal(calls, 1);
    finish(&run);
}

static void unbalanced_calls_are_named(void **state)
{
    (void)state;
    session run = start("cpu");
    tn_recompute_end(run.graph);
    assert_fails(tn_graph_status(run.graph), TN_BAD_ARGUMENT, "no tn_recompute_begin is open");
    finish(&run);

    run = start("cpu");
    tn_recompute_begin(run.graph);
    train(tn_sum(mlp(&run, 1)));
    assert_fails(tn_compile(run.graph, NULL, &run.plan), TN_BAD_ARGUMENT, "no tn_recompute_end");
    finish(&run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_gpt_with_dropout_trains_the_same, "cpu"),
        cmocka_unit_test_prestate(a_gpt_with_dropout_trains_the_same, "faulty:only=matmul"),
        cmocka_unit_test_prestate(a_gpt_with_dropout_trains_the_same, "faulty:late=1:share=30"),
        cmocka_unit_test(autocast_trains_the_same),
        cmocka_unit_test(the_statistics_of_a_batch_norm_move_once),
        cmocka_unit_test(gradients_of_gradients_stay_the_same),
        cmocka_unit_test_prestate(recomputing_each_block_halves_the_activations, "cpu"),
        cmocka_unit_test_prestate(recomputing_each_block_halves_the_activations, "faulty"),
        cmocka_unit_test(the_application_is_called_once),
        cmocka_unit_test(unbalanced_calls_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
