/* Tensors whose data is still in a file: checking that it is there, and reading it whole or in
 * chunks. */
#include "onnx/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MARK_SPACING = 4096 }; /* elements */

tn_status onnx_check_length(const onnx_tensor *tensor, uint64_t bytes)
{
    FILE_REQUIRE(bytes == onnx_tensor_bytes(tensor),
                 "it has %" PRIu64 " bytes of data, but %s%s needs %zu", bytes,
                 tn_type_name(tensor->type), tn_shape_format(tensor->shape).text,
                 onnx_tensor_bytes(tensor));
    return TN_OK;
}

/* Varints differ in length, so a chunk can be found only from a mark before it. */
static tn_status mark_varints(const input_file *file, const onnx_tensor *tensor, onnx_place *place)
{
    onnx_reader reader = {.file = file, .position = place->offset};
    uint64_t count = 0, value;
    TRY_ALLOC(place->marks =
                  calloc((place->end - place->offset) / MARK_SPACING + 1, sizeof *place->marks));
    for (; reader.position < place->end; count++) {
        if (count % MARK_SPACING == 0)
            place->marks[count / MARK_SPACING] = reader.position;
        TN_TRY(onnx_read_varint(&reader, place->end, &value));
    }
    return onnx_check_length(tensor, count * tn_type_size(tensor->type));
}

tn_status onnx_find_place(const Onnx__TensorProto *proto, const onnx_origin *from,
                          const onnx_tensor *tensor, onnx_place *place)
{
    if (proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
        return onnx_find_external(proto, from, tensor, place);
    const Onnx__TensorProto__Segment *data = proto->segment;
    if (!data || data->end <= data->begin)
        return TN_OK;
    *place = (onnx_place){true, .offset = (uint64_t)data->begin, .end = (uint64_t)data->end};
    if (!proto->has_raw_data && tensor->type != TN_F32 && tensor->type != TN_F64)
        return mark_varints(&from->file, tensor, place);
    return onnx_check_length(tensor, place->end - place->offset);
}

tn_status onnx_open(const onnx_origin *from, const onnx_place *place, const onnx_tensor *tensor,
                    onnx_open_place *opened)
{
    *opened = (onnx_open_place){place, tensor, from->file};
    return place->location ? onnx_open_external(from, place->location, &opened->file) : TN_OK;
}

void onnx_close(const onnx_open_place *opened)
{
    if (opened->place->location)
        close(opened->file.descriptor);
}

/* A varint holds an element in its low bytes, and a 16-bit float by its bits. */
static tn_status read_stored(const onnx_open_place *from, uint64_t first, size_t count, size_t size,
                             char *data)
{
    const onnx_place *place = from->place;
    if (!place->marks)
        return file_read(&from->file, place->offset + first * size, data, count * size);
    onnx_reader reader = {.file = &from->file, .position = place->marks[first / MARK_SPACING]};
    for (uint64_t at = first - first % MARK_SPACING, value; at < first + count; at++) {
        TN_TRY(onnx_read_varint(&reader, place->end, &value));
        if (at >= first)
            memcpy(data + (at - first) * size, &value, size);
    }
    return TN_OK;
}

static tn_status read_codes(const onnx_open_place *from, uint64_t first, size_t count, void *data)
{
    const onnx_place *place = from->place;
    uint64_t start = first * (uint64_t)place->spacing;
    size_t bytes = (start % 8 + count * (size_t)place->spacing + 7) / 8;
    uint8_t *codes = malloc(bytes + 1);
    TRY_ALLOC(codes);
    tn_status status = read_stored(from, start / 8, bytes, 1, (char *)codes);
    if (status == TN_OK)
        onnx_widen_codes(place->narrow, codes, start % 8, place->spacing, data, count);
    free(codes);
    return status;
}

tn_status onnx_read_elements(const onnx_open_place *from, int64_t first, int64_t count, void *data)
{
    size_t size = tn_type_size(from->tensor->type);
    if (!from->place->is_in_file) {
        memcpy(data, (char *)from->tensor->data + (size_t)first * size, (size_t)count * size);
        return TN_OK;
    }
    return from->place->narrow ? read_codes(from, (uint64_t)first, (size_t)count, data)
                               : read_stored(from, (uint64_t)first, (size_t)count, size, data);
}

static tn_status read_chunk(void *user, uint64_t offset, void *data, size_t bytes)
{
    const onnx_open_place *from = user;
    size_t size = tn_type_size(from->tensor->type);
    return onnx_read_elements(from, (int64_t)(offset / size), (int64_t)(bytes / size), data);
}

/* Reads into the set's tensor of that name, or without a set into the tensor's own memory. */
static tn_status read_place(const onnx_origin *from, onnx_place *place, const onnx_tensor *tensor,
                            tn_parameters *set, const char *name)
{
    onnx_open_place opened;
    TN_TRY(onnx_open(from, place, tensor, &opened));
    tn_status status = set ? tn_parameters_write_chunks(set, name, read_chunk, &opened)
                           : read_chunk(&opened, 0, tensor->data, onnx_tensor_bytes(tensor));
    onnx_close(&opened);
    free(place->marks);
    *place = (onnx_place){0};
    return status;
}

tn_status onnx_fetch(const onnx_origin *from, onnx_place *place, onnx_tensor *tensor)
{
    if (!place->is_in_file)
        return TN_OK;
    TN_TRY(onnx_allocate(tensor));
    return read_place(from, place, tensor, NULL, NULL);
}

tn_status onnx_add_weight(tn_parameters *set, const onnx_origin *from, onnx_value *weight)
{
    const onnx_tensor *stored = &weight->stored;
    if (weight->layout.is_changed)
        return weight->layout.owner ? TN_OK : onnx_add_laid_out(set, from, weight);
    TN_TRY(tn_parameters_add(set, weight->parameter, weight->role, stored->type, stored->shape,
                             stored->data));
    return weight->place.is_in_file
               ? read_place(from, &weight->place, stored, set, weight->parameter)
               : TN_OK;
}
