/* Fixing the shapes of a model's inputs, and checking them against what the file declares. */
#include "onnx/builder.h"

#include <stdio.h>
#include <string.h>

typedef struct message {
    char text[400];
} message;

/* What does not fit is cut off. */
static void append(message *to, const char *separator, const char *text)
{
    if (*to->text)
        strncat(to->text, separator, sizeof to->text - strlen(to->text) - 1);
    size_t used = strlen(to->text), length = strnlen(text, sizeof to->text - used - 1);
    *(char *)mempcpy(to->text + used, text, length) = '\0';
}

/* Such as "batch, 3, 224, 224". */
static message format_declared(const tn_onnx_port *port)
{
    message sizes = {""};
    for (int64_t axis = 0; axis < port->shape.rank; axis++) {
        char number[24] = "?";
        if (port->shape.sizes[axis] >= 0)
            snprintf(number, sizeof number, "%" PRId64, port->shape.sizes[axis]);
        append(&sizes, ", ", port->symbols[axis] ? port->symbols[axis] : number);
    }
    return sizes;
}

static message format_inputs(const tn_onnx *model)
{
    message names = {""};
    for (size_t i = 0; i < model->required_input_count; i++) {
        message declared = format_declared(&model->inputs[i]);
        append(&names, ", ", model->inputs[i].name);
        append(&names, " [", declared.text);
        append(&names, "", "]");
    }
    return names;
}

static tn_shape *shape_of(const tn_onnx_builder *builder, const tn_onnx_port *port)
{
    return &builder->input_shapes[port - builder->model->inputs];
}

static bool has_symbol(const tn_onnx_port *port, int64_t axis, const char *symbol)
{
    return port->symbols[axis] && !strcmp(port->symbols[axis], symbol);
}

/* What is known of the inputs' sizes that have one name. Exporters reuse names, such as "None", so
 * a name only suggests a size for an input that is not bound. */
typedef struct named_size {
    bool exists;
    int64_t size, other_size; /* -1 if there is none, or no second one that differs */
} named_size;

static named_size find_size(const tn_onnx_builder *builder, const char *symbol)
{
    named_size found = {false, -1, -1};
    for (size_t i = 0; i < builder->model->input_count; i++)
        for (int64_t axis = 0; axis < TN_MAX_RANK; axis++) {
            if (!has_symbol(&builder->model->inputs[i], axis, symbol))
                continue;
            int64_t size = builder->input_shapes[i].sizes[axis];
            found.exists = true;
            if (found.size < 0)
                found.size = size;
            else if (size >= 0 && size != found.size)
                found.other_size = size;
        }
    return found;
}

tn_status onnx_mention_unequal_sizes(const tn_onnx_builder *builder, tn_status status)
{
    const tn_onnx *model = builder->model;
    for (size_t i = 0; status == TN_BAD_ARGUMENT && i < model->required_input_count; i++)
        for (int64_t axis = 0; axis < TN_MAX_RANK; axis++) {
            const char *symbol = model->inputs[i].symbols[axis];
            named_size found = symbol ? find_size(builder, symbol) : (named_size){.other_size = -1};
            if (found.other_size >= 0)
                return FAIL(status,
                            "%s; the inputs' size '%.200s' is both %" PRId64 " and %" PRId64,
                            tn_last_error(), symbol, found.size, found.other_size);
        }
    return status;
}

tn_status tn_onnx_bind_size(tn_onnx_builder *builder, const char *symbol, int64_t size)
{
    REQUIRE(builder && symbol, "tn_onnx_bind_size: an argument is NULL");
    REQUIRE(size >= 0, "size '%.200s' cannot be %" PRId64, symbol, size);
    named_size earlier = find_size(builder, symbol);
    REQUIRE(earlier.size < 0 || earlier.size == size || earlier.other_size >= 0,
            "size '%.200s' is %" PRId64 " already", symbol, earlier.size);
    FAIL_UNLESS(earlier.exists, TN_NOT_FOUND,
                "no input has a size called '%.200s'; the inputs are: %s", symbol,
                format_inputs(builder->model).text);
    for (size_t i = 0; i < builder->model->input_count; i++)
        for (int64_t axis = 0; axis < TN_MAX_RANK; axis++)
            if (has_symbol(&builder->model->inputs[i], axis, symbol) &&
                builder->input_shapes[i].sizes[axis] < 0)
                builder->input_shapes[i].sizes[axis] = size;
    return TN_OK;
}

static tn_status check_shape(const tn_onnx_port *port, tn_shape shape)
{
    REQUIRE(tn_shape_elements(shape) >= 0, "input '%.200s' is given an invalid shape", port->name);
    if (port->shape.rank < 0)
        return TN_OK;
    bool fits = port->shape.rank == shape.rank;
    for (int64_t axis = 0; fits && axis < shape.rank; axis++)
        fits = port->shape.sizes[axis] < 0 || port->shape.sizes[axis] == shape.sizes[axis];
    REQUIRE(fits, "input '%.200s' has shape %s, but the model takes [%s]", port->name,
            tn_shape_format(shape).text, format_declared(port).text);
    return TN_OK;
}

static tn_status bind_shape(tn_onnx_builder *builder, const onnx_value *input, tn_shape shape)
{
    TN_TRY(check_shape(input->port, shape));
    *shape_of(builder, input->port) = shape;
    onnx_slot_of(builder, input)->is_bound = true;
    return TN_OK;
}

static tn_status look_up_input(const tn_onnx *model, const char *name, const onnx_value **input)
{
    *input = onnx_find_value(model, name);
    FAIL_UNLESS(*input && (*input)->port, TN_NOT_FOUND,
                "the model has no input '%.200s'; its inputs are: %s", name,
                format_inputs(model).text);
    return TN_OK;
}

tn_status onnx_check_input(const tn_onnx *model, const char *name, tn_type type, tn_shape shape)
{
    const onnx_value *input;
    TN_TRY(look_up_input(model, name, &input));
    REQUIRE(type == input->port->type, "input '%.200s' is given as %s, but the model takes %s",
            name, tn_type_name(type), tn_type_name(input->port->type));
    return check_shape(input->port, shape);
}

static tn_status find_input(const tn_onnx_builder *builder, const char *name,
                            const onnx_value **input)
{
    REQUIRE(builder && name, "the builder or the input's name is NULL");
    TN_TRY(look_up_input(builder->model, name, input));
    REQUIRE(!onnx_slot_of(builder, *input)->node, "input '%.200s' is in the graph already", name);
    return TN_OK;
}

tn_status tn_onnx_bind_input(tn_onnx_builder *builder, const char *input, tn_shape shape,
                             const void *data)
{
    const onnx_value *value;
    TN_TRY(find_input(builder, input, &value));
    TN_TRY(bind_shape(builder, value, shape));
    size_t count = (size_t)tn_shape_elements(shape), size = tn_type_size(value->port->type);
    if (!onnx_mark_of(builder, value)->is_known || (count && !data))
        return TN_OK;
    void *copy = onnx_pool_alloc(&builder->pool, count, size);
    if (!copy)
        return onnx_pool_explain(&builder->pool, out_of_memory());
    if (count)
        memcpy(copy, data, count * size);
    onnx_slot *slot = onnx_slot_of(builder, value);
    slot->known = copy;
    slot->node = onnx_constant(builder->graph, value->port->type, shape, copy);
    return TN_OK;
}

tn_status tn_onnx_bind_node(tn_onnx_builder *builder, const char *input, tn_node node)
{
    const onnx_value *value;
    TN_TRY(find_input(builder, input, &value));
    TN_TRY(tn_graph_status(builder->graph));
    REQUIRE(node && tn_node_graph(node) == builder->graph,
            "the node for input '%.200s' is not of the builder's graph", input);
    REQUIRE(!onnx_mark_of(builder, value)->is_known,
            "shapes are computed from input '%.200s', so it cannot be a node", input);
    node = onnx_as_declared(node, value->port->type);
    REQUIRE(tn_node_type(node) == value->port->type, "input '%.200s' is %s, but the node is %s",
            input, tn_type_name(value->port->type), tn_type_name(tn_node_type(node)));
    TN_TRY(bind_shape(builder, value, tn_node_shape(node)));
    onnx_slot_of(builder, value)->node = node;
    return TN_OK;
}

tn_status onnx_build_input(tn_onnx_builder *builder, const onnx_value *input)
{
    const tn_onnx_port *port = input->port;
    tn_shape shape = *shape_of(builder, port);
    REQUIRE(!onnx_mark_of(builder, input)->is_known,
            "shapes are computed from input '%.200s', but its value is not bound", port->name);
    REQUIRE(shape.rank >= 0, "input '%.200s' has no shape in the file, and none is bound",
            port->name);
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        if (shape.sizes[axis] < 0 && port->symbols[axis]) {
            named_size found = find_size(builder, port->symbols[axis]);
            shape.sizes[axis] = found.other_size < 0 ? found.size : -1;
        }
        REQUIRE(shape.sizes[axis] >= 0,
                "input '%.200s' has shape [%s], and size '%.200s' is not bound", port->name,
                format_declared(port).text, port->symbols[axis] ? port->symbols[axis] : "?");
    }
    onnx_slot_of(builder, input)->node = tn_input(builder->graph, port->name, port->type, shape);
    return TN_OK;
}
