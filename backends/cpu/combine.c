/* The methods of `scatter`, on rows of values. Memory sets their speed, so one instruction set
 * does. */
#include "combine.h"

#include <math.h>
#include <string.h>

#define NEVER_NAN(x) false

/* Integers are multiplied as `product_type`, in which they wrap. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define DEFINE_COMBINE(name, type, product_type, is_nan)                                           \
    static void name(tn_method method, void *target, const void *source, int64_t width)            \
    {                                                                                              \
        type *y = target;                                                                          \
        const type *x = source;                                                                    \
        for (int64_t i = 0; i < width; i++) {                                                      \
            if (method == TN_METHOD_PRODUCT)                                                       \
                y[i] = (type)((product_type)y[i] * (product_type)x[i]);                            \
            else if (method == TN_METHOD_MAX)                                                      \
                y[i] = x[i] > y[i] || is_nan(x[i]) ? x[i] : y[i];                                  \
            else                                                                                   \
                y[i] = x[i] < y[i] || is_nan(x[i]) ? x[i] : y[i];                                  \
        }                                                                                          \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_COMBINE(combine_f32, float, float, isnan)
DEFINE_COMBINE(combine_f64, double, double, isnan)
DEFINE_COMBINE(combine_i32, int32_t, uint32_t, NEVER_NAN)
DEFINE_COMBINE(combine_i64, int64_t, uint64_t, NEVER_NAN)

void combine_rows(tn_method method, tn_type type, const row_lists *lists, tile own)
{
    for (int64_t list = 0, next = 0; list < lists->count; list++) {
        const void *source = tile_at(own, type, list, 0).data;
        for (; next < lists->ends[list]; next++) {
            void *target = tile_at(lists->table, type, lists->rows[next], 0).data;
            if (method == TN_METHOD_REPLACE)
                memcpy(target, source, (size_t)(lists->width * value_size(type)));
            else if (tn_type_is_float(type))
                (type == TN_F64 ? combine_f64 : combine_f32)(method, target, source, lists->width);
            else
                (type == TN_I64 ? combine_i64 : combine_i32)(method, target, source, lists->width);
        }
    }
}
