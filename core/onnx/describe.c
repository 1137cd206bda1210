/* Describing a model from its message alone, so also one that Tenon cannot run. */
#include "onnx/describe.h"

#include "onnx/model.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct summary {
    const onnx_origin *from;
    json_t *ops, *elements_by_type, *external_files;
} summary;

static json_t *text(const char *bytes)
{
    return json_from_text(onnx_text(bytes), strlen(onnx_text(bytes)));
}

/* Takes over `key` and `value`. */
static tn_status set_by_text(json_t *object, json_t *key, json_t *value)
{
    bool failed = json_object_set_new(object, json_string_value(key), value);
    json_decref(key);
    TRY_ALLOC(!failed);
    return TN_OK;
}

static tn_status add_count(json_t *counts, json_t *key, int64_t added)
{
    json_int_t sum = json_integer_value(json_object_get(counts, json_string_value(key)));
    return set_by_text(counts, key,
                       json_integer(added > INT64_MAX - sum ? INT64_MAX : sum + added));
}

static json_t *describe_shape(const Onnx__TensorShapeProto *shape)
{
    json_t *sizes = shape ? json_array() : json_null();
    for (size_t axis = 0; shape && axis < shape->n_dim; axis++) {
        const Onnx__TensorShapeProto__Dimension *size = shape->dim[axis];
        json_t *value = json_null();
        if (size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM)
            value = *size->dim_param ? text(size->dim_param) : value;
        else if (size->value_case && size->dim_value >= 0)
            value = json_integer(size->dim_value);
        if (json_array_append_new(sizes, value)) {
            json_decref(sizes);
            return NULL;
        }
    }
    return sizes;
}

/* Also gives the shape of the tensors in it, if it declares one. */
static json_t *describe_type(const Onnx__TypeProto *type, const Onnx__TensorShapeProto **shape)
{
    const char *kind = "sequence";
    json_t *inner;
    switch (type ? type->value_case : ONNX__TYPE_PROTO__VALUE__NOT_SET) {
    case ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE:
        *shape = type->tensor_type->shape;
        return text(onnx_type_name(type->tensor_type->elem_type));
    case ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE:
        inner = describe_type(type->sequence_type->elem_type, shape);
        break;
    case ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE:
        kind = "optional";
        inner = describe_type(type->optional_type->elem_type, shape);
        break;
    case ONNX__TYPE_PROTO__VALUE_MAP_TYPE:
        kind = "map";
        inner = describe_type(type->map_type->value_type, shape);
        break;
    default:
        return text("unknown");
    }
    json_t *whole = inner ? json_sprintf("%s(%s)", kind, json_string_value(inner)) : NULL;
    json_decref(inner);
    return whole;
}

static tn_status add_port(json_t *list, const Onnx__ValueInfoProto *port)
{
    const Onnx__TensorShapeProto *shape = NULL;
    json_t *type = describe_type(port->type, &shape);
    TRY_ALLOC(
        !json_array_append_new(list, json_pack("{s:o, s:o, s:o}", "name", text(port->name), "type",
                                               type, "shape", describe_shape(shape))));
    return TN_OK;
}

static tn_status add_external_file(summary *self, const char *location)
{
    input_file file;
    tn_status status = file_open_beside(self->from->path, location, "the model", &file);
    if (status == TN_OK) {
        status = file_refuse_placeholder(&file, "the weights");
        close(file.descriptor);
    }
    return set_by_text(self->external_files, text(location),
                       status == TN_OK ? json_pack("{s:I}", "bytes", (json_int_t)file.size)
                                       : json_pack("{s:o}", "problem", text(tn_last_error())));
}

static tn_status add_tensor(summary *self, const Onnx__TensorProto *tensor)
{
    int64_t elements = 1;
    for (size_t axis = 0; axis < tensor->n_dims; axis++)
        FILE_REQUIRE(tensor->dims[axis] >= 0 &&
                         !__builtin_mul_overflow(elements, tensor->dims[axis], &elements),
                     "tensor '%.200s': its shape is negative or too large",
                     onnx_text(tensor->name));
    const char *location = onnx_external_location(tensor);
    if (location && !json_object_get(self->external_files, location))
        TN_TRY(add_external_file(self, location));
    return add_count(self->elements_by_type, text(onnx_type_name(tensor->data_type)), elements);
}

static json_t *name_op(const Onnx__NodeProto *node)
{
    if (!*onnx_domain(node->domain))
        return text(node->op_type);
    json_t *domain = text(node->domain), *op = text(node->op_type), *name = NULL;
    if (domain && op)
        name = json_sprintf("%s.%s", json_string_value(domain), json_string_value(op));
    json_decref(domain);
    json_decref(op);
    return name;
}

static tn_status add_graph(summary *self, const Onnx__GraphProto *graph)
{
    for (size_t i = 0; i < graph->n_initializer; i++)
        TN_TRY(add_tensor(self, graph->initializer[i]));
    for (size_t i = 0; i < graph->n_sparse_initializer; i++)
        if (graph->sparse_initializer[i]->values)
            TN_TRY(add_tensor(self, graph->sparse_initializer[i]->values));
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__NodeProto *node = graph->node[i];
        TN_TRY(add_count(self->ops, name_op(node), 1));
        for (size_t k = 0; k < node->n_attribute; k++) {
            if (node->attribute[k]->t && onnx_is_constant(node))
                TN_TRY(add_tensor(self, node->attribute[k]->t));
            if (node->attribute[k]->g)
                TN_TRY(add_graph(self, node->attribute[k]->g));
        }
    }
    return TN_OK;
}

static tn_status add_ports(json_t *defaults, const Onnx__GraphProto *graph, json_t *result)
{
    TRY_ALLOC(defaults);
    for (size_t i = 0; i < graph->n_initializer; i++)
        TRY_ALLOC(!json_object_set_nocheck(defaults, onnx_text(graph->initializer[i]->name),
                                           json_true()));
    for (size_t i = 0; i < graph->n_sparse_initializer; i++)
        TRY_ALLOC(!json_object_set_nocheck(
            defaults, onnx_text(onnx_sparse_name(graph->sparse_initializer[i])), json_true()));
    for (size_t i = 0; i < graph->n_input; i++) {
        bool has_default = json_object_get(defaults, onnx_text(graph->input[i]->name));
        TN_TRY(add_port(json_object_get(result, has_default ? "optional_inputs" : "inputs"),
                        graph->input[i]));
    }
    for (size_t i = 0; i < graph->n_output; i++)
        TN_TRY(add_port(json_object_get(result, "outputs"), graph->output[i]));
    return TN_OK;
}

static tn_status add_header(const Onnx__ModelProto *proto, json_t *result)
{
    TRY_ALLOC(!json_object_update_new(
        result,
        json_pack("{s:s, s:o, s:o, s:I, s:{}, s:{}, s:[], s:[], s:[], s:{}, s:{}, s:{}, s:[]}",
                  "format", "onnx", "producer", text(proto->producer_name), "producer_version",
                  text(proto->producer_version), "ir_version", (json_int_t)proto->ir_version,
                  "opsets", "metadata", "inputs", "optional_inputs", "outputs", "ops", "weights",
                  "external_files", "unsupported")));
    TRY_ALLOC(!json_object_update_new(
        result, json_pack("{s:o, s:o, s:o, s:I}", "graph_name", text(proto->graph->name), "domain",
                          text(proto->domain), "description", text(proto->doc_string),
                          "model_version", (json_int_t)proto->model_version)));
    json_t *opsets = json_object_get(result, "opsets");
    for (size_t i = 0; i < proto->n_opset_import; i++) {
        const Onnx__OperatorSetIdProto *opset = proto->opset_import[i];
        const char *domain = *onnx_domain(opset->domain) ? opset->domain : "ai.onnx";
        if (opset->version > json_integer_value(json_object_get(opsets, domain)))
            TN_TRY(set_by_text(opsets, text(domain), json_integer(opset->version)));
    }
    for (size_t i = 0; i < proto->n_metadata_props; i++)
        TN_TRY(set_by_text(json_object_get(result, "metadata"), text(proto->metadata_props[i]->key),
                           text(proto->metadata_props[i]->value)));
    return TN_OK;
}

static tn_status add_unsupported(tn_onnx *model, onnx_origin *from, json_t *result)
{
    const char *item;
    json_t *unused;
    TRY_ALLOC(from->missing);
    tn_status status = onnx_admit(model, from);
    json_t *list = json_object_get(result, "unsupported");
    json_object_foreach (from->missing, item, unused)
        TRY_ALLOC(!json_array_append_new(list, text(item)));
    if (status == TN_UNSUPPORTED && !json_array_size(list))
        TRY_ALLOC(!json_array_append_new(list, text(tn_last_error())));
    return status == TN_UNSUPPORTED ? TN_OK : status;
}

static tn_status describe_model(tn_onnx *model, onnx_origin *from, json_t *result)
{
    TRY_ALLOC(model);
    model->flags = TN_ONNX_KEEP_UNSIGNED;
    TN_TRY(onnx_parse(&from->file, &model->proto));
    TN_TRY(add_header(model->proto, result));
    json_t *defaults = json_object();
    tn_status status = add_ports(defaults, model->proto->graph, result);
    json_decref(defaults);
    TN_TRY(status);
    summary self = {from, json_object_get(result, "ops"), json_object_get(result, "weights"),
                    json_object_get(result, "external_files")};
    TN_TRY(add_graph(&self, model->proto->graph));
    return add_unsupported(model, from, result);
}

tn_status onnx_describe(const char *path, const input_file *file, json_t *result)
{
    tn_onnx *model = calloc(1, sizeof *model);
    onnx_origin from = {.path = path, .file = *file, .missing = json_object()};
    tn_status status = describe_model(model, &from, result);
    json_decref(from.missing);
    free(from.usage.entries);
    tn_onnx_free(model);
    return status;
}
