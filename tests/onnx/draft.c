/* Writes the models that tests describe as text, and runs them. */
#include "draft.h"

#include "onnx.pb-c.h"
#include "onnx/narrow.h"
#include "support/seeds.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

enum { MAX_ITEMS = 256 }; /* in any one list */

tn_onnx_load_options draft_options = {sizeof draft_options, .flags = TN_ONNX_KEEP_UNSIGNED};

/* An input, an output or a stored tensor. */
typedef struct operand {
    char *name;
    tn_type type;
    int onnx_type;
    tn_shape shape;
    char *symbols[TN_MAX_RANK];
    void *data;
    size_t count, bytes;
} operand;

/* The latest draft, and all its memory. */
static struct {
    Onnx__ModelProto model;
    Onnx__GraphProto graph, *current;
    struct {
        const char *name;
        Onnx__GraphProto *graph, *around;
    } bodies[MAX_ITEMS];
    size_t body_count;
    Onnx__FunctionProto *function;
    operand inputs[MAX_ITEMS], outputs[MAX_ITEMS];
    size_t used;
    _Alignas(16) char memory[1 << 22];
} draft;

static void *take(size_t bytes)
{
    void *memory = draft.memory + draft.used;
    draft.used += (bytes + 15) / 16 * 16;
    assert_true(draft.used <= sizeof draft.memory);
    return memset(memory, 0, bytes);
}

static void *new_message(const ProtobufCMessageDescriptor *kind)
{
    void *message = take(kind->sizeof_message);
    protobuf_c_message_init(kind, message);
    return message;
}

/* The next element of a message's repeated field. */
#define APPEND(message, field)                                                                     \
    (*((message)->field = (message)->field ? (message)->field : take(MAX_ITEMS * sizeof(int64_t)), \
       &(message)->field[(message)->n_##field++]))

static char *next_word(char **rest)
{
    return strtok_r(NULL, " ", rest);
}

static const onnx_narrow *narrow_called(const char *name)
{
    for (int code = 0; code < MAX_ITEMS; code++)
        if (onnx_find_narrow(code) && strcmp(onnx_find_narrow(code)->name, name) == 0)
            return onnx_find_narrow(code);
    return NULL;
}

static operand read_declaration(char **rest)
{
    static const int onnx_types[] = {1, 10, 16, 11, 7, 6, 5, 3, 2, 9, 4, 12, 13}; /* by tn_type */
    operand read = {.name = next_word(rest)};
    char *sizes, *type = strtok_r(next_word(rest), "[", &sizes);
    bool is_missing = strcmp(type, "c64") == 0;
    const onnx_narrow *narrow = narrow_called(type);
    while (strcmp(tn_type_name(read.type), is_missing ? "i64" : narrow ? "u8" : type) != 0)
        assert_non_null(tn_type_name(++read.type));
    read.onnx_type = is_missing ? ONNX__TENSOR_PROTO__DATA_TYPE__COMPLEX64
                     : narrow   ? narrow->code
                                : onnx_types[read.type];
    for (char *size; (size = strtok_r(NULL, ",]", &sizes)); read.shape.rank++) {
        read.symbols[read.shape.rank] = isalpha(*size) ? size : NULL;
        read.shape.sizes[read.shape.rank] = strtoll(size, NULL, 10);
    }
    return read;
}

static void read_values(char **rest, operand *into)
{
    size_t size = tn_type_size(into->type);
    char *data = into->data = take(MAX_ITEMS * size);
    for (char *word; (word = next_word(rest)); into->count++) {
        double value = strtod(word, NULL);
        uint64_t integer = strtoull(word, NULL, 10);
        if ((into->type == TN_I64 || into->type == TN_U64) && !strchr(word, 'e'))
            memcpy(data + into->count * size, &integer, size);
        else
            tn_convert(data + into->count * size, into->type, &value, TN_F64, 1);
    }
    into->bytes = into->count * size;
}

static void draw_values(operand *into)
{
    into->count = (size_t)tn_shape_elements(into->shape);
    const onnx_narrow *narrow = onnx_find_narrow(into->onnx_type);
    if (narrow)
        into->count = (into->count * (size_t)narrow->bits + 7) / 8;
    into->bytes = into->count * tn_type_size(into->type);
    float *data = into->data = take(into->bytes);
    uint32_t state = (uint32_t)draft.graph.n_initializer;
    for (size_t i = 0; i < into->count; i++) {
        state = state * 1664525u + 1013904223u;
        if (into->type == TN_F32)
            data[i] = (float)(state >> 8) * 0x1p-24f - 0.5f;
        else
            ((uint8_t *)data)[i] = (uint8_t)(state >> 24);
    }
}

static Onnx__ValueInfoProto *read_port(char **rest, operand *port)
{
    *port = read_declaration(rest);
    read_values(rest, port);
    Onnx__ValueInfoProto *info = new_message(&onnx__value_info_proto__descriptor);
    Onnx__TypeProto__Tensor *tensor = new_message(&onnx__type_proto__tensor__descriptor);
    info->name = port->name;
    info->type = new_message(&onnx__type_proto__descriptor);
    info->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    info->type->tensor_type = tensor;
    tensor->has_elem_type = true;
    tensor->elem_type = port->onnx_type;
    tensor->shape = new_message(&onnx__tensor_shape_proto__descriptor);
    int64_t *open_size = NULL; /* the last, which the values decide */
    for (int64_t axis = 0; axis < port->shape.rank; axis++) {
        Onnx__TensorShapeProto__Dimension *size = APPEND(tensor->shape, dim) =
            new_message(&onnx__tensor_shape_proto__dimension__descriptor);
        size->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        size->dim_value = port->shape.sizes[axis];
        if (port->symbols[axis]) {
            size->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            size->dim_param = port->symbols[axis];
            port->shape.sizes[axis] = 1;
            open_size = &port->shape.sizes[axis];
        }
    }
    if (open_size && port->count)
        *open_size = (int64_t)port->count / tn_shape_elements(port->shape);
    return info;
}

static void store_typed(Onnx__TensorProto *tensor, const operand *from)
{
    for (size_t i = 0; i < from->count; i++) {
        const char *element = (const char *)from->data + i * tn_type_size(from->type);
        if (from->type == TN_F32)
            memcpy(&APPEND(tensor, float_data), element, sizeof(float));
        else if (from->type == TN_F64)
            memcpy(&APPEND(tensor, double_data), element, sizeof(double));
        else if (from->type == TN_I64)
            memcpy(&APPEND(tensor, int64_data), element, sizeof(int64_t));
        else if (from->type == TN_U32 || from->type == TN_U64)
            tn_convert(&APPEND(tensor, uint64_data), TN_U64, element, from->type, 1);
        else if (tn_type_is_float(from->type))
            memcpy(&APPEND(tensor, int32_data), element, sizeof(uint16_t));
        else
            tn_convert(&APPEND(tensor, int32_data), TN_I32, element, from->type, 1);
    }
}

static void store_external(Onnx__TensorProto *tensor, char **rest)
{
    tensor->has_data_location = true;
    tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    for (char *word; (word = next_word(rest));) {
        Onnx__StringStringEntryProto *entry = APPEND(tensor, external_data) =
            new_message(&onnx__string_string_entry_proto__descriptor);
        entry->key = strtok_r(word, "=", &entry->value);
    }
}

static Onnx__TensorProto *read_tensor(const char *storage, char **rest)
{
    operand read = read_declaration(rest);
    Onnx__TensorProto *tensor = new_message(&onnx__tensor_proto__descriptor);
    tensor->name = read.name;
    tensor->has_data_type = true;
    tensor->data_type = read.onnx_type;
    for (int64_t axis = 0; axis < read.shape.rank; axis++)
        APPEND(tensor, dims) = read.shape.sizes[axis];
    if (strcmp(storage, "external") == 0) {
        store_external(tensor, rest);
        return tensor;
    }
    read_values(rest, &read);
    if (!read.count && (read.type == TN_F32 || read.type == TN_U8 || read.type == TN_I8))
        draw_values(&read);
    if (strcmp(storage, "typed") == 0) {
        store_typed(tensor, &read);
        return tensor;
    }
    tensor->has_raw_data = true;
    tensor->raw_data = (ProtobufCBinaryData){read.bytes, read.data};
    return tensor;
}

static Onnx__AttributeProto *read_attribute(char *word)
{
    Onnx__AttributeProto *attribute = new_message(&onnx__attribute_proto__descriptor);
    char *value;
    attribute->name = strtok_r(word, "=", &value);
    attribute->has_type = true;
    if (*value == '@') {
        attribute->ref_attr_name = value + 1;
    } else if (strcmp(attribute->name, "sparse_value") == 0) {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__SPARSE_TENSOR;
        attribute->sparse_tensor =
            draft.current->sparse_initializer[--draft.current->n_sparse_initializer];
    } else if (strstr(attribute->name, "_branch") || strcmp(attribute->name, "body") == 0) {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH;
        for (size_t i = 0; i < draft.body_count; i++)
            attribute->g =
                strcmp(draft.bodies[i].name, value) ? attribute->g : draft.bodies[i].graph;
    } else if (*value == '[' && isalpha(value[1])) {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS;
        for (char *item; (item = strtok_r(NULL, "[,]", &value));) {
            attribute->strings = attribute->strings ? attribute->strings
                                                    : take(MAX_ITEMS * sizeof *attribute->strings);
            attribute->strings[attribute->n_strings++] =
                (ProtobufCBinaryData){strlen(item), (uint8_t *)item};
        }
    } else if (*value == '[' && strchr(value, '.')) {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS;
        for (char *item; (item = strtok_r(NULL, "[,]", &value));)
            APPEND(attribute, floats) = strtof(item, NULL);
    } else if (*value == '[') {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
        for (char *item; (item = strtok_r(NULL, "[,]", &value));)
            APPEND(attribute, ints) = strtoll(item, NULL, 10);
    } else if (!isdigit(*value) && *value != '-') {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
        attribute->has_s = true;
        attribute->s = (ProtobufCBinaryData){strlen(value), (uint8_t *)value};
    } else if (strchr(value, '.')) {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
        attribute->has_f = true;
        attribute->f = strtof(value, NULL);
    } else {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
        attribute->has_i = true;
        attribute->i = strtoll(value, NULL, 10);
    }
    return attribute;
}

static Onnx__NodeProto *read_node(char *op, char **rest)
{
    Onnx__NodeProto *node = new_message(&onnx__node_proto__descriptor);
    char *dot = strrchr(op, '.');
    node->domain = dot ? op : NULL;
    node->op_type = strtok_r(dot ? (*dot = '\0', dot + 1) : op, ":", &node->overload);
    bool after_arrow = false;
    for (char *word; (word = next_word(rest));) {
        if (strcmp(word, "_") == 0)
            *word = '\0';
        if (strchr(word, '='))
            APPEND(node, attribute) = read_attribute(word);
        else if (strcmp(word, "->") == 0)
            after_arrow = true;
        else if (after_arrow)
            APPEND(node, output) = word;
        else
            APPEND(node, input) = word;
    }
    snprintf(node->name = take(64), 64, "node_%s", node->n_output ? node->output[0] : op);
    return node;
}

static void read_opset(char **rest)
{
    Onnx__OperatorSetIdProto *opset = new_message(&onnx__operator_set_id_proto__descriptor);
    opset->has_version = true;
    opset->version = strtoll(next_word(rest), NULL, 10);
    opset->domain = next_word(rest);
    if (draft.function)
        APPEND(draft.function, opset_import) = opset;
    else
        APPEND(&draft.model, opset_import) = opset;
}

/* Its head is written like a call. */
static void begin_function(char **rest)
{
    const Onnx__NodeProto *head = read_node(next_word(rest), rest);
    Onnx__FunctionProto *made = new_message(&onnx__function_proto__descriptor);
    *made = (Onnx__FunctionProto){made->base,
                                  .name = head->op_type,
                                  .domain = head->domain,
                                  .overload = head->overload,
                                  .n_input = head->n_input,
                                  .input = head->input,
                                  .n_output = head->n_output,
                                  .output = head->output,
                                  .n_attribute_proto = head->n_attribute,
                                  .attribute_proto = head->attribute};
    draft.function = APPEND(&draft.model, functions) = made;
    draft.current = new_message(&onnx__graph_proto__descriptor);
}

static void end_function(void)
{
    draft.function->node = draft.current->node;
    draft.function->n_node = draft.current->n_node;
    draft.function = NULL;
    draft.current = &draft.graph;
}

/* Takes the two latest tensors for its values and its indices. */
static void read_sparse(Onnx__GraphProto *graph, char **rest)
{
    Onnx__SparseTensorProto *sparse = new_message(&onnx__sparse_tensor_proto__descriptor);
    sparse->indices = graph->initializer[--graph->n_initializer];
    sparse->values = graph->initializer[--graph->n_initializer];
    for (char *size; (size = next_word(rest));)
        APPEND(sparse, dims) = strtoll(size, NULL, 10);
    APPEND(graph, sparse_initializer) = sparse;
}

static Onnx__ValueInfoProto *untyped_port(char *name)
{
    Onnx__ValueInfoProto *port = new_message(&onnx__value_info_proto__descriptor);
    port->name = name;
    return port;
}

static void begin_body(const char *name, char **rest)
{
    Onnx__GraphProto *body = new_message(&onnx__graph_proto__descriptor);
    for (char *input; (input = next_word(rest));)
        APPEND(body, input) = untyped_port(input);
    draft.bodies[draft.body_count].name = name;
    draft.bodies[draft.body_count].around = draft.current;
    draft.current = draft.bodies[draft.body_count++].graph = body;
}

static void end_body(char **rest)
{
    Onnx__GraphProto *body = draft.current;
    for (char *output; (output = next_word(rest));)
        APPEND(body, output) = untyped_port(output);
    for (size_t i = 0; i < draft.body_count; i++)
        if (draft.bodies[i].graph == body)
            draft.current = draft.bodies[i].around;
}

static void read_statement(char *statement)
{
    Onnx__GraphProto *graph = draft.current;
    char *rest, *first = strtok_r(statement, " ", &rest);
    void *item;
    if (!first)
        return;
    if (strcmp(first, "opset") == 0) {
        read_opset(&rest);
    } else if (strcmp(first, "function") == 0) {
        begin_function(&rest);
    } else if (strcmp(first, "end") == 0) {
        end_function();
    } else if (strcmp(first, "sparse") == 0) {
        read_sparse(graph, &rest);
    } else if (strcmp(first, "then") == 0 || strcmp(first, "else") == 0) {
        begin_body(first, &rest);
    } else if (strcmp(first, "body") == 0) {
        begin_body(next_word(&rest), &rest);
    } else if (strcmp(first, "yield") == 0) {
        end_body(&rest);
    } else if (strcmp(first, "input") == 0) {
        item = read_port(&rest, &draft.inputs[graph->n_input]);
        APPEND(graph, input) = item;
    } else if (strcmp(first, "output") == 0) {
        item = read_port(&rest, &draft.outputs[graph->n_output]);
        APPEND(graph, output) = item;
    } else if (isupper(*first) || strchr(first, '.')) {
        APPEND(graph, node) = read_node(first, &rest);
    } else {
        item = read_tensor(first, &rest);
        APPEND(graph, initializer) = item;
    }
}

static void read_draft(const char *text)
{
    draft.used = draft.body_count = 0;
    onnx__model_proto__init(&draft.model);
    onnx__graph_proto__init(&draft.graph);
    draft.model.has_ir_version = true;
    draft.model.ir_version = 8;
    draft.model.graph = draft.current = &draft.graph;
    draft.graph.name = "draft";
    char *rest = memcpy(take(strlen(text) + 1), text, strlen(text) + 1);
    while (rest)
        read_statement(strsep(&rest, ";"));
}

const char *write_draft(const char *name, const char *text)
{
    static char path[256];
    read_draft(text);
    uint8_t *bytes = take(onnx__model_proto__get_packed_size(&draft.model));
    size_t size = onnx__model_proto__pack(&draft.model, bytes);
    keep_seed(bytes, size);
    snprintf(path, sizeof path, "%s/%s", scratch_folder(), name);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
    return path;
}

tn_status session_open(session *opened, tn_context *context, const char *text)
{
    *opened = (session){.set = tn_parameters_new(context)};
    if (!opened->set)
        return tn_fail(TN_OUT_OF_MEMORY, "no memory for a set");
    opened->graph = tn_graph_new(opened->set);
    TN_TRY(tn_onnx_load_with(opened->set, write_draft("model.onnx", text), &draft_options,
                             &opened->model));
    return tn_onnx_builder_new(opened->model, opened->graph, &opened->builder);
}

void session_close(session *opened)
{
    tn_session_free(opened->running);
    tn_plan_free(opened->plan);
    tn_onnx_builder_free(opened->builder);
    tn_graph_free(opened->graph);
    tn_onnx_free(opened->model);
    tn_parameters_free(opened->set);
}

static const operand *find_input(const char *name)
{
    const operand *input = draft.inputs;
    while (strcmp(input->name, name) != 0)
        input++;
    return input;
}

static bool has_default(const char *input)
{
    for (size_t i = 0; i < draft.graph.n_initializer; i++)
        if (strcmp(draft.graph.initializer[i]->name, input) == 0)
            return true;
    return false;
}

static tn_status check_output(const tn_port_info *port, const void *data, const operand *wanted)
{
    if (port->type != wanted->type || !tn_shape_equal(port->shape, wanted->shape))
        return tn_fail(TN_BAD_ARGUMENT, "%s is %s%s", port->name, tn_type_name(port->type),
                       tn_shape_format(port->shape).text);
    if (!tn_type_is_float(port->type) && memcmp(data, wanted->data, wanted->bytes) != 0)
        return tn_fail(TN_BAD_ARGUMENT, "%s has other integers", port->name);
    double got[MAX_ITEMS], expected[MAX_ITEMS];
    tn_convert(got, TN_F64, data, port->type, wanted->count);
    tn_convert(expected, TN_F64, wanted->data, port->type, wanted->count);
    for (size_t i = 0; i < wanted->count; i++)
        if (got[i] != expected[i] && !(fabs(got[i] - expected[i]) / (1 + fabs(got[i])) <= 1e-5))
            return tn_fail(TN_BAD_ARGUMENT, "%s[%zu] is %.8g", port->name, i, got[i]);
    return TN_OK;
}

static tn_status run_session(session *run)
{
    tn_onnx_port declared = {.size = sizeof declared};
    for (size_t i = 0; tn_onnx_input(run->model, i, &declared) == TN_OK; i++) {
        const operand *input = find_input(declared.name);
        TN_TRY(tn_onnx_bind_input(run->builder, input->name, input->shape, input->data));
    }
    for (const operand *input = draft.inputs; input < draft.inputs + draft.graph.n_input; input++)
        if (input->count && has_default(input->name))
            TN_TRY(tn_onnx_bind_input(run->builder, input->name, input->shape, input->data));
    TN_TRY(tn_onnx_build(run->builder));
    TN_TRY(tn_compile(run->graph, NULL, &run->plan));
    tn_port_info port = {.size = sizeof port};
    for (size_t i = 0; tn_plan_input(run->plan, i, &port) == TN_OK; i++) {
        const operand *input = find_input(port.name);
        TN_TRY(tn_plan_set(run->plan, port.name, input->data, input->bytes));
    }
    TN_TRY(tn_plan_run(run->plan));
    for (size_t i = 0; i < draft.graph.n_output; i++) {
        size_t at = 0;
        do
            TN_TRY(tn_plan_output(run->plan, at++, &port));
        while (strcmp(port.name, draft.outputs[i].name) != 0);
        void *data = take(port.bytes);
        TN_TRY(tn_plan_get(run->plan, port.name, data, port.bytes));
        TN_TRY(check_output(&port, data, &draft.outputs[i]));
    }
    return TN_OK;
}

tn_status check_draft(tn_session *running, const char *text)
{
    read_draft(text);
    for (const operand *input = draft.inputs; input < draft.inputs + draft.graph.n_input; input++)
        if (input->count || !has_default(input->name))
            TN_TRY(tn_session_set(running, input->name, input->type, input->shape, input->data));
    TN_TRY(tn_session_run(running));
    for (size_t i = 0; i < draft.graph.n_output; i++) {
        tn_port_info port = {.size = sizeof port};
        TN_TRY(tn_session_output(running, draft.outputs[i].name, &port));
        void *data = take(port.bytes);
        TN_TRY(tn_session_get(running, port.name, data, port.bytes));
        TN_TRY(check_output(&port, data, &draft.outputs[i]));
    }
    return TN_OK;
}

tn_status run_draft(tn_context *context, const char *text)
{
    session run;
    tn_status status = session_open(&run, context, text);
    if (status == TN_OK)
        status = run_session(&run);
    session_close(&run);
    return status;
}

size_t count_failing_drafts(tn_context *context, const char *const *texts, size_t count)
{
    size_t failures = 0;
    for (size_t i = 0; i < count; i++)
        if (run_draft(context, texts[i]) != TN_OK) {
            print_error("%s\n  in: %s\n", tn_last_error(), texts[i]);
            failures++;
        }
    return failures;
}
