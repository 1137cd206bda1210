/* Strided views, and re-expressing one over another shape. */
#include "compile/view.h"

#include <string.h>

layout layout_channels_last(int64_t rank)
{
    layout order = ROW_MAJOR;
    for (int place = 1; place < rank; place++)
        order.axes[place] = (uint8_t)(place + 1 < rank ? place + 1 : 1);
    return order;
}

static bool rises_on_every_axis(const view *source, const tn_shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->sizes[axis] > 1 && source->strides[axis] <= 0)
            return false;
    return true;
}

layout layout_of(const view *source, const tn_shape *shape)
{
    layout order = ROW_MAJOR;
    if (!rises_on_every_axis(source, shape))
        return order;
    /* Axes of size 1 keep their places, since another shape may have more elements there. */
    for (int outer = 0; outer < shape->rank; outer++) {
        for (int inner = outer + 1; inner < shape->rank && shape->sizes[outer] > 1; inner++) {
            uint8_t axis = order.axes[inner];
            if (source->strides[axis] > source->strides[order.axes[outer]]) {
                order.axes[inner] = order.axes[outer];
                order.axes[outer] = axis;
            }
        }
    }
    return order;
}

view view_dense(struct storage *storage, tn_type type, const tn_shape *shape, layout order)
{
    view result = {.storage = storage, .type = type};
    int64_t stride = 1;
    for (int64_t place = shape->rank; place-- > 0;) {
        int64_t size = shape->sizes[order.axes[place]];
        result.strides[order.axes[place]] = size == 1 ? 0 : stride;
        stride *= size;
    }
    return result;
}

bool view_equal(const view *a, const view *b)
{
    return a->storage == b->storage && a->type == b->type && a->offset == b->offset &&
           memcmp(a->strides, b->strides, sizeof a->strides) == 0;
}

bool view_is_contiguous(const view *source, const tn_shape *shape)
{
    view dense = view_dense(NULL, source->type, shape, ROW_MAJOR);
    return memcmp(source->strides, dense.strides, sizeof dense.strides) == 0;
}

bool view_repeats(const view *source, const tn_shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->sizes[axis] > 1 && source->strides[axis] == 0)
            return true;
    return false;
}

/* Axes of the old shape that both the source and the shared memory step through evenly. */
typedef struct digit {
    int64_t size, shared_stride, source_stride;
    int64_t lowest, highest; /* the coordinates that the new view reaches */
} digit;

/* Gives the number of digits, the outermost first. */
static int find_digits(const view *source, const coordinate_change *between, digit *digits)
{
    const tn_shape *shape = between->old_shape;
    layout order = layout_of(between->old, shape);
    int count = 0;
    for (int place = 0; place < shape->rank; place++) {
        int axis = order.axes[place];
        digit next = {shape->sizes[axis], between->old->strides[axis], source->strides[axis], 0, 0};
        if (next.shared_stride == 0) /* of size 1 */
            continue;
        if (count > 0 && digits[count - 1].shared_stride == next.shared_stride * next.size &&
            digits[count - 1].source_stride == next.source_stride * next.size)
            next.size *= digits[--count].size;
        digits[count++] = next;
    }
    return count;
}

/* Takes `steps` steps of `distance` in the shared memory, and gives the length of one in the
 * source. False if a step does not land on an element. */
static bool walk(digit *digits, int count, int64_t distance, int64_t steps, int64_t *length)
{
    *length = 0;
    for (digit *each = digits; each < digits + count; each++) {
        int64_t moved = distance / each->shared_stride;
        distance -= moved * each->shared_stride;
        *(moved < 0 ? &each->lowest : &each->highest) += moved * steps;
        *length += moved * each->source_stride;
    }
    return distance == 0;
}

bool view_rebase(const view *source, const coordinate_change *between, view *result)
{
    if (!rises_on_every_axis(between->old, between->old_shape))
        return false;
    digit digits[TN_MAX_RANK];
    int count = find_digits(source, between, digits);
    view moved = {.storage = source->storage, .type = source->type};
    int64_t start = between->new->offset - between->old->offset;
    if (start < 0 || !walk(digits, count, start, 1, &moved.offset))
        return false;
    moved.offset += source->offset;
    for (int i = 0; i < count; i++)
        digits[i].lowest = digits[i].highest;
    for (int axis = 0; axis < between->new_shape->rank; axis++)
        if (!walk(digits, count, between->new->strides[axis], between->new_shape->sizes[axis] - 1,
                  &moved.strides[axis]))
            return false;
    /* A coordinate that leaves its range would carry into the next digit. */
    for (int i = 0; i < count; i++)
        if (digits[i].lowest < 0 || digits[i].highest >= digits[i].size)
            return false;
    *result = moved;
    return true;
}

bool view_reshape(const view *source, const tn_shape *from, const tn_shape *to, view *result)
{
    view old = view_dense(NULL, source->type, from, ROW_MAJOR);
    view new = view_dense(NULL, source->type, to, ROW_MAJOR);
    return view_rebase(source, &(coordinate_change){from, to, &old, &new}, result);
}
