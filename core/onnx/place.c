/* Tensors whose data is still in a file: checking that it is there, and reading it whole or in
 * pieces. */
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

/* Varints differ in length, so a piece can be found only from a mark before it. */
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

typedef struct open_place {
    const onnx_place *place;
    input_file file;
    size_t element_size;
} open_place;

/* A varint holds an element in its low bytes, and a 16-bit float by its bits. */
static tn_status read_varints(const open_place *from, uint64_t first, char *data, size_t count)
{
    onnx_reader reader = {.file = &from->file,
                          .position = from->place->marks[first / MARK_SPACING]};
    for (uint64_t at = first - first % MARK_SPACING, value; at < first + count; at++) {
        TN_TRY(onnx_read_varint(&reader, from->place->end, &value));
        if (at >= first)
            memcpy(data + (at - first) * from->element_size, &value, from->element_size);
    }
    return TN_OK;
}

static tn_status read_piece(void *user, uint64_t offset, void *data, size_t bytes)
{
    const open_place *from = user;
    if (from->place->marks)
        return read_varints(from, offset / from->element_size, data, bytes / from->element_size);
    return file_read(&from->file, from->place->offset + offset, data, bytes);
}

/* Reads into the set's tensor of that name, or without a set into the tensor's own memory. */
static tn_status read_place(const onnx_origin *from, onnx_place *place, const onnx_tensor *tensor,
                            tn_parameters *set, const char *name)
{
    open_place opened = {place, from->file, tn_type_size(tensor->type)};
    if (place->location)
        TN_TRY(onnx_open_external(from, place->location, &opened.file));
    tn_status status = set ? tn_parameters_write_pieces(set, name, read_piece, &opened)
                           : read_piece(&opened, 0, tensor->data, onnx_tensor_bytes(tensor));
    if (place->location)
        close(opened.file.descriptor);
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
    TN_TRY(tn_parameters_add(set, weight->parameter, weight->role, stored->type, stored->shape,
                             stored->data));
    return weight->place.is_in_file
               ? read_place(from, &weight->place, stored, set, weight->parameter)
               : TN_OK;
}
