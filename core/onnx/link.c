/* Turning a model's message into values and steps: looking up names, checking operand counts,
 * and finding an order to build in. */
#include "onnx/op.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_PORTS = 4096 }; /* each is found by going through all of them */

static const char *name_of(const Onnx__NodeProto *node)
{
    const char *name = onnx_text(node->name);
    return *name || !node->n_output ? name : node->output[0];
}

tn_status onnx_blame(const onnx_step *step, tn_status status)
{
    if (status == TN_OK)
        return TN_OK;
    return FAIL(status, "%s node '%.200s': %s", onnx_text(step->proto->op_type), step->name,
                tn_last_error());
}

static int compare_values(const void *first, const void *second)
{
    const onnx_value *a = first, *b = second;
    uintptr_t a_scope = (uintptr_t)a->scope, b_scope = (uintptr_t)b->scope;
    int order = strcmp(a->name, b->name);
    return order ? order : (a_scope > b_scope) - (a_scope < b_scope);
}

static onnx_value *look_up(const tn_onnx *model, const onnx_scope *scope, const char *name)
{
    onnx_value key = {.name = name, .scope = scope};
    onnx_value *found =
        bsearch(&key, model->values, model->value_count, sizeof key, compare_values);
    return found || !scope ? found : look_up(model, scope->outer, name);
}

onnx_value *onnx_find_value(const tn_onnx *model, const char *name)
{
    return look_up(model, NULL, name);
}

static onnx_value *define(tn_onnx *model, const onnx_scope *scope, const char *name,
                          onnx_source source)
{
    onnx_value *value = &model->values[model->value_count++];
    *value = (onnx_value){.name = onnx_text(name), .scope = scope, .source = source};
    return value;
}

static void sort_values(tn_onnx *model)
{
    qsort(model->values, model->value_count, sizeof *model->values, compare_values);
}

tn_status onnx_blame_tensor(const onnx_value *value, tn_status status)
{
    return status ? FAIL(status, "tensor '%.200s': %s", value->name, tn_last_error()) : TN_OK;
}

/* Scalars and short lists of integers are attributes in all but name, so they stay constants.
 * So does what a body stores, until model.c finds it large. */
static tn_status classify_initializer(const tn_onnx *model, onnx_value *value, tn_status taken)
{
    TN_TRY(onnx_blame_tensor(value, taken));
    bool is_float = tn_type_is_float(value->stored.type);
    int64_t count = tn_shape_elements(value->stored.shape);
    if (value->scope || value->stored.shape.rank == 0 || count <= (is_float ? 0 : ONNX_SMALL) ||
        !onnx_may_show(model, value->stored.type))
        value->source = SOURCE_CONSTANT;
    value->role = is_float ? TN_ROLE_WEIGHT : TN_ROLE_STATISTIC;
    return TN_OK;
}

static tn_status define_initializers(tn_onnx *model, const onnx_scope *scope,
                                     const Onnx__GraphProto *graph, const onnx_origin *from)
{
    for (size_t i = 0; i < graph->n_initializer; i++) {
        Onnx__TensorProto *proto = graph->initializer[i];
        if (!onnx_supports_tensor(proto))
            continue;
        onnx_value *value = define(model, scope, proto->name, SOURCE_WEIGHT);
        TN_TRY(classify_initializer(model, value, onnx_take_initializer(proto, from, value)));
    }
    for (size_t i = 0; i < graph->n_sparse_initializer; i++) {
        Onnx__SparseTensorProto *proto = graph->sparse_initializer[i];
        if (!onnx_supports_sparse(proto))
            continue;
        onnx_value *value = define(model, scope, onnx_sparse_name(proto), SOURCE_WEIGHT);
        TN_TRY(classify_initializer(model, value, onnx_take_sparse(proto, from, &value->stored)));
    }
    return TN_OK;
}

/* A large constant goes into the set, as each graph would otherwise hold a copy. */
static tn_status define_constant(tn_onnx *model, const onnx_scope *scope, Onnx__NodeProto *node,
                                 const onnx_origin *from)
{
    FILE_REQUIRE(node->n_output == 1, "a Constant has %zu outputs", node->n_output);
    onnx_value *value = define(model, scope, node->output[0], SOURCE_CONSTANT);
    TN_TRY(onnx_blame_tensor(value, onnx_take_constant(node, from, value)));
    if (!scope && tn_shape_elements(value->stored.shape) > ONNX_SMALL &&
        onnx_may_show(model, value->stored.type))
        value->source = SOURCE_WEIGHT;
    value->role = TN_ROLE_STATISTIC;
    return TN_OK;
}

static tn_status define_graph(tn_onnx *model, onnx_scope *scope, const onnx_origin *from);

static tn_status define_body(tn_onnx *model, onnx_step *step, size_t index, const onnx_origin *from)
{
    const Onnx__AttributeProto *attribute =
        onnx_node_attribute(step->proto, step->op->bodies[index]);
    FILE_REQUIRE(attribute && attribute->g, "its %s is missing", step->op->bodies[index]);
    onnx_scope *body = &step->bodies[index];
    *body = (onnx_scope){.outer = step->scope, .graph = attribute->g, .owner = step};
    step->input_count += body->graph->n_output;
    for (size_t i = 0; i < body->graph->n_input; i++) {
        onnx_value *argument = define(model, body, body->graph->input[i]->name, SOURCE_ARGUMENT);
        argument->position = i;
        argument->varies = true;
    }
    return define_graph(model, body, from);
}

static tn_status take_attributes(tn_onnx *model, onnx_step *step, const onnx_origin *from)
{
    const Onnx__NodeProto *node = step->proto;
    for (size_t i = 0; i < node->n_attribute; i++) {
        if (!node->attribute[i]->t)
            continue;
        if (!step->stored)
            TRY_ALLOC(step->stored = ARENA_NEW(&model->memory, onnx_tensor, node->n_attribute));
        TN_TRY(onnx_take_tensor(node->attribute[i]->t, from, &step->stored[i]));
    }
    return TN_OK;
}

static void define_output(tn_onnx *model, onnx_step *step, const char *name, size_t position)
{
    onnx_value *output = define(model, step->scope, name, SOURCE_STEP);
    output->step = step;
    output->position = position;
}

/* It is not UTF-8, so no name of a file is the same. */
static const char *padded_name(tn_onnx *model, const onnx_step *step, size_t position)
{
    return arena_format(&model->memory, "\xff%zu.%zu", (size_t)(step - model->steps), position);
}

/* Adds the step that trims the results of `padded`, and gives the node's outputs in its place. */
static tn_status define_trimming(tn_onnx *model, onnx_step *padded, onnx_step **trimming)
{
    FILE_REQUIRE(padded->output_count <= 1 + padded->op->extra_outputs, "a %s has too many outputs",
                 padded->op->name);
    *trimming = &model->steps[model->step_count++];
    **trimming = *padded;
    (*trimming)->op = &onnx_trim_op;
    padded->output_count += ONNX_TRIM_PADDED;
    (*trimming)->input_count = (*trimming)->operand_count = padded->output_count;
    for (size_t i = 0; i < padded->output_count; i++) {
        const char *name = padded_name(model, padded, i);
        TRY_ALLOC(name);
        define_output(model, padded, name, i);
    }
    return TN_OK;
}

static tn_status define_step(tn_onnx *model, onnx_scope *scope, Onnx__NodeProto *node,
                             const onnx_origin *from)
{
    onnx_step *step = &model->steps[model->step_count++];
    *step = (onnx_step){node,
                        onnx_model_op(model, node),
                        scope,
                        name_of(node),
                        onnx_node_opset(model, node),
                        .input_count = node->n_input,
                        .output_count = node->n_output,
                        .operand_count = node->n_input};
    if (step->op->is_counted)
        TN_TRY(define_trimming(model, step, &step));
    for (size_t i = 0; i < node->n_output; i++)
        if (*node->output[i])
            define_output(model, step, node->output[i], i);
    for (size_t i = 0; i < ONNX_MOST_BODIES && step->op->bodies[i]; i++)
        TN_TRY(onnx_blame(step, define_body(model, step, i, from)));
    step->inner_count = (size_t)(model->steps + model->step_count - step) - 1;
    return onnx_blame(step, take_attributes(model, step, from));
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

/* An initializer of an input's name is its default. Older files list all of them among the inputs,
 * so those do not count against the limit. An unsupported input has been found to be unread. */
static tn_status define_inputs(tn_onnx *model, const Onnx__GraphProto *graph)
{
    sort_values(model);
    for (size_t i = 0; i < graph->n_input; i++)
        if (!onnx_find_value(model, onnx_text(graph->input[i]->name)) &&
            onnx_supports_port(model, graph->input[i]))
            model->inputs[model->input_count++] = describe(graph->input[i]);
    model->required_input_count = model->input_count;
    FILE_REQUIRE(model->input_count <= MOST_PORTS && graph->n_output <= MOST_PORTS,
                 "it has more than %d inputs or outputs", MOST_PORTS);
    for (size_t i = 0; i < graph->n_input; i++) {
        onnx_value *stored = onnx_find_value(model, onnx_text(graph->input[i]->name));
        if (stored && !stored->port && onnx_supports_port(model, graph->input[i])) {
            stored->port = &model->inputs[model->input_count++];
            *stored->port = describe(graph->input[i]);
        }
    }
    for (size_t i = 0; i < model->required_input_count; i++)
        define(model, NULL, model->inputs[i].name, SOURCE_INPUT)->port = &model->inputs[i];
    return TN_OK;
}

static void find_narrow_types(const tn_onnx *model, const Onnx__GraphProto *graph)
{
    for (size_t i = 0; i < graph->n_input; i++) {
        onnx_value *input = onnx_find_value(model, onnx_text(graph->input[i]->name));
        if (input && input->source == SOURCE_INPUT && onnx_supports_port(model, graph->input[i]))
            input->narrow = onnx_find_narrow(graph->input[i]->type->tensor_type->elem_type);
    }
    onnx_follow_narrow_types(model);
}

static tn_status define_graph(tn_onnx *model, onnx_scope *scope, const onnx_origin *from)
{
    const Onnx__GraphProto *graph = scope ? scope->graph : model->proto->graph;
    TN_TRY(define_initializers(model, scope, graph, from));
    if (!scope)
        TN_TRY(define_inputs(model, graph));
    for (size_t i = 0; i < graph->n_node; i++) {
        Onnx__NodeProto *node = graph->node[i];
        if (!onnx_is_needed(&from->usage, node))
            continue;
        TN_TRY(onnx_is_constant(node) ? define_constant(model, scope, node, from)
                                      : define_step(model, scope, node, from));
    }
    return TN_OK;
}

static tn_status define_values(tn_onnx *model, const onnx_origin *from)
{
    TN_TRY(define_graph(model, NULL, from));
    sort_values(model);
    FILE_REQUIRE(!model->value_count || *model->values[0].name, "a tensor has no name");
    for (size_t i = 1; i < model->value_count; i++)
        FILE_REQUIRE(compare_values(&model->values[i - 1], &model->values[i]) != 0,
                     "tensor '%.200s' is defined twice", model->values[i].name);
    return TN_OK;
}

static onnx_value **new_list(tn_onnx *model, size_t count)
{
    return ARENA_NEW(&model->memory, onnx_value *, count + 1);
}

static tn_status link_body(tn_onnx *model, onnx_scope *body, onnx_value **outputs)
{
    const Onnx__GraphProto *graph = body->graph;
    TRY_ALLOC(body->inputs = new_list(model, graph->n_input));
    for (size_t i = 0; i < graph->n_input; i++)
        body->inputs[i] = look_up(model, body, onnx_text(graph->input[i]->name));
    body->outputs = outputs;
    for (size_t i = 0; i < graph->n_output; i++) {
        const char *name = onnx_text(graph->output[i]->name);
        FILE_REQUIRE(outputs[i] = look_up(model, body, name), "nothing defines '%.200s'", name);
    }
    return TN_OK;
}

static tn_status link_operands(tn_onnx *model, onnx_step *step)
{
    const Onnx__NodeProto *node = step->proto;
    const onnx_op *op = step->op;
    FILE_REQUIRE(node->n_input >= op->min_inputs && node->n_input <= op->max_inputs,
                 "it cannot have %zu inputs", node->n_input);
    FILE_REQUIRE(node->n_output, "it has no output");
    if (op->bodies[0])
        TN_TRY(onnx_lay_out_bodies(step));
    for (size_t i = 0; i < node->n_input; i++) {
        const char *name = node->input[i];
        bool is_optional =
            i < step->loop.first_operand || (i >= op->min_inputs && op->max_inputs != ONNX_MANY);
        FILE_REQUIRE(*name || is_optional, "its input %zu is left out", i);
        step->inputs[i] = look_up(model, step->scope, name);
        FILE_REQUIRE(step->inputs[i] || !*name, "nothing defines its input '%.200s'", name);
    }
    return TN_OK;
}

static tn_status link_step(tn_onnx *model, onnx_step *step)
{
    TRY_ALLOC(step->inputs = new_list(model, step->input_count + step->output_count));
    step->outputs = step->inputs + step->input_count;
    step->reads = step->inputs;
    step->read_count = step->operand_count;
    if (step->op == &onnx_trim_op)
        memcpy(step->inputs, step[-1].outputs, step->input_count * sizeof(onnx_value *));
    else
        TN_TRY(link_operands(model, step));
    for (size_t i = 0; i < step->output_count; i++) {
        const char *name =
            step->op->is_counted ? padded_name(model, step, i) : step->proto->output[i];
        TRY_ALLOC(name);
        step->outputs[i] = look_up(model, step->scope, name);
    }
    onnx_value **next = step->inputs + step->operand_count;
    for (onnx_scope *body = step->bodies; body < step->bodies + ONNX_MOST_BODIES && body->graph;
         next += body++->graph->n_output)
        TN_TRY(link_body(model, body, next));
    for (size_t i = 0; i < step->input_count; i++)
        if (step->inputs[i])
            step->inputs[i]->is_read = true;
    return TN_OK;
}

static tn_status capture(tn_onnx *model, onnx_scope *body, onnx_value *const *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] && values[i]->scope != body && values[i]->last_captor != body) {
            values[i]->last_captor = body;
            TRY_ALLOC(LIST_PUSH(&model->memory, body->captures, values[i]));
        }
    return TN_OK;
}

/* A body's steps follow its owner, among those of the bodies within it, whose lists are complete.
 */
static tn_status find_captures_of(tn_onnx *model, onnx_scope *body)
{
    const onnx_step *owner = body->owner;
    for (const onnx_step *step = owner + 1; step <= owner + owner->inner_count; step++)
        if (step->scope == body)
            TN_TRY(capture(model, body, step->reads, step->read_count));
    return capture(model, body, body->outputs, body->graph->n_output);
}

static tn_status add_reads(tn_onnx *model, onnx_step *step, onnx_value *const *values, size_t count)
{
    onnx_value **longer = new_list(model, step->read_count + count);
    TRY_ALLOC(longer);
    for (size_t i = 0; i < step->read_count + count; i++)
        longer[i] = i < step->read_count ? step->reads[i] : values[i - step->read_count];
    step->reads = longer;
    step->read_count += count;
    return TN_OK;
}

static tn_status find_captures(tn_onnx *model)
{
    for (size_t position = model->step_count; position-- > 0;)
        for (size_t i = 0; i < ONNX_MOST_BODIES && model->steps[position].bodies[i].graph; i++) {
            onnx_step *step = &model->steps[position];
            onnx_scope *body = &step->bodies[i];
            TN_TRY(find_captures_of(model, body));
            TN_TRY(add_reads(model, step, body->captures.items, body->captures.count));
        }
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
        /* What it reads comes first, and then the results of its bodies. */
        size_t next = at->next_input++, results = step->input_count - step->operand_count;
        if (next == step->read_count + results) {
            at->state = PLACED;
            model->order[(*placed)++] = step;
            step = at->reader;
            continue;
        }
        const onnx_value *input = next < step->read_count
                                      ? step->reads[next]
                                      : step->inputs[step->operand_count + next - step->read_count];
        if (!input || !input->step)
            continue;
        visit *producer = &visits[input->step - model->steps];
        FILE_REQUIRE(producer->state != OPEN, "the graph has a cycle through tensor '%.200s'",
                     input->name);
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

static void count_graph(const tn_onnx *model, const Onnx__GraphProto *graph, size_t *values,
                        size_t *nodes)
{
    *values += graph->n_initializer + graph->n_sparse_initializer + graph->n_input;
    *nodes += graph->n_node;
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__NodeProto *node = graph->node[i];
        const onnx_op *op = onnx_model_op(model, node);
        bool is_counted = op && op->is_counted;
        *values += is_counted ? 2 * node->n_output + ONNX_TRIM_PADDED : node->n_output;
        *nodes += is_counted;
        for (size_t j = 0; j < node->n_attribute; j++)
            if (node->attribute[j]->g)
                count_graph(model, node->attribute[j]->g, values, nodes);
    }
}

static tn_status allocate_lists(tn_onnx *model, const Onnx__GraphProto *graph)
{
    size_t values = 1, nodes = 1; /* never none, for which calloc may give NULL */
    count_graph(model, graph, &values, &nodes);
    model->value_count = model->step_count = 0;
    TRY_ALLOC(model->values = calloc(values, sizeof(onnx_value)));
    TRY_ALLOC(model->steps = calloc(nodes, sizeof(onnx_step)));
    TRY_ALLOC(model->order = calloc(nodes, sizeof(onnx_step *)));
    TRY_ALLOC(model->inputs = calloc(graph->n_input + 1, sizeof(tn_onnx_port)));
    TRY_ALLOC(model->outputs = calloc(graph->n_output + 1, sizeof(tn_onnx_port)));
    return TN_OK;
}

tn_status onnx_link(tn_onnx *model, const onnx_origin *from)
{
    const Onnx__GraphProto *graph = model->proto->graph;
    FILE_REQUIRE(graph->n_output, "its graph has no outputs");
    TN_TRY(allocate_lists(model, graph));
    TN_TRY(define_values(model, from));
    for (size_t i = 0; i < model->step_count; i++)
        TN_TRY(onnx_blame(&model->steps[i], link_step(model, &model->steps[i])));
    for (size_t i = 0; i < graph->n_output; i++) {
        tn_onnx_port port = describe(graph->output[i]);
        onnx_value *value = onnx_find_value(model, port.name);
        FILE_REQUIRE(value, "nothing defines the output '%.200s'", port.name);
        value->is_read = true;
        model->outputs[model->output_count++] = port;
    }
    TN_TRY(find_captures(model));
    TN_TRY(order_steps(model));
    find_narrow_types(model, graph);
    return onnx_assign_roles(model);
}
