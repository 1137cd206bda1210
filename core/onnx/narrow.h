/* ONNX's floats of under 16 bits and integers of under 8. In a graph, and at a model's ports, their
 * values are held in a wider type. */
#pragma once

#include <tenon/plugin.h>

/* What a float has besides finite numbers. */
typedef enum narrow_specials {
    ONLY_FINITE,
    NAN_AT_TOP,          /* the largest code of each sign */
    NAN_FOR_MINUS_ZERO,  /* and so there is only one zero */
    INFINITIES_AND_NANS, /* as in IEEE 754 */
} narrow_specials;

typedef struct onnx_narrow {
    const char *name;
    int code; /* a TensorProto.DataType */
    int bits;
    tn_type holder;
    /* The rest is of floats. One without a mantissa has no sign and no zero either. */
    int mantissa_bits, bias;
    narrow_specials specials;
    double largest;
} onnx_narrow;

/* NULL for any other type. */
const onnx_narrow *onnx_find_narrow(int64_t code);
/* Gives `count` values in the holder's type. Their codes are `spacing` bits apart, lowest bits
 * first, from bit `first` of the bytes on. */
void onnx_widen_codes(const onnx_narrow *type, const uint8_t *bytes, uint64_t first, int spacing,
                      void *values, size_t count);
