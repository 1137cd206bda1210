/* For planners of ops that take two values into one by their method: see combine.kernel. */
#pragma once

#include "builder.h"

/* Defines CELL as the widened type, and combine(). Any method but these three keeps the larger. */
static inline void gpu_include_combine(gpu_builder *builder, tn_method method, tn_type type)
{
    gpu_define(builder, "ADDS", method == TN_METHOD_SUM);
    gpu_define(builder, "MULTIPLIES", method == TN_METHOD_PRODUCT);
    gpu_define(builder, "KEEPS_LEAST", method == TN_METHOD_MIN);
    gpu_define_type(builder, "CELL", type);
    gpu_define(builder, "CELL_IS_FLOAT", tn_type_is_float(type));
    gpu_include(builder, "combine.kernel");
}
