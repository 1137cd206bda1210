/* A view moved to another shape addresses the same elements, checked by trying them all. */
#include "compile/view.h"
#include "support/test.h"

enum { CASES = 20000, MOST_ELEMENTS = 256 };

static unsigned seed = 1;

static int64_t below(int64_t limit)
{
    return rand_r(&seed) % limit;
}

static tn_shape random_shape(void)
{
    tn_shape shape = {.rank = below(5)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = 1 + below(4);
    return shape;
}

static view random_dense(const tn_shape *shape)
{
    layout order = ROW_MAJOR;
    for (int64_t place = 1; place < shape->rank; place++) {
        int64_t other = below(2) ? place : below(place);
        order.axes[place] = order.axes[other];
        order.axes[other] = (uint8_t)place;
    }
    return view_dense(NULL, TN_F32, shape, order);
}

/* Stretches, reverses or repeats some axes. */
static view random_strided(const tn_shape *shape)
{
    view result = random_dense(shape);
    result.offset = below(3);
    for (int axis = 0; axis < shape->rank; axis++) {
        result.strides[axis] *= below(2) ? 1 : below(4) - 1;
        if (result.strides[axis] < 0)
            result.offset -= result.strides[axis] * (shape->sizes[axis] - 1);
    }
    return result;
}

static int64_t address(const view *source, const tn_shape *shape, int64_t element)
{
    int64_t sum = source->offset;
    for (int64_t axis = shape->rank; axis-- > 0; element /= shape->sizes[axis])
        sum += element % shape->sizes[axis] * source->strides[axis];
    return sum;
}

static int64_t count_elements(const tn_shape *shape)
{
    return tn_shape_elements(*shape);
}

static void a_rebased_view_addresses_the_same_elements(void **state)
{
    (void)state;
    int rebased = 0;
    for (int i = 0; i < CASES; i++) {
        tn_shape old_shape = random_shape(), new_shape = random_shape();
        view old = random_dense(&old_shape), new = random_strided(&new_shape);
        view source = random_strided(&old_shape), moved;
        if (!view_rebase(&source, &(coordinate_change){&old_shape, &new_shape, &old, &new}, &moved))
            continue;
        rebased += count_elements(&new_shape) > 1;
        int64_t wanted[MOST_ELEMENTS] = {0};
        for (int64_t k = 0; k < count_elements(&old_shape); k++)
            wanted[address(&old, &old_shape, k)] = address(&source, &old_shape, k);
        for (int64_t k = 0; k < count_elements(&new_shape); k++) {
            int64_t shared = address(&new, &new_shape, k);
            assert_in_range(shared, 0, count_elements(&old_shape) - 1);
            assert_int_equal(address(&moved, &new_shape, k), wanted[shared]);
        }
    }
    assert_true(rebased > CASES / 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rebased_view_addresses_the_same_elements),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
