/* Kernels that a real driver has compiled wrongly. Software drivers pass them in any case. */
#include "support.h"

#include <math.h>

/* Some lanes of the last step lie past every row's end. NVIDIA's Vulkan driver 580 dropped the sum
 * when those held a constant -infinity. */
static void softmax_of_strided_rows(void **state)
{
    enum { LENGTH = 3152, COLUMNS = 32 };
    rig test = rig_open(*state, "");
    float *x = rough_values((size_t)LENGTH * COLUMNS, 1);
    tn_node shares = tn_softmax(rig_tensor(&test, "x", TN_F32, TN_SHAPE(LENGTH, COLUMNS), x), 0);
    tn_node wide = tn_cast(tn_multiply(shares, tn_scalar(shares, LENGTH)), TN_F64);
    tn_output(tn_transpose(tn_cast(wide, TN_F16), 0, 1), "narrow");
    rig_compile(&test, wide);
    assert_ok(tn_plan_run(test.plan));
    static double y[LENGTH * COLUMNS];
    assert_ok(tn_plan_get(test.plan, "y", y, sizeof y));
    for (size_t column = 0; column < COLUMNS; column++) {
        double total = 0;
        for (size_t row = 0; row < LENGTH; row++)
            total += exp((double)x[row * COLUMNS + column]);
        for (size_t at = column; at < (size_t)LENGTH * COLUMNS; at += COLUMNS)
            assert_true(fabs(y[at] * total / (LENGTH * exp((double)x[at])) - 1) < 1e-5);
    }
    free(x);
    rig_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {ON_BOTH(softmax_of_strided_rows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
