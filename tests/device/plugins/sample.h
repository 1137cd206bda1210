/* What tests may read from an open device of the sample plugin: its handle points at this. */
#pragma once

#include <stdint.h>

typedef struct sample_counts {
    uint64_t uploaded_bytes, products, softmaxes, live_buffers;
} sample_counts;
