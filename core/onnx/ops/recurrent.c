/* LSTM, GRU and RNN.
 *
 * Compiling an unrolled step takes longer than running it. So a node becomes three: one cuts the
 * sequence into blocks of steps, a Scan goes over those, and one joins the results. A session loops
 * over one plan for a block, and a builder unrolls them all.
 */
#include "onnx/ops/named.h"
#include "onnx/parts.h"

#include <math.h>

#define CUTTING_PART ONNX_PARTS "cutting"
#define BLOCK_PART ONNX_PARTS "block"
#define JOINING_PART ONNX_PARTS "joining"

enum { LONGEST_BLOCK = 32 };

/* The parts have the op's inputs in their places. A block's state is one tensor in the place of the
 * hidden state, and its second pass has steps of its own. */
enum { X, W, R, B, LENGTHS, STATE, FIRST_CELL, PEEPHOLES, OP_INPUTS };
enum { SECOND_X = OP_INPUTS, SECOND_LENGTHS, BLOCK_INPUTS };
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
    if (part != TN_CELL_PART_OUTPUT && activations->clip < INFINITY)
        x = tn_clamp(x, -activations->clip, activations->clip);
    return onnx_activate(activations->call, &activations->of[part], x);
}

/* The attributes list those of each pass in turn, and only the parameters that they use. */
static tn_status read_activations(onnx_call *call, size_t pass, cell_activations *read)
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
    for (size_t i = 0; names && names->n_strings && i < (pass + 1) * each; i++) {
        REQUIRE(i < names->n_strings, "'activations' must name %zu for each direction", each);
        named_activation *activation = &read->of[each == 1 ? TN_CELL_PART_CANDIDATE : i % each];
        TN_TRY(onnx_find_activation(names->strings[i], activation));
        for (size_t k = 0; k < 2; k++)
            if (activation->parameters[k] && lists[k] && used[k] < lists[k]->n_floats)
                activation->values[k] = lists[k]->floats[used[k]++];
    }
    return TN_OK;
}

/* An entry along the first axis of an input that may be left out. */
static tn_node entry_of(tn_node all, size_t index)
{
    return all ? onnx_remove_axis(tn_slice(all, 0, (int64_t)index, 1, 1), 0) : NULL;
}

static tn_status run_pass(onnx_call *call, size_t pass, bool is_reverse, tn_node *x,
                          tn_node lengths, tn_node *state)
{
    cell_activations activations;
    TN_TRY(read_activations(call, pass, &activations));
    tn_node biases[2] = {0};
    if (onnx_optional(call, B))
        tn_split(entry_of(call->inputs[B], pass), 0, NULL, 2, biases);
    tn_recurrent_options options = {
        .size = sizeof options,
        .flags = TN_RECURRENT_ONNX_GATES | (is_reverse ? TN_RECURRENT_REVERSE : 0) |
                 (onnx_int(call, "linear_before_reset", 0) ? 0 : TN_RECURRENT_RESET_FIRST) |
                 (onnx_int(call, "input_forget", 0) ? TN_RECURRENT_COUPLED : 0),
        .cell = (tn_cell)call->op->variant,
        .input_bias = biases[0],
        .hidden_bias = biases[1],
        .lengths = onnx_count(lengths) ? lengths : NULL,
        .peepholes = entry_of(onnx_optional(call, PEEPHOLES), pass),
        .activation = activate,
        .user = &activations,
    };
    *x = tn_recurrent(*x, entry_of(call->inputs[W], pass), entry_of(call->inputs[R], pass), state,
                      &options);
    return TN_OK;
}

typedef struct layer_form {
    int direction, time_axis;
    size_t passes, states;
} layer_form;

static tn_status read_form(onnx_call *call, layer_form *form)
{
    TN_TRY(onnx_choice(call, "direction", directions, &form->direction));
    form->time_axis = onnx_int(call, "layout", 0) != 0;
    form->passes = form->direction == BIDIRECTIONAL ? 2 : 1;
    form->states = call->op->variant == TN_CELL_LSTM ? 2 : 1;
    REQUIRE(onnx_rank(call->inputs[X]) == 3, "its input must have three axes, not be %s",
            tn_shape_format(tn_node_shape(call->inputs[X])).text);
    return TN_OK;
}

/* A divisor needs no padding. Otherwise even shares leave little, and even numbers make for few
 * plans. */
static int64_t block_length(int64_t steps)
{
    if (steps <= LONGEST_BLOCK)
        return steps;
    for (int64_t each = LONGEST_BLOCK; 2 * each >= LONGEST_BLOCK; each--)
        if (steps % each == 0)
            return each;
    int64_t blocks = (steps - 1) / LONGEST_BLOCK + 1;
    return ((steps - 1) / (2 * blocks) + 1) * 2;
}

/* Gives the first state [states, passes, batch, hidden], the steps [blocks, steps, batch, size] and
 * how many of each block's steps each sample has, [blocks, batch]. That is empty if all have all.
 */
static tn_status cut_into_blocks(onnx_call *call)
{
    layer_form form;
    TN_TRY(read_form(call, &form));
    tn_node x = tn_transpose(call->inputs[X], 0, form.time_axis), states[2];
    int64_t steps = onnx_size(x, 0), batch = onnx_size(x, 1);
    tn_shape shape = TN_SHAPE((int64_t)form.passes, batch, onnx_size(call->inputs[R], 2));
    REQUIRE(onnx_size(call->inputs[R], 0) == (int64_t)form.passes && steps <= INT32_MAX,
            "its weights are not for %zu directions, or its input is too long", form.passes);
    for (size_t i = 0; i < form.states; i++)
        states[i] = onnx_optional(call, STATE + i)
                        ? tn_transpose(call->inputs[STATE + i], 0, form.time_axis)
                        : tn_fill(call->graph, tn_node_type(x), shape, 0);
    call->outputs[0] = tn_stack(states, form.states, 0);

    int64_t each = block_length(steps), blocks = steps ? (steps - 1) / each + 1 : 1;
    x = tn_pad(x, TN_SHAPE(0, 0, 0), TN_SHAPE(blocks * each - steps, 0, 0), TN_PAD_CONSTANT, 0);
    call->outputs[1] = tn_reshape(x, TN_SHAPE(blocks, each, batch, onnx_size(x, 2)));
    bool is_ragged = onnx_optional(call, LENGTHS) || blocks * each > steps;
    tn_node lengths = tn_fill(call->graph, TN_I32, TN_SHAPE(is_ragged ? batch : 0), (double)steps);
    if (onnx_optional(call, LENGTHS))
        lengths = tn_minimum(lengths, tn_cast(call->inputs[LENGTHS], TN_I32));
    tn_node starts = tn_range(call->graph, TN_I32, blocks, 0, (double)each);
    call->outputs[2] = tn_subtract(lengths, onnx_along(starts, 0, 2));
    return TN_OK;
}

/* Gives the next state, and each pass's outputs. */
static tn_status run_block(onnx_call *call)
{
    layer_form form;
    TN_TRY(read_form(call, &form));
    tn_node next[2][2];
    for (size_t pass = 0; pass < form.passes; pass++) {
        tn_node state[2] = {0}, *y = &call->outputs[1 + pass];
        for (size_t i = 0; i < form.states; i++)
            state[i] = entry_of(entry_of(onnx_optional(call, STATE), i), pass);
        *y = onnx_optional(call, pass ? SECOND_X : X);
        TN_TRY(run_pass(call, pass, pass || form.direction == REVERSE, y,
                        onnx_optional(call, pass ? SECOND_LENGTHS : LENGTHS), state));
        TN_TRY(tn_graph_status(tn_node_graph(*y)));
        for (size_t i = 0; i < form.states; i++)
            next[i][pass] = state[i];
    }
    tn_node states[2];
    for (size_t i = 0; i < form.states; i++)
        states[i] = tn_stack(next[i], form.passes, 0);
    tn_node all = tn_stack(states, form.states, 0);
    /* Autocast must not change the type from one block to the next. */
    return onnx_yield(call, tn_cast(all, tn_node_type(call->inputs[STATE])));
}

static tn_status join_blocks(onnx_call *call)
{
    enum { GIVEN_LENGTHS = 1, LAST_STATE, OUTPUTS };
    layer_form form;
    TN_TRY(read_form(call, &form));
    REQUIRE(call->input_count == OUTPUTS + form.passes, "it has lost a direction");
    tn_node y[2], last = call->inputs[LAST_STATE], lengths = call->inputs[GIVEN_LENGTHS];
    if (lengths) /* an empty sample ends with zeros, as in ONNX Runtime */
        last = tn_where(onnx_along(tn_greater(lengths, tn_scalar(lengths, 0)), 0, 2), last,
                        tn_scalar(last, 0));
    for (size_t i = 0; i < form.states; i++)
        call->outputs[1 + i] = tn_transpose(entry_of(last, i), 0, form.time_axis);
    for (size_t pass = 0; pass < form.passes; pass++) {
        tn_shape shape = tn_node_shape(call->inputs[OUTPUTS + pass]);
        shape = TN_SHAPE(shape.sizes[0] * shape.sizes[1], shape.sizes[2], shape.sizes[3]);
        y[pass] = tn_slice(tn_reshape(call->inputs[OUTPUTS + pass], shape), 0, 0,
                           onnx_size(call->inputs[X], form.time_axis), 1);
    }
    tn_node all = tn_stack(y, form.passes, 1);
    return onnx_yield(call, form.time_axis ? tn_permute(all, TN_SHAPE(2, 0, 1, 3)) : all);
}

/* ---- Splitting a node ----------------------------------------------------------------------- */

static void name_ports(char **names, size_t count, Onnx__ValueInfoProto *ports,
                       Onnx__ValueInfoProto **listed)
{
    for (size_t i = 0; i < count; i++) {
        onnx__value_info_proto__init(listed[i] = &ports[i]);
        ports[i].name = names[i];
    }
}

static Onnx__AttributeProto new_attribute(char *name, Onnx__AttributeProto__AttributeType type)
{
    Onnx__AttributeProto attribute = ONNX__ATTRIBUTE_PROTO__INIT;
    attribute.name = name;
    attribute.has_type = true;
    attribute.type = type;
    return attribute;
}

static Onnx__AttributeProto integer_list(char *name, size_t count, int64_t *items)
{
    Onnx__AttributeProto list = new_attribute(name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS);
    list.n_ints = count;
    list.ints = items;
    return list;
}

/* Puts a Scan over `body` between the other two parts. */
static tn_status replace_by_scan(const Onnx__NodeProto *node, onnx_replacement *place,
                                 Onnx__GraphProto *body, int direction)
{
    size_t passes = direction == BIDIRECTIONAL ? 2 : 1;
    int64_t first = direction == REVERSE, backwards[] = {first, first, 1, 1};
    Onnx__AttributeProto attributes[] = {
        new_attribute("body", ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH),
        new_attribute("num_scan_inputs", ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT),
        integer_list("scan_input_directions", 2 * passes, backwards),
        integer_list("scan_output_directions", passes, backwards + 1)};
    attributes[0].g = body;
    attributes[1].has_i = true;
    attributes[1].i = 2 * (int64_t)passes;
    Onnx__NodeProto whole = ONNX__NODE_PROTO__INIT;
    whole.op_type = "Scan";
    whole.n_attribute = COUNT_OF(attributes);
    whole.attribute =
        (Onnx__AttributeProto *[]){attributes, attributes + 1, attributes + 2, attributes + 3};

    char *inputs[] = {"x", "w", "r", "b", "lengths", "first_h", "first_c", "p"};
    char *scanned[] = {"first", "blocks", "counts", "blocks", "counts"};
    char *joined[] = {"x", "lengths", "last", "y0", "y1"}, *outputs[] = {"y", "h", "c"};
    size_t output_count = strcmp(node->op_type, "LSTM") == 0 ? 3 : 2;
    Onnx__NodeProto parts[] = {
        onnx_part(node, CUTTING_PART, OP_INPUTS, inputs, 3, scanned),
        onnx_part(&whole, NULL, 1 + 2 * passes, scanned, 1 + passes, joined + 2),
        onnx_part(node, JOINING_PART, 3 + passes, joined, output_count, outputs)};
    Onnx__NodeProto *listed[] = {parts, parts + 1, parts + 2};
    Onnx__FunctionProto function =
        onnx_function(COUNT_OF(listed), listed, OP_INPUTS, inputs, output_count, outputs);
    Onnx__OperatorSetIdProto opset = ONNX__OPERATOR_SET_ID_PROTO__INIT;
    opset.version = ONNX_NEWEST_OPSET; /* Scan once had another form */
    function.n_opset_import = 1;
    function.opset_import = (Onnx__OperatorSetIdProto *[]){&opset};
    return onnx_replace_by(place, &function);
}

static tn_status split_layer(const Onnx__NodeProto *node, onnx_replacement *place)
{
    int direction; /* a wrong one is reported when the parts are built */
    if (onnx_choice(&(onnx_call){.proto = node}, "direction", directions, &direction) != TN_OK)
        direction = FORWARD;
    size_t passes = direction == BIDIRECTIONAL ? 2 : 1;
    char *arguments[] = {"state", "x0", "count0", "x1", "count1"};
    char *inputs[] = {"x0", "w", "r", "b", "count0", "state", "", "p", "x1", "count1"};
    char *results[] = {"next", "steps0", "steps1"};
    Onnx__NodeProto block = onnx_part(node, BLOCK_PART, passes == 2 ? BLOCK_INPUTS : OP_INPUTS,
                                      inputs, 1 + passes, results);
    Onnx__ValueInfoProto ports[COUNT_OF(arguments) + COUNT_OF(results)], *listed[COUNT_OF(ports)];
    Onnx__GraphProto body = ONNX__GRAPH_PROTO__INIT;
    body.n_node = 1;
    body.node = (Onnx__NodeProto *[]){&block};
    body.n_input = 1 + 2 * passes;
    body.input = listed;
    body.n_output = 1 + passes;
    body.output = listed + body.n_input;
    name_ports(arguments, body.n_input, ports, body.input);
    name_ports(results, body.n_output, ports + body.n_input, body.output);
    return replace_by_scan(node, place, &body, direction);
}

#define ROWS(name, cell, outputs)                                                                  \
    {name, 1, 3, OP_INPUTS, .extra_outputs = (outputs)-1, .split = split_layer},                   \
        {name,                                                                                     \
         1,                                                                                        \
         3,                                                                                        \
         OP_INPUTS,                                                                                \
         cut_into_blocks,                                                                          \
         .extra_outputs = 2,                                                                       \
         .variant = (cell),                                                                        \
         .domain = CUTTING_PART},                                                                  \
        {name,                                                                                     \
         1,                                                                                        \
         3,                                                                                        \
         BLOCK_INPUTS,                                                                             \
         run_block,                                                                                \
         .extra_outputs = 2,                                                                       \
         .variant = (cell),                                                                        \
         .domain = BLOCK_PART},                                                                    \
    {                                                                                              \
        name, 1, 1, 5, join_blocks, .extra_outputs = (outputs)-1, .unread = INPUT(X),              \
                                    .variant = (cell), .domain = JOINING_PART                      \
    }

const onnx_op onnx_recurrent_ops[] = {
    ROWS("GRU", TN_CELL_GRU, 2),
    ROWS("LSTM", TN_CELL_LSTM, 3),
    ROWS("RNN", TN_CELL_TANH, 2),
    {0},
};
