/* The layout of constant weights: panels as wide as the micro-kernel's, of the stored type.
 *
 * Each batch of the factor is cut into bands of rows, and each band into panels, which lie row
 * after row and are whole vectors wide. All but very large factors are one band. */
#pragma once

#include "matrix.h"

typedef struct cpu_factor {
    cpu_matrix matrix;
    cpu_view batches;
    uint32_t input;
} cpu_factor;

typedef struct panel_shape {
    int64_t depth, columns;
    int64_t band_depth, panel_width, lanes;
    int64_t element_bytes;
} panel_shape;

/* What follows the panels in a layout, and the tasks that compute it from them. */
typedef struct appendix {
    task_fn *compute;
    int64_t tasks, bytes;
} appendix;

/* What a tn_layout's data points to. */
typedef struct cpu_layout {
    cpu_factor factor;
    panel_shape shape;
    appendix appendix;
} cpu_layout;

/* The state of a job that packs or unpacks. */
typedef struct packer {
    cpu_kernel kernel;
    const cpu_layout *layout;
    char *plain, *packed;
    bool unpacks;
    int64_t batch;
    region part; /* that the present tasks share */
} packer;

static inline int64_t band_end(const panel_shape *shape, int64_t row)
{
    return smaller(round_up(row + 1, shape->band_depth), shape->depth);
}

static inline int64_t batch_bytes(const panel_shape *shape)
{
    return shape->depth * round_up(shape->columns, shape->lanes) * shape->element_bytes;
}

/* Where the appendix starts. */
static inline int64_t panel_bytes(const cpu_layout *layout)
{
    return round_up(view_size(&layout->factor.batches) * batch_bytes(&layout->shape), CACHE_LINE);
}

/* The rest of a band's panel from an element on. */
tile panel_at(const panel_shape *shape, const void *packed, int64_t batch, int64_t row,
              int64_t column);

/* While preparing: makes the kernel read a packable factor as panels, and gives their layout. NULL
 * if memory ran out. */
const cpu_layout *name_layout(cpu_kernel *kernel, const cpu_factor *factor, int64_t panel_width,
                              appendix appended);

tn_status pack_weights(void *device, const tn_layout *layout, tn_binding plain, tn_binding packed,
                       uint32_t flags);
tn_status unpack_weights(void *device, const tn_layout *layout, tn_binding plain,
                         tn_binding packed);
