/* Reading a node's attributes and known inputs, and the small helpers that all families share. */
#include "onnx/op.h"

#include <math.h>
#include <string.h>

int64_t onnx_span(tn_shape shape, int64_t first, int64_t end)
{
    int64_t product = 1;
    for (int64_t axis = first; axis < end; axis++)
        product *= shape.sizes[axis];
    return product;
}

tn_shape onnx_axis_range(int64_t first, int64_t end)
{
    tn_shape axes = {0};
    for (int64_t axis = first; axis < end; axis++)
        axes.sizes[axes.rank++] = axis;
    return axes;
}

tn_node onnx_along(tn_node vector, int64_t axis, int64_t rank)
{
    tn_shape shape = {.rank = rank};
    for (int64_t i = 0; i < rank; i++)
        shape.sizes[i] = i == axis ? onnx_count(vector) : 1;
    return tn_reshape(vector, shape);
}

tn_node onnx_insert_axis(tn_node x, int64_t axis)
{
    tn_shape shape = tn_node_shape(x);
    tn_status status = onnx_check_rank(shape.rank + 1);
    if (status)
        return tn_graph_fail(tn_node_graph(x), status, "%s", tn_last_error());
    for (int64_t i = shape.rank++; i > axis; i--)
        shape.sizes[i] = shape.sizes[i - 1];
    shape.sizes[axis] = 1;
    return tn_reshape(x, shape);
}

tn_node onnx_remove_axis(tn_node x, int64_t axis)
{
    tn_shape from = tn_node_shape(x), shape = {0};
    for (int64_t i = 0; i < from.rank; i++)
        if (i != axis)
            shape.sizes[shape.rank++] = from.sizes[i];
    return tn_reshape(x, shape);
}

tn_node onnx_move_axis(tn_node x, int64_t from, int64_t to)
{
    tn_shape order = {.rank = onnx_rank(x)};
    for (int64_t axis = 0, next = 0; axis < order.rank; axis++) {
        next += next == from && axis != to;
        order.sizes[axis] = axis == to ? from : next++;
    }
    return from == to ? x : tn_permute(x, order);
}

tn_node onnx_channels_first(tn_node x, bool are_last)
{
    return are_last && onnx_rank(x) > 2 ? onnx_move_axis(x, onnx_rank(x) - 1, 1) : x;
}

tn_node onnx_channels_back(tn_node x, bool were_last)
{
    return were_last && onnx_rank(x) > 2 ? onnx_move_axis(x, 1, onnx_rank(x) - 1) : x;
}

tn_node onnx_times(tn_node x, double factor)
{
    return tn_multiply(x, tn_scalar(x, factor));
}

tn_node onnx_plus(tn_node x, double term)
{
    return tn_add(x, tn_scalar(x, term));
}

tn_node onnx_integer(tn_node like, int64_t value)
{
    int64_t converted; /* room for any type */
    tn_convert(&converted, tn_node_type(like), &value, TN_I64, 1);
    return onnx_constant(tn_node_graph(like), tn_node_type(like), TN_SCALAR, &converted);
}

tn_node onnx_root(tn_node sum, double power)
{
    if (power == 1)
        return sum;
    tn_node zero = tn_scalar(sum, 0), vanishes = tn_equal(sum, zero);
    tn_node safe = tn_where(vanishes, tn_scalar(sum, 1), sum);
    return tn_where(vanishes, zero,
                    power == 2 ? tn_sqrt(safe) : tn_pow(safe, tn_scalar(sum, 1 / power)));
}

const Onnx__AttributeProto *onnx_node_attribute(const Onnx__NodeProto *node, const char *name)
{
    for (size_t i = 0; i < node->n_attribute; i++)
        if (!strcmp(onnx_text(node->attribute[i]->name), name))
            return node->attribute[i];
    return NULL;
}

const Onnx__AttributeProto *onnx_attribute(const onnx_call *call, const char *name)
{
    return onnx_node_attribute(call->proto, name);
}

static const Onnx__AttributeProto *typed_attribute(onnx_call *call, const char *name,
                                                   Onnx__AttributeProto__AttributeType type)
{
    const Onnx__AttributeProto *attribute = onnx_attribute(call, name);
    if (!attribute || !attribute->has_type || attribute->type == type)
        return attribute;
    call->mistyped = name;
    return NULL;
}

int64_t onnx_int(onnx_call *call, const char *name, int64_t otherwise)
{
    const Onnx__AttributeProto *attribute =
        typed_attribute(call, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT);
    return attribute ? attribute->i : otherwise;
}

double onnx_float(onnx_call *call, const char *name, double otherwise)
{
    const Onnx__AttributeProto *attribute =
        typed_attribute(call, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT);
    return attribute ? attribute->f : otherwise;
}

onnx_list onnx_ints(onnx_call *call, const char *name)
{
    const Onnx__AttributeProto *attribute =
        typed_attribute(call, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS);
    return attribute ? (onnx_list){attribute->ints, (int64_t)attribute->n_ints} : (onnx_list){0};
}

tn_status onnx_choice(onnx_call *call, const char *name, const char *const *choices, int *index)
{
    const Onnx__AttributeProto *attribute =
        typed_attribute(call, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING);
    *index = 0;
    if (!attribute || !attribute->s.len)
        return TN_OK;
    ProtobufCBinaryData text = attribute->s;
    for (; choices[*index]; ++*index)
        if (strlen(choices[*index]) == text.len && !memcmp(choices[*index], text.data, text.len))
            return TN_OK;
    return FAIL(TN_UNSUPPORTED, "not supported: %s '%.*s'", name, (int)text.len,
                (const char *)text.data);
}

tn_status onnx_type(onnx_call *call, const char *name, tn_type *type)
{
    REQUIRE(!onnx_attribute(call, name) || onnx_element_type(onnx_int(call, name, 0), type),
            "attribute '%s' is not an element type", name);
    return TN_OK;
}

static tn_status join_texts(const onnx_call *call, const ProtobufCBinaryData *texts, size_t count,
                            onnx_tensor *joined)
{
    size_t bytes = count;
    for (size_t i = 0; i < count; i++)
        bytes += texts[i].len;
    char *next = onnx_pool_alloc(call->pool, bytes, 1);
    TRY_ALLOC(next);
    *joined = (onnx_tensor){TN_U8, TN_SHAPE((int64_t)bytes), next};
    for (size_t i = 0; i < count; next += texts[i++].len + 1)
        if (texts[i].len)
            memcpy(next, texts[i].data, texts[i].len);
    return TN_OK;
}

tn_status onnx_array(const onnx_call *call, const char *name, onnx_tensor *array)
{
    const Onnx__AttributeProto *from = onnx_attribute(call, name);
    FAIL_UNLESS(from, TN_NOT_FOUND, "attribute '%.200s' is missing", name);
    for (size_t i = 0; from->t && i < call->proto->n_attribute; i++)
        if (call->proto->attribute[i] == from)
            return *array = call->step->stored[i], TN_OK;
    switch (from->type) {
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT:
        return *array = (onnx_tensor){TN_I64, TN_SCALAR, (void *)&from->i}, TN_OK;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT:
        return *array = (onnx_tensor){TN_F32, TN_SCALAR, (void *)&from->f}, TN_OK;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS:
        return *array = (onnx_tensor){TN_I64, TN_SHAPE((int64_t)from->n_ints), from->ints}, TN_OK;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS:
        return *array = (onnx_tensor){TN_F32, TN_SHAPE((int64_t)from->n_floats), from->floats},
               TN_OK;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING:
        return join_texts(call, &from->s, 1, array);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS:
        return join_texts(call, from->strings, from->n_strings, array);
    default:
        return FAIL(TN_UNSUPPORTED, "not supported: the type of attribute '%.200s'", name);
    }
}

tn_status onnx_vector(const onnx_call *call, const char *name, tn_type type, tn_node *vector)
{
    onnx_tensor array;
    TN_TRY(onnx_array(call, name, &array));
    tn_shape list = TN_SHAPE(tn_shape_elements(array.shape));
    *vector = tn_cast(tn_constant(call->graph, array.type, list, array.data), type);
    return tn_graph_status(call->graph);
}

static tn_status convert_input(onnx_call *call, size_t index, tn_type type, void **items,
                               int64_t *count)
{
    tn_node input = onnx_optional(call, index);
    *items = NULL;
    *count = input ? onnx_count(input) : 0;
    if (!input)
        return TN_OK;
    TRY_ALLOC(*items = onnx_pool_alloc(call->pool, (uint64_t)*count, tn_type_size(type)));
    tn_convert(*items, type, call->known[index], tn_node_type(input), (size_t)*count);
    return TN_OK;
}

tn_status onnx_input_ints(onnx_call *call, size_t index, onnx_list *list)
{
    void *items;
    tn_status status = convert_input(call, index, TN_I64, &items, &list->count);
    list->items = items;
    return status;
}

tn_status onnx_input_reals(onnx_call *call, size_t index, const double **items, int64_t *count)
{
    void *converted;
    tn_status status = convert_input(call, index, TN_F64, &converted, count);
    *items = converted;
    return status;
}

static tn_status convert_number(onnx_call *call, size_t index, tn_type type, void *value)
{
    tn_node input = onnx_optional(call, index);
    if (!input)
        return TN_OK;
    REQUIRE(onnx_count(input) == 1, "input %zu must be one number, not %s", index,
            tn_shape_format(tn_node_shape(input)).text);
    tn_convert(value, type, call->known[index], tn_node_type(input), 1);
    return TN_OK;
}

tn_status onnx_input_int(onnx_call *call, size_t index, int64_t *value)
{
    return convert_number(call, index, TN_I64, value);
}

tn_status onnx_input_real(onnx_call *call, size_t index, double *value)
{
    return convert_number(call, index, TN_F64, value);
}

tn_status onnx_moved_ints(onnx_call *call, const char *name, size_t index, int moved,
                          onnx_list *list)
{
    if (call->opset >= moved) {
        REQUIRE(!onnx_attribute(call, name), "'%s' is an input from opset %d, not an attribute",
                name, moved);
        return onnx_input_ints(call, index, list);
    }
    REQUIRE(!onnx_optional(call, index), "'%s' is an attribute before opset %d, not an input", name,
            moved);
    *list = onnx_ints(call, name);
    return TN_OK;
}

tn_status onnx_axis(int64_t given, int64_t rank, int64_t *axis)
{
    REQUIRE(given >= -rank && given < rank, "axis %" PRId64 " is out of range for rank %" PRId64,
            given, rank);
    *axis = given < 0 ? given + rank : given;
    return TN_OK;
}

tn_status onnx_position(int64_t given, int64_t length, int64_t *position)
{
    REQUIRE(given >= -length && given < length,
            "index %" PRId64 " is out of range for size %" PRId64, given, length);
    *position = given < 0 ? given + length : given;
    return TN_OK;
}

tn_status onnx_axes(onnx_list given, int64_t rank, tn_shape *axes)
{
    bool seen[TN_MAX_RANK] = {false};
    *axes = TN_SCALAR;
    for (int64_t i = 0; i < given.count; i++) {
        int64_t axis;
        TN_TRY(onnx_axis(given.items[i], rank, &axis));
        REQUIRE(!seen[axis], "axis %" PRId64 " is listed twice", axis);
        seen[axis] = true;
        axes->sizes[axes->rank++] = axis;
    }
    return TN_OK;
}

tn_status onnx_check_rank(int64_t rank)
{
    if (rank > TN_MAX_RANK)
        return FAIL(TN_UNSUPPORTED, "not supported: tensors of rank over %d", TN_MAX_RANK);
    return TN_OK;
}

tn_status onnx_list_shape(onnx_list list, tn_shape *shape)
{
    TN_TRY(onnx_check_rank(list.count));
    *shape = (tn_shape){.rank = list.count};
    for (int64_t axis = 0; axis < list.count; axis++)
        shape->sizes[axis] = list.items[axis];
    return TN_OK;
}

tn_node onnx_constant(tn_graph *graph, tn_type type, tn_shape shape, const void *data)
{
    if (tn_shape_elements(shape) == 1) {
        double value;
        tn_convert(&value, TN_F64, data, type, 1);
        if (type == TN_F64 || tn_type_size(type) < 8 || fabs(value) < ONNX_EXACT_IN_DOUBLE)
            return tn_fill(graph, type, shape, value);
    }
    return tn_constant(graph, type, shape, data);
}
