/* Cuts images into the squares of Winograd's convolution. */
#include "patches.h"

#include <string.h>

enum {
    FEWEST_CHANNELS = 32,
    BLOCK_COST = 54, /* these two are in multiply-adds, for each pair of channels */
    FILTER_COST = 500,
    FEWEST_BLOCKS_IF_CONSTANT = 32, /* the direct sums would read it ready-packed */
    FEWEST_BLOCKS_IF_KEPT = 12,
    MOST_KEPT_FILTERS = 1 << 16, /* pairs of an input and an output channel */
};

bool keeps_filters(const tn_op *op)
{
    const tn_operand *weights = op->inputs[1];
    return op->kind != TN_OP_CONV_BACKPROP_WEIGHTS && weights->flags & TN_OPERAND_PACKABLE &&
           weights->shape[0] * weights->shape[1] <= MOST_KEPT_FILTERS;
}

block_layout blocks_of(const tn_operand *result)
{
    block_layout blocks = {.down = divide_up(result->shape[2], BLOCK_SIDE),
                           .across = divide_up(result->shape[3], BLOCK_SIDE)};
    blocks.count = result->shape[0] * blocks.down * blocks.across;
    return blocks;
}

bool winograd_suits(const tn_op *op)
{
    if (op->kind < TN_OP_CONV || op->kind > TN_OP_CONV_BACKPROP_WEIGHTS)
        return false;
    const tn_window *window = op->window;
    const tn_operand *result =
        op->kind == TN_OP_CONV_BACKPROP_WEIGHTS ? op->inputs[1] : op->outputs[0];
    if (window->rank != 2 || window->groups != 1 || result->type == TN_F64)
        return false;
    const int64_t channels[] = {op->inputs[0]->shape[1], result->shape[1]};
    for (int i = 0; i < 2; i++)
        if (window->extent[i] != FILTER_SIDE || window->stride[i] != 1 ||
            window->dilation[i] != 1 || channels[i] < FEWEST_CHANNELS || channels[i] % GROUP)
            return false;
    /* At least half of the blocks' area must be in use, and the multiply-adds that they save must
     * repay transforming the filters. */
    const block_layout blocks = blocks_of(result);
    const int64_t positions = result->shape[0] * result->shape[2] * result->shape[3];
    if (2 * positions < blocks.count * BLOCK_AREA)
        return false;
    if (op->inputs[1]->flags & TN_OPERAND_PACKABLE && op->kind != TN_OP_CONV_BACKPROP_WEIGHTS)
        return blocks.count >=
               (keeps_filters(op) ? FEWEST_BLOCKS_IF_KEPT : FEWEST_BLOCKS_IF_CONSTANT);
    return FILTER_TAPS * positions >= BLOCK_COST * blocks.count + FILTER_COST;
}

block_strip strip_at(const block_layout *blocks, int64_t block, int64_t end)
{
    int64_t row = block / blocks->across, column = block % blocks->across;
    return (block_strip){row / blocks->down, row % blocks->down * BLOCK_SIDE, column * BLOCK_SIDE,
                         smaller(blocks->across - column, end - block)};
}

void plan_squares(cpu_kernel *kernel, square_source *source, uint32_t input, int64_t side,
                  int64_t most)
{
    const tn_operand *operand = kernel->op->inputs[input];
    const cpu_walk order = walk_channels_last(operand->rank);
    *source = (square_source){.matrix = matrix_of(operand, &order),
                              .input = input,
                              .side = side,
                              .height = operand->shape[2],
                              .width = operand->shape[3],
                              .channels = operand->shape[1]};
    int64_t row_bytes = source->channels * (int64_t)sizeof(float);
    source->zeros = reserve_per_worker(kernel, row_bytes);
    source->lines = reserve_per_worker(
        kernel, side * smaller(source->width, most * BLOCK_SIDE + side) * row_bytes);
}

/* The lines under a strip, from column `first` to `end`. One outside the image has no data. */
static void find_lines(const cpu_job *job, char *memory, const square_source *source,
                       block_strip strip, int64_t first, int64_t end, tile *lines)
{
    const cpu_kernel *kernel = job->state;
    const void *base = input_address(job, source->input);
    for (int64_t i = 0; i < source->side; i++) {
        int64_t y = strip.top + i - source->pad_top;
        lines[i] = (tile){0};
        if (y < 0 || y >= source->height || first >= end)
            continue;
        region area = {(strip.image * source->height + y) * source->width + first, end - first, 0,
                       source->channels};
        lines[i] = matrix_tile(&source->matrix, base, area);
        if (lines[i].data)
            continue;
        lines[i] = tile_at((tile){memory + source->lines, area.width}, TN_F32, i * area.rows, 0);
        matrix_read(kernel->routines, &source->matrix, base, area, lines[i]);
    }
}

static void read_strip(const cpu_job *job, char *memory, const square_source *source,
                       block_strip strip, bool transformed, point_matrices target)
{
    const cpu_kernel *kernel = job->state;
    const int64_t side = source->side, left = strip.left - source->pad_left;
    const int64_t first = larger(left, 0);
    const int64_t end = smaller(left + (strip.count - 1) * BLOCK_SIDE + side, source->width);
    tile lines[PATCH_SIDE] = {0};
    find_lines(job, memory, source, strip, first, end, lines);
    for (int64_t block = 0; block < strip.count; block++) {
        const float *square[POINTS];
        float *points[POINTS];
        for (int64_t i = 0; i < side; i++)
            for (int64_t j = 0, x = left + block * BLOCK_SIDE; j < side; j++, x++)
                square[i * side + j] = lines[i].data && x >= first && x < end
                                           ? tile_at(lines[i], TN_F32, x - first, 0).data
                                           : memory + source->zeros;
        list_points(points_from(target, block, 0), points);
        if (transformed)
            kernel->routines->typed[TN_F32]->transform(
                side == PATCH_SIDE ? FROM_PATCH : FROM_BLOCK,
                &(square_series){square, points, source->channels, .count = 1});
        else
            for (int64_t i = 0; i < side; i++)
                for (int64_t j = 0; j < side; j++)
                    memcpy(points[i * side + j], square[i * side + j],
                           source->channels * sizeof(float));
    }
}

void read_squares(const cpu_job *job, char *memory, const square_source *source,
                  const block_layout *blocks, int64_t first, int64_t end, bool transformed,
                  point_matrices target)
{
    memset(memory + source->zeros, 0, source->channels * sizeof(float));
    while (first < end) {
        block_strip strip = strip_at(blocks, first, end);
        read_strip(job, memory, source, strip, transformed, target);
        target.data += strip.count * target.pitch;
        first += strip.count;
    }
}
