/* One record for each element type. A type's size and its value type are in plugin.h, as plugins
 * need them too. */
#pragma once

#include <tenon/plugin.h>

enum { TYPE_COUNT = TN_BOOL + 1 };

typedef struct type_record {
    const char *name;
    double lowest,
        highest; /* infinite for floats; i64's highest is rounded up, and casts saturate */
    const char *safetensors; /* its "dtype" */
    const char *npy;         /* its "descr" without the byte order, or NULL if NumPy lacks it */
    int onnx;                /* its TensorProto.DataType */
    /* What a device must declare to be offered the type. It is 0 only for the first ten, as older
     * plugins would take any other for a type of one byte. */
    uint64_t feature;
} type_record;

extern const type_record type_records[TYPE_COUNT];
