/* Recurrent cells against plain loops, and the layer against the cells. */
#include "graph/probes.h"

#include <stdio.h>

enum { STEPS = 3, BATCH = 2, INPUTS = 2, WIDTH = 3, PROJECTED = 2 };

typedef struct cell_case {
    tn_recurrent_options options;
    tn_node x, input_weights, hidden_weights, first[2];
    int64_t outputs; /* the size of the hidden state */
} cell_case;

static double entry(const probe *p, tn_node node, int64_t index)
{
    return node ? values_of(p, node)[index] : 0;
}

static double row_times(const probe *p, tn_node matrix, int64_t row, const double *vector)
{
    int64_t columns = tn_node_shape(matrix).sizes[1];
    double sum = 0;
    for (int64_t i = 0; i < columns; i++)
        sum += entry(p, matrix, row * columns + i) * vector[i];
    return sum;
}

static double from_input(const probe *p, const cell_case *c, int gate, int unit, const double *x)
{
    int row = gate * WIDTH + unit;
    return row_times(p, c->input_weights, row, x) + entry(p, c->options.input_bias, row);
}

static double from_state(const probe *p, const cell_case *c, int gate, int unit, const double *h)
{
    int row = gate * WIDTH + unit;
    return row_times(p, c->hidden_weights, row, h) + entry(p, c->options.hidden_bias, row);
}

static double logistic(double x)
{
    return 1 / (1 + exp(-x));
}

static void lstm_step(const probe *p, const cell_case *c, const double *x, double *h, double *cell)
{
    bool is_onnx = c->options.flags & TN_RECURRENT_ONNX_GATES;
    double next[WIDTH];
    for (int i = 0; i < WIDTH; i++) {
        double sums[4];
        for (int gate = 0; gate < 4; gate++)
            sums[gate] = from_input(p, c, gate, i, x) + from_state(p, c, gate, i, h);
        tn_node peepholes = c->options.peepholes;
        double input = logistic(sums[0] + entry(p, peepholes, i) * cell[i]);
        double forget = logistic(sums[1 + is_onnx] + entry(p, peepholes, 2 * WIDTH + i) * cell[i]);
        forget = c->options.flags & TN_RECURRENT_COUPLED ? 1 - input : forget;
        cell[i] = forget * cell[i] + input * tanh(sums[2 + is_onnx]);
        next[i] = tanh(cell[i]) *
                  logistic(sums[is_onnx ? 1 : 3] + entry(p, peepholes, WIDTH + i) * cell[i]);
    }
    for (int i = 0; i < c->outputs; i++)
        h[i] = c->options.projection ? row_times(p, c->options.projection, i, next) : next[i];
}

static void gru_step(const probe *p, const cell_case *c, const double *x, double *h)
{
    int reset = c->options.flags & TN_RECURRENT_ONNX_GATES ? 1 : 0;
    double gates[2][WIDTH], kept[WIDTH], next[WIDTH];
    for (int i = 0; i < WIDTH; i++) {
        for (int gate = 0; gate < 2; gate++)
            gates[gate][i] = logistic(from_input(p, c, gate, i, x) + from_state(p, c, gate, i, h));
        kept[i] = gates[reset][i] * h[i];
    }
    for (int i = 0; i < WIDTH; i++) {
        double recalled = c->options.flags & TN_RECURRENT_RESET_FIRST
                              ? from_state(p, c, 2, i, kept)
                              : gates[reset][i] * from_state(p, c, 2, i, h);
        double update = gates[1 - reset][i];
        next[i] = (1 - update) * tanh(from_input(p, c, 2, i, x) + recalled) + update * h[i];
    }
    memcpy(h, next, sizeof next);
}

static void plain_step(const probe *p, const cell_case *c, const double *x, double *h)
{
    double next[WIDTH];
    for (int i = 0; i < WIDTH; i++) {
        double sum = from_input(p, c, 0, i, x) + from_state(p, c, 0, i, h);
        next[i] = c->options.cell == TN_CELL_RELU ? fmax(sum, 0) : tanh(sum);
    }
    memcpy(h, next, sizeof next);
}

static void run_sequence(const probe *p, const cell_case *c, int64_t sample, double *y, double *h,
                         double *cell)
{
    uint32_t flags = c->options.flags;
    int64_t length = c->options.lengths ? (int64_t)entry(p, c->options.lengths, sample) : STEPS;
    for (int i = 0; i < c->outputs; i++)
        h[i] = entry(p, c->first[0], sample * c->outputs + i);
    for (int i = 0; i < WIDTH; i++)
        cell[i] = entry(p, c->first[1], sample * WIDTH + i);
    for (int64_t done = 0; done < length; done++) {
        int64_t time = flags & TN_RECURRENT_REVERSE ? length - 1 - done : done;
        int64_t row =
            flags & TN_RECURRENT_BATCH_FIRST ? sample * STEPS + time : time * BATCH + sample;
        const double *x = values_of(p, c->x) + row * INPUTS;
        if (c->options.cell == TN_CELL_LSTM)
            lstm_step(p, c, x, h, cell);
        else if (c->options.cell == TN_CELL_GRU)
            gru_step(p, c, x, h);
        else
            plain_step(p, c, x, h);
        memcpy(y + row * c->outputs, h, (size_t)c->outputs * sizeof *h);
    }
}

/* `is_full` gives it biases and a first state. */
static void check_cell(place where, probe *p, bool is_full, tn_recurrent_options options)
{
    bool is_lstm = options.cell == TN_CELL_LSTM;
    int64_t gates = is_lstm ? 4 : options.cell == TN_CELL_GRU ? 3 : 1, rows = gates * WIDTH;
    tn_shape shape = options.flags & TN_RECURRENT_BATCH_FIRST ? TN_SHAPE(BATCH, STEPS, INPUTS)
                                                              : TN_SHAPE(STEPS, BATCH, INPUTS);
    cell_case c = {options, drawn(p, shape, -1, 1), drawn(p, TN_SHAPE(rows, INPUTS), -1, 1),
                   .outputs = options.projection ? PROJECTED : WIDTH};
    c.options.size = sizeof options;
    c.hidden_weights = drawn(p, TN_SHAPE(rows, c.outputs), -1, 1);
    if (is_full) {
        c.options.input_bias = drawn(p, TN_SHAPE(rows), -1, 1);
        c.options.hidden_bias = drawn(p, TN_SHAPE(rows), -1, 1);
        c.first[0] = drawn(p, TN_SHAPE(BATCH, c.outputs), -1, 1);
        c.first[1] = is_lstm ? drawn(p, TN_SHAPE(BATCH, WIDTH), -1, 1) : NULL;
    }
    shape.sizes[2] = c.outputs;
    const tn_shape shapes[] = {shape, TN_SHAPE(BATCH, c.outputs), TN_SHAPE(BATCH, WIDTH)};
    double *expected[] = {zeros(p, shapes[0]), zeros(p, shapes[1]), zeros(p, shapes[2])};
    for (int64_t sample = 0; sample < BATCH; sample++)
        run_sequence(p, &c, sample, expected[0], expected[1] + sample * c.outputs,
                     expected[2] + sample * WIDTH);
    tn_node results[] = {NULL, c.first[0], c.first[1]};
    results[0] = tn_recurrent(c.x, c.input_weights, c.hidden_weights, results + 1, &c.options);
    for (int i = 0; i < 2 + is_lstm; i++)
        expect_at(where, p, results[i], shapes[i], false, expected[i],
                  (size_t)tn_shape_elements(shapes[i]));
    const tn_node inputs[] = {c.x, c.input_weights, c.hidden_weights, c.options.hidden_bias,
                              c.first[0]};
    check_gradient_at(where, p, results[0], inputs, is_full ? 5 : 3);
}

void recurrences(probe *p)
{
    typedef tn_recurrent_options options;
    tn_node lengths = vector(p, TN_I32, 2, 3);
    check_cell(HERE("LSTM"), p, false, (options){.cell = TN_CELL_LSTM});
    check_cell(HERE("LSTM with peepholes, backwards"), p, true,
               (options){.flags = TN_RECURRENT_REVERSE | TN_RECURRENT_ONNX_GATES,
                         .lengths = lengths,
                         .peepholes = drawn(p, TN_SHAPE(9), -1, 1)});
    check_cell(HERE("coupled LSTM with a projection"), p, true,
               (options){.flags = TN_RECURRENT_COUPLED | TN_RECURRENT_BATCH_FIRST,
                         .projection = drawn(p, TN_SHAPE(PROJECTED, WIDTH), -1, 1)});
    check_cell(HERE("GRU"), p, true,
               (options){.cell = TN_CELL_GRU, .lengths = vector(p, TN_I64, 0, 2)});
    check_cell(HERE("GRU that resets first"), p, true,
               (options){.flags = TN_RECURRENT_RESET_FIRST | TN_RECURRENT_ONNX_GATES,
                         .cell = TN_CELL_GRU});
    check_cell(HERE("RNN"), p, true, (options){.cell = TN_CELL_TANH});
    check_cell(HERE("RNN with ReLU"), p, false, (options){.cell = TN_CELL_RELU});
}

static tn_node layer_tensor(probe *p, const char *kind, int pass)
{
    char name[64];
    snprintf(name, sizeof name, "lstm.%s_l%d%s", kind, pass / 2, pass % 2 ? "_reverse" : "");
    return tn_parameter(p->graph, name);
}

static void expect_equal(place where, probe *p, tn_node a, tn_node b)
{
    tn_node differing = tn_sum(tn_cast(tn_not_equal(a, b), TN_I32));
    expect_at(where, p, differing, TN_SCALAR, true, (const double[]){0}, 1);
}

/* Each pass reads the tensors that PyTorch names so, and its own part of the state. */
void recurrent_layers(probe *p)
{
    tn_node x = drawn(p, TN_SHAPE(BATCH, STEPS, INPUTS), -1, 1);
    const tn_node first[] = {drawn(p, TN_SHAPE(4, BATCH, PROJECTED), -1, 1),
                             drawn(p, TN_SHAPE(4, BATCH, WIDTH), -1, 1)};
    tn_node last[] = {first[0], first[1]}, sides[2];
    tn_recurrent_layer_options options = {
        sizeof options, TN_LAYER_BIDIRECTIONAL | TN_LAYER_BATCH_FIRST, .layers = 2, PROJECTED,
        .lengths = vector(p, TN_I32, 3, 1)};
    tn_node y = tn_recurrent_layer(x, "lstm", TN_CELL_LSTM, WIDTH, last, &options);
    for (int pass = 0; pass < 4; pass++) {
        tn_recurrent_options one = {sizeof one,
                                    TN_RECURRENT_BATCH_FIRST |
                                        (pass % 2 ? TN_RECURRENT_REVERSE : 0),
                                    .input_bias = layer_tensor(p, "bias_ih", pass),
                                    .hidden_bias = layer_tensor(p, "bias_hh", pass),
                                    .lengths = options.lengths,
                                    .projection = layer_tensor(p, "weight_hr", pass)};
        tn_node state[2];
        for (int i = 0; i < 2; i++)
            state[i] = tn_reshape(tn_slice(first[i], 0, pass, 1, 1), TN_SHAPE(BATCH, -1));
        sides[pass % 2] = tn_recurrent(x, layer_tensor(p, "weight_ih", pass),
                                       layer_tensor(p, "weight_hh", pass), state, &one);
        for (int i = 0; i < 2; i++)
            expect_equal(HERE("a state"), p, tn_slice(last[i], 0, pass, 1, 1), state[i]);
        x = pass % 2 ? tn_concat(sides, 2, 2) : x;
    }
    expect_equal(HERE("the outputs"), p, y, x);
}
