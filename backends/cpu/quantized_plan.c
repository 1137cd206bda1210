/* Chooses the arithmetic, tiles and memory of matmul_quantized. */
#include "panels.h"
#include "quantized.h"

enum {
    PANEL_DEPTH = 384, /* with the two below: the rows, a panel and the sums fit a core's cache */
    TILE_ROWS = 192,
    TILE_WIDTH = 256,
    FEW_ROWS_WIDTH = 2048,
    LINES_BYTES = 32768,     /* of weights, which stay in the cache for the next row */
    PREPARED_IN_TASK = 8192, /* values */
    TASKS_FOR_THREAD = 4,
    LONGEST_ROUNDED_BLOCK = 1 << 23, /* the sum of whose activations still fits an i32 */
};

static arithmetic choose_arithmetic(const tn_op *op)
{
    if (!op->inputs[QUANTIZED_SCALE])
        return IN_INTEGERS;
    return op->precision == TN_PRECISION_INT8 && quantized_block(op) <= LONGEST_ROUNDED_BLOCK
               ? IN_ROUNDED
               : IN_FLOATS;
}

static void describe_words(quantized_state *product)
{
    const tn_op *op = product->kernel.op;
    const word_routines *routines = product->routines;
    const tn_operand *w = op->inputs[QUANTIZED_W], *scale = op->inputs[QUANTIZED_SCALE];
    word_format *format = &product->format;
    format->arithmetic = choose_arithmetic(op);
    format->bits = quantized_bits(op);
    format->blocks = scale ? scale->shape[1] : 1;
    format->block_words = divide_up(w->shape[1] / format->blocks, WORD_BYTES);
    format->words = format->blocks * format->block_words;
    product->copies_weights = w->strides[1] != 1 || format->words * WORD_BYTES != w->shape[1];

    const bool in_floats = format->arithmetic == IN_FLOATS;
    if (format->bits == 8 && (w->type == TN_I8) != (routines->has_signed_weights && !in_floats))
        format->weight_shift = w->type == TN_I8 ? 128 : -128;
    format->activation_shift = op->inputs[QUANTIZED_A]->type == TN_U8 ? 128 : 0;
    format->middle = (float)(quantized_middle(w->type, format->bits) + format->weight_shift);

    const int64_t padded = round_up(format->words, routines->lanes);
    const int fields = format->bits == 8 ? routines->fields_of_8_bits : routines->fields;
    product->values_width = padded * (32 / format->bits);
    product->parts = 32 / format->bits / (in_floats ? 1 : fields);
    format->sums = padded * product->parts;
    format->scales = format->sums + (scale ? padded : 2);
    int32_t *block_of = kernel_allocate(&product->kernel, padded * sizeof *block_of);
    for (int64_t word = 0; block_of && scale && word < padded; word++)
        block_of[word] = (int32_t)quotient(smaller(word, format->words - 1), format->block_words);
    format->block_of = block_of;
}

/* Each row of tiles unpacks the weights again, and each column reads the rows again. */
static void choose_tiles(quantized_state *product, int64_t rows, int64_t columns)
{
    const int64_t threads = kernel_threads(&product->kernel);
    const int64_t tasks = threads > 1 ? TASKS_FOR_THREAD * threads : 1;
    const int64_t panel = product->routines->panel_width;
    cpu_grid *tiles = &product->tiles;
    if (product->has_few_rows) {
        const int64_t widest = smaller(FEW_ROWS_WIDTH, divide_up(2 * columns, larger(tasks, 2)));
        *tiles = (cpu_grid){rows, columns, rows, even_share(columns, widest, GROUP)};
        return;
    }
    *tiles = (cpu_grid){rows, columns, even_share(rows, TILE_ROWS, WORD_ROWS),
                        even_share(columns, TILE_WIDTH, panel)};
    while (grid_count(tiles) < tasks) {
        const bool is_tall = rows > 2 * columns || tiles->tile_width <= panel;
        if (is_tall && 2 * tiles->tile_rows > TILE_ROWS)
            tiles->tile_rows = round_up(divide_up(tiles->tile_rows, 2), WORD_ROWS);
        else if (tiles->tile_width > panel)
            tiles->tile_width = round_up(divide_up(tiles->tile_width, 2), panel);
        else
            break;
    }
}

static void reserve_memory(quantized_state *product)
{
    cpu_kernel *kernel = &product->kernel;
    const word_format *format = &product->format;
    const cpu_grid *tiles = &product->tiles;
    const int64_t size = sizeof(float), lines = product->most_lines;
    const int64_t blocks = smaller(format->blocks, product->most_words);
    const int64_t unit = product->has_few_rows ? 1 : WORD_ROWS,
                  row_bytes = product->row_pitch * size;
    product->prepared =
        product->prepares_in_task
            ? reserve_per_worker(kernel, round_up(tiles->tile_rows, unit) * row_bytes)
            : reserve_shared(kernel, round_up(tiles->rows, unit) * row_bytes);
    product->values = reserve_per_worker(kernel, 2 * product->values_width * size);
    product->sums =
        reserve_per_worker(kernel, round_up(tiles->tile_rows, unit) * sums_pitch(product) * size);
    if (product->copies_weights)
        product->weight_copy = reserve_per_worker(kernel, lines * product->most_words * WORD_BYTES);
    if (kernel->op->inputs[QUANTIZED_SCALE])
        product->scale_copy = reserve_per_worker(kernel, (lines * blocks + GROUP) * size);
    if (kernel->op->inputs[QUANTIZED_ZERO])
        product->zero_copy = reserve_per_worker(kernel, (lines * blocks + GROUP) * size);
    if (!product->has_few_rows)
        product->panel =
            reserve_per_worker(kernel, (product->most_words * product->parts + 1) * lines * size);
    if (has_plain_rows(product)) {
        product->row_offsets = even_offsets(kernel, tiles->tile_rows, product->row_pitch);
        product->counting = even_offsets(kernel, product->most_words * product->parts, 1);
    }
}

void plan_quantized(void *state)
{
    static const char *const names[][2] = {
        [IN_FLOATS] = {"unpacked panels", "lines of weights"},
        [IN_ROUNDED] = {"unpacked panels, int8", "lines of weights, int8"},
        [IN_INTEGERS] = {"integer panels", "integer lines"}};
    quantized_state *product = state;
    cpu_kernel *kernel = &product->kernel;
    const tn_op *op = kernel->op;
    const word_format *format = &product->format;
    const int64_t rows = op->outputs[0]->shape[0], columns = op->outputs[0]->shape[1];
    const int64_t lanes = kernel->device->words->lanes;
    product->routines = kernel->device->words;
    describe_words(product);
    product->has_few_rows = rows <= (format->arithmetic == IN_FLOATS ? 2 : FEW_ROWS);
    kernel->name = names[format->arithmetic][product->has_few_rows];
    kernel->cycles += (double)(rows + 4) * (double)(format->words * product->parts) *
                      (double)divide_up(columns, lanes) / 2;

    const cpu_walk by_rows = walk_in_order(2, 1), by_columns = walk_transposed(&by_rows);
    const cpu_walk *of_blocks = product->has_few_rows ? &by_rows : &by_columns;
    stream_of_input(kernel, &product->a, QUANTIZED_A, &by_rows);
    stream_of_output(kernel, &product->result, 0, &by_rows);
    if (op->inputs[QUANTIZED_SCALE])
        product->scales = matrix_of(op->inputs[QUANTIZED_SCALE], of_blocks);
    if (op->inputs[QUANTIZED_ZERO])
        product->zeros = matrix_of(op->inputs[QUANTIZED_ZERO], of_blocks);

    choose_tiles(product, rows, columns);
    product->prepares_in_task = product->tiles.tile_width == columns;
    product->rows_in_task = divide_up(PREPARED_IN_TASK, product->values_width);
    product->row_pitch = odd_pitch(
        format->arithmetic == IN_ROUNDED ? 2 * format->scales - format->sums : format->scales);
    product->most_words = product->has_few_rows
                              ? format->words
                              : even_share(format->words, PANEL_DEPTH / product->parts, lanes);
    product->most_lines =
        product->has_few_rows
            ? round_up(divide_up(LINES_BYTES, format->words * WORD_BYTES), LINES_TOGETHER)
            : product->routines->panel_width;
    reserve_memory(product);
}
