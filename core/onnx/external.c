/* Finding the tensors that a model keeps in files beside it. */
#include "onnx/model.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SHARED_MIB = 256 };

typedef struct file_id {
    uint64_t device, inode;
} file_id;

static int compare_files(const void *first, const void *second)
{
    return memcmp(first, second, sizeof(file_id));
}

static const char *external_entry(const Onnx__TensorProto *proto, const char *key)
{
    for (size_t i = 0; i < proto->n_external_data; i++)
        if (!strcmp(onnx_text(proto->external_data[i]->key), key))
            return onnx_text(proto->external_data[i]->value);
    return NULL;
}

/* Leaves `number` alone if the key is absent. */
static tn_status external_number(const Onnx__TensorProto *proto, const char *key, uint64_t *number)
{
    const char *text = external_entry(proto, key);
    if (!text)
        return TN_OK;
    char *end;
    long long value = strtoll(text, &end, 10);
    FILE_REQUIRE(end != text && !*end && value >= 0, "its external %s is '%.200s'", key, text);
    *number = (uint64_t)value;
    return TN_OK;
}

/* Tensors may share their bytes, but each gets a copy, so one range must not serve for very many.
 */
static tn_status count_read(onnx_external *seen, const input_file *file, uint64_t bytes)
{
    const file_id id = {file->device, file->inode};
    if (!tfind(&id, &seen->files, compare_files)) {
        file_id *kept = malloc(sizeof id);
        if (!kept || !tsearch(memcpy(kept, &id, sizeof id), &seen->files, compare_files)) {
            free(kept);
            return out_of_memory();
        }
        seen->file_bytes += file->size;
    }
    seen->read_bytes += bytes;
    FILE_REQUIRE(
        bytes > file->size || seen->read_bytes <= 2 * seen->file_bytes + (SHARED_MIB << 20),
        "the tensors so far take over %d MiB more than twice the size of their files", SHARED_MIB);
    return TN_OK;
}

const char *onnx_external_location(const Onnx__TensorProto *proto)
{
    bool is_external = proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    return is_external ? external_entry(proto, "location") : NULL;
}

static tn_status in_external(const char *location, tn_status status)
{
    return status ? FAIL(status, "external file '%.200s': %s", location, tn_last_error()) : TN_OK;
}

tn_status onnx_open_external(const onnx_origin *from, const char *location, input_file *file)
{
    return in_external(location, file_open_beside(from->path, location, "the model", file));
}

static tn_status check_range(const onnx_origin *from, const input_file *file,
                             const onnx_place *place)
{
    TN_TRY(file_refuse_placeholder(file, "the weights"));
    TN_TRY(count_read(from->external, file, place->end - place->offset));
    FILE_REQUIRE(place->end <= file->size,
                 "it is truncated: it has %" PRIu64 " bytes and needs %" PRIu64, file->size,
                 place->end);
    return TN_OK;
}

tn_status onnx_find_external(const Onnx__TensorProto *proto, const onnx_origin *from,
                             const onnx_tensor *tensor, onnx_place *place)
{
    const char *location = onnx_external_location(proto);
    FILE_REQUIRE(location && *location, "its data is external, but it names no file");
    uint64_t offset = 0, length = onnx_tensor_bytes(tensor);
    TN_TRY(external_number(proto, "offset", &offset));
    TN_TRY(external_number(proto, "length", &length));
    TN_TRY(onnx_check_length(tensor, length));
    *place = (onnx_place){true, location, offset, offset + length, .marks = NULL};
    input_file file;
    TN_TRY(onnx_open_external(from, location, &file));
    tn_status status = check_range(from, &file, place);
    close(file.descriptor);
    return in_external(location, status);
}
