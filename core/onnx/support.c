/* Which ops, types and opsets can be imported, and the list of what a model needs beyond them. */
#include "base/types.h"
#include "onnx/op.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const onnx_op *const families[] = {
    onnx_elementwise_ops,
    onnx_activation_ops,
    onnx_generator_ops,
    onnx_layout_ops,
    onnx_index_ops,
    onnx_reduce_ops,
    onnx_product_ops,
    onnx_window_ops,
    onnx_normalize_ops,
    onnx_loss_ops,
    onnx_resize_ops,
    onnx_attention_ops,
    onnx_recurrent_ops,
    onnx_sample_ops,
    onnx_region_ops,
    onnx_signal_ops,
    onnx_named_ops,
    onnx_fused_ops,
    onnx_fused_attention_ops,
    onnx_fused_gate_ops,
    onnx_grouped_attention_ops,
    onnx_bit_ops,
    onnx_flex_attention_ops,
    onnx_feature_ops,
    onnx_matrix_ops,
    onnx_optimizer_ops,
    onnx_patch_ops,
    onnx_random_ops,
    onnx_stateful_ops,
    onnx_tree_ops,
    onnx_select_ops,
    onnx_quantize_ops,
    onnx_quantized_product_ops,
    onnx_quantized_layer_ops,
    onnx_quantized_block_ops,
    onnx_control_ops,
    onnx_sequence_ops,
};

/* The names of the types that Tenon lacks, by TensorProto.DataType. */
static const char *const missing_types[] = {
    [0] = "undefined", [8] = "string", [14] = "complex64", [15] = "complex128"};

bool onnx_element_type(int64_t code, tn_type *type)
{
    for (size_t i = 0; i < TYPE_COUNT; i++)
        if (type_records[i].onnx == code) {
            *type = (tn_type)i;
            return true;
        }
    const onnx_narrow *narrow = onnx_find_narrow(code);
    if (narrow)
        *type = narrow->holder;
    return narrow;
}

const char *onnx_type_name(int64_t code)
{
    tn_type type;
    const onnx_narrow *narrow = onnx_find_narrow(code);
    if (onnx_element_type(code, &type))
        return narrow ? narrow->name : tn_type_name(type);
    bool is_named = (uint64_t)code < COUNT_OF(missing_types) && missing_types[code];
    return is_named ? missing_types[code] : "unknown";
}

bool onnx_may_show(const tn_onnx *model, tn_type type)
{
    return !is_unsigned(type) || model->flags & TN_ONNX_KEEP_UNSIGNED;
}

bool onnx_is_constant(const Onnx__NodeProto *node)
{
    return !*onnx_domain(node->domain) && !strcmp(onnx_text(node->op_type), "Constant");
}

static bool is_called(const onnx_op *op, const char *domain, const char *name)
{
    return !strcmp(op->name, onnx_text(name)) &&
           !strcmp(onnx_domain(op->domain), onnx_domain(domain));
}

const onnx_op *onnx_find_op(const char *domain, const char *name)
{
    for (size_t family = 0; family < COUNT_OF(families); family++)
        for (const onnx_op *op = families[family]; op->name; op++)
            if (is_called(op, domain, name))
                return op;
    return NULL;
}

const onnx_op *onnx_model_op(const tn_onnx *model, const Onnx__NodeProto *node)
{
    for (size_t i = 0; i < model->own_ops.count; i++)
        if (is_called(model->own_ops.items[i], node->domain, node->op_type))
            return model->own_ops.items[i];
    return onnx_find_op(node->domain, node->op_type);
}

/* Each item stands between a space and a comma, so that a repeat can be found. */
typedef struct missing_list {
    char text[800];
    bool overflowed, is_out_of_memory;
    json_t *all; /* gets each item as a key, however many there are; may be NULL */
    const tn_onnx *model;
    const onnx_usage *usage;
} missing_list;

__attribute__((format(printf, 2, 3))) static void note(missing_list *list, const char *format, ...)
{
    char name[96], item[100];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    list->is_out_of_memory |= list->all && json_object_set_nocheck(list->all, name, json_true());
    size_t length = (size_t)snprintf(item, sizeof item, " %s,", name), used = strlen(list->text);
    if (strstr(list->text, item))
        return;
    if (used + length < sizeof list->text)
        memcpy(list->text + used, item, length + 1);
    else
        list->overflowed = true;
}

static void note_element_type(missing_list *list, int64_t code)
{
    tn_type type;
    if ((uint64_t)code < COUNT_OF(missing_types) && missing_types[code])
        note(list, "type %s", missing_types[code]);
    else if (!onnx_element_type(code, &type))
        note(list, "type number %" PRId64, code);
}

static void note_rank(missing_list *list, size_t rank)
{
    if (rank > TN_MAX_RANK)
        note(list, "tensors of rank over %d", TN_MAX_RANK);
}

static void note_tensor(missing_list *list, const Onnx__TensorProto *tensor)
{
    note_element_type(list, tensor->data_type);
    note_rank(list, tensor->n_dims);
}

static void note_sparse(missing_list *list, const Onnx__SparseTensorProto *tensor)
{
    if (tensor->values)
        note_tensor(list, tensor->values);
    note_rank(list, tensor->n_dims);
}

static void note_port_type(missing_list *list, int64_t code)
{
    tn_type type;
    note_element_type(list, code);
    if (onnx_element_type(code, &type) && !onnx_may_show(list->model, type))
        note(list, "inputs and outputs of type uint%zu without TN_ONNX_KEEP_UNSIGNED",
             8 * tn_type_size(type));
}

static void note_port(missing_list *list, const Onnx__ValueInfoProto *port)
{
    const Onnx__TypeProto *type = port->type;
    if (!type || type->value_case == ONNX__TYPE_PROTO__VALUE__NOT_SET) {
        note(list, "inputs and outputs without a type");
    } else if (type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE) {
        note(list, "values other than dense tensors");
    } else {
        note_port_type(list, type->tensor_type->elem_type);
        note_rank(list, type->tensor_type->shape ? type->tensor_type->shape->n_dim : 0);
    }
}

bool onnx_supports_tensor(const Onnx__TensorProto *tensor)
{
    missing_list list = {0};
    note_tensor(&list, tensor);
    return !*list.text;
}

bool onnx_supports_sparse(const Onnx__SparseTensorProto *tensor)
{
    missing_list list = {0};
    note_sparse(&list, tensor);
    return !*list.text;
}

bool onnx_supports_port(const tn_onnx *model, const Onnx__ValueInfoProto *port)
{
    missing_list list = {.model = model};
    note_port(&list, port);
    return !*list.text;
}

static void note_graph(missing_list *list, const Onnx__GraphProto *graph);

static void note_attribute(missing_list *list, const Onnx__AttributeProto *attribute)
{
    const char *name = onnx_text(attribute->name);
    bool names_type =
        !strcmp(name, "to") || !strcmp(name, "dtype") || !strcmp(name, "output_datatype");
    if (names_type && attribute->has_i)
        note_element_type(list, attribute->i);
    if (strstr(name, "_string"))
        note(list, "type string");
    if (attribute->t)
        note_tensor(list, attribute->t);
    if (attribute->sparse_tensor)
        note_sparse(list, attribute->sparse_tensor);
    if (attribute->g)
        note_graph(list, attribute->g);
}

static void note_newer_attributes(missing_list *list, const Onnx__NodeProto *node)
{
    for (size_t i = 0; i < node->n_attribute; i++) {
        const char *name = onnx_text(node->attribute[i]->name);
        if (!onnx_knows_attribute(node->op_type, name) && strcmp(name, ONNX_OPSET_ATTRIBUTE) != 0)
            note(list, "attribute %s of op %s", name, node->op_type);
    }
}

static void note_node(missing_list *list, const Onnx__NodeProto *node)
{
    const char *name = onnx_text(node->op_type);
    const onnx_op *op = onnx_model_op(list->model, node);
    int64_t opset = onnx_node_opset(list->model, node);
    if (op && op->is_own)
        return;
    if (!strncmp(onnx_domain(node->domain), ONNX_PARTS, strlen(ONNX_PARTS)))
        op = NULL;
    if (!op && !strcmp(onnx_domain(node->domain), "com.microsoft.nchwc"))
        note(list, "one processor's nchwc layout (save the model at ORT_ENABLE_EXTENDED instead)");
    else if (!op && *onnx_domain(node->domain))
        note(list, "op %s.%s", node->domain, name);
    else if (!op && !onnx_is_constant(node))
        note(list, "op %s", name);
    else if (op && opset < op->since)
        note(list, "op %s before opset %d", name, op->since);
    else if (op && !op->domain && opset > ONNX_NEWEST_OPSET)
        note_newer_attributes(list, node);
    for (size_t i = 1; op && i < node->n_output; i++)
        if (i > op->extra_outputs && *node->output[i] && onnx_is_read(list->usage, node->output[i]))
            note(list, "output %zu of op %s", i, name);
    for (size_t i = 0; i < node->n_attribute; i++)
        note_attribute(list, node->attribute[i]);
}

static void note_graph(missing_list *list, const Onnx__GraphProto *graph)
{
    for (size_t i = 0; i < graph->n_node; i++)
        if (onnx_is_needed(list->usage, graph->node[i]))
            note_node(list, graph->node[i]);
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (onnx_is_read(list->usage, graph->initializer[i]->name))
            note_tensor(list, graph->initializer[i]);
    for (size_t i = 0; i < graph->n_sparse_initializer; i++)
        if (onnx_is_read(list->usage, onnx_sparse_name(graph->sparse_initializer[i])))
            note_sparse(list, graph->sparse_initializer[i]);
}

int64_t onnx_imported_version(Onnx__OperatorSetIdProto *const *imports, size_t count,
                              const char *domain)
{
    int64_t highest = 0;
    for (size_t i = 0; i < count; i++)
        if (!strcmp(onnx_domain(imports[i]->domain), domain) && imports[i]->version > highest)
            highest = imports[i]->version;
    return highest;
}

tn_status onnx_resolve(tn_onnx *model)
{
    const Onnx__ModelProto *proto = model->proto;
    model->opset = onnx_imported_version(proto->opset_import, proto->n_opset_import, "");
    if (!model->opset && proto->has_ir_version && proto->ir_version < 3)
        model->opset = 1; /* those files name none */
    else if (!model->opset && proto->n_opset_import && *onnx_domain(proto->opset_import[0]->domain))
        model->opset = ONNX_NEWEST_OPSET;
    FILE_REQUIRE(model->opset, "it names no opset: it is truncated, or not an ONNX model");
    return onnx_inline_functions(model);
}

tn_status onnx_check_support(const tn_onnx *model, const onnx_usage *usage, json_t *missing)
{
    const Onnx__ModelProto *proto = model->proto;
    missing_list list = {.model = model, .usage = usage, .all = missing};
    json_object_clear(missing);
    note_graph(&list, proto->graph);
    for (size_t i = 0; i < proto->graph->n_input; i++)
        if (onnx_is_read(usage, proto->graph->input[i]->name))
            note_port(&list, proto->graph->input[i]);
    for (size_t i = 0; i < proto->graph->n_output; i++)
        note_port(&list, proto->graph->output[i]);
    TRY_ALLOC(!list.is_out_of_memory);
    if (*list.text)
        return FAIL(TN_UNSUPPORTED, "not supported:%.*s%s", (int)strlen(list.text) - 1, list.text,
                    list.overflowed ? " and more" : "");
    return TN_OK;
}
