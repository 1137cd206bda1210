/* Counting, comparing and printing shapes. */
#include <tenon/base.h>

#include <inttypes.h>
#include <stdio.h>

int64_t tn_shape_elements(tn_shape shape)
{
    if (shape.rank < 0 || shape.rank > TN_MAX_RANK)
        return -1;
    int64_t count = 1;
    bool empty = false;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t size = shape.sizes[axis];
        if (size < 0 || size > (INT64_C(1) << 56) / count)
            return -1;
        empty |= size == 0;
        count *= size ? size : 1;
    }
    return empty ? 0 : count;
}

bool tn_shape_equal(tn_shape a, tn_shape b)
{
    if (a.rank != b.rank)
        return false;
    for (int axis = 0; axis < a.rank && axis < TN_MAX_RANK; axis++)
        if (a.sizes[axis] != b.sizes[axis])
            return false;
    return true;
}

tn_shape_text tn_shape_format(tn_shape shape)
{
    tn_shape_text result = {"["};
    size_t used = 1;
    for (int axis = 0; axis < shape.rank && axis < TN_MAX_RANK; axis++)
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64,
                                 axis ? ", " : "", shape.sizes[axis]);
    result.text[used] = ']';
    return result;
}
