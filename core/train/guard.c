/* What guards a step: loss scaling, the gradients' norm, and skipping where that is not finite.
 * The device decides all of it, from state tensors, so no run waits for the host. */
#include "train/guard.h"

#include "base/sized.h"
#include "train/settings.h"

#include <float.h>
#include <math.h>

/* The defaults of PyTorch's GradScaler. */
#define FIRST_SCALE 65536.0
#define GROWTH 2.0
#define BACKOFF 0.5
#define GROWTH_INTERVAL 2000

/* Data that is never finite must not leave a scale of 0, from which there is no way back. */
#define SMALLEST_SCALE 0x1p-24

static double or_default(double value, double fallback)
{
    return value != 0 ? value : fallback;
}

static bool scales_loss(const tn_graph *graph, const tn_optimizer *optimizer)
{
    return !(optimizer->flags & TN_OPTIMIZER_NO_LOSS_SCALING) &&
           (optimizer->loss_scale > 0 || graph->has_f16_autocast);
}

tn_status check_loss_scaling(const tn_optimizer *optimizer)
{
    double scale = or_default(optimizer->loss_scale, FIRST_SCALE);
    double growth = or_default(optimizer->loss_scale_growth, GROWTH);
    REQUIRE(scale >= SMALLEST_SCALE && scale <= FLT_MAX,
            "the loss scale must be 0, or from 2^-24 to the largest f32");
    REQUIRE(growth >= 1 && growth <= FLT_MAX && optimizer->loss_scale_backoff >= 0 &&
                optimizer->loss_scale_backoff <= 1,
            "the loss scale's growth must be at least 1, and its backoff at most 1");
    REQUIRE(optimizer->loss_scale_interval >= 0 && optimizer->loss_scale_interval <= INT32_MAX,
            "the loss scale's interval must be from 0 to 2^31 - 1 steps");
    return TN_OK;
}

static tn_node loss_scale(const update *self)
{
    float first = (float)or_default(self->optimizer->loss_scale, FIRST_SCALE);
    self->graph->scales_loss = true;
    return update_scalar(self, "loss_scale", TN_F32, &first);
}

tn_node tn_scale_loss(tn_node loss, const tn_optimizer *given)
{
    BEGIN_OP("scale_loss", loss);
    tn_optimizer optimizer;
    OP_TRY(read_optimizer(given, &optimizer));
    OP_TRY(check_types(FLOATS, &loss, 1));
    if (!scales_loss(scope.graph, &optimizer))
        return loss;
    loss = widen(loss);
    update self = update_start(scope.graph, &optimizer);
    return tn_multiply(loss, tn_cast(loss_scale(&self), loss->type));
}

tn_status guard_start(update *self, tn_node *unscale)
{
    bool wants_scale = scales_loss(self->graph, self->optimizer);
    self->skips = wants_scale || self->optimizer->flags & TN_OPTIMIZER_SKIP_NON_FINITE;
    self->is_scaled =
        wants_scale &&
        graph_reads(self->graph, graph_format(self->graph, "%s.loss_scale", self->name));
    *unscale = self->is_scaled ? tn_reciprocal(loss_scale(self))
                               : tn_fill(self->graph, TN_F32, TN_SCALAR, 1);
    if (!wants_scale || self->is_scaled || graph_failed(self->graph))
        return TN_OK;
    REQUIRE(self->optimizer->loss_scale == 0,
            "the optimiser has a loss scale, so take the gradients of tn_scale_loss(loss)");
    tn_log_message(TN_LOG_WARNING, "small f16 gradients will vanish, as the loss is not scaled: "
                                   "take the gradients of tn_scale_loss(loss)");
    return TN_OK;
}

static void adapt_scale(const update *self)
{
    const tn_optimizer *optimizer = self->optimizer;
    tn_node scale = loss_scale(self), steps = update_scalar(self, "finite_steps", TN_I32, NULL);
    tn_node counted = zero_unless(self->is_finite, plus(steps, 1));
    double interval = or_default((double)optimizer->loss_scale_interval, GROWTH_INTERVAL);
    tn_node is_due = tn_greater_equal(counted, tn_scalar(counted, interval));
    tn_node grown = times(scale, or_default(optimizer->loss_scale_growth, GROWTH));
    grown = tn_where(tn_and(is_due, tn_is_finite(grown)), grown, scale);
    tn_node shrunk = times(scale, or_default(optimizer->loss_scale_backoff, BACKOFF));
    shrunk = tn_maximum(shrunk, tn_scalar(scale, SMALLEST_SCALE));
    tn_assign(scale, tn_where(self->is_finite, grown, shrunk));
    tn_assign(steps, zero_where(is_due, counted));
}

static tn_node joint_norm(const tn_node *gradients, size_t count, tn_node factor)
{
    tn_node squares = tn_scalar(factor, 0);
    for (size_t i = 0; i < count; i++) {
        tn_node wide = widen(gradients[i]);
        wide = tn_multiply(wide, tn_cast(factor, wide->type));
        squares = tn_add(squares, tn_cast(tn_sum(tn_square(wide)), TN_F32));
    }
    return tn_sqrt(squares);
}

tn_node guard_step(update *self, const tn_node *gradients, size_t count, tn_node factor)
{
    double limit = self->optimizer->max_gradient_norm;
    if (limit == 0 && !self->skips && !(self->optimizer->flags & TN_OPTIMIZER_MEASURE_NORM))
        return factor;
    tn_node norm = joint_norm(gradients, count, factor);
    assign_again(update_scalar(self, "gradient_norm", TN_F32, NULL), norm);
    if (self->skips) {
        self->is_finite = tn_is_finite(norm);
        tn_node skipped = update_scalar(self, "skipped_steps", TN_I32, NULL);
        tn_assign(skipped, tn_where(self->is_finite, skipped, plus(skipped, 1)));
        /* Without this the new moments would be computed, and stored, before the decision. */
        factor = zero_unless(self->is_finite, factor);
    }
    if (self->is_scaled)
        adapt_scale(self);
    if (limit == 0)
        return factor;
    tn_node clip = tn_divide(tn_scalar(norm, limit), plus(norm, 1e-6));
    return tn_multiply(factor, tn_minimum(clip, tn_scalar(clip, 1)));
}

static tn_status read_state(tn_parameters *set, const char *optimizer, arena *pool,
                            tn_optimizer_state *state)
{
    float rate, scale = 1, norm = NAN;
    int32_t skipped = 0, runs = 0;
    const struct {
        const char *part;
        void *value;
    } scalars[] = {{"rate", &rate},
                   {"loss_scale", &scale},
                   {"gradient_norm", &norm},
                   {"skipped_steps", &skipped},
                   {"accumulated_runs", &runs}};
    for (size_t i = 0; i < COUNT_OF(scalars); i++) {
        const char *name = arena_format(pool, "%s.%s", optimizer, scalars[i].part);
        TRY_ALLOC(name);
        tn_status status = tn_parameters_read(set, name, scalars[i].value, sizeof(float));
        /* Every optimiser has a rate, and the others only if it needs them. */
        if (status != TN_NOT_FOUND || scalars[i].value == &rate)
            TN_TRY(status);
    }
    return fill_sized(state, &(tn_optimizer_state){sizeof *state, runs, skipped, scale, norm});
}

tn_status tn_parameters_get_optimizer_state(tn_parameters *set, const char *optimizer,
                                            tn_optimizer_state *state)
{
    arena pool = {0};
    tn_status status = read_state(set, optimizer_name(optimizer), &pool, state);
    arena_free(&pool);
    return status;
}
