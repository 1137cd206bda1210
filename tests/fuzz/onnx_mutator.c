/* Changes an ONNX model field by field. Changed bytes seldom get past the parser, and these reach
 * the ops: with other numbers, operands and attributes, and with parts of earlier models. */
#include "onnx.pb-c.h"
#include "support/test.h"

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
    place at = current->places[roll(current->place_count)];
    (at.count && roll(3) == 0 ? change_list : change_value)(at);
    bool fits = onnx__model_proto__get_packed_size(proto) <= capacity;
    size = fits ? onnx__model_proto__pack(proto, data) : size;
    /* It may now point into other models, so nothing may be borrowed from it. */
    current->place_count = 0;
    if (current != models && (proto = onnx__model_proto__unpack(&allocator, size, data)))
        list_places(&proto->base);
    return size;
}
