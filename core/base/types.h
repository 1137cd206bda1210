/* One record for each element type. A type's size and its value type are in plugin.h, as plugins
 * need them too. */
#pragma once

#include <tenon/plugin.h>

enum { TYPE_COUNT = TN_U64 + 1 };

typedef struct type_record {
    const char *name;
    double lowest, highest;  /* infinite for floats; rounded up in 64 bits, where casts saturate */
    const char *safetensors; /* its "dtype" */
    const char *npy;         /* its "descr" without the byte order, or NULL if NumPy lacks it */
    int onnx;                /* its TensorProto.DataType */
    /* What a device must declare to be offered the type. It is 0 only for the first ten, as older
     * plugins would take any other for a type of one byte. */
    uint64_t feature;
} type_record;

extern const type_record type_records[TYPE_COUNT];

/* The type of the same width in which devices compute u16, u32 and u64; any other type itself. */
static inline tn_type signed_twin(tn_type type)
{
    return type == TN_U16 ? TN_I16 : type == TN_U32 ? TN_I32 : type == TN_U64 ? TN_I64 : type;
}

/* False for u8, which every device and program knows. */
static inline bool is_unsigned(tn_type type)
{
    return signed_twin(type) != type;
}
