/* Changes an ONNX model field by field. Changed bytes seldom get past the parser, and these reach
 * the ops: with other numbers, operands and attributes, with parts of earlier models, and inside
 * branches and loops. */
#include "onnx.pb-c.h"
#include "support/test.h"

#include <stdio.h>

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity) __attribute__((weak));

enum { MOST_PLACES = 4096, EARLIER_MODELS = 8, MODEL_BYTES = 1 << 22 };

/* One value of a field. `count` is NULL unless the field is a list. */
typedef struct place {
    const ProtobufCFieldDescriptor *field;
    void *value, **list;
    size_t *count;
} place;

/* The model being changed, and some before it. */
typedef struct model {
    place places[MOST_PLACES];
    size_t place_count, used;
    _Alignas(16) char memory[MODEL_BYTES];
} model;

static model models[EARLIER_MODELS], *current;
static unsigned dice;

static size_t roll(size_t sides)
{
    return (size_t)rand_r(&dice) % sides;
}

static void *take(void *unused, size_t bytes)
{
    (void)unused;
    if (bytes >= MODEL_BYTES - current->used)
        return NULL;
    void *memory = current->memory + current->used;
    current->used += (bytes + 15) / 16 * 16;
    return memory;
}

static void keep(void *unused, void *memory)
{
    (void)unused, (void)memory;
}

static ProtobufCAllocator allocator = {take, keep, NULL};

static size_t value_bytes(ProtobufCType type)
{
    if (type == PROTOBUF_C_TYPE_BYTES)
        return sizeof(ProtobufCBinaryData);
    bool is_narrow = type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_FLOAT ||
                     type == PROTOBUF_C_TYPE_ENUM;
    return is_narrow ? 4 : 8;
}

static void list_places(ProtobufCMessage *message);

static void add_place(place found)
{
    ProtobufCType type = found.field->type;
    bool is_pointer = type == PROTOBUF_C_TYPE_MESSAGE || type == PROTOBUF_C_TYPE_STRING;
    if ((is_pointer && !*(void **)found.value) || current->place_count == MOST_PLACES)
        return;
    current->places[current->place_count++] = found;
    if (type == PROTOBUF_C_TYPE_MESSAGE)
        list_places(*(ProtobufCMessage **)found.value);
}

static void list_places(ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        void *value = (char *)message + field->offset;
        void *quantifier = (char *)message + field->quantifier_offset;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            for (size_t item = 0; item < *(size_t *)quantifier; item++)
                add_place((place){field, *(char **)value + item * value_bytes(field->type), value,
                                  quantifier});
        } else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF
                       ? *(uint32_t *)quantifier == field->id
                       : !field->quantifier_offset || *(protobuf_c_boolean *)quantifier) {
            add_place((place){.field = field, .value = value});
        }
    }
}

static int64_t some_integer(void)
{
    int64_t near = (int64_t)roll(3) - 1;
    switch (roll(8)) {
    case 0:
        return (int64_t)((UINT64_C(1) << roll(64)) + (uint64_t)near);
    case 1:
        return (int64_t)(-(UINT64_C(1) << roll(64)) + (uint64_t)near);
    case 2:
        return (int64_t)roll(24);
    default:
        return (int64_t)roll(8) - 2;
    }
}

static float some_float(void)
{
    static const float divisors[] = {1, 1, 2, 10, 1e9F, 1e38F, 0};
    return (float)some_integer() / divisors[roll(COUNT_OF(divisors))];
}

static void change_number(void *value, size_t bytes, bool is_float)
{
    int64_t integer = some_integer();
    float real = some_float();
    memcpy(value, is_float ? (void *)&real : &integer, bytes);
}

/* Copies a value of the same field from one of the models, or any name from this one. */
static void borrow(place to)
{
    const model *from = roll(2) ? current : &models[roll(EARLIER_MODELS)];
    bool any_name = to.field->type == PROTOBUF_C_TYPE_STRING && from == current;
    for (size_t tries = from->place_count; tries > 0; tries--) {
        const place *other = &from->places[roll(from->place_count)];
        if (any_name ? other->field->type != to.field->type : other->field != to.field)
            continue;
        if (to.field->type != PROTOBUF_C_TYPE_MESSAGE || from != current)
            memmove(to.value, other->value, value_bytes(to.field->type));
        return;
    }
}

static void change_value(place at)
{
    ProtobufCType type = at.field->type;
    ProtobufCBinaryData *raw = at.value;
    if (type == PROTOBUF_C_TYPE_BYTES && raw->len >= 4 && roll(4)) {
        size_t bytes = raw->len % 8 || roll(3) == 0 ? 4 : 8;
        change_number(raw->data + roll(raw->len / bytes) * bytes, bytes, bytes == 4 && roll(2));
    } else if (type == PROTOBUF_C_TYPE_BYTES || type == PROTOBUF_C_TYPE_STRING ||
               type == PROTOBUF_C_TYPE_MESSAGE) {
        borrow(at);
    } else {
        change_number(at.value, value_bytes(type), type == PROTOBUF_C_TYPE_FLOAT);
    }
}

/* Drops an item from its list, or adds a changed copy. */
static void change_list(place at)
{
    size_t bytes = value_bytes(at.field->type), total = *at.count * bytes;
    char *longer = roll(3) ? take(NULL, total + bytes) : NULL;
    if (!longer) {
        memmove(at.value, (char *)*at.list + --*at.count * bytes, bytes);
        return;
    }
    *at.list = memcpy(longer, *at.list, total);
    ++*at.count;
    at.value = memcpy(longer + total, at.value, bytes);
    change_value(at);
}

/* Any message of that kind in a model, or NULL. */
static void *some_message(const model *from, const ProtobufCMessageDescriptor *kind)
{
    for (size_t tries = from->place_count; tries > 0; tries--) {
        const place *other = &from->places[roll(from->place_count)];
        if (other->field->descriptor == kind)
            return *(void **)other->value;
    }
    return NULL;
}

/* The edits below start with half of the model's memory free, which is many times what they need.
 */
static void *keep_copy(const void *items, size_t bytes)
{
    return memcpy(take(NULL, bytes), items, bytes);
}

#define KEEP(type, ...) ((type *)keep_copy((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})))

/* A copy of a list of pointers, with `before` empty places in front and one behind. */
static void *with_room(const void *list, size_t count, size_t before)
{
    void **longer = take(NULL, (before + count + 1) * sizeof *longer);
    if (count)
        memcpy(longer + before, list, count * sizeof *longer);
    return longer;
}

/* Ends a graph, which may be a body, with a node from any model that reads this one's tensors. The
 * seeds have mostly one op each, and so their ops meet. */
static void graft_node(Onnx__GraphProto *graph)
{
    const Onnx__NodeProto *donor =
        some_message(&models[roll(EARLIER_MODELS)], &onnx__node_proto__descriptor);
    uint8_t *packed = donor ? take(NULL, onnx__node_proto__get_packed_size(donor)) : NULL;
    Onnx__NodeProto *node =
        packed ? onnx__node_proto__unpack(&allocator, onnx__node_proto__pack(donor, packed), packed)
               : NULL;
    if (!node || !node->n_output || current->used > MODEL_BYTES / 2)
        return;
    Onnx__ValueInfoProto *output = graph->output[roll(graph->n_output)];
    for (size_t i = 0; i < node->n_input; i++) {
        const Onnx__ValueInfoProto *port =
            some_message(current, &onnx__value_info_proto__descriptor);
        const Onnx__TensorProto *stored =
            roll(2) ? some_message(current, &onnx__tensor_proto__descriptor) : NULL;
        char *name = i == 0 || !port ? output->name : stored ? stored->name : port->name;
        node->input[i] = name ? name : "";
    }
    snprintf(output->name = node->output[0] = take(NULL, 16), 16, "graft%zu", roll(1000));
    graph->node = with_room(graph->node, graph->n_node, 0);
    graph->node[graph->n_node++] = node;
}

static Onnx__ValueInfoProto *new_scalar(char *name, Onnx__TensorProto__DataType element)
{
    Onnx__ValueInfoProto *port = KEEP(Onnx__ValueInfoProto, ONNX__VALUE_INFO_PROTO__INIT);
    Onnx__TypeProto__Tensor *tensor = KEEP(Onnx__TypeProto__Tensor, ONNX__TYPE_PROTO__TENSOR__INIT);
    tensor->has_elem_type = true;
    tensor->elem_type = element;
    tensor->shape = KEEP(Onnx__TensorShapeProto, ONNX__TENSOR_SHAPE_PROTO__INIT);
    port->name = name;
    port->type = KEEP(Onnx__TypeProto, ONNX__TYPE_PROTO__INIT);
    port->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    port->type->tensor_type = tensor;
    return port;
}

static Onnx__AttributeProto *new_body(char *name, Onnx__GraphProto *body)
{
    Onnx__AttributeProto *attribute = KEEP(Onnx__AttributeProto, ONNX__ATTRIBUTE_PROTO__INIT);
    attribute->name = name;
    attribute->has_type = true;
    attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH;
    attribute->g = body;
    return attribute;
}

/* Moves a graph's nodes into an If or a Loop, which a new input of the model decides. */
static void wrap_nodes(Onnx__GraphProto *top, Onnx__GraphProto *graph, bool loops)
{
    Onnx__GraphProto *body = KEEP(Onnx__GraphProto, ONNX__GRAPH_PROTO__INIT);
    Onnx__NodeProto *owner = KEEP(Onnx__NodeProto, ONNX__NODE_PROTO__INIT);
    Onnx__ValueInfoProto *goes_on = new_scalar("goes on", ONNX__TENSOR_PROTO__DATA_TYPE__BOOL);
    char *decider = take(NULL, 16);
    snprintf(decider, 16, "decider%zu", roll(1000));
    body->node = graph->node;
    body->n_node = graph->n_node;
    body->output = with_room(graph->output, graph->n_output, loops);
    body->n_output = graph->n_output + loops;
    if (loops) {
        body->input = KEEP(Onnx__ValueInfoProto *,
                           new_scalar("turn", ONNX__TENSOR_PROTO__DATA_TYPE__INT64), goes_on);
        body->n_input = 2;
        body->output[0] = goes_on;
    }
    owner->op_type = loops ? "Loop" : "If";
    owner->input = KEEP(char *, decider, "");
    owner->n_input = loops ? 2 : 1;
    owner->output = take(NULL, graph->n_output * sizeof(char *));
    for (; owner->n_output < graph->n_output; owner->n_output++) {
        char *name = graph->output[owner->n_output]->name;
        owner->output[owner->n_output] = name ? name : "";
    }
    owner->attribute = KEEP(Onnx__AttributeProto *, new_body(loops ? "body" : "then_branch", body),
                            new_body("else_branch", body));
    owner->n_attribute = loops ? 1 : 2;
    graph->node = KEEP(Onnx__NodeProto *, owner);
    graph->n_node = 1;
    top->input = with_room(top->input, top->n_input, 0);
    top->input[top->n_input++] = new_scalar(decider, loops ? ONNX__TENSOR_PROTO__DATA_TYPE__INT64
                                                           : ONNX__TENSOR_PROTO__DATA_TYPE__BOOL);
}

static void change_model(Onnx__ModelProto *proto)
{
    Onnx__GraphProto *graph =
        roll(6) ? NULL : some_message(current, &onnx__graph_proto__descriptor);
    place at = current->places[roll(current->place_count)];
    if (!graph || !graph->n_output || !proto->graph || current->used > MODEL_BYTES / 2)
        (at.count && roll(3) == 0 ? change_list : change_value)(at);
    else if (roll(3))
        graft_node(graph);
    else
        wrap_nodes(proto->graph, graph, roll(2));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    dice = seed;
    current = &models[roll(64) ? 0 : roll(EARLIER_MODELS)];
    current->used = current->place_count = 0;
    Onnx__ModelProto *proto = onnx__model_proto__unpack(&allocator, size, data);
    if (proto)
        list_places(&proto->base);
    if (!current->place_count || roll(8) == 0)
        return LLVMFuzzerMutate(data, size, capacity);
    change_model(proto);
    bool fits = onnx__model_proto__get_packed_size(proto) <= capacity;
    size = fits ? onnx__model_proto__pack(proto, data) : size;
    /* It may now point into other models, so nothing may be borrowed from it. */
    current->place_count = 0;
    if (current != models && (proto = onnx__model_proto__unpack(&allocator, size, data)))
        list_places(&proto->base);
    return size;
}
