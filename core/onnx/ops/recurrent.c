/* LSTM, GRU and RNN. */
#include "onnx/ops/named.h"

#include <math.h>

enum { X, W, R, B, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };
enum direction { FORWARD, REVERSE, BIDIRECTIONAL };

static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};

typedef struct cell_activations {
    const onnx_call *call;
    named_activation of[3]; /* by tn_cell_part */
    double clip;
} cell_activations;

/* As in ONNX Runtime, the cell state is not clipped on its way out. */
static tn_node activate(void *user, tn_cell_part part, tn_node x)
{
    const cell_activations *activations = user;
    if (part != TN_CELL_OUTPUT && activations->clip < INFINITY)
        x = tn_clamp(x, -activations->clip, activations->clip);
    return onnx_activate(activations->call, &activations->of[part], x);
}

/* The attributes list those of each pass in turn, and only the parameters that they use. */
static tn_status read_activations(onnx_call *call, int64_t pass, cell_activations *read)
{
    tn_cell cell = (tn_cell)call->op->variant;
    size_t each = cell == TN_CELL_LSTM ? 3 : cell == TN_CELL_GRU ? 2 : 1, used[2] = {0};
    *read = (cell_activations){call,
                               {{.op = "Sigmoid"}, {.op = "Tanh"}, {.op = "Tanh"}},
                               onnx_float(call, "clip", INFINITY)};
    REQUIRE(read->clip > 0, "'clip' must be positive");
    const Onnx__AttributeProto *names = onnx_attribute(call, "activations");
    const Onnx__AttributeProto *lists[] = {onnx_attribute(call, "activation_alpha"),
                                           onnx_attribute(call, "activation_beta")};
    for (size_t i = 0; names && names->n_strings && i < (size_t)(pass + 1) * each; i++) {
        REQUIRE(i < names->n_strings, "'activations' must name %zu for each direction", each);
        named_activation *activation = &read->of[each == 1 ? TN_CELL_CANDIDATE : i % each];
        TN_TRY(onnx_find_activation(names->strings[i], activation));
        for (size_t k = 0; k < 2; k++)
            if (activation->parameters[k] && lists[k] && used[k] < lists[k]->n_floats)
                activation->values[k] = lists[k]->floats[used[k]++];
    }
    return TN_OK;
}

/* One pass's part of an input that may be left out. */
static tn_node of_pass(tn_node all, int64_t pass)
{
    return all ? onnx_remove_axis(tn_slice(all, 0, pass, 1, 1), 0) : NULL;
}

static tn_status run_pass(onnx_call *call, int64_t pass, bool is_reverse, tn_node *x,
                          tn_node lengths, tn_node *state)
{
    cell_activations activations;
    TN_TRY(read_activations(call, pass, &activations));
    tn_node biases[2] = {0};
    if (onnx_optional(call, B))
        tn_split(of_pass(call->inputs[B], pass), 0, NULL, 2, biases);
    tn_recurrent_options options = {
        .size = sizeof options,
        .flags = TN_RECURRENT_ONNX_GATES | (is_reverse ? TN_RECURRENT_REVERSE : 0) |
                 (onnx_int(call, "linear_before_reset", 0) ? 0 : TN_RECURRENT_RESET_FIRST) |
                 (onnx_int(call, "input_forget", 0) ? TN_RECURRENT_COUPLED : 0),
        .cell = (tn_cell)call->op->variant,
        .input_bias = biases[0],
        .hidden_bias = biases[1],
        .lengths = lengths,
        .peepholes = of_pass(onnx_optional(call, PEEPHOLES), pass),
        .activation = activate,
        .user = &activations,
    };
    *x = tn_recurrent(*x, of_pass(call->inputs[W], pass), of_pass(call->inputs[R], pass), state,
                      &options);
    return TN_OK;
}

static tn_status recurrent(onnx_call *call)
{
    int direction, time_axis = onnx_int(call, "layout", 0) != 0;
    TN_TRY(onnx_choice(call, "direction", directions, &direction));
    size_t passes = direction == BIDIRECTIONAL ? 2 : 1;
    size_t states = call->op->variant == TN_CELL_LSTM ? 2 : 1;
    tn_node y[2], last[2][2], lengths = onnx_optional(call, LENGTHS);
    for (size_t pass = 0; pass < passes; pass++) {
        tn_node state[2] = {0};
        for (size_t i = 0; i < states; i++)
            if (onnx_optional(call, FIRST_HIDDEN + i))
                state[i] = of_pass(tn_transpose(call->inputs[FIRST_HIDDEN + i], 0, time_axis),
                                   (int64_t)pass);
        y[pass] = tn_transpose(call->inputs[X], 0, time_axis);
        TN_TRY(
            run_pass(call, (int64_t)pass, pass || direction == REVERSE, &y[pass], lengths, state));
        for (size_t i = 0; i < states; i++)
            last[i][pass] =
                lengths ? tn_where(onnx_along(tn_greater(lengths, tn_scalar(lengths, 0)), 0, 2),
                                   state[i], tn_scalar(state[i], 0))
                        : state[i];
    }
    for (size_t i = 0; i < states; i++)
        call->outputs[1 + i] = tn_stack(last[i], passes, time_axis);
    tn_node all = tn_stack(y, passes, 1);
    return onnx_yield(call, time_axis ? tn_permute(all, TN_SHAPE(2, 0, 1, 3)) : all);
}

const onnx_op onnx_recurrent_ops[] = {
    {"GRU", 3, 3, 6, recurrent, .extra_outputs = 1, .variant = TN_CELL_GRU},
    {"LSTM", 1, 3, 8, recurrent, .extra_outputs = 2, .variant = TN_CELL_LSTM},
    {"RNN", 1, 3, 6, recurrent, .extra_outputs = 1, .variant = TN_CELL_TANH},
    {0},
};
