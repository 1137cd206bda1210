/* Holds f32 results against the right ones. */
#pragma once

#include "support/test.h"

#include <math.h>

/* norm(error) / norm(expected) is within `bound`, with NaN and infinities in the same places. */
static inline void assert_close(const float *actual, const float *expected, size_t count,
                                double bound)
{
    if (!actual || !expected)
        fail_at(__FILE__, __LINE__);
    double error = 0, size = 0;
    for (size_t i = 0; i < count; i++) {
        if (isfinite(expected[i])) {
            error += pow((double)actual[i] - expected[i], 2);
            size += pow(expected[i], 2);
        } else if (isnan(expected[i]) ? !isnan(actual[i]) : actual[i] != expected[i]) {
            fail_msg("element %zu is %g, not %g", i, actual[i], expected[i]);
        }
    }
    if (!(sqrt(error / size) <= bound))
        fail_msg("the result is off by %g", sqrt(error / size));
}
