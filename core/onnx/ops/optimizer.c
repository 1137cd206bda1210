/* The optimisers of ai.onnx.preview.training. Their inputs are the rate and the number of earlier
 * updates, then the tensors, their gradients, and a list for each kind of state. */
#include "onnx/op.h"

#define DOMAIN "ai.onnx.preview.training"

/* For one tensor. The gradient includes the L2 term. */
typedef struct update {
    tn_node rate, count, gradient;
    tn_node value, state[2]; /* to be replaced */
} update;

static tn_node blend(double old_share, tn_node old, tn_node new_share, tn_node new)
{
    return tn_add(onnx_times(old, old_share), tn_multiply(new_share, new));
}

static tn_status adagrad(onnx_call *call, update *u)
{
    tn_node slowing = onnx_plus(onnx_times(u->count, onnx_float(call, "decay_factor", 0)), 1);
    u->state[0] = tn_add(u->state[0], tn_square(u->gradient));
    tn_node spread = onnx_plus(tn_sqrt(u->state[0]), onnx_float(call, "epsilon", 1e-6));
    u->value = tn_subtract(
        u->value, tn_multiply(tn_divide(u->rate, slowing), tn_divide(u->gradient, spread)));
    return TN_OK;
}

/* The first update uses `otherwise`. */
static tn_node after_the_first(const update *u, tn_node value, double otherwise)
{
    return tn_where(tn_greater(u->count, tn_scalar(u->count, 0)), value,
                    tn_scalar(value, otherwise));
}

static tn_status momentum(onnx_call *call, update *u)
{
    int nesterov;
    TN_TRY(onnx_choice(call, "mode", (const char *[]){"standard", "nesterov", NULL}, &nesterov));
    double alpha = onnx_float(call, "alpha", 0);
    tn_node beta = after_the_first(u, tn_scalar(u->count, onnx_float(call, "beta", 1)), 1);
    u->state[0] = blend(alpha, u->state[0], beta, u->gradient);
    tn_node step = nesterov ? tn_add(u->gradient, onnx_times(u->state[0], alpha)) : u->state[0];
    u->value = tn_subtract(u->value, tn_multiply(u->rate, step));
    return TN_OK;
}

static tn_status adam(onnx_call *call, update *u)
{
    const double shares[] = {onnx_float(call, "alpha", 0.9), onnx_float(call, "beta", 0.999)};
    tn_node moments[] = {u->gradient, tn_square(u->gradient)}, corrections[2];
    for (int i = 0; i < 2; i++) {
        u->state[i] = blend(shares[i], u->state[i], tn_scalar(u->count, 1 - shares[i]), moments[i]);
        tn_node faded = tn_pow(tn_scalar(u->count, shares[i]), u->count);
        corrections[i] = after_the_first(u, onnx_plus(tn_negate(faded), 1), 1);
    }
    tn_node rate = tn_divide(tn_multiply(u->rate, tn_sqrt(corrections[1])), corrections[0]);
    tn_node spread = onnx_plus(tn_sqrt(u->state[1]), onnx_float(call, "epsilon", 1e-6));
    u->value = tn_subtract(u->value, tn_multiply(rate, tn_divide(u->state[0], spread)));
    u->value = onnx_times(u->value, 1 - onnx_float(call, "norm_coefficient_post", 0));
    return TN_OK;
}

enum { ADAGRAD, MOMENTUM, ADAM };

static tn_status optimize(onnx_call *call)
{
    static tn_status (*const rules[])(onnx_call *, update *) = {adagrad, momentum, adam};
    size_t states = call->op->variant == ADAM ? 2 : 1, count = call->output_count / (1 + states);
    REQUIRE(call->input_count == 2 + count * (2 + states) &&
                call->output_count == count * (1 + states),
            "its inputs and outputs do not make whole lists");
    for (size_t i = 0; i < count; i++) {
        const tn_node *own = call->inputs + 2 + i;
        tn_type type = tn_node_type(own[0]);
        tn_node penalty = onnx_times(own[0], onnx_float(call, "norm_coefficient", 0));
        update u = {tn_cast(call->inputs[0], type), tn_cast(call->inputs[1], type),
                    tn_add(penalty, own[count]), .value = own[0]};
        for (size_t k = 0; k < states; k++)
            u.state[k] = own[(2 + k) * count];
        TN_TRY(rules[call->op->variant](call, &u));
        call->outputs[i] = u.value;
        for (size_t k = 0; k < states; k++)
            call->outputs[(1 + k) * count + i] = u.state[k];
    }
    return TN_OK;
}

const onnx_op onnx_optimizer_ops[] = {
    {"Adagrad", 1, 5, ONNX_MANY, optimize, ONNX_MANY, .variant = ADAGRAD, .domain = DOMAIN},
    {"Adam", 1, 6, ONNX_MANY, optimize, ONNX_MANY, .variant = ADAM, .domain = DOMAIN},
    {"Momentum", 1, 5, ONNX_MANY, optimize, ONNX_MANY, .variant = MOMENTUM, .domain = DOMAIN},
    {0},
};
