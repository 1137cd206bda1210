/* Strided views, and re-expressing one over another shape. */
#pragma once

#include <tenon/base.h>

/* Where the elements of a shape lie; the shape itself is kept by whoever holds the view. An axis of
 * size 1 has stride 0, so that equal views are equal field by field. */
typedef struct view {
    struct storage *storage; /* NULL: no memory, and an element's value is its position */
    tn_type type;
    int64_t offset;
    int64_t strides[TN_MAX_RANK];
} view;

/* The axes of a shape from the outermost in memory to the innermost. */
typedef struct layout {
    uint8_t axes[TN_MAX_RANK];
} layout;

#define ROW_MAJOR ((layout){{0, 1, 2, 3, 4, 5, 6, 7}})

layout layout_channels_last(int64_t rank);
/* The order in which a view lies; row-major if it repeats or reverses elements. */
layout layout_of(const view *source, const tn_shape *shape);

view view_dense(struct storage *storage, tn_type type, const tn_shape *shape, layout order);
bool view_equal(const view *a, const view *b);
/* Whether it is row-major from its offset on. */
bool view_is_contiguous(const view *source, const tn_shape *shape);
bool view_repeats(const view *source, const tn_shape *shape);

/* A change of coordinates between two shapes that meet in one memory: the element of the old shape
 * that `old` addresses is the element of the new shape that `new` addresses. */
typedef struct coordinate_change {
    const tn_shape *old_shape, *new_shape;
    const view *old, *new;
} coordinate_change;

/* Turns a view over the old shape into one over the new. False if strides cannot say that, or if
 * `old` repeats or reverses elements or does not cover `new`. */
bool view_rebase(const view *source, const coordinate_change *between, view *result);
/* Likewise for two shapes whose elements correspond in row-major order. */
bool view_reshape(const view *source, const tn_shape *from, const tn_shape *to, view *result);
