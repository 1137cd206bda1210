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

/* A recurrent layer's settings, and the states of its passes: one for each layer and direction. */
typedef struct recurrent_stack {
    layer self;
    tn_recurrent_layer_options options;
    tn_cell cell;
    int64_t hidden, directions;
    tn_node first[2], *last[2];
} recurrent_stack;

static tn_node pass_tensor(const recurrent_stack *stack, int64_t pass, const char *kind,
                           tn_shape shape)
{
    const char *part =
        graph_format(stack->self.graph, "%s_l%" PRId64 "%s", kind, pass / stack->directions,
                     pass % stack->directions ? "_reverse" : "");
    return uniform_tensor(stack->self, part, shape, stack->hidden);
}

static tn_node recurrent_pass(const recurrent_stack *stack, int64_t pass, tn_node x)
{
    int64_t rows = gate_count(stack->cell) * stack->hidden, projected = stack->options.projection;
    tn_recurrent_options options = {
        .size = sizeof options,
        .flags = (stack->options.flags & TN_LAYER_BATCH_FIRST ? TN_RECURRENT_BATCH_FIRST : 0) |
                 (pass % stack->directions ? TN_RECURRENT_REVERSE : 0),
        .cell = stack->cell,
        .lengths = stack->options.lengths,
    };
    tn_node input_weights = pass_tensor(stack, pass, "weight_ih", TN_SHAPE(rows, last_size(x)));
    tn_node hidden_weights = pass_tensor(stack, pass, "weight_hh",
                                         TN_SHAPE(rows, projected ? projected : stack->hidden));
    if (!(stack->options.flags & TN_LAYER_NO_BIAS)) {
        options.input_bias = pass_tensor(stack, pass, "bias_ih", TN_SHAPE(rows));
        options.hidden_bias = pass_tensor(stack, pass, "bias_hh", TN_SHAPE(rows));
    }
    if (projected)
        options.projection =
            pass_tensor(stack, pass, "weight_hr", TN_SHAPE(projected, stack->hidden));
    tn_node state[2] = {0};
    for (int i = 0; i < 2; i++)
        if (stack->first[i])
            state[i] = tn_reshape(tn_slice(stack->first[i], 0, pass, 1, 1),
                                  TN_SHAPE(-1, last_size(stack->first[i])));
    tn_node y = tn_recurrent(x, input_weights, hidden_weights, state, &options);
    for (int i = 0; i < 2; i++)
        stack->last[i][pass] = state[i];
    return y;
}

static tn_status check_stack(const recurrent_stack *stack)
{
    enum { MOST_LAYERS = 1 << 10, WIDEST = 1 << 30 };
    const tn_recurrent_layer_options *options = &stack->options;
    REQUIRE(options->flags < 2 * TN_LAYER_BATCH_FIRST, "%#x has unknown flags", options->flags);
    REQUIRE(options->layers > 0 && options->layers <= MOST_LAYERS,
            "it must have from 1 to %d layers", MOST_LAYERS);
    REQUIRE(stack->hidden > 0 && stack->hidden <= WIDEST, "its size must be from 1 to %d", WIDEST);
    REQUIRE(options->dropout >= 0 && options->dropout <= 1, "the dropout must be from 0 to 1");
    int64_t passes = options->layers * stack->directions;
    for (int i = 0; i < 2; i++) {
        tn_node state = stack->first[i];
        REQUIRE(!state || (state->shape.rank == 3 && state->shape.sizes[0] == passes),
                "a state must be [%" PRId64 ", batch, size]", passes);
    }
    return TN_OK;
}

static tn_node recurrent_layer(tn_node x, const char *name, tn_cell cell, int64_t hidden,
                               tn_node *state, const tn_recurrent_layer_options *options)
{
    BEGIN_LAYER("recurrent_layer", x, name);
    OP_REQUIRE(TN_HAS(options, lengths), "the size of the options is not set");
    OP_REQUIRE(x->shape.rank == 3, "x must be [steps, batch, features]");
    recurrent_stack stack = {{scope.graph, name, weight_type_for(x)},
                             *options,
                             cell,
                             hidden,
                             options->flags & TN_LAYER_BIDIRECTIONAL ? 2 : 1,
                             .first = {state[0], state[1]}};
    stack.options.layers = options->layers ? options->layers : 1;
    OP_TRY(check_stack(&stack));
    int64_t passes = stack.options.layers * stack.directions;
    stack.last[0] = ARENA_NEW(&scope.graph->pool, tn_node, 2 * (size_t)passes);
    OP_TRY(stack.last[0] ? TN_OK : out_of_memory());
    stack.last[1] = stack.last[0] + passes;
    for (int64_t pass = 0; pass < passes; pass += stack.directions) {
        tn_node input = pass ? tn_dropout(x, options->dropout) : x, sides[2];
        for (int64_t side = 0; side < stack.directions; side++)
            sides[side] = recurrent_pass(&stack, pass + side, input);
        x = tn_concat(sides, (size_t)stack.directions, 2);
    }
    for (int i = 0; i < 2 && stack.last[i][0]; i++)
        state[i] = tn_stack(stack.last[i], (size_t)passes, 0);
    return x;
}

tn_node tn_recurrent_layer(tn_node x, const char *name, tn_cell cell, int64_t hidden,
                           tn_node state[2], const tn_recurrent_layer_options *options)
{
    const tn_recurrent_layer_options defaults = {.size = sizeof defaults};
    tn_node unwanted[2] = {0};
    state = state ? state : unwanted;
    tn_node y = recurrent_layer(x, name, cell, hidden, state, options ? options : &defaults);
    if (graph_failed(y->graph))
        state[0] = state[1] = y;
    return y;
}
