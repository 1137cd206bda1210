/* Naming the values of a sheet, and turning it into protobuf messages. */
#include "onnx/export/message.h"

#include "base/types.h"

#include <jansson.h>
#include <string.h>

typedef struct conversion {
    sheet *source;
    arena *pool;
    model_messages *messages;
    json_t *taken; /* an object with the names so far as keys */
} conversion;

static void *new_message(const conversion *self, const ProtobufCMessageDescriptor *kind)
{
    void *message = arena_alloc(self->pool, 1, kind->sizeof_message);
    if (message)
        protobuf_c_message_init(kind, message);
    return message;
}

/* Gives x the name `wanted`, which is NULL when memory has run out, or one like it that is free. */
static tn_status name_value(const conversion *self, value x, const char *wanted)
{
    x->name = wanted;
    for (size_t number = json_object_size(self->taken);
         x->name && json_object_get(self->taken, x->name); number++)
        x->name = arena_format(self->pool, "%s_%zu", wanted, number);
    TRY_ALLOC(x->name && !json_object_set_nocheck(self->taken, x->name, json_true()));
    return TN_OK;
}

static tn_status add_initializer(const conversion *self, value x)
{
    TN_TRY(name_value(self, x, x->parameter ? x->parameter : "/constant"));
    initializer *added = ARENA_NEW(self->pool, initializer, 1);
    TRY_ALLOC(added && LIST_PUSH(self->pool, self->messages->initializers, added));
    *added = (initializer){ONNX__TENSOR_PROTO__INIT, x,
                           tn_shape_elements(x->shape) * tn_type_size(x->type)};
    added->proto.name = (char *)x->name;
    added->proto.has_data_type = true;
    added->proto.data_type = type_records[x->type].onnx;
    added->proto.n_dims = (size_t)x->shape.rank;
    added->proto.dims = x->shape.sizes;
    return TN_OK;
}

static void fill_attribute(Onnx__AttributeProto *proto, sheet_attribute *attribute)
{
    static const Onnx__AttributeProto__AttributeType types[] = {
        [TEXT] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING,
        [REAL] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT,
        [INTEGER] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT,
        [INTEGERS] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS};
    proto->name = (char *)attribute->name;
    proto->has_type = true;
    proto->type = types[attribute->kind];
    proto->has_s = attribute->kind == TEXT;
    proto->s = (ProtobufCBinaryData){attribute->text ? strlen(attribute->text) : 0,
                                     (uint8_t *)attribute->text};
    proto->has_f = attribute->kind == REAL;
    proto->f = attribute->real;
    proto->has_i = attribute->kind == INTEGER;
    proto->i = attribute->integers.sizes[0];
    proto->n_ints = attribute->kind == INTEGERS ? (size_t)attribute->integers.rank : 0;
    proto->ints = attribute->integers.sizes;
}

/* A node is called after its first output, and that after the layer that it comes from. */
static tn_status convert_node(const conversion *self, sheet_node *node, Onnx__NodeProto **result)
{
    Onnx__NodeProto *proto = *result = new_message(self, &onnx__node_proto__descriptor);
    TRY_ALLOC(
        proto && (proto->input = ARENA_NEW(self->pool, char *, node->input_count + 2)) &&
        (proto->attribute = ARENA_NEW(self->pool, Onnx__AttributeProto *, node->attributes.count)));
    proto->op_type = (char *)node->op;
    proto->output = proto->input + node->input_count;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]->name)
            TN_TRY(add_initializer(self, node->inputs[i]));
        proto->input[proto->n_input++] = (char *)node->inputs[i]->name;
    }
    for (size_t i = 0; i < COUNT_OF(node->outputs) && node->outputs[i]; i++) {
        if (!node->outputs[i]->name)
            TN_TRY(name_value(
                self, node->outputs[i],
                arena_format(self->pool, "%.100s/%s", node->label ? node->label : "", node->op)));
        proto->output[proto->n_output++] = (char *)node->outputs[i]->name;
    }
    proto->name = proto->output[0];
    for (; proto->n_attribute < node->attributes.count; proto->n_attribute++) {
        Onnx__AttributeProto **attribute = &proto->attribute[proto->n_attribute];
        TRY_ALLOC(*attribute = new_message(self, &onnx__attribute_proto__descriptor));
        fill_attribute(*attribute, &node->attributes.items[proto->n_attribute]);
    }
    return TN_OK;
}

static tn_status convert_shape(const conversion *self, value port, Onnx__TensorShapeProto *shape)
{
    TRY_ALLOC(shape && (shape->dim = ARENA_NEW(self->pool, Onnx__TensorShapeProto__Dimension *,
                                               TN_MAX_RANK)));
    for (int64_t axis = 0; axis < port->shape.rank; axis++) {
        Onnx__TensorShapeProto__Dimension *size =
            new_message(self, &onnx__tensor_shape_proto__dimension__descriptor);
        TRY_ALLOC(shape->dim[shape->n_dim++] = size);
        if (port->batch_axes >> axis & 1) {
            size->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            size->dim_param = "batch";
        } else if (port->shape.sizes[axis] >= 0) {
            size->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            size->dim_value = port->shape.sizes[axis];
        }
    }
    return TN_OK;
}

static tn_status convert_ports(const conversion *self, const value *ports, size_t count,
                               Onnx__ValueInfoProto ***list)
{
    TRY_ALLOC(*list = ARENA_NEW(self->pool, Onnx__ValueInfoProto *, count));
    for (size_t i = 0; i < count; i++) {
        Onnx__ValueInfoProto *port = (*list)[i] =
            new_message(self, &onnx__value_info_proto__descriptor);
        Onnx__TypeProto__Tensor *tensor = new_message(self, &onnx__type_proto__tensor__descriptor);
        TRY_ALLOC(port && tensor &&
                  (port->type = new_message(self, &onnx__type_proto__descriptor)));
        TRY_ALLOC(!json_object_set_nocheck(self->taken, ports[i]->name, json_true()));
        port->name = (char *)ports[i]->name;
        port->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
        port->type->tensor_type = tensor;
        tensor->has_elem_type = true;
        tensor->elem_type = type_records[ports[i]->type].onnx;
        tensor->shape = new_message(self, &onnx__tensor_shape_proto__descriptor);
        TN_TRY(convert_shape(self, ports[i], tensor->shape));
    }
    return TN_OK;
}

static tn_status convert_graph(const conversion *self, Onnx__GraphProto *graph)
{
    const sheet *from = self->source;
    TRY_ALLOC(self->taken);
    graph->name = "main";
    graph->n_input = from->inputs.count;
    graph->n_output = from->outputs.count;
    graph->n_node = from->nodes.count;
    TN_TRY(convert_ports(self, from->inputs.items, graph->n_input, &graph->input));
    TN_TRY(convert_ports(self, from->outputs.items, graph->n_output, &graph->output));
    TRY_ALLOC(graph->node = ARENA_NEW(self->pool, Onnx__NodeProto *, graph->n_node));
    for (size_t i = 0; i < graph->n_node; i++)
        TN_TRY(convert_node(self, from->nodes.items[i], &graph->node[i]));
    return TN_OK;
}

tn_status make_messages(sheet *source, model_messages *messages)
{
    *messages =
        (model_messages){.model = ONNX__MODEL_PROTO__INIT, .graph = ONNX__GRAPH_PROTO__INIT};
    conversion self = {source, &source->pool, messages, json_object()};
    tn_status status = convert_graph(&self, &messages->graph);
    json_decref(self.taken);
    TN_TRY(status);
    Onnx__ModelProto *model = &messages->model;
    Onnx__OperatorSetIdProto *opset = new_message(&self, &onnx__operator_set_id_proto__descriptor);
    TRY_ALLOC(opset && (model->opset_import =
                            arena_copy(self.pool, &opset, sizeof(Onnx__OperatorSetIdProto *))));
    model->n_opset_import = 1;
    opset->domain = "";
    opset->has_version = model->has_ir_version = true;
    opset->version = source->opset ? source->opset : FIRST_OPSET;
    model->ir_version = source->opset ? 9 : 8; /* those that came with opsets 19 and 20, and 18 */
    model->producer_name = "tenon";
    model->producer_version = (char *)tn_version();
    return TN_OK;
}
