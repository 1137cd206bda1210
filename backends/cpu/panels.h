/* For ops that call the micro-kernel on tiles of their own. */
#pragma once

#include "matrix.h"

/* Offsets of 0, step, 2 * step and so on, which live as long as the kernel. */
static inline const int64_t *even_offsets(cpu_kernel *kernel, int64_t count, int64_t step)
{
    int64_t *offsets = kernel_allocate(kernel, count * sizeof *offsets);
    for (int64_t i = 0; offsets && i < count; i++)
        offsets[i] = i * step;
    return offsets;
}

/* A product of any width. It changes the call. */
static inline void multiply_panels(const typed_routines *typed, tn_type type, panel_product *call,
                                   bool accumulate)
{
    for (int64_t remaining = call->width; remaining > 0; remaining -= call->width) {
        call->width = smaller(remaining, typed->panel_width);
        if (accumulate)
            call->earlier = call->target.result;
        typed->multiply(call);
        if (call->earlier.data)
            call->earlier = tile_at(call->earlier, type, 0, call->width);
        call->right = tile_at(call->right, type, 0, call->width);
        call->target.result = tile_at(call->target.result, type, 0, call->width);
        if (call->upcoming)
            call->upcoming += call->depth * call->width * value_size(type);
    }
}
