/* Reading a file into a protobuf message. protobuf-c recurses and allocates without bound, gives no
 * reason when it fails, and would hold every weight twice. So the wire format is checked while it
 * is copied into an outline, which has in place of each tensor's data a `segment` that says
 * where in the file those bytes lie. protobuf-c gets the outline. */
#include "onnx/model.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_FILE_BYTES = INT32_MAX, /* protobuf's own limit */
    MAX_DEPTH = 64,
    MAX_FIELDS = 1 << 21, /* a packed array counts as one */
    LENGTH_BYTES = 5,     /* a varint may be padded, so a length can be filled in later */
    LONG_LIST_BYTES = 4096,
};

enum { /* the numbers of a tensor's fields */
       TENSOR_DATA_TYPE = 2,
       TENSOR_SEGMENT = 3,
       TENSOR_FLOAT_DATA = 4,
       TENSOR_INT32_DATA = 5,
       TENSOR_INT64_DATA = 7,
       TENSOR_RAW_DATA = 9,
       TENSOR_DOUBLE_DATA = 10,
       TENSOR_UINT64_DATA = 11,
};

#define TRUNCATED "it is truncated, or not an ONNX model"

typedef struct outline {
    onnx_reader in;
    uint8_t *bytes;
    size_t size, capacity, field_count;
} outline;

/* A field's content is what follows its key and any length, up to the position. */
typedef struct field {
    uint64_t key, start, content, varint;
} field;

static tn_status read_byte(onnx_reader *self, uint8_t *byte)
{
    if (self->position < self->window_start || self->position >= self->window_end) {
        uint64_t left = self->file->size - self->position;
        size_t bytes = left < sizeof self->window ? left : sizeof self->window;
        TN_TRY(file_read(self->file, self->position, self->window, bytes));
        self->window_start = self->position;
        self->window_end = self->position + bytes;
    }
    *byte = self->window[self->position++ - self->window_start];
    return TN_OK;
}

tn_status onnx_read_varint(onnx_reader *self, uint64_t end, uint64_t *value)
{
    uint8_t byte = 128;
    *value = 0;
    for (int shift = 0; byte >= 128; shift += 7) {
        FILE_REQUIRE(shift < 64 && self->position < end, TRUNCATED);
        TN_TRY(read_byte(self, &byte));
        *value |= (uint64_t)(byte & 127) << shift;
    }
    return TN_OK;
}

static tn_status skip_field(onnx_reader *self, uint64_t end, field *skipped)
{
    uint64_t bytes = 0;
    skipped->start = self->position;
    TN_TRY(onnx_read_varint(self, end, &skipped->key));
    uint64_t type = skipped->key & 7;
    if (type == PROTOBUF_C_WIRE_TYPE_VARINT)
        TN_TRY(onnx_read_varint(self, end, &skipped->varint));
    else if (type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        TN_TRY(onnx_read_varint(self, end, &bytes));
    else if (type == PROTOBUF_C_WIRE_TYPE_32BIT || type == PROTOBUF_C_WIRE_TYPE_64BIT)
        bytes = type == PROTOBUF_C_WIRE_TYPE_32BIT ? 4 : 8;
    else
        return FAIL(TN_BAD_FILE, "it is damaged, or not an ONNX model");
    FILE_REQUIRE(bytes <= end - self->position, TRUNCATED);
    skipped->content = self->position;
    self->position += bytes;
    return TN_OK;
}

/* The new bytes are valid until the next call. */
static tn_status extend(outline *self, size_t count, uint8_t **added)
{
    if (!self->bytes || self->size + count > self->capacity) {
        size_t capacity = 2 * (self->size + count);
        uint8_t *larger = realloc(self->bytes, capacity);
        TRY_ALLOC(larger);
        self->bytes = larger;
        self->capacity = capacity;
    }
    *added = self->bytes + self->size;
    self->size += count;
    return TN_OK;
}

static tn_status copy_field(outline *self, field from)
{
    uint8_t *copy;
    size_t bytes = self->in.position - from.start;
    TN_TRY(extend(self, bytes, &copy));
    if (from.start < self->in.window_start || self->in.position > self->in.window_end)
        return file_read(self->in.file, from.start, copy, bytes);
    memcpy(copy, self->in.window + (from.start - self->in.window_start), bytes);
    return TN_OK;
}

static void put_padded(uint8_t *at, uint64_t value)
{
    for (int i = 0; i < LENGTH_BYTES; i++)
        at[i] = (uint8_t)(value >> 7 * i & 127) | (i < LENGTH_BYTES - 1 ? 128 : 0);
}

static tn_status add_segment(outline *self, field data)
{
    Onnx__TensorProto__Segment segment = ONNX__TENSOR_PROTO__SEGMENT__INIT;
    segment.has_begin = segment.has_end = true;
    segment.begin = (int64_t)data.content;
    segment.end = (int64_t)self->in.position;
    size_t bytes = protobuf_c_message_get_packed_size(&segment.base);
    uint8_t *added;
    TN_TRY(extend(self, 2 + bytes, &added));
    added[0] = TENSOR_SEGMENT << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
    added[1] = (uint8_t)bytes;
    protobuf_c_message_pack(&segment.base, added + 2);
    if (data.key >> 3 == TENSOR_RAW_DATA) { /* which is left empty, for has_raw_data */
        TN_TRY(extend(self, 2, &added));
        memcpy(added, (uint8_t[]){TENSOR_RAW_DATA << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, 0},
               2);
    }
    return TN_OK;
}

static uint64_t list_of_type(uint64_t type)
{
    switch (type) {
    case ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT:
        return TENSOR_FLOAT_DATA;
    case ONNX__TENSOR_PROTO__DATA_TYPE__DOUBLE:
        return TENSOR_DOUBLE_DATA;
    case ONNX__TENSOR_PROTO__DATA_TYPE__INT64:
        return TENSOR_INT64_DATA;
    case ONNX__TENSOR_PROTO__DATA_TYPE__UINT32:
    case ONNX__TENSOR_PROTO__DATA_TYPE__UINT64:
        return TENSOR_UINT64_DATA;
    default:
        return TENSOR_INT32_DATA;
    }
}

/* Looks ahead through a tensor for the number of the field that stays in the file: the list of its
 * type if that is long, packed, in one part and all its data, and otherwise raw_data. */
static tn_status find_data_field(onnx_reader *in, uint64_t end, uint64_t *number)
{
    uint64_t start = in->position, type = 0, long_list = 0;
    unsigned counts[TENSOR_UINT64_DATA + 1] = {0};
    for (size_t fields = 0; in->position < end && fields <= MAX_FIELDS; fields++) {
        field next = {0};
        TN_TRY(skip_field(in, end, &next));
        if (next.key >> 3 >= COUNT_OF(counts))
            continue;
        counts[next.key >> 3]++;
        type = next.key >> 3 == TENSOR_DATA_TYPE ? next.varint : type;
        long_list = in->position - next.content >= LONG_LIST_BYTES ? next.key >> 3 : long_list;
    }
    bool stays =
        long_list == list_of_type(type) && counts[long_list] == 1 && !counts[TENSOR_RAW_DATA];
    *number = stays ? long_list : TENSOR_RAW_DATA;
    in->position = start;
    return TN_OK;
}

static tn_status copy_message(outline *self, uint64_t end, const ProtobufCMessageDescriptor *kind,
                              int depth);

static tn_status copy_inner_message(outline *self, field from,
                                    const ProtobufCMessageDescriptor *kind, int depth)
{
    uint8_t *head;
    TN_TRY(extend(self, 2 * (size_t)LENGTH_BYTES, &head));
    put_padded(head, from.key);
    size_t start = self->size;
    uint64_t end = self->in.position;
    self->in.position = from.content;
    TN_TRY(copy_message(self, end, kind, depth + 1));
    put_padded(self->bytes + start - LENGTH_BYTES, self->size - start);
    return TN_OK;
}

static tn_status copy_message(outline *self, uint64_t end, const ProtobufCMessageDescriptor *kind,
                              int depth)
{
    FILE_REQUIRE(depth <= MAX_DEPTH, "its messages nest more than %d deep", MAX_DEPTH);
    uint64_t seen = 0, data_field = 0;
    bool in_tensor = kind == &onnx__tensor_proto__descriptor;
    if (in_tensor)
        TN_TRY(find_data_field(&self->in, end, &data_field));
    while (self->in.position < end) {
        field next;
        TN_TRY(skip_field(&self->in, end, &next));
        FILE_REQUIRE(++self->field_count <= MAX_FIELDS, "it has more than %d fields", MAX_FIELDS);
        const ProtobufCFieldDescriptor *known =
            next.key >> 32 ? NULL
                           : protobuf_c_message_descriptor_get_field(kind, (unsigned)next.key >> 3);
        if (!known)
            continue; /* from a newer schema */
        bool is_data = known->id == data_field;
        if (known->type != PROTOBUF_C_TYPE_MESSAGE && !is_data) {
            TN_TRY(copy_field(self, next));
            continue;
        }
        FAIL_UNLESS(!in_tensor || known->id != TENSOR_SEGMENT, TN_UNSUPPORTED,
                    "not supported: tensors in segments");
        /* Merging the repeats of a single field would take quadratic time. */
        uint64_t bit = UINT64_C(1) << known->id % 64;
        FILE_REQUIRE(known->label == PROTOBUF_C_LABEL_REPEATED || !(seen & bit),
                     "a field that may occur once is repeated");
        seen |= bit;
        TN_TRY(is_data ? add_segment(self, next)
                       : copy_inner_message(self, next, known->descriptor, depth));
    }
    return TN_OK;
}

static tn_status unpack(outline *self, Onnx__ModelProto **proto)
{
    TN_TRY(copy_message(self, self->in.file->size, &onnx__model_proto__descriptor, 0));
    TRY_LIBRARY(*proto = onnx__model_proto__unpack(NULL, self->size, self->bytes), TN_BAD_FILE,
                "it is damaged, or not an ONNX model");
    FILE_REQUIRE((*proto)->graph, "it has no graph: " TRUNCATED);
    return TN_OK;
}

tn_status onnx_parse(const input_file *file, Onnx__ModelProto **proto)
{
    TN_TRY(file_refuse_lookalike(file, "an ONNX model"));
    FILE_REQUIRE(file->size <= MAX_FILE_BYTES,
                 "it is over 2 GiB; a larger model keeps its weights in external files");
    outline self = {.in.file = file};
    tn_status status = unpack(&self, proto);
    free(self.bytes);
    return status;
}
