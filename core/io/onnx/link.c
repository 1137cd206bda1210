/* Turning a model's message into values and steps: looking up names, checking operand counts,
 * finding an order to build in, and marking what shapes are computed from. */
#include "op.h"

#include <stdlib.h>
#include <string.h>

const char *onnx_step_name(const onnx_step *step)
{
    const char *name = onnx_text(step->proto->name);
    return *name || !step->proto->n_output ? name : step->proto->output[0];
}

tn_status onnx_blame(const onnx_step *step, tn_status status)
{
    if (status == TN_OK)
        return TN_OK;
    return FAIL(status, "%s node '%s': %s", onnx_text(step->proto->op_type), onnx_step_name(step),
                tn_last_error());
}

static int compare_values(const void *a, const void *b)
{
    return strcmp(((const onnx_value *)a)->name, ((const onnx_value *)b)->name);
}

onnx_value *onnx_find_value(const tn_onnx *model, const char *name)
{
    onnx_value key = {.name = name};
    return bsearch(&key, model->values, model->value_count, sizeof key, compare_values);
}

static onnx_value *define(tn_onnx *model, const char *name, onnx_source source)
{
    onnx_value *value = &model->values[model->value_count++];
    *value = (onnx_value){.name = onnx_text(name), .source = source};
    return value;
}

static void sort_values(tn_onnx *model)
{
    qsort(model->values, model->value_count, sizeof *model->values, compare_values);
}

static tn_status blame_tensor(const onnx_value *value, tn_status status)
{
    return status ? FAIL(status, "tensor '%s': %s", value->name, tn_last_error()) : TN_OK;
}

/* Scalars and short lists of integers are attributes in all but name, so they stay constants. */
static tn_status define_initializer(tn_onnx *model, Onnx__TensorProto *proto,
                                    const onnx_origin *from)
{
    onnx_value *value = define(model, proto->name, SOURCE_WEIGHT);
    TN_TRY(blame_tensor(value, onnx_take_tensor(proto, from, &value->stored)));
    bool is_float = tn_type_is_float(value->stored.type);
    int64_t count = tn_shape_elements(value->stored.shape);
    if (value->stored.shape.rank == 0 || count <= (is_float ? 0 : ONNX_SMALL))
        value->source = SOURCE_CONSTANT;
    value->role = is_float ? TN_ROLE_WEIGHT : TN_ROLE_STATISTIC;
    return TN_OK;
}

/* A large constant goes into the set, as each graph would otherwise hold a copy. */
static tn_status define_constant(tn_onnx *model, Onnx__NodeProto *node, const onnx_origin *from)
{
    EXPECT(node->n_output == 1, "a Constant has %zu outputs", node->n_output);
    onnx_value *value = define(model, node->output[0], SOURCE_CONSTANT);
    TN_TRY(blame_tensor(value, onnx_take_constant(node, from, &value->stored)));
    if (tn_shape_elements(value->stored.shape) > ONNX_SMALL)
        value->source = SOURCE_WEIGHT;
    value->role = TN_ROLE_STATISTIC;
    return TN_OK;
}

static tn_status define_step(tn_onnx *model, Onnx__NodeProto *node, const onnx_origin *from)
{
    onnx_step *step = &model->steps[model->step_count++];
    *step = (onnx_step){.proto = node, .op = onnx_find_op(node)};
    for (size_t i = 0; i < node->n_output; i++)
        if (*node->output[i])
            define(model, node->output[i], SOURCE_STEP)->step = step;
    for (size_t i = 0; i < node->n_attribute; i++)
        if (node->attribute[i]->t)
            return onnx_blame(step, onnx_take_tensor(node->attribute[i]->t, from, &step->stored));
    return TN_OK;
}

static tn_onnx_port describe(const Onnx__ValueInfoProto *info)
{
    const Onnx__TypeProto__Tensor *tensor = info->type->tensor_type;
    tn_onnx_port port = {.size = sizeof port, .name = onnx_text(info->name)};
    onnx_element_type(tensor->elem_type, &port.type);
    port.shape.rank = tensor->shape ? (int64_t)tensor->shape->n_dim : -1;
    for (int64_t axis = 0; tensor->shape && axis < port.shape.rank; axis++) {
        const Onnx__TensorShapeProto__Dimension *size = tensor->shape->dim[axis];
        bool fixed = size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        bool named = size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
        port.shape.sizes[axis] = fixed && size->dim_value >= 0 ? size->dim_value : -1;
        /* Exporters write "?" for sizes that have nothing to do with each other. */
        if (named && *size->dim_param && strcmp(size->dim_param, "?") != 0)
            port.symbols[axis] = size->dim_param;
    }
    return port;
}

/* Older files list every initializer among the inputs. */
static void define_inputs(tn_onnx *model, const Onnx__GraphProto *graph)
{
    sort_values(model);
    for (size_t i = 0; i < graph->n_input; i++)
        if (!onnx_find_value(model, onnx_text(graph->input[i]->name)))
            model->inputs[model->input_count++] = describe(graph->input[i]);
    for (size_t i = 0; i < model->input_count; i++)
        define(model, model->inputs[i].name, SOURCE_INPUT)->port = &model->inputs[i];
}

static tn_status define_values(tn_onnx *model, const Onnx__GraphProto *graph,
                               const onnx_origin *from)
{
    for (size_t i = 0; i < graph->n_initializer; i++)
        TN_TRY(define_initializer(model, graph->initializer[i], from));
    define_inputs(model, graph);
    for (size_t i = 0; i < graph->n_node; i++)
        TN_TRY(onnx_is_constant(graph->node[i]) ? define_constant(model, graph->node[i], from)
                                                : define_step(model, graph->node[i], from));
    sort_values(model);
    EXPECT(!model->value_count || *model->values[0].name, "a tensor has no name");
    for (size_t i = 1; i < model->value_count; i++)
        EXPECT(compare_values(&model->values[i - 1], &model->values[i]) != 0,
               "tensor '%s' is defined twice", model->values[i].name);
    return TN_OK;
}

static tn_status link_step(tn_onnx *model, onnx_step *step)
{
    const Onnx__NodeProto *node = step->proto;
    const onnx_op *op = step->op;
    EXPECT(op, "its op is unknown");
    bool variadic = op->max_inputs == ONNX_MANY;
    EXPECT(node->n_input >= op->min_inputs && node->n_input <= op->max_inputs,
           "it cannot have %zu inputs", node->n_input);
    EXPECT(node->n_output, "it has no output");
    TRY_ALLOC(step->inputs = calloc(node->n_input + node->n_output, sizeof(onnx_value *)));
    step->outputs = step->inputs + node->n_input;
    for (size_t i = 0; i < node->n_input; i++) {
        const char *name = node->input[i];
        EXPECT(*name || (i >= op->min_inputs && !variadic), "its input %zu is left out", i);
        step->inputs[i] = onnx_find_value(model, name);
        EXPECT(step->inputs[i] || !*name, "nothing defines its input '%s'", name);
        if (step->inputs[i] && onnx_has_bit(op->statistics, i))
            step->inputs[i]->role = TN_ROLE_STATISTIC;
    }
    for (size_t i = 0; i < node->n_output; i++)
        step->outputs[i] = onnx_find_value(model, node->output[i]);
    return TN_OK;
}

/* How far the search for an order has got with one step. */
typedef struct visit {
    enum { UNSEEN, OPEN, PLACED } state;
    size_t next_input;
    onnx_step *reader; /* to go back to */
} visit;

/* Depth first without recursion, as a chain may be as long as the file. */
static tn_status place(tn_onnx *model, visit *visits, onnx_step *step, size_t *placed)
{
    while (step) {
        visit *at = &visits[step - model->steps];
        at->state = OPEN;
        if (at->next_input == step->proto->n_input) {
            at->state = PLACED;
            model->order[(*placed)++] = step;
            step = at->reader;
            continue;
        }
        const onnx_value *input = step->inputs[at->next_input++];
        if (!input || !input->step)
            continue;
        visit *producer = &visits[input->step - model->steps];
        EXPECT(producer->state != OPEN, "the graph has a cycle through tensor '%s'", input->name);
        if (producer->state == UNSEEN) {
            producer->reader = step;
            step = input->step;
        }
    }
    return TN_OK;
}

static tn_status order_steps(tn_onnx *model)
{
    visit *visits = calloc(model->step_count + 1, sizeof *visits);
    TRY_ALLOC(visits);
    tn_status status = TN_OK;
    for (size_t i = 0, placed = 0; !status && i < model->step_count; i++)
        if (visits[i].state == UNSEEN)
            status = place(model, visits, &model->steps[i], &placed);
    free(visits);
    return status;
}

bool onnx_decides_shape(const onnx_step *step)
{
    for (size_t i = 0; i < step->proto->n_output; i++)
        if (step->outputs[i] && step->outputs[i]->decides_shape)
            return true;
    return false;
}

static void mark_shape_sources(tn_onnx *model)
{
    for (size_t position = model->step_count; position-- > 0;) {
        const onnx_step *step = model->order[position];
        bool folded = onnx_decides_shape(step);
        for (size_t i = 0; i < step->proto->n_input; i++) {
            onnx_value *input = step->inputs[i];
            bool read = folded && !onnx_has_bit(step->op->unread, i);
            if (!input || !(read || onnx_has_bit(step->op->known, i)))
                continue;
            input->decides_shape = true;
            input->role = TN_ROLE_STATISTIC;
            if (input->port)
                input->port->flags |= TN_ONNX_CONSTANT_INPUT;
        }
    }
}

static tn_status allocate_lists(tn_onnx *model, const Onnx__GraphProto *graph)
{
    size_t most_values = graph->n_initializer + graph->n_input;
    for (size_t i = 0; i < graph->n_node; i++)
        most_values += graph->node[i]->n_output;
    TRY_ALLOC(model->values = calloc(most_values + 1, sizeof(onnx_value)));
    TRY_ALLOC(model->steps = calloc(graph->n_node + 1, sizeof(onnx_step)));
    TRY_ALLOC(model->order = calloc(graph->n_node + 1, sizeof(onnx_step *)));
    TRY_ALLOC(model->inputs = calloc(graph->n_input + 1, sizeof(tn_onnx_port)));
    TRY_ALLOC(model->outputs = calloc(graph->n_output + 1, sizeof(tn_onnx_port)));
    return TN_OK;
}

tn_status onnx_link(tn_onnx *model, const onnx_origin *from)
{
    const Onnx__GraphProto *graph = model->proto->graph;
    EXPECT(graph->n_output, "its graph has no outputs");
    TN_TRY(allocate_lists(model, graph));
    TN_TRY(define_values(model, graph, from));
    for (size_t i = 0; i < model->step_count; i++)
        TN_TRY(onnx_blame(&model->steps[i], link_step(model, &model->steps[i])));
    for (size_t i = 0; i < graph->n_output; i++) {
        tn_onnx_port port = describe(graph->output[i]);
        EXPECT(onnx_find_value(model, port.name), "nothing defines the output '%s'", port.name);
        model->outputs[model->output_count++] = port;
    }
    TN_TRY(order_steps(model));
    mark_shape_sources(model);
    return TN_OK;
}
