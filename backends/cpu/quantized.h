/* matmul_quantized. The weights are never packed, so whatever else reads them shares the one copy.
 *
 * The rows of `a` are prepared first. A few of them pass along the lines of weights where these
 * lie. For more, a task unpacks a panel at a time, and takes all the rows of its tile past it. */
#pragma once

#include "ops/quantized.h"
#include "stream.h"
#include "words.h"

typedef struct quantized_state {
    cpu_kernel kernel;
    const word_routines *routines;
    word_format format;
    bool has_few_rows;
    bool prepares_in_task; /* as no other task needs its rows; else all are prepared before */
    bool copies_weights;   /* as they are strided, or their blocks are no whole words */
    int64_t row_pitch;     /* of prepared rows */
    int64_t values_width;  /* of a row of `a` whose blocks are padded to whole words */
    int64_t parts;         /* of a word */
    int64_t most_lines, most_words; /* that are taken at a time */
    int64_t rows_in_task;           /* that only prepares */
    cpu_grid tiles;
    cpu_stream a, result;
    cpu_matrix scales, zeros; /* as word_lines has them */
    const int64_t *row_offsets, *counting;
    size_t prepared;                                                /* shared, or of a worker */
    size_t values, weight_copy, scale_copy, zero_copy, panel, sums; /* of a worker */
} quantized_state;

void plan_quantized(void *state);

/* Whether prepared rows are plain floats, for the micro-kernel of other products. */
static inline bool has_plain_rows(const quantized_state *product)
{
    return product->format.arithmetic == IN_FLOATS && !product->has_few_rows;
}

static inline int64_t sums_pitch(const quantized_state *product)
{
    return round_up(product->tiles.tile_width + (product->has_few_rows ? LINES_TOGETHER : 0),
                    product->has_few_rows ? GROUP : product->routines->panel_width);
}
