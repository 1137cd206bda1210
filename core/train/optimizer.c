/* One step of training: which weights to train, and what every optimiser does round its direction.
 * Scalars meet only at a weight's own shape, so that its whole update is one expression. */
#include "device/parameters.h"
#include "train/settings.h"

#include <math.h>
#include <stdlib.h>

static bool is_fraction(double value)
{
    return value >= 0 && value < 1;
}

static tn_status check_flags(const tn_optimizer *optimizer)
{
    uint64_t flags = optimizer->flags;
    REQUIRE(flags < TN_OPTIMIZER_FIXED_SETTINGS << 1, "%#" PRIx64 " has unknown flags", flags);
    REQUIRE(!(flags & TN_OPTIMIZER_NESTEROV) ||
                (optimizer->algorithm == TN_SGD && optimizer->momentum > 0),
            "Nesterov's form is for SGD with momentum");
    REQUIRE(!(flags & TN_OPTIMIZER_NO_BIAS_CORRECTION) || optimizer->algorithm == TN_ADAM,
            "only Adam can do without its bias correction");
    return TN_OK;
}

static tn_status check_optimizer(const tn_optimizer *optimizer)
{
    REQUIRE(optimizer && TN_HAS(optimizer, lookahead_share),
            "the optimiser is NULL, or the size of its struct is not set");
    REQUIRE(optimizer->algorithm <= TN_RANGER, "%d is no algorithm", optimizer->algorithm);
    REQUIRE(isfinite(optimizer->rate) && optimizer->rate >= 0,
            "the rate must be finite and not negative");
    REQUIRE(is_fraction(optimizer->momentum) && is_fraction(optimizer->smoothing),
            "the momentum and the smoothing must be at least 0 and below 1");
    REQUIRE(optimizer->epsilon >= 0 && optimizer->max_gradient_norm >= 0,
            "epsilon and the largest gradient norm must not be negative");
    REQUIRE(optimizer->momentum == 0 ||
                (optimizer->algorithm != TN_SPARSE_SGD && optimizer->algorithm != TN_ADAGRAD &&
                 optimizer->algorithm != TN_ADADELTA),
            "sparse SGD, AdaGrad and AdaDelta have no momentum");
    REQUIRE(optimizer->algorithm != TN_RANGER ||
                (optimizer->lookahead_steps >= 1 && optimizer->lookahead_steps <= INT32_MAX &&
                 optimizer->lookahead_share >= 0 && optimizer->lookahead_share <= 1),
            "lookahead needs at least 1 step, and a share from 0 to 1");
    REQUIRE(!TN_HAS(optimizer, accumulate) || optimizer->accumulate <= 1,
            "accumulation is not supported");
    return check_flags(optimizer);
}

static bool is_frozen(tn_node weight)
{
    return parameter_describe(weight->as.parameter).frozen;
}

/* x + coefficient * term, without the term where it is known to vanish. */
static tn_node add_scaled(tn_node x, tn_node coefficient, tn_node term)
{
    return is_filled_with(coefficient, 0) ? x : tn_add(x, tn_multiply(coefficient, term));
}

static tn_node apply_rate(const update *self, tn_node direction, const tn_node *settings)
{
    return tn_multiply(tn_multiply(direction, settings[RATE_SCALE]),
                       tn_cast(self->rate, direction->type));
}

static tn_node apply_bounds(tn_node value, const tn_node *settings)
{
    if (!is_filled_with(settings[CLAMP_LOW], -INFINITY))
        value = tn_maximum(value, settings[CLAMP_LOW]);
    if (!is_filled_with(settings[CLAMP_HIGH], INFINITY))
        value = tn_minimum(value, settings[CLAMP_HIGH]);
    return value;
}

/* The slow weights are kept as their distance from the fast ones, so they need no first value. */
static tn_node look_ahead(update *self, tn_node weight, tn_node fast, const tn_node *settings)
{
    const tn_optimizer *optimizer = self->optimizer;
    tn_node step = update_step(self), offset = update_moment(self, weight, "lookahead_offset");
    double period = (double)optimizer->lookahead_steps;
    tn_node is_due = equals(tn_mod(step, tn_scalar(step, period)), period - 1);
    tn_node to_slow = tn_add(offset, tn_subtract(widen(weight), fast));
    tn_assign(offset, zero_where(is_due, to_slow));
    tn_node met = tn_add(fast, times(to_slow, 1 - optimizer->lookahead_share));
    return tn_where(is_due, apply_bounds(met, settings), fast);
}

static tn_node dense_step(update *self, tn_node weight, tn_node gradient, const tn_node *settings)
{
    tn_node value = widen(weight);
    tn_node direction = update_direction(self, weight, add_scaled(gradient, settings[L2], value));
    direction = add_scaled(direction, settings[WEIGHT_DECAY], value);
    value = apply_bounds(tn_subtract(value, apply_rate(self, direction, settings)), settings);
    if (self->optimizer->algorithm == TN_RANGER)
        value = look_ahead(self, weight, value, settings);
    return tn_cast(value, weight->type);
}

/* The gradient by a tensor that is only gathered from is a chain of sums of scatters into zeros.
 * Takes the last such op off `rest`, which ends as NULL; gives NULL for anything else. */
static tn_node take_scatter(tn_node *rest)
{
    tn_node term = under_reshapes(*rest);
    *rest = NULL;
    if (term->kind == NODE_ELEMENTWISE && term->as.instruction.code == TN_CODE_ADD) {
        *rest = term->inputs[0];
        term = term->inputs[1];
    }
    tn_node op = as_sparse_gradient(term);
    return op && op->as.op->attributes.kind == TN_OP_SCATTER_ADD ? op : NULL;
}

/* Scatters into the weight itself. NULL if the gradient is not sparse. */
static tn_node sparse_step(const update *self, tn_node weight, tn_node gradient, tn_node clip,
                           const tn_node *settings)
{
    tn_node value = weight;
    while (gradient) {
        tn_node scatter = take_scatter(&gradient);
        if (!scatter)
            return NULL;
        tn_node rows = widen(scatter->inputs[1]);
        rows = apply_rate(self, tn_multiply(rows, tn_cast(clip, rows->type)), settings);
        value = tn_scatter_add(tn_reshape(value, scatter->inputs[2]->shape), scatter->inputs[0],
                               tn_cast(tn_negate(rows), weight->type), 1);
    }
    return tn_reshape(value, weight->shape);
}

static tn_status update_weight(update *self, tn_node weight, tn_node gradient, tn_node clip)
{
    self->graph->context.label = weight->label;
    tn_node settings[SETTING_COUNT], value = NULL;
    TN_TRY(settings_nodes(self, weight, settings));
    if (self->optimizer->algorithm == TN_SPARSE_SGD)
        value = sparse_step(self, weight, gradient, clip, settings);
    if (!value) {
        gradient = tn_cast(gradient, tn_type_widen(weight->type));
        value = dense_step(self, weight, tn_multiply(gradient, tn_cast(clip, gradient->type)),
                           settings);
    }
    tn_assign(weight, value);
    return TN_OK;
}

/* The f32 factor that brings the joint norm of the gradients down to the limit. */
static tn_node clip_factor(const update *self, const tn_node *weights, const tn_node *gradients,
                           size_t count)
{
    double limit = self->optimizer->max_gradient_norm;
    tn_node squares = tn_scalar(self->rate, 0), one = tn_scalar(squares, 1);
    if (limit == 0)
        return one;
    for (size_t i = 0; i < count; i++)
        if (!is_frozen(weights[i]))
            squares = tn_add(squares, tn_cast(tn_sum(tn_square(widen(gradients[i]))), TN_F32));
    return tn_minimum(tn_divide(tn_scalar(one, limit), plus(tn_sqrt(squares), 1e-6)), one);
}

static tn_status check_pair(tn_node weight, tn_node gradient, size_t position)
{
    REQUIRE(weight->kind == NODE_PARAMETER, "node %zu is no parameter", position);
    REQUIRE(gradient && gradient->graph == weight->graph,
            "the gradient of \"%.200s\" is NULL or of another graph", weight->label);
    REQUIRE(tn_type_is_float(weight->type) && tn_type_is_float(gradient->type) &&
                tn_shape_equal(weight->shape, gradient->shape),
            "\"%.200s\" is %s%s and its gradient %s%s; they must be floats of one shape",
            weight->label, tn_type_name(weight->type), SHAPE_TEXT(weight->shape),
            tn_type_name(gradient->type), SHAPE_TEXT(gradient->shape));
    return TN_OK;
}

static tn_status apply(tn_graph *graph, const tn_node *weights, const tn_node *gradients,
                       size_t count, const tn_optimizer *optimizer)
{
    graph->context.operand_count = 0; /* a message names the weight it is about */
    TN_TRY(check_optimizer(optimizer));
    REQUIRE(gradients, "the list of gradients is NULL");
    for (size_t i = 0; i < count; i++)
        TN_TRY(check_pair(weights[i], gradients[i], i));
    update self = {.graph = graph, .optimizer = optimizer, .name = optimizer_name(optimizer->name)};
    self.rate = rate_node(&self);
    if (optimizer->schedule)
        self.rate =
            tn_multiply(self.rate, tn_schedule_factor(optimizer->schedule, update_step(&self)));
    tn_node clip = clip_factor(&self, weights, gradients, count);
    for (size_t i = 0; i < count && !graph_failed(graph); i++)
        if (!is_frozen(weights[i]))
            TN_TRY(update_weight(&self, weights[i], gradients[i], clip));
    return TN_OK;
}

void tn_apply_gradients(const tn_node *weights, const tn_node *gradients, size_t count,
                        const tn_optimizer *optimizer)
{
    OPEN_SCOPE(NULL, "update", weights, count, ALL_REQUIRED);
    if (!graph_failed(scope.graph))
        graph_keep(scope.graph, apply(scope.graph, weights, gradients, count, optimizer));
}

/* Marks, by id, the nodes that a gradient from the loss can reach. */
static void mark_reached(tn_node loss, bool *reached)
{
    reached[loss->id] = true;
    for (uint32_t id = loss->id + 1; id-- > 0;) {
        tn_node node = loss->graph->nodes.items[id];
        reached[id] &= tn_type_is_float(node->type);
        for (uint32_t i = 0; reached[id] && i < node->input_count; i++)
            if (node->inputs[i] && node->gradient != zero_gradient)
                reached[node->inputs[i]->id] = true;
    }
}

size_t tn_trainable(tn_node loss, tn_node *weights, size_t capacity)
{
    if (!loss || graph_failed(loss->graph))
        return 0;
    bool *reached = calloc(loss->id + 1, sizeof *reached);
    if (!reached) {
        graph_keep(loss->graph, out_of_memory());
        return 0;
    }
    mark_reached(loss, reached);
    size_t count = 0;
    for (uint32_t id = 0; id <= loss->id; id++) {
        tn_node node = loss->graph->nodes.items[id];
        if (!reached[id] || node->kind != NODE_PARAMETER || is_frozen(node) ||
            parameter_describe(node->as.parameter).role != TN_ROLE_WEIGHT)
            continue;
        if (weights && count < capacity)
            weights[count] = node;
        count++;
    }
    free(reached);
    return count;
}

static tn_status list_trainable(tn_node loss, tn_node **weights, size_t *count)
{
    REQUIRE(tn_type_is_float(loss->type), "the loss must be a float");
    size_t capacity = tn_trainable(loss, NULL, 0);
    REQUIRE(capacity > 0, "the loss depends on no weight that is not frozen");
    /* Room for the gradients too. Another thread may freeze or thaw a weight meanwhile. */
    TRY_ALLOC(*weights = ARENA_NEW(&loss->graph->pool, tn_node, 2 * capacity));
    size_t found = tn_trainable(loss, *weights, capacity);
    *count = found < capacity ? found : capacity;
    return TN_OK;
}

void tn_minimize(tn_node loss, const tn_optimizer *optimizer)
{
    OPEN_SCOPE(NULL, "minimize", &loss, 1, ALL_REQUIRED);
    scope_label(&scope, scope.outer.label);
    tn_node *weights = NULL;
    size_t count = 0;
    if (!graph_failed(scope.graph))
        graph_keep(scope.graph, list_trainable(loss, &weights, &count));
    if (count == 0)
        return;
    tn_gradients(loss, weights, count, weights + count);
    tn_apply_gradients(weights, weights + count, count, optimizer);
}
