/* One step of training: what every optimiser does round its direction, and accumulating for it.
 * Scalars meet only at a weight's own shape, so that its whole update is one expression. */
#include "train/guard.h"
#include "train/settings.h"

#include <math.h>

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
    update_assign(self, offset, zero_where(is_due, to_slow));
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

static bool is_sparse(tn_node gradient)
{
    while (gradient)
        if (!take_scatter(&gradient))
            return false;
    return true;
}

/* Scatters the rows of a sparse gradient, times each of the f32 factors, into `target`. */
static tn_node add_rows(const update *self, tn_node target, tn_node gradient,
                        const tn_node *factors, size_t factor_count)
{
    tn_node value = target;
    while (gradient) {
        tn_node scatter = take_scatter(&gradient), rows = widen(scatter->inputs[1]);
        for (size_t i = 0; i < factor_count; i++)
            rows = tn_multiply(rows, tn_cast(factors[i], rows->type));
        rows = self->is_finite ? zero_unless(self->is_finite, rows) : rows;
        value = tn_scatter_add(tn_reshape(value, scatter->inputs[2]->shape), scatter->inputs[0],
                               tn_cast(rows, target->type), 1);
    }
    return tn_reshape(value, target->shape);
}

/* In the type of the weight's moments. */
static tn_node dense_gradient(tn_node weight, tn_node gradient, tn_node factor)
{
    gradient = tn_cast(gradient, tn_type_widen(weight->type));
    return tn_multiply(gradient, tn_cast(factor, gradient->type));
}

/* The weights that are not frozen. */
typedef struct trained {
    size_t count;
    tn_node *weights, *gradients;
    bool *rows_only; /* TN_SPARSE_SGD changes it only where it was read */
} trained;

static tn_status update_weight(update *self, const trained *all, size_t index, tn_node factor)
{
    tn_node weight = all->weights[index], gradient = all->gradients[index], settings[SETTING_COUNT];
    self->graph->context.label = weight->label;
    TN_TRY(settings_nodes(self, weight, settings));
    if (self->optimizer->algorithm == TN_SPARSE_SGD && is_sparse(gradient)) {
        tn_assign(weight,
                  add_rows(self, weight, gradient,
                           NODES(factor, settings[RATE_SCALE], self->rate, tn_scalar(factor, -1))));
        return TN_OK;
    }
    if (all->rows_only[index]) { /* accumulation has made its gradient dense */
        settings[L2] = settings[WEIGHT_DECAY] = tn_scalar(settings[L2], 0);
        settings[CLAMP_LOW] = tn_scalar(settings[L2], -INFINITY);
        settings[CLAMP_HIGH] = tn_scalar(settings[L2], INFINITY);
    }
    update_assign(self, weight,
                  dense_step(self, weight, dense_gradient(weight, gradient, factor), settings));
    return TN_OK;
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

static tn_status combine_gradients(const tn_optimizer *optimizer, const trained *all)
{
    if (!optimizer->combine || all->count == 0)
        return TN_OK;
    uint64_t stamp = reason_stamp();
    tn_status status = optimizer->combine(optimizer->user, all->gradients, all->count);
    if (status != TN_OK)
        return FAIL(status, "%s", reason_since(stamp, status));
    for (size_t i = 0; i < all->count; i++)
        TN_TRY(check_pair(all->weights[i], all->gradients[i], i));
    return TN_OK;
}

/* One step, on the gradients times an f32 factor. */
static tn_status add_step(update *self, const trained *all, tn_node factor)
{
    const tn_optimizer *optimizer = self->optimizer;
    TN_TRY(combine_gradients(optimizer, all));
    self->rate = rate_node(self);
    factor = guard_step(self, all->gradients, all->count, factor);
    if (optimizer->flags & TN_OPTIMIZER_MAXIMIZE)
        factor = tn_negate(factor);
    if (optimizer->schedule)
        self->rate =
            tn_multiply(self->rate, tn_schedule_factor(optimizer->schedule, update_step(self)));
    for (size_t i = 0; i < all->count && !graph_failed(self->graph); i++) {
        bool counts_alone = optimizer->flags & TN_OPTIMIZER_STEPS_PER_WEIGHT;
        update own = counts_alone ? update_of_weight(self, all->weights[i]) : *self;
        TN_TRY(update_weight(counts_alone ? &own : self, all, i, factor));
    }
    return TN_OK;
}

/* Each run adds its share to a sum for each weight. The step is in a graph of its own, which reads
 * the sums and empties them, so the other runs do not pay for it. */
static tn_status accumulate(update *self, const trained *all, tn_node factor)
{
    tn_graph *graph = self->graph;
    int32_t runs = (int32_t)self->optimizer->accumulate;
    update later = *self;
    const char *counter = graph_format(graph, "%s.accumulated_runs", self->name);
    TN_TRY(graph_add_periodic(graph, counter, runs, &later.graph));
    OPEN_SCOPE(later.graph, "update", NULL, 0, 0);
    factor = times(factor, 1.0 / runs);
    for (size_t i = 0; i < all->count && !graph_failed(graph); i++) {
        tn_node weight = all->weights[i], gradient = all->gradients[i];
        graph->context.label = later.graph->context.label = weight->label;
        tn_node sum = update_moment(self, weight, "gradient_sum");
        tn_assign(sum, is_sparse(gradient) ? add_rows(self, sum, gradient, &factor, 1)
                                           : tn_add(sum, dense_gradient(weight, gradient, factor)));
        all->rows_only[i] = self->optimizer->algorithm == TN_SPARSE_SGD && is_sparse(gradient) &&
                            !self->optimizer->combine;
        all->weights[i] = tn_parameter(later.graph, weight->label);
        all->gradients[i] = sum = update_moment(&later, weight, "gradient_sum");
        tn_assign(sum, zeros_like(sum));
    }
    later.graph->context.label = graph->context.label = NULL;
    if (!graph_failed(graph) && !graph_failed(later.graph))
        TN_TRY(add_step(&later, all, tn_fill(later.graph, TN_F32, TN_SCALAR, 1)));
    return tn_graph_status(later.graph);
}

static tn_status list_trained(const tn_node *weights, const tn_node *gradients, size_t count,
                              arena *pool, trained *all)
{
    REQUIRE(gradients, "the list of gradients is NULL");
    *all = (trained){0, ARENA_NEW(pool, tn_node, count), ARENA_NEW(pool, tn_node, count),
                     ARENA_NEW(pool, bool, count)};
    TRY_ALLOC(all->weights && all->gradients && all->rows_only);
    for (size_t i = 0; i < count; i++) {
        TN_TRY(check_pair(weights[i], gradients[i], i));
        all->weights[all->count] = weights[i];
        all->gradients[all->count] = gradients[i];
        all->count += !is_frozen(weights[i]);
    }
    return TN_OK;
}

static void warn_of_narrow_weights(const trained *all)
{
    for (size_t i = 0; i < all->count; i++) {
        tn_node weight = all->weights[i];
        if (tn_type_widen(weight->type) == weight->type)
            continue;
        tn_log_message(
            TN_LOG_WARNING,
            "\"%.200s\" is trained in %s, where rounding loses small steps; keep weights "
            "in f32 and use autocast (tn_graph_set_autocast)",
            weight->label, tn_type_name(weight->type));
        return;
    }
}

static tn_status apply(tn_graph *graph, const tn_node *weights, const tn_node *gradients,
                       size_t count, const tn_optimizer *given)
{
    graph->context.operand_count = 0; /* a message names the weight it is about */
    tn_optimizer optimizer;
    trained all;
    TN_TRY(read_optimizer(given, &optimizer));
    TN_TRY(list_trained(weights, gradients, count, &graph->pool, &all));
    warn_of_narrow_weights(&all);
    update self = update_start(graph, &optimizer);
    tn_node unscale;
    TN_TRY(guard_start(&self, &unscale));
    return optimizer.accumulate > 1 ? accumulate(&self, &all, unscale)
                                    : add_step(&self, &all, unscale);
}

void tn_apply_gradients(const tn_node *weights, const tn_node *gradients, size_t count,
                        const tn_optimizer *optimizer)
{
    OPEN_SCOPE(NULL, "update", weights, count, ALL_REQUIRED);
    if (!graph_failed(scope.graph))
        graph_keep(scope.graph, apply(scope.graph, weights, gradients, count, optimizer));
}
