/* Layers: ops together with the tensors they own. */
#include "graph/build.h"
#include "train/initialize.h"

#include <math.h>

/* Starts a layer, which labels its nodes and its tensors with `name`. */
#define BEGIN_LAYER(kind, x, name)                                                                 \
    BEGIN_OP(kind, x);                                                                             \
    OP_REQUIRE((name) && *(name), "it needs a name");                                              \
    scope_label(&scope, scoped_name(scope.graph, name))

typedef struct layer {
    tn_graph *graph;
    const char *name;
    tn_type type;
} layer;

static const char *name_of(layer self, const char *part)
{
    return graph_format(self.graph, "%s.%s", self.name, part);
}

static tn_node uniform_tensor(layer self, const char *part, tn_shape shape, int64_t fan_in)
{
    double bound = fan_in > 0 ? 1 / sqrt((double)fan_in) : 0;
    return tn_weight(self.graph, name_of(self, part), self.type, shape, TN_UNIFORM, 0, bound);
}

static tn_node constant_tensor(layer self, const char *part, tn_role role, int64_t size,
                               double value)
{
    return drawn_tensor(self.graph, name_of(self, part), role, self.type, TN_SHAPE(size),
                        TN_UNIFORM, value, 0);
}

static tn_node optional_bias(layer self, int64_t size, int64_t fan_in, uint32_t flags)
{
    if (flags > TN_LAYER_NO_BIAS)
        return tn_graph_fail(self.graph, TN_BAD_ARGUMENT, "%#x has unknown flags", flags);
    return flags & TN_LAYER_NO_BIAS ? NULL : uniform_tensor(self, "bias", TN_SHAPE(size), fan_in);
}

void tn_graph_set_training(tn_graph *graph, bool training)
{
    if (graph && !graph_failed(graph))
        graph->training = training;
}

tn_node tn_linear_with(tn_node x, const char *name, int64_t features, uint32_t flags)
{
    BEGIN_LAYER("linear", x, name);
    OP_REQUIRE(x->shape.rank > 0, "x needs an axis of features");
    layer self = {scope.graph, name, weight_type_for(x)};
    int last = (int)x->shape.rank - 1;
    int64_t inputs = last_size(x);
    tn_node weights = uniform_tensor(self, "weight", TN_SHAPE(features, inputs), inputs);
    tn_node bias = optional_bias(self, features, inputs, flags);
    tn_node rows = tn_reshape(x, TN_SHAPE(shape_span(x->shape, 0, last), inputs));
    tn_node y = tn_matmul(rows, tn_transpose(weights, 0, 1));
    return tn_reshape(bias ? add_bias(y, bias) : y, shape_with(x->shape, last, features));
}

tn_node tn_linear(tn_node x, const char *name, int64_t features)
{
    return tn_linear_with(x, name, features, 0);
}

tn_node tn_sparse_linear(tn_node index, const char *name, tn_type type, int64_t rows,
                         int64_t features)
{
    BEGIN_LAYER("sparse_linear", index, name);
    layer self = {scope.graph, name, type};
    tn_node weights = uniform_tensor(self, "weight", TN_SHAPE(rows, features), rows);
    return tn_sparse_affine(weights, index, NULL, optional_bias(self, features, rows, 0));
}

tn_node tn_embedding(tn_node index, const char *name, tn_type type, int64_t rows, int64_t features)
{
    BEGIN_LAYER("embedding", index, name);
    layer self = {scope.graph, name, type};
    tn_node weights = tn_weight(self.graph, name_of(self, "weight"), type, TN_SHAPE(rows, features),
                                TN_NORMAL, 0, 1);
    return tn_gather(weights, index, 0);
}

tn_node tn_convolution(tn_node x, const char *name, int64_t channels,
                       const tn_window_options *window, uint32_t flags)
{
    BEGIN_LAYER("convolution", x, name);
    OP_REQUIRE(window && TN_HAS(window, groups), "its window is NULL, or has no size set");
    OP_REQUIRE(x->shape.rank >= 3 && x->shape.rank <= 5,
               "x must be [N, C, ...] with one to three axes after C");
    int64_t groups = window->groups ? window->groups : 1;
    OP_REQUIRE(groups > 0 && x->shape.sizes[1] % groups == 0 && channels % groups == 0,
               "the channels do not divide into %" PRId64 " groups", groups);
    tn_shape shape = {x->shape.rank,
                      {channels, x->shape.sizes[1] / groups, window->extent[0], window->extent[1],
                       window->extent[2]}};
    OP_TRY(check_shape(shape));
    OP_REQUIRE(shape_span(shape, 2, shape.rank) > 0, "its window has no extent");
    layer self = {scope.graph, name, weight_type_for(x)};
    int64_t fan_in = shape_span(shape, 1, shape.rank);
    tn_node weights = uniform_tensor(self, "weight", shape, fan_in);
    return tn_conv(x, weights, optional_bias(self, channels, fan_in, flags), window);
}

/* Moves towards target * factor. A layer used twice in one graph moves its statistics twice. */
static void move_towards(tn_node running, tn_node target, double factor, double momentum)
{
    OPEN_SCOPE(running->graph, "statistics update", NULL, 0, 0);
    tn_node kept = times(widen(latest_value(running)), 1 - momentum);
    tn_node moved = tn_add(kept, times(tn_reshape(target, running->shape), factor * momentum));
    assign_again(running, tn_cast(moved, running->type));
}

tn_node tn_batch_norm(tn_node x, const char *name, double epsilon, double momentum)
{
    BEGIN_LAYER("batch_norm", x, name);
    OP_REQUIRE(x->shape.rank >= 2, "x must be [N, C, ...]");
    OP_REQUIRE(momentum >= 0 && momentum <= 1, "the momentum must be from 0 to 1");
    layer self = {scope.graph, name, weight_type_for(x)};
    int64_t rank = x->shape.rank, channels = x->shape.sizes[1];
    tn_node scale = constant_tensor(self, "weight", TN_ROLE_WEIGHT, channels, 1);
    tn_node shift = constant_tensor(self, "bias", TN_ROLE_WEIGHT, channels, 0);
    tn_node mean = constant_tensor(self, "running_mean", TN_ROLE_STATISTIC, channels, 0);
    tn_node variance = constant_tensor(self, "running_var", TN_ROLE_STATISTIC, channels, 1);
    if (!self.graph->training || is_empty(x))
        return tn_normalize_channels(x, mean, variance, scale, shift, epsilon);

    double count = (double)shape_reduced_count(x->shape, ~(1U << 1));
    OP_REQUIRE(count > 1, "training needs more than one value for each channel");
    tn_shape axes = {rank - 1, {0, 2, 3, 4, 5, 6, 7}};
    tn_node statistics[2];
    tn_node y = tn_normalize(x, per_channel(scale, rank), per_channel(shift, rank),
                             TN_METHOD_STANDARD, axes, epsilon, statistics);
    move_towards(mean, statistics[0], 1, momentum);
    move_towards(variance, statistics[1], count / (count - 1), momentum);
    return y;
}

static tn_node norm_of_last_axis(const char *kind, tn_method method, tn_node x, const char *name,
                                 double epsilon)
{
    BEGIN_LAYER(kind, x, name);
    OP_REQUIRE(x->shape.rank > 0, "x needs an axis of features");
    layer self = {scope.graph, name, weight_type_for(x)};
    tn_node scale = constant_tensor(self, "weight", TN_ROLE_WEIGHT, last_size(x), 1), shift = NULL;
    if (method == TN_METHOD_STANDARD)
        shift = constant_tensor(self, "bias", TN_ROLE_WEIGHT, last_size(x), 0);
    return tn_normalize(x, scale, shift, method, TN_SHAPE(-1), epsilon, NULL);
}

tn_node tn_layer_norm(tn_node x, const char *name, double epsilon)
{
    return norm_of_last_axis("layer_norm", TN_METHOD_STANDARD, x, name, epsilon);
}

tn_node tn_rms_norm(tn_node x, const char *name, double epsilon)
{
    return norm_of_last_axis("rms_norm", TN_METHOD_RMS, x, name, epsilon);
}

tn_node tn_dropout(tn_node x, double probability)
{
    BEGIN_OP("dropout", x);
    OP_TRY(check_types(FLOATS, &x, 1));
    OP_REQUIRE(probability >= 0 && probability <= 1, "the probability must be from 0 to 1");
    if (!scope.graph->training || probability == 0)
        return x;
    if (probability == 1)
        return times(x, 0);
    tn_node bits = random_bits(scope.graph, x->shape), wide = widen(x);
    tn_node is_dropped = tn_less(bits, tn_scalar(bits, INT32_MIN + probability * 0x1p32));
    tn_node factor = zero_where(is_dropped, tn_scalar(wide, 1 / (1 - probability)));
    return tn_cast(tn_multiply(wide, factor), x->type);
}

tn_node tn_swiglu_feed_forward(tn_node x, const char *name, int64_t hidden)
{
    BEGIN_LAYER("swiglu_feed_forward", x, name);
    OP_REQUIRE(x->shape.rank > 0, "x needs an axis of features");
    layer self = {scope.graph, name, weight_type_for(x)};
    int64_t features = last_size(x);
    tn_node rows = tn_reshape(x, TN_SHAPE(shape_span(x->shape, 0, x->shape.rank - 1), features));
    tn_node gate = tn_linear_with(rows, name_of(self, "gate"), hidden, TN_LAYER_NO_BIAS);
    tn_node up = tn_linear_with(rows, name_of(self, "up"), hidden, TN_LAYER_NO_BIAS);
    tn_node y =
        tn_linear_with(tn_swiglu(gate, up), name_of(self, "down"), features, TN_LAYER_NO_BIAS);
    return tn_reshape(y, x->shape);
}
