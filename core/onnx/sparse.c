/* Sparse initializers and constants, which become dense when they are loaded. */
#include "onnx/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A few bytes could otherwise ask for any amount of memory. */
enum { FREE_BYTES = 256 << 20, BYTES_FOR_EACH_STORED = 1000 };

/* An index is one position, or a coordinate on each axis. */
static tn_status place_values(const onnx_tensor *values, const onnx_tensor *indices,
                              onnx_tensor *dense)
{
    int64_t count = tn_shape_elements(values->shape);
    tn_shape bounds = TN_SHAPE(tn_shape_elements(dense->shape));
    if (indices->shape.rank == 2)
        bounds = dense->shape;
    FILE_REQUIRE(!tn_type_is_float(indices->type) &&
                     tn_shape_elements(indices->shape) == count * bounds.rank,
                 "its indices %s%s do not fit its %" PRId64 " values", tn_type_name(indices->type),
                 tn_shape_format(indices->shape).text, count);
    size_t size = tn_type_size(dense->type);
    const char *next = indices->data;
    for (int64_t i = 0; i < count; i++) {
        int64_t position = 0, index;
        for (int64_t axis = 0; axis < bounds.rank; axis++, next += tn_type_size(indices->type)) {
            tn_convert(&index, TN_I64, next, indices->type, 1);
            FILE_REQUIRE(index >= 0 && index < bounds.sizes[axis],
                         "its index %" PRId64 " is outside %s", index,
                         tn_shape_format(bounds).text);
            position = position * bounds.sizes[axis] + index;
        }
        memcpy((char *)dense->data + position * size, (const char *)values->data + i * size, size);
    }
    return TN_OK;
}

static tn_status make_dense(Onnx__SparseTensorProto *proto, const onnx_origin *from,
                            onnx_tensor *values, onnx_tensor *indices, onnx_tensor *dense)
{
    FILE_REQUIRE(proto->values, "it has no values");
    TN_TRY(onnx_take_tensor(proto->values, from, values));
    if (proto->indices)
        TN_TRY(onnx_take_tensor(proto->indices, from, indices));
    dense->type = values->type;
    TN_TRY(onnx_stored_shape(proto->dims, proto->n_dims, &dense->shape));
    uint64_t bytes = onnx_tensor_bytes(dense), *spent = &from->external->sparse_bytes;
    uint64_t earned = (uint64_t)onnx_tensor_bytes(values) * BYTES_FOR_EACH_STORED;
    *spent += bytes > earned ? bytes - earned : 0;
    FILE_REQUIRE(*spent <= FREE_BYTES,
                 "the sparse tensors expand to over %d times their values, plus %d MiB",
                 BYTES_FOR_EACH_STORED, FREE_BYTES >> 20);
    TRY_ALLOC(dense->data = calloc(bytes + 1, 1));
    return place_values(values, indices, dense);
}

tn_status onnx_take_sparse(Onnx__SparseTensorProto *proto, const onnx_origin *from,
                           onnx_tensor *dense)
{
    onnx_tensor values = {0}, indices = {TN_I64, TN_SHAPE(0), NULL};
    tn_status status = make_dense(proto, from, &values, &indices, dense);
    free(values.data);
    free(indices.data);
    return status;
}
