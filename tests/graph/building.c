/* Mistakes made while building, the messages they give, and the size of what is built. */
#include "graph/session.h"

static tn_node input(session *s, const char *name, tn_shape shape)
{
    return tn_input(s->graph, name, TN_F32, shape);
}

#define assert_refused(s, text) check_refused(s, text, __FILE__, __LINE__)

/* Compiling reports the mistake; the session then gets a new graph. */
static void check_refused(session *s, const char *text, const char *file, int line)
{
    tn_plan *plan = NULL;
    check_status(tn_compile(s->graph, NULL, &plan), TN_BAD_ARGUMENT, text, file, line);
    tn_graph_free(s->graph);
    s->graph = tn_graph_new(s->set);
}

static void messages_name_op_label_and_shapes(void **state)
{
    session s = session_open(*state);
    tn_node x = input(&s, "x", TN_SHAPE(2, 3));
    tn_node y = tn_label(tn_exp(input(&s, "y", TN_SHAPE(4))), "grown");
    tn_graph_set_label(s.graph, "block");
    tn_output(tn_sum(tn_swiglu(x, y)), "z");
    tn_reshape(x, TN_SHAPE(7)); /* a second mistake does not hide the first */
    assert_refused(&s, "swiglu \"block\" of f32[2, 3] \"x\", f32[4] \"grown\": [2, 3] and [4] do "
                       "not broadcast");

    tn_linear(input(&s, "x", TN_SHAPE(2, 3)), "l1", 4);
    tn_linear(input(&s, "wider", TN_SHAPE(2, 5)), "l1", 4);
    assert_refused(&s, "linear \"l1\" of f32[2, 5] \"wider\": parameter \"l1.weight\" exists as "
                       "f32[4, 3], not f32[4, 5]");
    session_close(&s);
}

/* Makes a mistake with x [2, 3], an image [1, 4, 5, 5] and i32 labels [2]. */
#define MISTAKE(text, ...)                                                                         \
    do {                                                                                           \
        x = input(&s, "x", TN_SHAPE(2, 3));                                                        \
        image = input(&s, "image", TN_SHAPE(1, 4, 5, 5));                                          \
        labels = tn_input(s.graph, "labels", TN_I32, TN_SHAPE(2));                                 \
        __VA_ARGS__;                                                                               \
        assert_refused(&s, text);                                                                  \
    } while (0)

static void mistakes_are_kept(void **state)
{
    session s = session_open(*state);
    tn_node x, image, labels, parts[2];
    tn_window_options large = tn_square_window(6, 1, 0), backwards = tn_square_window(2, -1, 0);
    MISTAKE("convert one with tn_cast", tn_add(x, labels));
    MISTAKE("it takes floats, not i32", tn_exp(labels));
    MISTAKE("the mask must be a float or a bool", tn_attention(x, x, x, labels, NULL));
    MISTAKE("it takes i32 or i64 indices, not f32", tn_gather(x, x, 0));
    MISTAKE("operand 1 is NULL", tn_add(x, NULL));
    MISTAKE("from an empty list", tn_add(tn_concat(parts, 0, 0), x));
    MISTAKE("the name \"x\" is used twice", input(&s, "x", TN_SCALAR));
    MISTAKE("too large", input(&s, "huge", TN_SHAPE(INT64_MAX, 2)));
    MISTAKE("too large", tn_repeat(x, TN_SHAPE(1, INT64_C(1) << 56)));
    MISTAKE("99 is no type", tn_cast(x, 99));
    MISTAKE("do not fill [4, -1]", tn_reshape(x, TN_SHAPE(4, -1)));
    MISTAKE("name one twice", tn_permute(x, TN_SHAPE(1, -1)));
    MISTAKE("there is no axis 2 at rank 2", tn_softmax(x, 2));
    MISTAKE("do not fit axis 1", tn_slice(x, 1, 1, 2, INT64_MAX));
    MISTAKE("cover only 2", tn_split(x, 1, NULL, 2, parts));
    MISTAKE("part 1 is [1, 4, 5, 5]", tn_concat(LIST_OF(tn_node, x, image), 0));
    MISTAKE("do not fit axis 0", tn_pad(x, TN_SHAPE(-3, 0), TN_SHAPE(0, 0), TN_PAD_EDGE, 0));
    MISTAKE("the inner sizes 3 and 2 differ", tn_matmul(x, x));
    MISTAKE("it takes one axis", tn_reduce(x, TN_METHOD_ARGMAX, TN_SHAPE(0, 1), false));
    MISTAKE("spans 6 does not fit a padded size of 5", tn_pool(image, TN_METHOD_MAX, &large));
    MISTAKE("stride -1", tn_convolution(image, "c1", 2, &backwards, 0));
    MISTAKE("do not fit 4 channels", tn_conv(image, tn_slice(image, 1, 0, 3, 1), NULL, NULL));
    MISTAKE("the labels must be [1, 4, 5]", tn_softmax_crossentropy(image, labels));
    MISTAKE("from 0 to 1", tn_softmax_crossentropy_with(image, image, -100, 1.5, TN_LOSS_MEAN));
    MISTAKE("no whole number of buckets", tn_select(x, labels, 2));
    MISTAKE("only a parameter can be assigned", tn_assign(x, x));
    MISTAKE("only floats have gradients", tn_gradients(x, &labels, 1, parts));
    MISTAKE("folded constant", tn_gradients(x, LIST_OF(tn_node, tn_scalar(x, 1)), parts));
    MISTAKE("depends on no weight", tn_minimize(x, NULL));
    MISTAKE("the probability", tn_dropout(x, NAN));
    MISTAKE("my own reason 3", tn_graph_fail(s.graph, TN_BAD_ARGUMENT, "my own reason %d", 3));

    tn_graph *other = tn_graph_new(s.set);
    MISTAKE("of another graph", tn_add(x, tn_fill(other, TN_F32, TN_SCALAR, 1)));
    tn_graph_free(other);
    session_close(&s);
}

static void a_missing_graph_is_reported_at_the_end(void **state)
{
    (void)state;
    tn_node x = tn_input(NULL, "x", TN_F32, TN_SHAPE(2, 3));
    tn_node loss = tn_mean(tn_batch_norm(tn_linear(x, "l1", 4), "n1", 1e-5, 0.1));
    tn_optimizer adam = tn_adam(0.001);
    tn_output(loss, "loss");
    tn_minimize(loss, &adam);
    tn_plan *plan = NULL;
    assert_fails(tn_compile(NULL, NULL, &plan), TN_OUT_OF_MEMORY, "NULL");
}

static void an_op_without_a_gradient_is_named(void **state)
{
    session s = session_open(*state);
    tn_window_options window = tn_square_window(2, 2, 0);
    tn_node x = input(&s, "x", TN_SHAPE(1, 1, 4)), first, second;
    tn_gradients(tn_label(tn_pool(x, TN_METHOD_MAX, &window), "p1"), &x, 1, &first);
    assert_ok(tn_graph_status(s.graph));
    tn_gradients(first, &x, 1, &second);
    assert_refused(&s, "max_pool gradient \"p1\" of");
    assert_contains(tn_last_error(), "has no gradient");
    session_close(&s);
}

static void constants_fold_away(void **state)
{
    session s = session_open(*state);
    tn_node x = input(&s, "x", TN_SHAPE(2, 3));
    tn_node one = tn_divide(tn_sum(tn_fill(s.graph, TN_F32, TN_SHAPE(4), 2)), tn_scalar(x, 8));
    assert_ptr_equal(tn_multiply(tn_broadcast(one, TN_SHAPE(3)), x), x);
    assert_ptr_equal(tn_add(x, tn_cast(tn_fill(s.graph, TN_I32, TN_SHAPE(2, 1), 0), TN_F32)), x);
    assert_ptr_equal(tn_cast(tn_reshape(tn_slice(x, 1, 0, 3, 1), TN_SHAPE(2, -1)), TN_F32), x);
    session_close(&s);
}

/* Recursion would overflow the stack here, and anything quadratic would run into the timeout. */
static void long_chains_and_many_slices_build(void **state)
{
    enum { LENGTH = 100000 };
    session s = session_open(*state);
    tn_node x = input(&s, "x", TN_SHAPE(LENGTH)), sum = tn_scalar(x, 0), dx;
    for (int i = 0; i < LENGTH; i++)
        sum = tn_add(sum, tn_slice(x, 0, i, 1, 1));
    tn_gradients(sum, &x, 1, &dx);
    assert_ok(tn_graph_status(s.graph));
    assert_true(tn_shape_equal(tn_node_shape(dx), TN_SHAPE(LENGTH)));
    session_close(&s);
}

static void scopes_name_weights_and_nodes(void **state)
{
    session s = session_open(*state);
    tn_node table = tn_weight(s.graph, "table", TN_F32, TN_SHAPE(4, 3), TN_NORMAL, 0, 1);
    tn_graph_set_label(s.graph, "model");
    tn_graph_push_scope(s.graph, "h");
    tn_graph_push_scope(s.graph, "%d", 3);
    tn_node x = input(&s, "x", TN_SHAPE(2, 3));
    assert_string_equal(tn_node_label(x), "x");
    assert_string_equal(tn_node_label(tn_linear(x, "fc", 4)), "h.3.fc");
    assert_string_equal(tn_node_label(tn_swiglu_feed_forward(x, "mlp", 4)), "h.3.mlp.down");
    assert_string_equal(tn_node_label(tn_sum(x)), "h.3");
    assert_string_equal(tn_node_label(tn_label(tn_exp(x), "grown")), "h.3.grown");
    assert_ptr_equal(tn_parameter(s.graph, "table"), table);
    tn_graph_set_label(s.graph, "tail");
    assert_string_equal(tn_node_label(tn_exp(x)), "h.3.tail");
    tn_graph_set_label(s.graph, NULL);
    assert_string_equal(tn_node_label(tn_exp(x)), "h.3");
    tn_graph_pop_scope(s.graph);
    tn_node gain = tn_weight(s.graph, "gain", TN_F32, TN_SCALAR, TN_UNIFORM, 1, 0);
    tn_optimizer adam = tn_adam(0.1);
    tn_minimize(tn_sum(tn_multiply(x, gain)), &adam);
    tn_graph_pop_scope(s.graph);
    assert_string_equal(tn_node_label(tn_exp(x)), "model");
    assert_ok(tn_graph_status(s.graph));

    const char *names[] = {"h.3.fc.weight", "h.3.fc.bias", "h.3.mlp.gate.weight", "h.gain",
                           "optimizer.step"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_ok(tn_parameters_find(s.set, names[i],
                                     &(tn_parameter_info){.size = sizeof(tn_parameter_info)}));
    session_close(&s);
}

static void mistakes_name_their_scope(void **state)
{
    session s = session_open(*state);
    tn_graph_push_scope(s.graph, "h.%d", 3);
    tn_add(input(&s, "x", TN_SHAPE(2)), input(&s, "y", TN_SHAPE(3)));
    tn_graph_pop_scope(s.graph);
    assert_refused(&s, "add \"h.3\" of f32[2] \"x\"");

    tn_graph_push_scope(s.graph, "h");
    tn_linear(input(&s, "x", TN_SHAPE(2)), "fc", -1);
    assert_refused(&s, "linear \"h.fc\" of f32[2]");

    tn_graph_push_scope(s.graph, "h");
    tn_graph_fail(s.graph, TN_BAD_ARGUMENT, "the heads do not divide the width");
    assert_refused(&s, "in \"h\": the heads");

    tn_graph_push_scope(s.graph, "%s", "");
    assert_refused(&s, "a scope needs a name");
    tn_graph_pop_scope(s.graph);
    assert_refused(&s, "more scopes are popped");
    session_close(&s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_name_op_label_and_shapes),
        cmocka_unit_test(mistakes_are_kept),
        cmocka_unit_test(scopes_name_weights_and_nodes),
        cmocka_unit_test(mistakes_name_their_scope),
        cmocka_unit_test(a_missing_graph_is_reported_at_the_end),
        cmocka_unit_test(an_op_without_a_gradient_is_named),
        cmocka_unit_test(constants_fold_away),
        cmocka_unit_test(long_chains_and_many_slices_build),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_context);
}
