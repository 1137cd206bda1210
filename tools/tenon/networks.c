/* The graphs of the networks that `tenon train` and `tenon bench` share. */
#include "networks.h"

#include <math.h>
#include <tenon/layers.h>

static tn_node flatten(tn_node x)
{
    return tn_reshape(x, TN_SHAPE(tn_node_shape(x).sizes[0], -1));
}

static tn_node relu_and_pool(tn_node x)
{
    tn_window_options window = tn_square_window(2, 2, 0);
    return tn_pool(tn_relu(x), TN_METHOD_MAX, &window);
}

static tn_node three_linear_layers(tn_node x, int64_t first, int64_t second, int64_t classes)
{
    x = tn_relu(tn_linear(flatten(x), "l1", first));
    x = tn_relu(tn_linear(x, "l2", second));
    return tn_linear(x, "l3", classes);
}

tn_node mlp_logits(tn_node images, int64_t classes)
{
    return three_linear_layers(images, 512, 256, classes);
}

tn_node lenet_logits(tn_node images, int64_t classes)
{
    tn_window_options padded = tn_square_window(5, 1, 2), plain = tn_square_window(5, 1, 0);
    tn_node x = relu_and_pool(tn_convolution(images, "c1", 6, &padded, 0));
    x = relu_and_pool(tn_convolution(x, "c2", 16, &plain, 0));
    return three_linear_layers(x, 120, 84, classes);
}

static tn_node block(tn_node x, const char *convolution, const char *norm, int64_t channels)
{
    tn_window_options window = tn_square_window(3, 1, 1);
    x = tn_convolution(x, convolution, channels, &window, TN_LAYER_NO_BIAS);
    return relu_and_pool(tn_batch_norm(x, norm, 1e-5, 0.1));
}

tn_node convnet_logits(tn_node images, int64_t classes)
{
    tn_node x = block(images, "c1", "n1", 64);
    x = block(x, "c2", "n2", 128);
    x = block(x, "c3", "n3", 256);
    return tn_linear(flatten(x), "l1", classes);
}

static tn_node normalized_convolution(tn_node x, const char *convolution, const char *norm,
                                      int64_t channels, int64_t extent, int64_t stride)
{
    tn_window_options window = tn_square_window(extent, stride, extent / 2);
    x = tn_convolution(x, convolution, channels, &window, TN_LAYER_NO_BIAS);
    return tn_batch_norm(x, norm, 1e-5, 0.1);
}

static tn_node residual_block(tn_node x, int64_t channels)
{
    int64_t stride = channels == tn_node_shape(x).sizes[1] ? 1 : 2;
    tn_node y = normalized_convolution(x, "conv1", "bn1", channels, 3, stride);
    y = normalized_convolution(tn_relu(y), "conv2", "bn2", channels, 3, 1);
    if (stride > 1)
        x = normalized_convolution(x, "downsample.0", "downsample.1", channels, 1, stride);
    return tn_relu(tn_add(y, x));
}

tn_node resnet_logits(tn_node images, int64_t classes, int64_t blocks)
{
    tn_graph *graph = tn_node_graph(images);
    tn_window_options window = tn_square_window(3, 2, 1);
    tn_node x = normalized_convolution(images, "conv1", "bn1", RESNET_CHANNELS, 7, 2);
    x = tn_pool(tn_relu(x), TN_METHOD_MAX, &window);
    for (int stage = 0; stage < RESNET_STAGES; stage++) {
        for (int i = 0; i < blocks && tn_graph_status(graph) == TN_OK; i++) {
            tn_graph_push_scope(graph, "layer%d.%d", stage + 1, i);
            x = residual_block(x, RESNET_CHANNELS << stage);
            tn_graph_pop_scope(graph);
        }
    }
    return tn_linear(tn_reduce(x, TN_METHOD_MEAN, TN_SHAPE(2, 3), false), "fc", classes);
}

tn_node classifier_loss(tn_node logits, tn_node labels)
{
    return tn_mean(tn_softmax_crossentropy(logits, labels));
}

/* Drawn like the weights of a linear layer over one view's features. */
static tn_node feature_weight(tn_graph *graph, const char *name, tn_shape shape)
{
    return tn_weight(graph, name, TN_F32, shape, TN_UNIFORM, 0, 1 / sqrt(NNUE_FEATURES));
}

tn_node nnue_logit(tn_node ours, tn_node theirs, tn_node bucket, int64_t width,
                   int64_t king_buckets)
{
    tn_graph *graph = tn_node_graph(ours);
    tn_node table =
        feature_weight(graph, "l1.weight", TN_SHAPE(NNUE_FEATURES * king_buckets, width));
    tn_node bias = feature_weight(graph, "l1.bias", TN_SHAPE(width));
    if (king_buckets > 1) {
        tn_node shared = feature_weight(graph, "l1.shared", TN_SHAPE(NNUE_FEATURES, width));
        table = tn_add(table, tn_repeat(shared, TN_SHAPE(king_buckets, 1)));
    }
    /* Each sample's two views are neighbouring rows of one layer, so they need no concatenation and
     * the table has one gradient instead of two. */
    tn_node views = tn_concat((tn_node[]){ours, theirs}, 2, 1);
    views = tn_reshape(views, TN_SHAPE(-1, tn_node_shape(ours).sizes[1]));
    tn_node hidden = tn_screlu(tn_sparse_affine(table, views, NULL, bias));
    tn_node scores = tn_linear(tn_reshape(hidden, TN_SHAPE(-1, 2 * width)), "l2", NNUE_OUTPUTS);
    return tn_select(scores, bucket, 1);
}

tn_node nnue_prediction(tn_node ours, tn_node theirs, tn_node bucket, int64_t width,
                        int64_t king_buckets)
{
    return tn_sigmoid(nnue_logit(ours, theirs, bucket, width, king_buckets));
}

tn_node nnue_loss(tn_node prediction, tn_node target)
{
    tn_node expected = tn_reshape(target, tn_node_shape(prediction));
    return tn_mean(tn_squared_difference(prediction, expected));
}

tn_node causal_attention(tn_node q, tn_node k, tn_node v)
{
    tn_attention_options options = {.size = sizeof options, .flags = TN_ATTENTION_CAUSAL};
    return tn_attention(q, k, v, NULL, &options);
}

int64_t usual_heads(int64_t width)
{
    int64_t heads = width < 64 ? 1 : width / 64;
    while (width % heads != 0)
        heads--;
    return heads;
}

static tn_node self_attention(tn_node x, int64_t heads)
{
    tn_shape shape = tn_node_shape(x);
    tn_node parts[3];
    tn_split(tn_linear(x, "attn.c_attn", 3 * shape.sizes[2]), 2, NULL, 3, parts);
    for (int i = 0; i < 3; i++)
        parts[i] = tn_transpose(
            tn_reshape(parts[i], TN_SHAPE(shape.sizes[0], shape.sizes[1], heads, -1)), 1, 2);
    tn_node y = tn_transpose(causal_attention(parts[0], parts[1], parts[2]), 1, 2);
    return tn_linear(tn_reshape(y, shape), "attn.c_proj", shape.sizes[2]);
}

static tn_node transformer_block(tn_node x, const gpt_sizes *sizes)
{
    x = tn_add(x, self_attention(tn_layer_norm(x, "ln_1", 1e-5), sizes->heads));
    tn_node hidden = tn_linear(tn_layer_norm(x, "ln_2", 1e-5), "mlp.c_fc", 4 * sizes->width);
    return tn_add(x, tn_linear(tn_gelu_tanh(hidden), "mlp.c_proj", sizes->width));
}

/* With GPT-2's standard deviation, 0.02. */
static tn_node embedding_table(tn_graph *graph, const char *name, int64_t rows, int64_t width)
{
    return tn_weight(graph, name, TN_F32, TN_SHAPE(rows, width), TN_UNIFORM, 0, 0.02 * sqrt(3));
}

tn_node gpt_logits(tn_node tokens, const gpt_sizes *sizes)
{
    tn_graph *graph = tn_node_graph(tokens);
    int64_t length = tn_node_shape(tokens).sizes[1];
    tn_node words = embedding_table(graph, "wte.weight", sizes->vocabulary, sizes->width);
    tn_node places = embedding_table(graph, "wpe.weight", length, sizes->width);
    tn_node x = tn_add(tn_gather(words, tokens, 0), places);
    for (int i = 0; i < sizes->layers && tn_graph_status(graph) == TN_OK; i++) {
        tn_graph_push_scope(graph, "h.%d", i);
        if (sizes->recompute)
            tn_recompute_begin(graph);
        x = transformer_block(x, sizes);
        if (sizes->recompute)
            tn_recompute_end(graph);
        tn_graph_pop_scope(graph);
    }
    return tn_matmul(tn_layer_norm(x, "ln_f", 1e-5), tn_transpose(words, 0, 1));
}
