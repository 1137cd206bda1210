/* The direction that each optimiser takes, as an expression over a weight's elements. What is the
 * same for all elements is computed once, on scalars. */
#include "train/algorithm.h"

#include "train/settings.h"

#include <math.h>

update update_start(tn_graph *graph, const tn_optimizer *optimizer)
{
    return (update){.graph = graph,
                    .optimizer = optimizer,
                    .name = optimizer_name(optimizer->name),
                    .counter = "step"};
}

update update_of_weight(const update *self, tn_node weight)
{
    update own = *self;
    own.counter = graph_format(self->graph, "%s.step", weight->label);
    own.step = own.denominators[0].factor = own.denominators[1].factor = NULL;
    return own;
}

tn_node update_scalar(const update *self, const char *part, tn_type type, const void *first)
{
    const char *name = graph_format(self->graph, "%s.%s", self->name, part);
    return graph_tensor(self->graph, name, TN_ROLE_STATE, type, TN_SCALAR, first);
}

void update_assign(const update *self, tn_node target, tn_node value)
{
    tn_assign(target, self->is_finite ? tn_where(self->is_finite, value, target) : value);
}

tn_node update_step(update *self)
{
    if (!self->step) {
        self->step = update_scalar(self, self->counter, TN_I32, NULL);
        update_assign(self, self->step, plus(self->step, 1));
    }
    return self->step;
}

tn_node update_moment(const update *self, tn_node weight, const char *part)
{
    const char *name = graph_format(self->graph, "%s.%s.%s", self->name, weight->label, part);
    return graph_tensor(self->graph, name, TN_ROLE_STATE, tn_type_widen(weight->type),
                        weight->shape, NULL);
}

/* Assigns moment * keep + term * take, and gives that. */
static tn_node advance(const update *self, tn_node moment, double keep, tn_node term, double take)
{
    tn_node next = tn_add(times(moment, keep), times(term, take));
    update_assign(self, moment, next);
    return next;
}

static tn_node average(const update *self, tn_node weight, const char *part, double keep,
                       tn_node term)
{
    return advance(self, update_moment(self, weight, part), keep, term, 1 - keep);
}

static bool momentum_varies(const update *self)
{
    return self->optimizer->flags & TN_OPTIMIZER_VARYING_MOMENTUM;
}

static tn_node momentum_like(const update *self, tn_node like)
{
    float first = (float)self->optimizer->momentum;
    if (!momentum_varies(self))
        return tn_scalar(like, self->optimizer->momentum);
    return tn_cast(update_scalar(self, "momentum", TN_F32, &first), like->type);
}

/* Assigns moment * momentum + term, and gives that. */
static tn_node carry(const update *self, tn_node weight, const char *part, tn_node term)
{
    tn_node moment = update_moment(self, weight, part);
    tn_node next = tn_add(tn_multiply(moment, momentum_like(self, term)), term);
    update_assign(self, moment, next);
    return next;
}

static tn_node with_momentum(update *self, tn_node weight, tn_node direction)
{
    const tn_optimizer *optimizer = self->optimizer;
    if (optimizer->momentum == 0)
        return direction;
    tn_node term = direction;
    if (optimizer->dampening != 0)
        term = tn_where(equals(update_step(self), 0), term, times(term, 1 - optimizer->dampening));
    tn_node velocity = carry(self, weight, "momentum_buffer", term);
    if (optimizer->flags & TN_OPTIMIZER_NESTEROV)
        return tn_add(direction, tn_multiply(velocity, momentum_like(self, velocity)));
    return velocity;
}

static tn_node over_root(const update *self, tn_node gradient, tn_node squares)
{
    return tn_divide(gradient, plus(tn_sqrt(squares), self->optimizer->epsilon));
}

static tn_node adagrad(const update *self, tn_node weight, tn_node gradient)
{
    tn_node sum = advance(self, update_moment(self, weight, "sum"), 1, tn_square(gradient), 1);
    return over_root(self, gradient, sum);
}

static tn_node rmsprop(update *self, tn_node weight, tn_node gradient)
{
    double keep = self->optimizer->smoothing;
    tn_node squares = average(self, weight, "square_avg", keep, tn_square(gradient));
    return with_momentum(self, weight, over_root(self, gradient, squares));
}

static tn_node adadelta(const update *self, tn_node weight, tn_node gradient)
{
    double keep = self->optimizer->smoothing, epsilon = self->optimizer->epsilon;
    tn_node squares = average(self, weight, "square_avg", keep, tn_square(gradient));
    tn_node moves = update_moment(self, weight, "acc_delta");
    tn_node ratio = tn_divide(plus(moves, epsilon), plus(squares, epsilon));
    tn_node direction = tn_multiply(tn_sqrt(ratio), gradient);
    advance(self, moves, keep, tn_square(direction), 1 - keep);
    return direction;
}

/* 1 - beta^t, which in f32 would lose most of its digits for a beta near 1. */
static tn_node bias_correction(double beta, tn_node t)
{
    return beta == 0 ? tn_scalar(t, 1) : tn_negate(tn_expm1(times(t, log(beta))));
}

/* RAdam's rho(t) = rho(infinity) - 2 t beta^t / (1 - beta^t). With u = -t ln(beta) the second term
 * is (2 / -ln(beta)) u / expm1(u). The two nearly cancel early on, where a series takes over. */
static tn_node average_length(double beta, tn_node t)
{
    double limit = 2 / (1 - beta) - 1, scale = -2 / log(beta);
    tn_node u = times(t, -log(beta)), square = tn_square(u);
    tn_node even = plus(times(square, 1.0 / 30240), -1.0 / 720);
    even = tn_multiply(square, plus(tn_multiply(square, even), 1.0 / 12));
    tn_node early = tn_subtract(times(u, 0.5), even), late = one_minus(tn_divide(u, tn_expm1(u)));
    tn_node rise = tn_where(tn_less(u, tn_scalar(u, 0.125)), early, late);
    return plus(times(rise, scale), limit - scale);
}

/* Before its variance can be trusted, RAdam divides by the first bias correction alone. */
static struct denominator rectify(const tn_optimizer *optimizer, tn_node t, tn_node first,
                                  tn_node factor)
{
    double limit = 2 / (1 - optimizer->smoothing) - 1;
    if (limit <= 5)
        return (struct denominator){tn_scalar(t, 0), first};
    tn_node length = average_length(optimizer->smoothing, t);
    tn_node ratio = tn_divide(tn_multiply(plus(length, -4), plus(length, -2)), length);
    factor = tn_divide(factor, tn_sqrt(times(ratio, limit / ((limit - 4) * (limit - 2)))));
    tn_node is_trusted = tn_greater(length, tn_scalar(t, 5));
    return (struct denominator){zero_unless(is_trusted, factor),
                                tn_where(is_trusted, times(factor, optimizer->epsilon), first)};
}

/* Adam and RAdam both move along m / (sqrt(v) * factor + offset). */
static struct denominator make_denominator(update *self, tn_node like)
{
    const tn_optimizer *optimizer = self->optimizer;
    if (optimizer->flags & TN_OPTIMIZER_NO_BIAS_CORRECTION)
        return (struct denominator){tn_scalar(like, 1), tn_scalar(like, optimizer->epsilon)};
    tn_node t = plus(tn_cast(update_step(self), like->type), 1);
    tn_node first = momentum_varies(self)
                        ? tn_negate(tn_expm1(tn_multiply(t, tn_log(momentum_like(self, t)))))
                        : bias_correction(optimizer->momentum, t);
    tn_node factor = tn_divide(first, tn_sqrt(bias_correction(optimizer->smoothing, t)));
    if (optimizer->algorithm == TN_ADAM)
        return (struct denominator){factor, times(first, optimizer->epsilon)};
    return rectify(optimizer, t, first, factor);
}

static tn_node adam(update *self, tn_node weight, tn_node gradient)
{
    const tn_optimizer *optimizer = self->optimizer;
    struct denominator *shared = &self->denominators[gradient->type == TN_F64];
    if (!shared->factor) {
        OPEN_SCOPE(self->graph, "update", NULL, 0, 0);
        tn_graph_set_label(self->graph, NULL); /* they are no one weight's */
        *shared = make_denominator(self, gradient);
    }
    tn_node share = momentum_varies(self) ? one_minus(momentum_like(self, gradient))
                                          : tn_scalar(gradient, 1 - optimizer->momentum);
    tn_node mean = carry(self, weight, "exp_avg", tn_multiply(gradient, share));
    tn_node squares =
        average(self, weight, "exp_avg_sq", optimizer->smoothing, tn_square(gradient));
    if (optimizer->flags & TN_OPTIMIZER_AMSGRAD) {
        tn_node largest = update_moment(self, weight, "max_exp_avg_sq");
        squares = tn_maximum(largest, squares);
        update_assign(self, largest, squares);
    }
    return tn_divide(mean, tn_add(tn_multiply(tn_sqrt(squares), shared->factor), shared->offset));
}

tn_node update_direction(update *self, tn_node weight, tn_node gradient)
{
    switch (self->optimizer->algorithm) {
    case TN_SGD:
    case TN_SPARSE_SGD:
        return with_momentum(self, weight, gradient);
    case TN_ADAGRAD:
        return adagrad(self, weight, gradient);
    case TN_ADADELTA:
        return adadelta(self, weight, gradient);
    case TN_RMSPROP:
        return rmsprop(self, weight, gradient);
    default:
        return adam(self, weight, gradient);
    }
}
