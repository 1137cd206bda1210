/* Writing a model's files. Weights pass from the set to the file in pieces, so the fields that hold
 * them are framed by hand. */
#include "formats/file.h"
#include "onnx/export/export.h"
#include "onnx/export/message.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MODEL_GRAPH = 7, /* field numbers */
    GRAPH_INITIALIZER = 5,
    TENSOR_RAW_DATA = 9,
    LARGEST_MODEL = 2000000000, /* bytes; protobuf takes little more */
    SMALLEST_EXTERNAL = 1024, /* bytes; shape inference needs lists of sizes in the model itself */
    PAGE_BYTES = 4096,        /* an external tensor starts at a page, so that it can be mapped */
};

typedef struct writer {
    arena *pool;
    tn_parameters *set;
    model_messages messages;
    bool has_data_file;
} writer;

static bool is_external(const writer *self, const initializer *stored)
{
    return self->has_data_file && stored->bytes >= SMALLEST_EXTERNAL;
}

static tn_status write_data(const writer *self, const initializer *stored, FILE *stream)
{
    if (stored->tensor->parameter)
        return tn_parameters_read_chunks(self->set, stored->tensor->parameter, file_write_chunk,
                                         stream);
    return file_write_chunk(stream, 0, stored->tensor->data, stored->bytes);
}

/* Gives the size of a whole field, and writes what goes before its content unless `stream` is NULL.
 */
static uint64_t put_frame(FILE *stream, unsigned number, uint64_t content)
{
    uint8_t head[16] = {number << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED};
    size_t length = 1;
    for (uint64_t rest = content; length == 1 || rest; rest >>= 7)
        head[length++] = (rest & 127) | (rest > 127 ? 128 : 0);
    if (stream)
        fwrite(head, 1, length, stream);
    return length + content;
}

typedef struct stream_buffer {
    ProtobufCBuffer base;
    FILE *stream;
} stream_buffer;

static void append(ProtobufCBuffer *buffer, size_t bytes, const uint8_t *data)
{
    if (bytes)
        fwrite(data, 1, bytes, ((stream_buffer *)buffer)->stream);
}

static void put_message(FILE *stream, const ProtobufCMessage *message)
{
    stream_buffer buffer = {{append}, stream};
    protobuf_c_message_pack_to_buffer(message, &buffer.base);
}

static uint64_t tensor_size(const writer *self, const initializer *stored)
{
    return protobuf_c_message_get_packed_size(&stored->proto.base) +
           (is_external(self, stored) ? 0 : put_frame(NULL, TENSOR_RAW_DATA, stored->bytes));
}

static uint64_t graph_size(const writer *self)
{
    uint64_t size = protobuf_c_message_get_packed_size(&self->messages.graph.base);
    for (size_t i = 0; i < self->messages.initializers.count; i++)
        size += put_frame(NULL, GRAPH_INITIALIZER,
                          tensor_size(self, self->messages.initializers.items[i]));
    return size;
}

static tn_status write_model(FILE *stream, const void *content)
{
    const writer *self = content;
    put_message(stream, &self->messages.model.base);
    put_frame(stream, MODEL_GRAPH, graph_size(self));
    put_message(stream, &self->messages.graph.base);
    for (size_t i = 0; i < self->messages.initializers.count; i++) {
        const initializer *stored = self->messages.initializers.items[i];
        put_frame(stream, GRAPH_INITIALIZER, tensor_size(self, stored));
        put_message(stream, &stored->proto.base);
        if (is_external(self, stored))
            continue;
        put_frame(stream, TENSOR_RAW_DATA, stored->bytes);
        TN_TRY(write_data(self, stored, stream));
    }
    return TN_OK;
}

static uint64_t padding_after(const initializer *stored)
{
    return -stored->bytes % PAGE_BYTES;
}

static tn_status write_data_file(FILE *stream, const void *content)
{
    static const char zeros[PAGE_BYTES];
    const writer *self = content;
    for (size_t i = 0; i < self->messages.initializers.count; i++) {
        const initializer *stored = self->messages.initializers.items[i];
        if (!is_external(self, stored))
            continue;
        TN_TRY(write_data(self, stored, stream));
        fwrite(zeros, 1, padding_after(stored), stream);
    }
    return TN_OK;
}

/* `text` is NULL when memory has run out. */
static tn_status add_entry(const writer *self, Onnx__TensorProto *tensor, char *key,
                           const char *text)
{
    Onnx__StringStringEntryProto entry = ONNX__STRING_STRING_ENTRY_PROTO__INIT;
    entry.key = key;
    entry.value = (char *)text;
    TRY_ALLOC(text && (tensor->external_data[tensor->n_external_data++] =
                           arena_copy(self->pool, &entry, sizeof entry)));
    return TN_OK;
}

static tn_status write_model_for(writer *self, const char *path, const char *data_path)
{
    const char *slash = strrchr(data_path, '/');
    uint64_t offset = 0;
    for (size_t i = 0; i < self->messages.initializers.count; i++) {
        initializer *stored = self->messages.initializers.items[i];
        Onnx__TensorProto *tensor = &stored->proto;
        if (!is_external(self, stored))
            continue;
        tensor->has_data_location = true;
        tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
        tensor->n_external_data = 0;
        TRY_ALLOC(tensor->external_data = ARENA_NEW(self->pool, Onnx__StringStringEntryProto *, 3));
        TN_TRY(add_entry(self, tensor, "location", slash ? slash + 1 : data_path));
        TN_TRY(add_entry(self, tensor, "offset", arena_format(self->pool, "%" PRIu64, offset)));
        TN_TRY(
            add_entry(self, tensor, "length", arena_format(self->pool, "%" PRIu64, stored->bytes)));
        offset += stored->bytes + padding_after(stored);
    }
    return file_replace(path, write_model, self);
}

/* Two files cannot be replaced at once, and an old model must never meet new data. So the data goes
 * under a free name, and the model that names it takes the old one's place. Only then does the data
 * take its usual name, through a second link; where that fails, the model is whole as it is. */
static tn_status write_both_files(writer *self, const char *path)
{
    struct stat about;
    const char *usual = arena_format(self->pool, "%s.data", path), *data_path = usual;
    for (unsigned number = 1; data_path && !lstat(data_path, &about); number++)
        data_path = arena_format(self->pool, "%s.%u", usual, number);
    TRY_ALLOC(data_path);
    TN_TRY(file_replace(data_path, write_data_file, self));
    tn_status status = write_model_for(self, path, data_path);
    if (status != TN_OK || (data_path != usual && !unlink(usual) && !link(data_path, usual) &&
                            write_model_for(self, path, usual) == TN_OK))
        unlink(data_path);
    return status;
}

tn_status write_sheet(sheet *self, tn_parameters *set, const char *path, bool wants_data_file)
{
    writer out = {.pool = &self->pool, .set = set};
    TN_TRY(make_messages(self, &out.messages));
    const uint64_t with_data = graph_size(&out);
    out.has_data_file = wants_data_file || with_data > LARGEST_MODEL;
    /* Small tensors stay in the model, and may be all that there is. */
    out.has_data_file &= graph_size(&out) < with_data;
    return out.has_data_file ? write_both_files(&out, path) : file_replace(path, write_model, &out);
}
