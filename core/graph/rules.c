/* The checks and the arithmetic on shapes that many ops have in common. */
#include "graph/build.h"

bool type_is_in(tn_type type, type_set types)
{
    if (tn_type_is_float(type))
        return types & FLOATS;
    if (type == TN_I32 || type == TN_I64)
        return types & INDICES;
    return type == TN_BOOL ? types & BOOLS : (types & INTEGERS) == INTEGERS;
}

static const char *type_set_name(type_set types)
{
    switch (types) {
    case FLOATS:
        return "floats";
    case INDICES:
        return "i32 or i64 indices";
    case INTEGERS:
        return "integers";
    case BOOLS:
        return "bool";
    case BITS:
        return "bools or integers";
    default:
        return "numbers";
    }
}

tn_status check_types(type_set types, const tn_node *nodes, size_t count)
{
    tn_node first = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!nodes[i])
            continue;
        first = first ? first : nodes[i];
        REQUIRE(type_is_in(nodes[i]->type, types), "it takes %s, not %s", type_set_name(types),
                tn_type_name(nodes[i]->type));
        REQUIRE(nodes[i]->type == first->type, "%s and %s do not mix; convert one with tn_cast",
                tn_type_name(first->type), tn_type_name(nodes[i]->type));
    }
    return TN_OK;
}

tn_status check_shape(tn_shape shape)
{
    REQUIRE(shape.rank >= 0 && shape.rank <= TN_MAX_RANK, "a rank is from 0 to %d, not %" PRId64,
            TN_MAX_RANK, shape.rank);
    REQUIRE(tn_shape_elements(shape) >= 0, "the shape %s has a negative size or is too large",
            SHAPE_TEXT(shape));
    return TN_OK;
}

tn_status check_tensor(tn_type type, tn_shape shape)
{
    REQUIRE(tn_type_name(type), "%d is no type", type);
    return check_shape(shape);
}

tn_status check_shape_of(const char *what, tn_node node, tn_shape shape)
{
    REQUIRE(!node || tn_shape_equal(node->shape, shape), "%s must be %s, not %s", what,
            SHAPE_TEXT(shape), SHAPE_TEXT(node->shape));
    return TN_OK;
}

static tn_status check_axis(int64_t rank, int64_t axis)
{
    REQUIRE(axis >= -rank && axis < rank, "there is no axis %" PRId64 " at rank %" PRId64, axis,
            rank);
    return TN_OK;
}

tn_status resolve_axis(int64_t rank, int *axis)
{
    TN_TRY(check_axis(rank, *axis));
    *axis += *axis < 0 ? (int)rank : 0;
    return TN_OK;
}

tn_status resolve_axes(int64_t rank, tn_shape axes, uint32_t *mask)
{
    *mask = 0;
    REQUIRE(axes.rank >= 0 && axes.rank <= rank, "%" PRId64 " axes are listed at rank %" PRId64,
            axes.rank, rank);
    for (int i = 0; i < axes.rank; i++) {
        TN_TRY(check_axis(rank, axes.sizes[i]));
        uint32_t bit = 1U << (axes.sizes[i] + (axes.sizes[i] < 0 ? rank : 0));
        REQUIRE(!(*mask & bit), "the axes %s name one twice", SHAPE_TEXT(axes));
        *mask |= bit;
    }
    return TN_OK;
}

tn_status broadcast_shapes(tn_shape *shape, tn_shape other)
{
    tn_shape longer = shape->rank >= other.rank ? *shape : other;
    tn_shape shorter = shape->rank >= other.rank ? other : *shape;
    for (int axis = 0; axis < shorter.rank; axis++) {
        int64_t *size = &longer.sizes[longer.rank - shorter.rank + axis];
        if (*size == 1)
            *size = shorter.sizes[axis];
        REQUIRE(shorter.sizes[axis] == *size || shorter.sizes[axis] == 1,
                "%s and %s do not broadcast", SHAPE_TEXT(*shape), SHAPE_TEXT(other));
    }
    *shape = longer;
    return check_shape(longer);
}

int64_t shape_span(tn_shape shape, int64_t first, int64_t end)
{
    int64_t count = 1;
    for (int64_t axis = first; axis < end; axis++)
        count *= shape.sizes[axis];
    return count;
}

tn_shape shape_around(tn_shape shape, int axis)
{
    return TN_SHAPE(shape_span(shape, 0, axis), shape.sizes[axis],
                    shape_span(shape, axis + 1, shape.rank));
}

tn_shape shape_with(tn_shape shape, int axis, int64_t size)
{
    shape.sizes[axis] = size;
    return shape;
}

tn_shape shape_reduced(tn_shape shape, uint32_t axes)
{
    for (int axis = 0; axis < shape.rank; axis++)
        if (axes >> axis & 1)
            shape.sizes[axis] = 1;
    return shape;
}

int64_t shape_reduced_count(tn_shape shape, uint32_t axes)
{
    return tn_shape_elements(shape_reduced(shape, ~axes));
}
