/* Decoding the tensors stored in a model. */
#include "onnx/model.h"

#include <stdlib.h>
#include <string.h>

/* Empty tensors get memory too, so that NULL can stand for "not known". */
tn_status onnx_allocate(onnx_tensor *tensor)
{
    TRY_ALLOC(tensor->data = malloc(onnx_tensor_bytes(tensor) + 1));
    return TN_OK;
}

static tn_status copy_elements(onnx_tensor *tensor, const void *source, size_t count)
{
    TN_TRY(onnx_check_length(tensor, count * tn_type_size(tensor->type)));
    TN_TRY(onnx_allocate(tensor));
    if (count)
        memcpy(tensor->data, source, onnx_tensor_bytes(tensor));
    return TN_OK;
}

/* A type without a list of its own is in the low bytes of a wider one, a float by its bits. */
static tn_status narrow_elements(onnx_tensor *tensor, const void *source, size_t count,
                                 size_t source_size)
{
    size_t size = tn_type_size(tensor->type);
    TN_TRY(onnx_check_length(tensor, count * size));
    TN_TRY(onnx_allocate(tensor));
    for (size_t i = 0; i < count; i++)
        memcpy((char *)tensor->data + i * size, (const char *)source + i * source_size, size);
    return TN_OK;
}

static tn_status decode(const Onnx__TensorProto *proto, onnx_tensor *tensor)
{
    switch (tensor->type) {
    case TN_F32:
        return copy_elements(tensor, proto->float_data, proto->n_float_data);
    case TN_F64:
        return copy_elements(tensor, proto->double_data, proto->n_double_data);
    case TN_I64:
        return copy_elements(tensor, proto->int64_data, proto->n_int64_data);
    case TN_U32:
    case TN_U64:
        return narrow_elements(tensor, proto->uint64_data, proto->n_uint64_data, sizeof(uint64_t));
    default:
        return narrow_elements(tensor, proto->int32_data, proto->n_int32_data, sizeof(int32_t));
    }
}

static void drop_typed_data(Onnx__TensorProto *proto)
{
    free(proto->float_data);
    free(proto->double_data);
    free(proto->int64_data);
    free(proto->int32_data);
    proto->float_data = NULL;
    proto->double_data = NULL;
    proto->int64_data = NULL;
    proto->int32_data = NULL;
    proto->n_float_data = proto->n_double_data = proto->n_int64_data = proto->n_int32_data = 0;
}

tn_status onnx_stored_shape(const int64_t *sizes, size_t rank, tn_shape *shape)
{
    FILE_REQUIRE(rank <= TN_MAX_RANK, "its rank is not supported");
    shape->rank = (int64_t)rank;
    for (size_t axis = 0; axis < rank; axis++)
        shape->sizes[axis] = sizes[axis];
    FILE_REQUIRE(tn_shape_elements(*shape) >= 0, "its shape %s is negative or too large",
                 tn_shape_format(*shape).text);
    return TN_OK;
}

/* The file has a narrow tensor as bytes. A list has one code of 6 bits in each entry. */
static tn_status take_or_place_codes(const Onnx__TensorProto *proto, const onnx_origin *from,
                                     onnx_tensor *tensor, onnx_place *place)
{
    const onnx_narrow *narrow = onnx_find_narrow(proto->data_type);
    bool is_listed = !proto->has_raw_data && !onnx_external_location(proto);
    int spacing = is_listed && 8 % narrow->bits ? 8 : narrow->bits;
    int64_t count = tn_shape_elements(tensor->shape);
    onnx_tensor codes = {TN_U8, TN_SHAPE(count / 8 * spacing + (count % 8 * spacing + 7) / 8),
                         NULL};
    TN_TRY(onnx_find_place(proto, from, &codes, place));
    place->narrow = narrow;
    place->spacing = spacing;
    if (place->is_in_file)
        return TN_OK;
    tn_status status = decode(proto, &codes);
    if (status == TN_OK && (status = onnx_allocate(tensor)) == TN_OK)
        onnx_widen_codes(narrow, codes.data, 0, spacing, tensor->data, (size_t)count);
    free(codes.data);
    return status;
}

static tn_status take_or_place(Onnx__TensorProto *proto, const onnx_origin *from,
                               onnx_tensor *tensor, onnx_place *place)
{
    FILE_REQUIRE(onnx_element_type(proto->data_type, &tensor->type), "its type is not supported");
    TN_TRY(onnx_stored_shape(proto->dims, proto->n_dims, &tensor->shape));
    if (onnx_find_narrow(proto->data_type)) {
        TN_TRY(take_or_place_codes(proto, from, tensor, place));
    } else {
        TN_TRY(onnx_find_place(proto, from, tensor, place));
        TN_TRY(place->is_in_file ? TN_OK : decode(proto, tensor));
    }
    drop_typed_data(proto);
    return TN_OK;
}

tn_status onnx_take_tensor(Onnx__TensorProto *proto, const onnx_origin *from, onnx_tensor *tensor)
{
    onnx_place place = {0};
    tn_status status = take_or_place(proto, from, tensor, &place);
    if (status == TN_OK)
        status = onnx_fetch(from, &place, tensor);
    free(place.marks);
    return status;
}

tn_status onnx_take_initializer(Onnx__TensorProto *proto, const onnx_origin *from,
                                onnx_value *value)
{
    TN_TRY(take_or_place(proto, from, &value->stored, &value->place));
    value->narrow = value->place.narrow;
    bool is_small = tn_shape_elements(value->stored.shape) <= ONNX_SMALL;
    return is_small ? onnx_fetch(from, &value->place, &value->stored) : TN_OK;
}

tn_status onnx_take_constant(Onnx__NodeProto *node, const onnx_origin *from, onnx_value *constant)
{
    onnx_tensor *tensor = &constant->stored;
    FILE_REQUIRE(node->n_attribute == 1, "a Constant has one attribute, not %zu",
                 node->n_attribute);
    Onnx__AttributeProto *value = node->attribute[0];
    const char *name = onnx_text(value->name);
    if (value->t)
        return onnx_take_initializer(value->t, from, constant);
    if (value->sparse_tensor)
        return onnx_take_sparse(value->sparse_tensor, from, tensor);
    if (!strcmp(name, "value_float")) {
        *tensor = (onnx_tensor){TN_F32, TN_SCALAR, NULL};
        return copy_elements(tensor, &value->f, 1);
    }
    if (!strcmp(name, "value_int")) {
        *tensor = (onnx_tensor){TN_I64, TN_SCALAR, NULL};
        return copy_elements(tensor, &value->i, 1);
    }
    if (!strcmp(name, "value_floats")) {
        *tensor = (onnx_tensor){TN_F32, TN_SHAPE((int64_t)value->n_floats), NULL};
        return copy_elements(tensor, value->floats, value->n_floats);
    }
    FILE_REQUIRE(!strcmp(name, "value_ints"), "the Constant's attribute '%s' holds no value", name);
    *tensor = (onnx_tensor){TN_I64, TN_SHAPE((int64_t)value->n_ints), NULL};
    return copy_elements(tensor, value->ints, value->n_ints);
}
