/* One record for each element type. */
#include "base/types.h"

#include <math.h>

/* Fields are given in order, so the compiler reports a record that lacks one. */
const type_record type_records[] = {
    [TN_F32] = {"f32", -INFINITY, INFINITY, "F32", "f4", 1, 0},
    [TN_F16] = {"f16", -INFINITY, INFINITY, "F16", "f2", 10, 0},
    [TN_BF16] = {"bf16", -INFINITY, INFINITY, "BF16", NULL, 16, 0},
    [TN_F64] = {"f64", -INFINITY, INFINITY, "F64", "f8", 11, 0},
    [TN_I64] = {"i64", -0x1p63, 0x1p63, "I64", "i8", 7, 0},
    [TN_I32] = {"i32", INT32_MIN, INT32_MAX, "I32", "i4", 6, 0},
    [TN_I16] = {"i16", INT16_MIN, INT16_MAX, "I16", "i2", 5, 0},
    [TN_I8] = {"i8", INT8_MIN, INT8_MAX, "I8", "i1", 3, 0},
    [TN_U8] = {"u8", 0, UINT8_MAX, "U8", "u1", 2, 0},
    [TN_BOOL] = {"bool", 0, 1, "BOOL", "b1", 9, 0},
    [TN_U16] = {"u16", 0, UINT16_MAX, "U16", "u2", 4, TN_FEATURE_UNSIGNED},
    [TN_U32] = {"u32", 0, UINT32_MAX, "U32", "u4", 12, TN_FEATURE_UNSIGNED},
    [TN_U64] = {"u64", 0, 0x1p64, "U64", "u8", 13, TN_FEATURE_UNSIGNED},
};
