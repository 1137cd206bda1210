/* Copies between strided memory of any stored type and tiles of values. */
#pragma once

#include "convert.h"

/* target[r][c] = source[c][r], for at most one vector's worth of rows and of columns. */
INLINE void transpose_part(tile target, tile source, int64_t rows, int64_t width)
{
    vector square[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i++)
        square[i] = i < width ? load_part(row_of(source, i), rows) : (vector){0};
    transpose(square);
    UNROLLED
    for (int i = 0; i < LANES; i++)
        if (i < rows)
            store_part(row_of(target, i), square[i], width);
}

static void transpose_square(tile target, tile source, int64_t rows, int64_t width)
{
    if (rows >= LANES && width >= LANES) {
        transpose_part(target, source, LANES, LANES);
    } else if (rows == 1) {
        for (int64_t i = 0; i < smaller(width, LANES); i++)
            row_of(target, 0)[i] = *row_of(source, i);
    } else {
        transpose_part(target, source, rows, width);
    }
}

INLINE bool is_transposed(const transfer *area)
{
    return area->row_stride == 1 && area->column_stride != 1 && area->column_stride != 0 &&
           area->rows >= LANES / 2;
}

/* Memory whose columns are contiguous goes square by square. */
INLINE void transfer_transposed(const tn_type type, transfer area, const bool to_tile)
{
    const int64_t size = (int64_t)tn_type_size(type), pitch = area.column_stride * size;
    scalar values[LANES][LANES];
    for (int64_t column = 0; column < area.width; column += LANES) {
        for (int64_t row = 0; row < area.rows; row += LANES) {
            int64_t rows = area.rows - row, width = smaller(area.width - column, LANES);
            char *memory = (char *)area.memory + row * size + column * pitch;
            tile corner = {row_of(area.tile, row) + column, area.tile.pitch};
            tile stored = size == 4 ? (tile){memory, area.column_stride} : (tile){values, LANES};
            /* The next squares' lines lie too far apart for the processor to foresee. */
            for (int64_t i = 0; row * size % CACHE_LINE == 0 && i < LANES; i++)
                __builtin_prefetch(memory + (LANES + i) * pitch, 0, 2);
            for (int64_t i = 0; size < 4 && to_tile && i < width; i++)
                store(values[i],
                      rows == 1 ? widen_lanes(type, splat(load_element(size, memory + i * pitch)))
                                : load_stored(type, memory + i * pitch, 1, rows));
            if (to_tile)
                transpose_square(corner, stored, rows, width);
            else
                transpose_square(stored, corner, width, rows);
            for (int64_t i = 0; size < 4 && !to_tile && i < width; i++)
                store_stored(type, memory + i * pitch, 1, load(values[i]), rows);
        }
    }
}

INLINE void transfer_rows(const tn_type type, transfer area, int64_t stride, const bool to_tile)
{
    const int64_t size = (int64_t)tn_type_size(type);
    for (int64_t row = 0; row < area.rows; row++) {
        char *memory = (char *)area.memory + row * area.row_stride * size;
        scalar *values = row_of(area.tile, row);
        int64_t column = 0;
        if (to_tile && area.width * size <= CACHE_LINE)
            __builtin_prefetch(memory + 16 * area.row_stride * size, 0, 2);
        for (; stride == 1 && column + 4 * LANES <= area.width; column += 4 * LANES) {
            UNROLLED
            for (int64_t i = 0; i < 4 * LANES; i += LANES) {
                char *place = memory + (column + i) * size;
                if (to_tile)
                    store(values + column + i, load_stored(type, place, 1, LANES));
                else
                    store_stored(type, place, 1, load(values + column + i), LANES);
            }
        }
        for (; column < area.width; column += LANES) {
            char *place = memory + column * stride * size;
            int64_t count = area.width - column;
            if (!to_tile)
                store_stored(type, place, stride, load_part(values + column, count), count);
            else if (stride == 0)
                store_part(values + column, widen_lanes(type, splat(load_element(size, place))),
                           count);
            else
                store_part(values + column, load_stored(type, place, stride, count), count);
        }
    }
}

/* One element at a time, for types that need no conversion. */
INLINE void transfer_elements(const int64_t size, transfer area, const bool to_tile)
{
    for (int64_t row = 0; row < area.rows; row++) {
        char *memory = (char *)area.memory + row * area.row_stride * size;
        char *values = (char *)area.tile.data + row * area.tile.pitch * size;
        if (area.column_stride == 1) {
            memmove(to_tile ? values : memory, to_tile ? memory : values, area.width * size);
            continue;
        }
        for (int64_t column = 0; column < area.width; column++) {
            char *place = memory + column * area.column_stride * size;
            char *value = values + column * size;
            memcpy(to_tile ? value : place, to_tile ? place : value, size);
        }
    }
}

INLINE void transfer_any(const tn_type type, const transfer *area, const bool to_tile)
{
    const int64_t size = (int64_t)tn_type_size(type);
    if (size <= 4 && area->column_stride == 1)
        transfer_rows(type, *area, 1, to_tile);
    else if (size <= 4 && is_transposed(area))
        transfer_transposed(type, *area, to_tile);
    else if (size < 4 || (size == 4 && area->column_stride == 0))
        transfer_rows(type, *area, area->column_stride, to_tile);
    else
        transfer_elements(size, *area, to_tile);
}

static void write_past_cache(const transfer *area)
{
    const int64_t width = area->width;
    for (int64_t row = 0; row < area->rows; row++) {
        const scalar *values = row_of(area->tile, row);
        scalar *memory = (scalar *)area->memory + row * area->row_stride;
        for (int64_t column = 0; column < width; column += LANES) {
#if defined(__AVX512F__)
            _mm512_stream_si512((void *)(memory + column), (__m512i)load(values + column));
#elif defined(__AVX2__)
            _mm256_stream_si256((void *)(memory + column), (__m256i)load(values + column));
#else
            store(memory + column, load(values + column));
#endif
        }
    }
}

#define TRANSFERS(name, type)                                                                      \
    static void read_##name(const transfer *area)                                                  \
    {                                                                                              \
        transfer_any(type, area, true);                                                            \
    }                                                                                              \
    static void write_##name(const transfer *area)                                                 \
    {                                                                                              \
        transfer_any(type, area, false);                                                           \
    }

TRANSFERS(32_bits, TN_I32)
TRANSFERS(64_bits, TN_I64)
TRANSFERS(f16, TN_F16)
TRANSFERS(bf16, TN_BF16)
TRANSFERS(i16, TN_I16)
TRANSFERS(i8, TN_I8)
TRANSFERS(u8, TN_U8)
TRANSFERS(boolean, TN_BOOL)
