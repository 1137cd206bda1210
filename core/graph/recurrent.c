/* One direction of a recurrent layer, unrolled.
 *
 * The inputs of all steps are projected by one product. A step is then a product by the hidden
 * weights and a map. The state stays widened, so only the products see 16 bits.
 */
#include "graph/build.h"

/* Its nodes and their gradients fit a graph's limit. */
enum { MOST_STEPS = 10000 };

enum { HIDDEN, CELL };

/* Where each gate's rows lie among the weights: in PyTorch's order, and in ONNX's. */
static const struct gate_order {
    int input, forget, candidate, output; /* of an LSTM */
    int reset, update;                    /* of a GRU, whose candidate is last */
} gate_orders[] = {{0, 1, 2, 3, 0, 1}, {0, 2, 3, 1, 1, 0}};

typedef struct recurrence {
    tn_recurrent_options options;
    const struct gate_order *order;
    int64_t width; /* of a gate */
    tn_node hidden_weights;
} recurrence;

int64_t gate_count(tn_cell cell)
{
    return cell == TN_CELL_LSTM ? 4 : cell == TN_CELL_GRU ? 3 : 1;
}

/* `count` gates from `first` on, along an axis. */
static tn_node gates_of(const recurrence *self, tn_node all, int axis, int first, int count)
{
    return tn_slice(all, axis, first * self->width, count * self->width, 1);
}

static tn_node gate(const recurrence *self, tn_node all, int index)
{
    return gates_of(self, all, -1, index, 1);
}

static tn_node project(tn_node x, tn_node weights)
{
    return widen(tn_matmul(tn_cast(x, weights->type), tn_transpose(weights, 0, 1)));
}

static tn_node add_optional(tn_node x, tn_node term)
{
    return term ? tn_add(x, tn_cast(term, x->type)) : x;
}

static tn_node activate(const recurrence *self, tn_cell_part part, tn_node x)
{
    if (self->options.activation)
        return self->options.activation(self->options.user, part, x);
    if (part == TN_CELL_PART_GATE)
        return tn_sigmoid(x);
    return self->options.cell == TN_CELL_RELU ? tn_relu(x) : tn_tanh(x);
}

static tn_node lstm_gate(const recurrence *self, tn_node sum, int peephole, tn_node cell)
{
    tn_node peepholes = self->options.peepholes;
    if (peepholes)
        sum = tn_add(sum, tn_multiply(tn_cast(gate(self, peepholes, peephole), cell->type), cell));
    return activate(self, TN_CELL_PART_GATE, sum);
}

static void lstm_step(const recurrence *self, tn_node projected, tn_node *state)
{
    const struct gate_order *order = self->order;
    tn_node sums = tn_add(project(state[HIDDEN], self->hidden_weights), projected);
    tn_node input = lstm_gate(self, gate(self, sums, order->input), 0, state[CELL]);
    tn_node forget = self->options.flags & TN_RECURRENT_COUPLED
                         ? one_minus(input)
                         : lstm_gate(self, gate(self, sums, order->forget), 2, state[CELL]);
    tn_node candidate = activate(self, TN_CELL_PART_CANDIDATE, gate(self, sums, order->candidate));
    state[CELL] = tn_add(tn_multiply(forget, state[CELL]), tn_multiply(input, candidate));
    tn_node output = lstm_gate(self, gate(self, sums, order->output), 1, state[CELL]);
    state[HIDDEN] = tn_multiply(output, activate(self, TN_CELL_PART_OUTPUT, state[CELL]));
    if (self->options.projection)
        state[HIDDEN] = project(state[HIDDEN], self->options.projection);
}

/* Whether the reset gate scales the hidden bias too, which then cannot join the input's. */
static bool resets_bias(const tn_recurrent_options *options)
{
    return options->cell == TN_CELL_GRU && !(options->flags & TN_RECURRENT_RESET_FIRST);
}

static tn_node gru_gate(const recurrence *self, tn_node projected, tn_node recalled, int index)
{
    return activate(self, TN_CELL_PART_GATE,
                    tn_add(gate(self, projected, index), gate(self, recalled, index)));
}

static tn_node gru_step(const recurrence *self, tn_node projected, tn_node hidden)
{
    bool resets_last = resets_bias(&self->options);
    tn_node weights = self->hidden_weights;
    tn_node recalled = resets_last
                           ? add_optional(project(hidden, weights), self->options.hidden_bias)
                           : project(hidden, gates_of(self, weights, 0, 0, 2));
    tn_node reset = gru_gate(self, projected, recalled, self->order->reset);
    tn_node update = gru_gate(self, projected, recalled, self->order->update);
    tn_node kept = resets_last
                       ? tn_multiply(reset, gate(self, recalled, 2))
                       : project(tn_multiply(reset, hidden), gates_of(self, weights, 0, 2, 1));
    tn_node candidate =
        activate(self, TN_CELL_PART_CANDIDATE, tn_add(gate(self, projected, 2), kept));
    return tn_add(tn_multiply(one_minus(update), candidate), tn_multiply(update, hidden));
}

static void step(const recurrence *self, tn_node projected, tn_node *state)
{
    if (self->options.cell == TN_CELL_LSTM)
        lstm_step(self, projected, state);
    else if (self->options.cell == TN_CELL_GRU)
        state[HIDDEN] = gru_step(self, projected, state[HIDDEN]);
    else
        state[HIDDEN] = activate(self, TN_CELL_PART_CANDIDATE,
                                 tn_add(project(state[HIDDEN], self->hidden_weights), projected));
}

/* [T, B, N] -> [B, N] */
static tn_node at_step(tn_node sequence, int64_t time)
{
    return tn_reshape(tn_slice(sequence, 0, time, 1, 1),
                      TN_SHAPE(sequence->shape.sizes[1], last_size(sequence)));
}

/* x is [T, B, I], and so is `is_within` but for its last axis of 1, unless it is NULL. */
static tn_node unroll(const recurrence *self, tn_node x, tn_node input_weights, tn_node is_within,
                      tn_node *state)
{
    const tn_recurrent_options *options = &self->options;
    int64_t steps = x->shape.sizes[0];
    /* Padding may hold anything, and a NaN there would reach the gradients. */
    tn_node projected = project(is_within ? zero_unless(is_within, x) : x, input_weights);
    projected = add_optional(projected, options->input_bias);
    projected = add_optional(projected, resets_bias(options) ? NULL : options->hidden_bias);
    tn_node *outputs = ARENA_NEW(&x->graph->pool, tn_node, (size_t)steps);
    if (!outputs)
        return graph_keep(x->graph, out_of_memory());
    for (int64_t done = 0; done < steps; done++) {
        int64_t time = options->flags & TN_RECURRENT_REVERSE ? steps - 1 - done : done;
        tn_node before[] = {state[HIDDEN], state[CELL]};
        step(self, at_step(projected, time), state);
        if (graph_failed(x->graph))
            return &x->graph->placeholder;
        for (int i = HIDDEN; is_within && i <= CELL && state[i]; i++)
            state[i] = tn_where(at_step(is_within, time), state[i], before[i]);
        outputs[time] = state[HIDDEN];
    }
    tn_node y = tn_stack(outputs, (size_t)steps, 0);
    return is_within ? zero_unless(is_within, y) : y;
}

static tn_status check_weights(const recurrence *self, tn_node x, tn_node input_weights)
{
    const tn_recurrent_options *options = &self->options;
    int64_t rows = gate_count(options->cell) * self->width;
    int64_t outputs = options->projection ? last_size(self->hidden_weights) : self->width;
    TN_TRY(check_types(FLOATS, NODES(x, input_weights, self->hidden_weights)));
    const tn_node others[] = {options->input_bias, options->hidden_bias, options->peepholes,
                              options->projection};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        TN_TRY(check_types(FLOATS, &others[i], 1));
    REQUIRE(options->cell == TN_CELL_LSTM || (!options->peepholes && !options->projection),
            "only an LSTM has peepholes or a projection");
    TN_TRY(check_shape_of("the hidden weights", self->hidden_weights, TN_SHAPE(rows, outputs)));
    TN_TRY(check_shape_of("the input weights", input_weights, TN_SHAPE(rows, last_size(x))));
    TN_TRY(check_shape_of("the input bias", options->input_bias, TN_SHAPE(rows)));
    TN_TRY(check_shape_of("the hidden bias", options->hidden_bias, TN_SHAPE(rows)));
    TN_TRY(check_shape_of("the peepholes", options->peepholes, TN_SHAPE(3 * self->width)));
    return check_shape_of("the projection", options->projection, TN_SHAPE(outputs, self->width));
}

static tn_status start_state(const recurrence *self, tn_node x, tn_node *state)
{
    tn_type wide = tn_type_widen(x->type);
    for (int i = HIDDEN; i <= (self->options.cell == TN_CELL_LSTM ? CELL : HIDDEN); i++) {
        tn_shape shape =
            TN_SHAPE(x->shape.sizes[1], i == CELL ? self->width : last_size(self->hidden_weights));
        TN_TRY(check_types(FLOATS, &state[i], 1));
        TN_TRY(check_shape_of(i == CELL ? "the cell state" : "the hidden state", state[i], shape));
        state[i] = state[i] ? tn_cast(state[i], wide) : tn_fill(x->graph, wide, shape, 0);
    }
    return TN_OK;
}

static tn_node steps_within(tn_node lengths, int64_t steps)
{
    tn_node times = element_positions(lengths->graph, lengths->type, TN_SHAPE(steps, 1, 1));
    return tn_less(times, tn_reshape(lengths, TN_SHAPE(last_size(lengths), 1)));
}

static tn_node recurrent(tn_node x, tn_node input_weights, tn_node hidden_weights, tn_node *state,
                         const tn_recurrent_options *given)
{
    BEGIN_OP_WITH_OPTIONAL("recurrent", 3, x, input_weights, hidden_weights, state[HIDDEN],
                           state[CELL]);
    OP_REQUIRE(given && TN_HAS(given, user), "its options are NULL, or have no size set");
    OP_REQUIRE(given->cell <= TN_CELL_RELU, "%d is no kind of cell", given->cell);
    OP_REQUIRE(given->flags < 2 * TN_RECURRENT_COUPLED, "%#x has unknown flags", given->flags);
    OP_REQUIRE(x->shape.rank == 3, "x must be [steps, batch, features]");
    OP_REQUIRE(hidden_weights->shape.rank == 2, "the hidden weights must be a matrix");
    autocast_operands(&scope, &x, &input_weights, &hidden_weights);
    recurrence self = {*given, &gate_orders[(given->flags & TN_RECURRENT_ONNX_GATES) != 0],
                       hidden_weights->shape.sizes[0] / gate_count(given->cell), hidden_weights};
    self.options.projection = convert_float(given->projection, x->type);
    int time_axis = given->flags & TN_RECURRENT_BATCH_FIRST ? 1 : 0;
    OP_TRY(check_weights(&self, x, input_weights));
    x = tn_transpose(x, 0, time_axis);
    int64_t steps = x->shape.sizes[0], batch = x->shape.sizes[1];
    OP_REQUIRE(steps <= MOST_STEPS, "%" PRId64 " steps are too many to unroll: the limit is %d",
               steps, MOST_STEPS);
    OP_TRY(check_types(INDICES, &given->lengths, 1));
    OP_TRY(check_shape_of("the lengths", given->lengths, TN_SHAPE(batch)));
    OP_REQUIRE(!state[CELL] || given->cell == TN_CELL_LSTM, "only an LSTM has a cell state");
    OP_TRY(start_state(&self, x, state));
    tn_node is_within = given->lengths ? steps_within(given->lengths, steps) : NULL;
    tn_node y =
        steps ? unroll(&self, x, input_weights, is_within, state)
              : tn_fill(scope.graph, x->type, TN_SHAPE(0, batch, last_size(hidden_weights)), 0);
    for (int i = HIDDEN; i <= CELL && state[i]; i++)
        state[i] = tn_cast(state[i], x->type);
    return tn_transpose(tn_cast(y, x->type), 0, time_axis);
}

tn_node tn_recurrent(tn_node x, tn_node input_weights, tn_node hidden_weights, tn_node state[2],
                     const tn_recurrent_options *options)
{
    tn_node unwanted[2] = {0};
    state = state ? state : unwanted;
    tn_node y = recurrent(x, input_weights, hidden_weights, state, options);
    if (graph_failed(y->graph))
        state[HIDDEN] = state[CELL] = y;
    return y;
}
