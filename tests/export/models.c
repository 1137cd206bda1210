/* What exported files are like: their ops, their batch size, their data file, and refusals. */
#include "export/round_trip.h"
#include "networks.h"

static tn_node images(tn_graph *graph, int64_t batch)
{
    return tn_input(graph, "x", TN_F32, TN_SHAPE(batch, 1, 28, 28));
}

static tn_node small_gpt(tn_graph *graph, int64_t batch)
{
    tn_node x = tn_cast(tn_abs(tn_input(graph, "x", TN_F32, TN_SHAPE(batch, 6))), TN_I32);
    return gpt_logits(x, &(gpt_sizes){.layers = 1, .width = 8, .heads = 2, .vocabulary = 9});
}

static tn_node lenet(tn_graph *graph, int64_t batch)
{
    return lenet_logits(images(graph, batch), 10);
}

static tn_node convnet_in_bf16(tn_graph *graph, int64_t batch)
{
    tn_graph_set_autocast(graph, TN_BF16);
    tn_window_options window = tn_square_window(3, 2, 1);
    tn_node x =
        tn_batch_norm(tn_convolution(images(graph, batch), "c", 4, &window, 0), "n", 1e-5, 0.1);
    return tn_linear(tn_pool(tn_leaky_relu(x, 0.1), TN_METHOD_MEAN, &window), "l", 3);
}

/* Sizes that are the batch size squared or shifted, numbers that are it or its inverse, and an axis
 * that happens to have one of the sampled sizes. */
static tn_node mixed_samples(tn_graph *graph, int64_t batch)
{
    tn_node x = tn_input(graph, "x", TN_F32, TN_SHAPE(batch, 23)), gradient;
    tn_node pairs = tn_reshape(tn_matmul(x, tn_transpose(x, 0, 1)), TN_SHAPE(-1, 1));
    tn_node turned = tn_reshape(tn_slice(x, 0, batch - 1, batch, -1), TN_SHAPE(23, batch));
    tn_node loss = tn_mean(tn_square(tn_multiply(turned, tn_range(graph, TN_F32, batch, 1, 1))));
    tn_gradients(loss, &x, 1, &gradient);
    tn_output(tn_concat((tn_node[]){pairs, tn_fill(graph, TN_F32, TN_SHAPE(2, 1), 1)}, 2, 0),
              "pairs");
    tn_output(tn_repeat(tn_slice(x, 0, batch - 1, 1, 1), TN_SHAPE(batch, 2)), "last");
    tn_output(tn_slice(x, 0, 0, (batch + 1) / 2, 2), "every other");
    return tn_check_finite(gradient, "the gradient");
}

static tn_node first_half(tn_graph *graph, int64_t batch)
{
    return tn_slice(images(graph, batch), 0, 0, (batch + 1) / 2, 1);
}

static tn_node without_batch(tn_graph *graph, int64_t batch)
{
    (void)batch;
    return tn_negate(images(graph, 3));
}

static tn_node loop_over_samples(tn_graph *graph, int64_t batch)
{
    tn_node x = images(graph, batch);
    while (batch-- > 0)
        x = tn_sin(x);
    return x;
}

typedef struct network {
    const char *name;
    tn_node (*build)(tn_graph *graph, int64_t batch);
    double accuracy;
    const char *ops; /* that it is written with, each with its count; may be NULL */
} network;

static tn_status build_network(void *user, tn_graph *graph, int64_t batch)
{
    tn_output(((const network *)user)->build(graph, batch), "y");
    return TN_OK;
}

static tn_archive *draw_x(tn_shape shape)
{
    tn_archive *inputs = new_archive();
    uint64_t random = 1;
    void *data;
    assert_ok(tn_archive_add(inputs, "x", TN_F32, shape, &data));
    for (int64_t i = 0; i < tn_shape_elements(shape); i++)
        ((float *)data)[i] = (float)(next_random(&random) % 1000) / 250 - 2;
    return inputs;
}

static tn_status find_x(void *shape, const tn_node_info *node)
{
    if (node->kind == TN_NODE_INPUT)
        *(tn_shape *)shape = node->shape;
    return TN_OK;
}

static void compare_batch(tn_parameters *set, const network *chosen, int64_t batch)
{
    tn_graph *graph = tn_graph_new(set);
    tn_shape shape;
    char title[100];
    build_network((void *)chosen, graph, batch);
    assert_ok(tn_graph_walk(graph, find_x, &shape));
    tn_archive *inputs = draw_x(shape);
    snprintf(title, sizeof title, "%s-%d", chosen->name, (int)batch);
    assert_int_equal(count_differences(title, graph, inputs, chosen->accuracy), 0);
    tn_archive_free(inputs);
    tn_graph_free(graph);
}

static void one_file_serves_every_batch_size(void **state)
{
    (void)state;
    static const network networks[] = {
        {"lenet", lenet, 1e-5, "Conv 2, Relu 4, MaxPool 2, Reshape 1, Gemm 3\n"},
        {"gpt", small_gpt, 1e-5, "LayerNormalization 3"},
        {"convnet", convnet_in_bf16, 1.6e-2, "Conv 1"},
        {"mixed", mixed_samples, 1e-5, "Shape 1"},
    };
    for (const network *each = networks; each < networks + COUNT_OF(networks); each++) {
        tn_parameters *set = tn_parameters_new(reference);
        assert_ok(tn_onnx_export_batched(set, build_network, (void *)each, "model.onnx", 0));
        const char *description = assert_exits(shell("tenon info model.onnx"), 0).out;
        assert_contains(description, "x  f32[batch,");
        assert_contains(description, each->ops);
        for (int64_t batch = 1; batch <= 4; batch += batch)
            compare_batch(set, each, batch);
        tn_parameters_free(set);
    }
}

static tn_node trained(tn_graph *graph, int64_t batch)
{
    tn_optimizer optimizer = tn_sgd(0.1);
    tn_node loss = tn_mean(tn_linear(images(graph, batch), "l1", 2));
    tn_minimize(loss, &optimizer);
    return loss;
}

static tn_node with_custom_op(tn_graph *graph, int64_t batch)
{
    tn_node x = images(graph, batch), y;
    tn_custom_op op = {sizeof op, 1, "mine", (tn_type[]){TN_F32}, .output_shapes = &TN_SHAPE(1)};
    tn_custom(graph, &op, &x, 1, &y);
    return y;
}

static tn_node with_y_twice(tn_graph *graph, int64_t batch)
{
    return tn_negate(tn_input(graph, "y", TN_F32, TN_SHAPE(batch)));
}

static void a_refusal_names_its_cause_and_keeps_the_old_file(void **state)
{
    (void)state;
    static const network refused[] = {
        {"assigns to \"", trained, 0, NULL},
        {"own op \"mine\"", with_custom_op, 0, NULL},
        {"both an input and an output called \"y\"", with_y_twice, 0, NULL},
        {"by no simple formula", first_half, 0, NULL},
        {"it changes the ops", loop_over_samples, 0, NULL},
        {"no input has an axis of that size", without_batch, 0, NULL},
    };
    put_bytes("old.onnx", "w", "old", 3);
    for (const network *each = refused; each < refused + COUNT_OF(refused); each++) {
        tn_parameters *set = tn_parameters_new(reference);
        assert_fails(tn_onnx_export_batched(set, build_network, (void *)each, "old.onnx", 0),
                     each->build == without_batch ? TN_BAD_ARGUMENT : TN_UNSUPPORTED, each->name);
        assert_string_equal(shell("cat old.onnx").out, "old");
        tn_parameters_free(set);
    }
}

static void a_data_file_is_replaced_with_its_model(void **state)
{
    (void)state;
    const network chosen = {"external", lenet, 1e-5, NULL};
    tn_parameters *set = tn_parameters_new(reference);
    assert_exits(shell("rm -f model.*"), 0);
    for (int round = 0; round < 2; round++) {
        assert_ok(tn_onnx_export_batched(set, build_network, (void *)&chosen, "model.onnx",
                                         TN_ONNX_EXTERNAL_DATA));
        assert_string_equal(shell("echo model.onnx*; find model.onnx -size -20").out,
                            "model.onnx model.onnx.data\nmodel.onnx\n");
        compare_batch(set, &chosen, 1 + round);
        assert_ok(tn_parameters_initialize(set, "l1.weight", TN_NORMAL, 0, 0.1));
    }
    assert_exits(shell("rm model.onnx && mkdir model.onnx && cp model.onnx.data before"), 0);
    assert_fails(tn_onnx_export_batched(set, build_network, (void *)&chosen, "model.onnx",
                                        TN_ONNX_EXTERNAL_DATA),
                 TN_IO_ERROR, "model.onnx");
    assert_string_equal(
        shell("cmp before model.onnx.data && rm -r model.onnx model.onnx.data; ls model.onnx*").out,
        "");
    tn_parameters_free(set);
}

static void random_ops_keep_their_distribution(void **state)
{
    (void)state;
    tn_parameters *set = tn_parameters_new(reference);
    tn_graph *graph = tn_graph_new(set);
    tn_node x = tn_random_normal(graph, TN_F32, TN_SHAPE(20000));
    tn_output(tn_mean(x), "mean");
    tn_output(tn_mean(tn_square(x)), "variance");
    assert_ok(tn_onnx_export(graph, "model.onnx", 0));
    tn_archive *inputs = new_archive();
    assert_int_equal(count_differences("random", graph, inputs, 0.1), 0); /* seven deviations */
    tn_archive_free(inputs);
    tn_graph_free(graph);
    tn_parameters_free(set);
}

/* Each integer type against itself and from floats, with the values that ONNX leaves undefined. */
static void integers_keep_their_edges(void **state)
{
    (void)state;
    static const double edges[] = {0,     1,      -1,      7,      -128,    255,  33,
                                   65535, 0x1p31, -0x1p31, 0x1p63, -0x1p63, 1e30, NAN};
    tn_node (*const ops[])(tn_node, tn_node) = {tn_add,        tn_multiply,   tn_divide, tn_mod,
                                                tn_floor_mod,  tn_maximum,    tn_less,   tn_xor,
                                                tn_shift_left, tn_shift_right};
    tn_parameters *set = tn_parameters_new(reference);
    tn_graph *graph = tn_graph_new(set);
    tn_archive *inputs = new_archive();
    tn_node x = tn_input(graph, "x", TN_F64, TN_SHAPE(COUNT_OF(edges)));
    add_input(inputs, x, edges);
    for (tn_type type = TN_I64; tn_type_name(type); type++) {
        tn_node row = tn_cast(x, type), column = tn_reshape(row, TN_SHAPE(-1, 1));
        for (size_t i = 0; type != TN_BOOL && i < COUNT_OF(ops) + 2; i++) {
            char name[32];
            tn_node y = i < COUNT_OF(ops)    ? ops[i](column, row)
                        : i == COUNT_OF(ops) ? tn_sort(row, 0, true, NULL)
                                             : tn_cast(tn_cast(row, TN_F32), TN_I8);
            snprintf(name, sizeof name, "%s-%zu", tn_type_name(type), i);
            tn_output(y, name);
        }
    }
    assert_ok(tn_onnx_export(graph, "model.onnx", 0));
    assert_int_equal(count_differences("integer-edges", graph, inputs, 0), 0);
    tn_archive_free(inputs);
    tn_graph_free(graph);
    tn_parameters_free(set);
}

static void the_command_saves_each_network(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"mlp --data . --autocast bf16", "x  f32[batch,1,28,28]", "y  f32[batch,10]"},
        {"lenet --data .", "x  f32[batch,1,28,28]", "y  f32[batch,10]"},
        {"nnue --data positions --width 8", "x  i32[batch,2,32]", "y  f32[batch,1]"},
        {"gpt --data positions --width 8 --layers 1 --tokens 4", "x  i64[batch,4]",
         "y  f32[batch,4,256]"},
    };
    put_images("train", 8);
    put_positions("positions", 8);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *out = assert_exits(shell("tenon train %s --device cpu --batch 4 --steps 1 "
                                             "--save-onnx net.onnx && tenon info net.onnx",
                                             cases[i][0]),
                                       0)
                              .out;
        assert_contains(out, cases[i][1]);
        assert_contains(out, cases[i][2]);
        assert_contains(out, "unsupported: nothing");
    }
    assert_contains(assert_exits(shell("tenon train mlp --save a --save-onnx a"), 2).err,
                    "same file");
    assert_contains(assert_exits(shell("tenon train mlp --save-onnx no/a"), 1).err, "cannot write");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_file_serves_every_batch_size),
        cmocka_unit_test(a_refusal_names_its_cause_and_keeps_the_old_file),
        cmocka_unit_test(a_data_file_is_replaced_with_its_model),
        cmocka_unit_test(random_ops_keep_their_distribution),
        cmocka_unit_test(integers_keep_their_edges),
        cmocka_unit_test(the_command_saves_each_network),
    };
    return cmocka_run_group_tests(tests, open_reference, close_reference);
}
