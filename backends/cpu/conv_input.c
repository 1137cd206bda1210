/* The gradient of a convolution's input, which is also the transposed convolution.
 *
 * A task owns a block of one image's channels. For a tile of dy's positions, a product over the
 * filters gives what each tap adds to dx; these rows are then added where their taps point. No
 * stride or dilation makes it multiply by zeros. */
#include "product.h"
#include "sliding.h"

enum { CHANNEL_BLOCK = 64, DEPTHWISE_ROWS = 64 };

typedef struct conv_input_state {
    cpu_product product; /* of a depthwise one, only the factors' matrices are used */
    sliding_axis axes[SLIDING_AXES];
    bool depthwise;
    int64_t channels, block, blocks, taps;
    cpu_stream dx;
    size_t image, dy_rows, tap_weights; /* of a worker */
} conv_input_state;

/* The weights as [filters, taps and channels]. */
static cpu_matrix weights_by_filters(const tn_operand *weights)
{
    cpu_walk order = {weights->rank, 1, {0, 2, 3, 4}};
    order.axes[weights->rank - 1] = 1;
    return matrix_of(weights, &order);
}

static void plan_depthwise(conv_input_state *conv, const cpu_walk *by_positions)
{
    cpu_product *product = &conv->product;
    cpu_kernel *kernel = &product->kernel;
    const tn_operand *dy = kernel->op->inputs[0];
    cpu_matrix by_filters = weights_by_filters(kernel->op->inputs[1]);
    conv->block = smaller(conv->channels, CHANNEL_BLOCK);
    product->typed = kernel->routines->typed[dy->type];
    product->left.matrix = matrix_of(dy, by_positions);
    product->right.matrix =
        (cpu_matrix){by_filters.type, by_filters.offset, by_filters.columns, by_filters.rows};
    int64_t row_bytes = conv->block * value_size(dy->type);
    product->sums = reserve_per_worker(kernel, DEPTHWISE_ROWS * row_bytes);
    conv->dy_rows = reserve_per_worker(kernel, DEPTHWISE_ROWS * row_bytes);
    conv->tap_weights = reserve_per_worker(kernel, conv->taps * row_bytes);
    kernel->cycles += (double)tn_operand_elements(dy) * (double)conv->taps / 4;
}

/* Each block of each group's channels is a batch. */
static void plan_dense(conv_input_state *conv, const cpu_walk *by_positions)
{
    cpu_product *product = &conv->product;
    const tn_op *op = product->kernel.op;
    tn_operand dy = *op->inputs[0], weights = *op->inputs[1];
    const int64_t groups = op->window->groups, in_group = weights.shape[1];
    conv->block = in_group % CHANNEL_BLOCK == 0 ? CHANNEL_BLOCK : in_group;
    dy.shape[1] = weights.shape[0] /= groups;
    weights.shape[1] = conv->block;
    product->left = (cpu_factor){matrix_of(&dy, by_positions), ONE_POSITION, 0};
    view_append(&product->left.batches, groups, dy.shape[1] * dy.strides[1]);
    view_append(&product->left.batches, in_group / conv->block, 0);
    product->right = (cpu_factor){weights_by_filters(&weights), ONE_POSITION, 1};
    view_append(&product->right.batches, groups, weights.shape[0] * weights.strides[0]);
    view_append(&product->right.batches, in_group / conv->block, conv->block * weights.strides[1]);
    plan_product(product, NULL, output_count(conv->axes));
}

static void prepare_conv_input(void *state)
{
    conv_input_state *conv = state;
    cpu_kernel *kernel = &conv->product.kernel;
    const tn_op *op = kernel->op;
    const tn_operand *dx = op->outputs[0];
    const cpu_walk by_positions = walk_channels_last(dx->rank);
    describe_sliding(conv->axes, op->window, dx, op->inputs[0]);
    conv->depthwise = is_depthwise(op->window, op->inputs[1]);
    conv->channels = dx->shape[1];
    conv->taps = conv->axes[0].taps * conv->axes[1].taps * conv->axes[2].taps;
    kernel->name = conv->depthwise ? "depthwise, scattered" : "product, scattered";
    stream_of_output(kernel, &conv->dx, 0, &by_positions);
    (conv->depthwise ? plan_depthwise : plan_dense)(conv, &by_positions);
    conv->blocks = divide_up(conv->channels, conv->block);
    conv->image = reserve_per_worker(
        kernel, input_count(conv->axes) * round_up(conv->block, GROUP) * value_size(dx->type));
}

/* Adds one tap's rows, which belong to the positions of dy in `area`, to the image. */
static void scatter_tap(const conv_input_state *conv, int64_t tap, region area, tile rows,
                        tile image)
{
    const sliding_axis *axes = conv->axes;
    const tn_type type = conv->product.left.matrix.type;
    const int64_t inner_tap = tap % axes[2].taps, middle_tap = tap / axes[2].taps % axes[1].taps;
    const int64_t outer_tap = tap / axes[2].taps / axes[1].taps, width = axes[2].outputs;
    const interval inside =
        steps_inside(input_position(&axes[2], 0, inner_tap), axes[2].stride, width, axes[2].inputs);
    for (int64_t line = area.row / width; line * width < area.row + area.rows; line++) {
        int64_t outer = input_position(&axes[0], line / axes[1].outputs, outer_tap);
        int64_t middle = input_position(&axes[1], line % axes[1].outputs, middle_tap);
        int64_t first = larger(inside.first, area.row - line * width);
        int64_t end = smaller(inside.end, area.row + area.rows - line * width);
        if (outer < 0 || outer >= axes[0].inputs || middle < 0 || middle >= axes[1].inputs ||
            first >= end)
            continue;
        int64_t position = (outer * axes[1].inputs + middle) * axes[2].inputs +
                           input_position(&axes[2], first, inner_tap);
        tile target = tile_at(image, type, position, area.column);
        target.pitch *= axes[2].stride;
        conv->product.typed->add(target, tile_at(rows, type, line * width + first - area.row, 0),
                                 end - first, area.width);
    }
}

static void add_dense(const cpu_job *job, char *memory, int64_t image, int64_t block, tile target)
{
    const conv_input_state *conv = job->state;
    const cpu_product *product = &conv->product;
    const tile sums = {memory + product->sums, product->tile_pitch};
    cpu_grid tiles = product->tiles;
    tiles.rows = output_count(conv->axes);
    for (int64_t i = 0; i < grid_count(&tiles); i++) {
        region area = grid_region(&tiles, i), in_batch = area;
        in_batch.row += image * tiles.rows;
        sum_tile(job, memory, block, in_batch, 0, sums);
        for (int64_t done = 0, width; done < area.width; done += width) {
            int64_t tap = (area.column + done) / conv->block;
            int64_t channel = (area.column + done) % conv->block;
            width = smaller(conv->block - channel, area.width - done);
            scatter_tap(conv, tap, (region){area.row, area.rows, channel, width},
                        tile_at(sums, product->left.matrix.type, 0, done), target);
        }
    }
}

static void add_depthwise(const cpu_job *job, char *memory, int64_t image, region channels,
                          tile target)
{
    const conv_input_state *conv = job->state;
    const cpu_product *product = &conv->product;
    const cpu_routines *routines = product->kernel.routines;
    const int64_t positions = output_count(conv->axes), width = channels.width;
    const tile weights = {memory + conv->tap_weights, width},
               terms = {memory + product->sums, width};
    matrix_read(routines, &product->right.matrix, input_address(job, 1),
                (region){0, conv->taps, channels.column, width}, weights);
    for (int64_t row = 0; row < positions; row += DEPTHWISE_ROWS) {
        sets dy = {{memory + conv->dy_rows, width},
                   smaller(DEPTHWISE_ROWS, positions - row),
                   width,
                   false};
        matrix_read(routines, &product->left.matrix, input_address(job, 0),
                    (region){image * positions + row, dy.rows, channels.column, width}, dy.values);
        for (int64_t tap = 0; tap < conv->taps; tap++) {
            affine_terms scale = {.scale =
                                      tile_at(weights, product->left.matrix.type, tap, 0).data};
            product->typed->apply_affine(&dy, &scale, terms);
            scatter_tap(conv, tap, (region){row, dy.rows, 0, width}, terms, target);
        }
    }
}

static void image_task(cpu_job *job, char *memory, int64_t task)
{
    const conv_input_state *conv = job->state;
    const tn_operand *dx = job->launch->op->outputs[0];
    const int64_t image = task % dx->shape[0], block = task / dx->shape[0];
    const int64_t positions = input_count(conv->axes), channel = block * conv->block;
    region area = {image * positions, positions, channel,
                   smaller(conv->block, conv->channels - channel)};
    tile sums = {memory + conv->image, round_up(area.width, conv->product.typed->lanes)};
    tile_clear(sums, dx->type, positions, sums.pitch);
    if (conv->depthwise)
        add_depthwise(job, memory, image, area, sums);
    else
        add_dense(job, memory, image, block, sums);
    cpu_cursor result;
    cursor_open(&result, &conv->dx, job, memory);
    cursor_write(&result, area, sums);
}

static void run_conv_input(cpu_job *job)
{
    const conv_input_state *conv = job->state;
    if (pack_right(job))
        run_tasks(job, job->launch->op->outputs[0]->shape[0] * conv->blocks, image_task);
}

const cpu_recipe conv_input_recipe = {sizeof(conv_input_state), prepare_conv_input, run_conv_input};
