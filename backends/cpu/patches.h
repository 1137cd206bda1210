/* What Winograd's convolution and its gradients share. The result is cut into blocks, numbered
 * through all images, and each block has a patch of the input. Once transformed, each of the points
 * is one matrix product, with a quarter of the multiplications of the direct sums. */
#pragma once

#include "panels.h"
#include "stream.h"

enum {
    FILTER_TAPS = FILTER_SIDE * FILTER_SIDE,
    BLOCK_AREA = BLOCK_SIDE * BLOCK_SIDE,
    FILTER_GROUP = 64, /* filters handled together */
    NARROW_GROUP = 32, /* the same where their points must stay in a core's cache */
};

/* Whether the op is a convolution, or a gradient of one, that is faster this way. */
bool winograd_suits(const tn_op *op);

/* Whether the filters are a constant small enough to keep transformed, at four times its size. */
bool keeps_filters(const tn_op *op);

typedef struct block_layout {
    int64_t down, across, count;
} block_layout;

block_layout blocks_of(const tn_operand *result);

/* Neighbouring blocks of one row of one image. */
typedef struct block_strip {
    int64_t image, top, left, count;
} block_strip;

/* The strip that starts at a block and ends before `end`, or with its row. */
block_strip strip_at(const block_layout *blocks, int64_t block, int64_t end);

/* An input that is cut into patches or blocks. */
typedef struct square_source {
    cpu_matrix matrix; /* positions by channels */
    uint32_t input;
    int64_t side, height, width, channels, pad_top, pad_left;
    size_t zeros, lines; /* of a worker */
} square_source;

/* For reading at most `most` squares at a time. */
void plan_squares(cpu_kernel *kernel, square_source *source, uint32_t input, int64_t side,
                  int64_t most);

/* For each point, a matrix. */
typedef struct point_matrices {
    float *data;
    int64_t stride, pitch; /* between matrices; between rows */
} point_matrices;

/* The odd group keeps the points from sharing cache sets. */
static inline int64_t point_stride(int64_t rows, int64_t pitch)
{
    return round_up(rows * pitch, 2 * GROUP) + GROUP;
}

static inline int64_t point_bytes(int64_t rows, int64_t pitch)
{
    return POINTS * point_stride(rows, pitch) * (int64_t)sizeof(float);
}

static inline point_matrices points_at(void *memory, int64_t rows, int64_t pitch)
{
    return (point_matrices){memory, point_stride(rows, pitch), pitch};
}

static inline point_matrices points_from(point_matrices points, int64_t row, int64_t column)
{
    points.data += row * points.pitch + column;
    return points;
}

static inline tile point_tile(point_matrices points, int64_t point)
{
    return (tile){points.data + point * points.stride, points.pitch};
}

static inline void list_points(point_matrices points, float **places)
{
    for (int point = 0; point < POINTS; point++)
        places[point] = point_tile(points, point).data;
}

/* Gives the squares of the blocks from `first` to `end` a row each of `target`: transformed, or
 * else as they are. */
void read_squares(const cpu_job *job, char *memory, const square_source *source,
                  const block_layout *blocks, int64_t first, int64_t end, bool transformed,
                  point_matrices target);
