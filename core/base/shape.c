/* Counting, comparing and printing shapes. */
#include <tenon/base.h>

#include <string.h>

/* A size_t holds the bytes of this many elements of any type. */
#define MOST_ELEMENTS (SIZE_MAX > UINT32_MAX ? INT64_C(1) << 56 : (INT64_C(1) << 29) - 1)

int64_t tn_shape_elements(tn_shape shape)
{
    if (shape.rank < 0 || shape.rank > TN_MAX_RANK)
        return -1;
    int64_t count = 1;
    bool empty = false;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t size = shape.sizes[axis];
        if (size < 0 || __builtin_mul_overflow(count, size ? size : 1, &count) ||
            count > MOST_ELEMENTS)
            return -1;
        empty |= size == 0;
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

/* Every step of a new plan has its shapes described, and snprintf would take a tenth of the time.
 */
static char *put_size(char *to, int64_t size)
{
    char digits[20];
    size_t count = 0;
    for (uint64_t rest = size < 0 ? -(uint64_t)size : (uint64_t)size; rest || !count; rest /= 10)
        digits[count++] = (char)('0' + rest % 10);
    if (size < 0)
        *to++ = '-';
    while (count)
        *to++ = digits[--count];
    return to;
}

tn_shape_text tn_shape_format(tn_shape shape)
{
    tn_shape_text result = {"["};
    char *end = result.text + 1;
    for (int axis = 0; axis < shape.rank && axis < TN_MAX_RANK; axis++)
        end = put_size(axis ? stpcpy(end, ", ") : end, shape.sizes[axis]);
    *end = ']';
    return result;
}
