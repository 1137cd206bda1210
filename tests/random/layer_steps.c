/* The steps of a random graph that networks are made of: products, windows, norms and lookups. */
#include "kinks.h"

#include <stdio.h>

typedef struct layer_name {
    char text[32];
} layer_name;

static layer_name new_name(const maker *m)
{
    layer_name name;
    snprintf(name.text, sizeof name.text, "layer%zu",
             tn_parameters_count(tn_graph_parameters(m->graph)));
    return name;
}

static tn_node draw_bytes(maker *m, tn_shape shape)
{
    return tn_cast(draw_indices(m, shape, 0, UINT8_MAX), TN_U8);
}

/* As the primitive, or spelled out for the graph to recognise. */
static tn_node quantized_product(maker *m, tn_node x, int64_t depth, int64_t width)
{
    int bits = depth % 4 ? 8 : (int)PICK(&m->dice, 2, 4, 8);
    tn_shape blocks = TN_SHAPE(width, depth % 16 ? 1 : 2);
    tn_node weights = draw_bytes(m, TN_SHAPE(width, depth * bits / 8));
    tn_node scales = draw_weights(m, tn_node_type(x), blocks, depth << 2 * bits);
    tn_node zeros = bits == 8 && chance(&m->dice, 50) ? draw_bytes(m, blocks) : NULL;
    if (chance(&m->dice, 50))
        return tn_matmul_quantized(x, weights, scales, zeros);
    return tn_matmul(x, tn_transpose(tn_dequantize(weights, scales, zeros, bits), 0, 1));
}

tn_node product_step(maker *m, tn_node x)
{
    if (tn_node_shape(x).rank < 2 || chance(&m->dice, 20))
        x = with_rank(m, x, roll(&m->dice, 2, 3));
    tn_type type = tn_node_type(x);
    tn_shape shape = tn_node_shape(x);
    int64_t rows = shape.sizes[shape.rank - 2], depth = shape.sizes[shape.rank - 1];
    int64_t width = chance(&m->dice, 25) && depth <= 100 ? depth : draw_length(m);
    switch (roll(&m->dice, 0, 7)) {
    case 0:
        return tn_matmul(draw_weights(m, type, TN_SHAPE(width, rows), rows), x);
    case 1:
        shape.sizes[shape.rank - 2] = depth;
        shape.sizes[shape.rank - 1] = width;
        return tn_matmul(x, draw_weights(m, type, shape, depth));
    case 2:
        return tn_matmul(x, draw_weights(m, type, TN_SHAPE(depth), depth));
    case 3:
        if (rows <= 100 && chance(&m->dice, 50))
            return tn_gemm(x, tn_tanh(x), NULL, 1 / (double)depth, 0, TN_GEMM_TRANSPOSE_B);
        if (depth <= 100)
            return tn_gemm(x, tn_tanh(x), NULL, 1 / (double)rows, 0, TN_GEMM_TRANSPOSE_A);
        return x;
    case 4:
        return quantized_product(m, x, depth, width);
    default: {
        tn_node weights = draw_weights(m, type, TN_SHAPE(width, depth), depth);
        return tn_gemm(x, weights, maybe_operand(m, x, TN_SHAPE(width)), 1, 1, TN_GEMM_TRANSPOSE_B);
    }
    }
}

/* Small images are mostly widened, so that a row holds several windows. */
static tn_node as_images(maker *m, tn_node x)
{
    x = with_rank(m, x, PICK(&m->dice, 3, 4, 4, 4, 4, 4, 4, 5));
    tn_shape shape = tn_node_shape(x);
    if (shape.sizes[shape.rank - 1] >= 5 || elements_of(x) > 200 || chance(&m->dice, 30))
        return x;
    shape.sizes[shape.rank - 1] = roll(&m->dice, 4, 6);
    return tn_concat((tn_node[]){draw_operand(m, tn_node_type(x), shape), x}, 2, -1);
}

/* A window that fits x, each of whose places holds an element. */
static tn_window_options draw_window(maker *m, tn_node x)
{
    tn_shape shape = tn_node_shape(x);
    tn_window_options window = {.size = sizeof window};
    for (int64_t axis = 0; axis < shape.rank - 2; axis++) {
        int64_t length = shape.sizes[2 + axis], extent = roll(&m->dice, 1, 3);
        window.extent[axis] = extent = extent > length + 1 ? length + 1 : extent;
        window.stride[axis] = roll(&m->dice, 1, 2);
        window.dilation[axis] = length >= 5 && chance(&m->dice, 25) ? 2 : 1;
        if (extent > length || chance(&m->dice, 50))
            window.pad_before[axis] = window.pad_after[axis] = extent / 2;
    }
    return window;
}

tn_node convolution_step(maker *m, tn_node x)
{
    x = as_images(m, x);
    tn_window_options window = draw_window(m, x);
    tn_shape shape = tn_node_shape(x);
    int64_t channels = shape.sizes[1];
    window.groups = channels % 2 == 0 && chance(&m->dice, 25) ? 2 : 1;
    int64_t filters = window.groups * (draw_length(m) % 20 + 1);
    if (channels <= 100 && chance(&m->dice, 20))
        window.groups = filters = channels;
    if (chance(&m->dice, 10))
        return tn_convolution(x, new_name(m).text, filters, &window, 0);
    bool transposed = chance(&m->dice, 20);
    shape.sizes[0] = transposed ? channels : filters;
    shape.sizes[1] = (transposed ? filters : channels) / window.groups;
    for (int64_t axis = 0; axis < shape.rank - 2; axis++) {
        shape.sizes[2 + axis] = window.extent[axis];
        if (transposed)
            window.pad_after[axis] = 0;
    }
    tn_node weights = draw_weights(m, tn_node_type(x), shape, tn_shape_elements(shape) / filters);
    tn_node bias = maybe_operand(m, x, TN_SHAPE(filters));
    return (transposed ? tn_conv_transpose : tn_conv)(x, weights, bias, &window);
}

tn_node pool_step(maker *m, tn_node x)
{
    x = as_images(m, chance(&m->dice, 30) ? kinked_function(m, BENDS, tn_relu, x) : x);
    tn_window_options window = draw_window(m, x);
    window.flags = chance(&m->dice, 25) ? TN_WINDOW_CEIL : 0;
    if (chance(&m->dice, 50))
        return kinked_max_pool(m, x, &window);
    return tn_pool(x, PICK(&m->dice, TN_METHOD_MEAN, TN_METHOD_MEAN_PADDED), &window);
}

tn_node norm_step(maker *m, tn_node x)
{
    const double epsilon = 0.1; /* a group may be nearly constant */
    if (tn_node_shape(x).rank < 2)
        x = with_rank(m, x, 2);
    tn_shape shape = tn_node_shape(x), axes = TN_SHAPE(shape.rank - 1);
    if (chance(&m->dice, 35) && elements_of(x) > shape.sizes[1]) {
        tn_graph_set_training(m->graph, chance(&m->dice, 75));
        x = tn_batch_norm(x, new_name(m).text, epsilon, 0.25);
        tn_graph_set_training(m->graph, true);
        return x;
    }
    if (chance(&m->dice, 15))
        return (chance(&m->dice, 50) ? tn_layer_norm : tn_rms_norm)(x, new_name(m).text, epsilon);
    if (chance(&m->dice, 10)) {
        tn_node mean = draw_operand(m, tn_node_type(x), TN_SHAPE(shape.sizes[1]));
        tn_node variance = tn_square(draw_operand(m, tn_node_type(x), TN_SHAPE(shape.sizes[1])));
        return tn_normalize_channels(x, mean, variance, mean, NULL, 1);
    }
    for (int64_t axis = 0; axis < shape.rank - 1; axis++)
        if (chance(&m->dice, 25))
            axes.sizes[axes.rank++] = axis;
    tn_node scale = maybe_operand(m, x, TN_SHAPE(shape.sizes[shape.rank - 1]));
    tn_node shift = maybe_operand(m, x, TN_SHAPE(shape.sizes[shape.rank - 1])), statistics[2];
    tn_method method = chance(&m->dice, 35) ? TN_METHOD_RMS : TN_METHOD_STANDARD;
    x = tn_normalize(x, scale, shift, method, axes, epsilon, statistics);
    maybe_output(m, statistics[1], 15);
    return x;
}

tn_node softmax_step(maker *m, tn_node x)
{
    if (tn_node_shape(x).rank < 1)
        x = with_rank(m, x, 2);
    tn_shape shape = tn_node_shape(x), rows = shape;
    int axis = (int)roll(&m->dice, 0, --rows.rank);
    int64_t choice = roll(&m->dice, 0, 6);
    if (choice <= 1)
        return (choice ? tn_softmax : tn_log_softmax)(x, axis);
    int64_t last_label = shape.sizes[rows.rank] - 1;
    if (choice == 2)
        return tn_softmax_crossentropy(x, draw_indices(m, rows, 0, last_label));
    if (choice == 3) {
        tn_node labels = draw_indices(m, rows, -1, last_label);
        double smoothing = chance(&m->dice, 60) ? 0.25 : 0;
        tn_loss_reduction reduction = PICK(&m->dice, TN_LOSS_EACH, TN_LOSS_EACH, TN_LOSS_SUM);
        return tn_cast(tn_softmax_crossentropy_with(x, labels, -1, smoothing, reduction),
                       tn_node_type(x));
    }
    tn_node targets = with_noise(m, tn_softmax(draw_operand(m, tn_node_type(x), shape), -1));
    if (choice == 4)
        return tn_softmax_crossentropy(x, targets);
    tn_node p = with_noise(m, tn_softmax(tn_tanh(x), -1));
    if (choice == 5)
        return tn_crossentropy(p, targets);
    return tn_backprop_softmax_crossentropy(maybe_operand(m, x, shape), p, targets, x);
}

tn_node attention_step(maker *m, tn_node x)
{
    x = with_rank(m, x, roll(&m->dice, 2, 4));
    tn_type type = tn_node_type(x);
    tn_shape shape = tn_node_shape(x);
    int64_t tokens = shape.rank - 2, queries = shape.sizes[tokens];
    if (queries > 100 || chance(&m->dice, 50))
        shape.sizes[tokens] = draw_length(m) % 100 + 1;
    if (tokens > 0 && chance(&m->dice, 30))
        shape.sizes[tokens - 1] = 1;
    int64_t keys = shape.sizes[tokens];
    tn_node k = with_noise(m, tn_tanh(draw_operand(m, type, shape))), mask = NULL;
    tn_node v = draw_operand(m, type, shape);
    tn_attention_options options = {.size = sizeof options};
    options.flags = (uint32_t)roll(&m->dice, 0, TN_ATTENTION_CAUSAL | TN_ATTENTION_ALIGN_END);
    options.window = chance(&m->dice, 20) ? roll(&m->dice, 1, keys) : 0;
    options.dropout = chance(&m->dice, 10) ? 0.25 : 0;
    if (chance(&m->dice, 20))
        options.length = draw_indices(m, TN_SCALAR, 0, keys);
    if (chance(&m->dice, 20))
        mask = tn_cast(draw_indices(m, TN_SHAPE(queries, keys), 0, 2), TN_BOOL);
    else if (chance(&m->dice, 20))
        mask = with_noise(m, tn_tanh(draw_operand(m, type, TN_SHAPE(keys))));
    return tn_attention(with_noise(m, tn_tanh(x)), k, v, mask, &options);
}

tn_node lookup_step(maker *m, tn_node x)
{
    int64_t choice = roll(&m->dice, 0, 4);
    if (choice <= 1 || tn_node_shape(x).rank < 1)
        x = with_rank(m, x, 2);
    tn_shape shape = tn_node_shape(x);
    if (choice <= 1) {
        int64_t buckets = shape.sizes[1] % 3 == 0 ? 3 : 2 - shape.sizes[1] % 2;
        tn_node index = draw_indices(m, TN_SHAPE(shape.sizes[0]), 0, buckets - 1);
        shape.sizes[1] /= buckets;
        if (choice == 0)
            return tn_select(x, index, shape.sizes[1]);
        return tn_select_backprop(x, index, draw_operand(m, tn_node_type(x), shape));
    }
    int axis = (int)roll(&m->dice, 0, shape.rank - 1);
    int64_t picks = draw_length(m) % 12 + 1;
    tn_node index = draw_indices(m, TN_SHAPE(picks), 0, shape.sizes[axis] - 1);
    if (choice <= 3)
        return tn_gather(x, index, axis);
    shape.sizes[axis] = picks;
    tn_node updates = draw_operand(m, tn_node_type(x), shape);
    tn_method method =
        PICK(&m->dice, TN_METHOD_SUM, TN_METHOD_SUM, TN_METHOD_REPLACE, TN_METHOD_PRODUCT);
    return tn_scatter(x, index, updates, axis, method);
}

tn_node sparse_step(maker *m, tn_node x)
{
    x = with_rank(m, x, 2);
    tn_type type = tn_node_type(x);
    tn_shape shape = tn_node_shape(x), lists = TN_SHAPE(shape.sizes[0], roll(&m->dice, 1, 5));
    int64_t choice = roll(&m->dice, 0, 5), width = shape.sizes[1];
    if (choice == 0)
        return tn_add(x, tn_sparse_to_dense(draw_indices(m, lists, -1, width - 1), type, width));
    if (choice == 1)
        return tn_add(x,
                      tn_one_hot(draw_indices(m, TN_SHAPE(shape.sizes[0]), 0, width), type, width));
    tn_node weights = choice <= 3 ? x : draw_weights(m, type, TN_SHAPE(draw_length(m), width), 1);
    tn_node index = draw_indices(m, lists, -1, tn_node_shape(weights).sizes[0] - 1);
    tn_node values = maybe_operand(m, x, lists);
    tn_node y = tn_sparse_affine(weights, index, values, maybe_operand(m, x, TN_SHAPE(width)));
    return weights == x ? y : tn_multiply(x, tn_screlu(with_noise(m, y)));
}

/* The layers that no other step has. */
tn_node layer_step(maker *m, tn_node x)
{
    x = with_rank(m, x, 2);
    tn_type type = tn_node_type(x);
    int64_t batch = tn_node_shape(x).sizes[0], width = tn_node_shape(x).sizes[1];
    int64_t count = draw_length(m);
    layer_name name = new_name(m);
    switch (roll(&m->dice, 0, 5)) {
    case 0:
        return tn_linear(x, name.text, count);
    case 1:
        return tn_linear_with(x, name.text, count, TN_LAYER_NO_BIAS);
    case 2:
        return tn_swiglu_feed_forward(x, name.text, count);
    case 3:
        return tn_add(x, tn_embedding(draw_indices(m, TN_SHAPE(batch), 0, count - 1), name.text,
                                      type, count, width));
    case 4:
        return tn_add(x, tn_sparse_linear(draw_indices(m, TN_SHAPE(batch, 3), -1, count - 1),
                                          name.text, type, count, width));
    default:
        return tn_multiply(x, tn_weight(m->graph, name.text, type, TN_SHAPE(width),
                                        roll(&m->dice, TN_UNIFORM, TN_TRUNCATED_NORMAL), 1, 0.25));
    }
}
