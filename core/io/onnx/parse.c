/* Reading a file into a protobuf message. protobuf-c recurses and allocates without bound, and
 * gives no reason when it fails, so the wire format is walked once beforehand. */
#include "../file.h"
#include "model.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_FILE_BYTES = INT32_MAX, /* protobuf's own limit */
    MAX_DEPTH = 64,
    MAX_FIELDS = 1 << 23, /* a packed array counts as one */
};

typedef struct wire {
    const uint8_t *next, *end;
} wire;

static bool read_varint(wire *from, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && from->next < from->end; shift += 7) {
        uint8_t byte = *from->next++;
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128)
            return true;
    }
    return false;
}

/* Steps over one field. `content` is empty for a varint. */
static bool read_field(wire *from, unsigned *number, wire *content)
{
    uint64_t key, bytes;
    if (!read_varint(from, &key))
        return false;
    switch (key & 7) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        if (!read_varint(from, &bytes))
            return false;
        bytes = 0;
        break;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        if (!read_varint(from, &bytes))
            return false;
        break;
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        bytes = 4;
        break;
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        bytes = 8;
        break;
    default:
        return false;
    }
    if (bytes > (uint64_t)(from->end - from->next))
        return false;
    *number = (unsigned)(key >> 3);
    *content = (wire){from->next, from->next + bytes};
    from->next += bytes;
    return true;
}

static tn_status check_message(wire from, const ProtobufCMessageDescriptor *message, int depth,
                               size_t *field_count)
{
    EXPECT(depth <= MAX_DEPTH, "its messages nest more than %d deep", MAX_DEPTH);
    uint64_t seen = 0;
    while (from.next < from.end) {
        unsigned number;
        wire content;
        EXPECT(read_field(&from, &number, &content), "it is truncated, or not an ONNX model");
        EXPECT(++*field_count <= MAX_FIELDS, "it has more than %d fields", MAX_FIELDS);
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(message, number);
        if (!field || field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        /* Merging the repeats of a single field would take quadratic time. */
        uint64_t bit = UINT64_C(1) << number % 64;
        EXPECT(field->label == PROTOBUF_C_LABEL_REPEATED || !(seen & bit),
               "a field that may occur once is repeated");
        seen |= bit;
        TN_TRY(check_message(content, field->descriptor, depth + 1, field_count));
    }
    return TN_OK;
}

static tn_status unpack(const uint8_t *bytes, size_t size, Onnx__ModelProto **proto)
{
    size_t field_count = 0;
    TN_TRY(check_message((wire){bytes, bytes + size}, &onnx__model_proto__descriptor, 0,
                         &field_count));
    *proto = onnx__model_proto__unpack(NULL, size, bytes);
    EXPECT(*proto, "it is damaged, or not an ONNX model");
    EXPECT((*proto)->graph, "it has no graph: it is truncated, or not an ONNX model");
    return TN_OK;
}

static tn_status parse_file(const input_file *file, Onnx__ModelProto **proto)
{
    TN_TRY(file_refuse_lookalike(file, "an ONNX model"));
    EXPECT(file->size <= MAX_FILE_BYTES,
           "it is over 2 GiB; a larger model keeps its weights in external files");
    uint8_t *bytes = malloc(file->size);
    TRY_ALLOC(bytes);
    tn_status status = file_read(file, 0, bytes, file->size);
    if (status == TN_OK)
        status = unpack(bytes, file->size, proto);
    free(bytes);
    return status;
}

tn_status onnx_parse(const char *path, Onnx__ModelProto **proto)
{
    input_file file;
    TN_TRY(file_open(path, &file));
    tn_status status = parse_file(&file, proto);
    close(file.descriptor);
    return status;
}
