/* Runs matmul_quantized: prepares its rows, finds its weights, sums its tiles and writes them. */
#include "quantized.h"

#include <string.h>

/* Gives each block of a row the room of whole words, and fills that and the rest with zeros. */
static void pad_blocks(const quantized_state *product, const float *row, float *padded)
{
    const word_format *format = &product->format;
    const int64_t depth = product->kernel.op->inputs[QUANTIZED_A]->shape[1];
    const int64_t room = format->block_words * (32 / format->bits);
    const int64_t blocks = room * format->blocks == depth ? 1 : format->blocks;
    const int64_t length = depth / blocks;
    for (int64_t block = 0; block < blocks; block++) {
        const int64_t end = block + 1 < blocks ? (block + 1) * room : product->values_width;
        memcpy(padded + block * room, row + block * length, length * sizeof *row);
        memset(padded + block * room + length, 0, (end - block * room - length) * sizeof *row);
    }
}

static void prepare_rows(const cpu_job *job, char *memory, int64_t first, int64_t count, tile rows)
{
    const quantized_state *product = job->state;
    const word_format *format = &product->format;
    const tn_operand *a = product->kernel.op->inputs[QUANTIZED_A];
    const int64_t depth = a->shape[1];
    const tile buffer = {memory + product->values, depth};
    float *spare = (float *)buffer.data + product->values_width;
    cpu_cursor cursor;
    cursor_open(&cursor, &product->a, job, memory);
    for (int64_t row = first; row < first + count; row++, rows = tile_at(rows, TN_F32, 1, 0)) {
        if (format->arithmetic == IN_INTEGERS && !a->expr && a->strides[1] == 1) {
            const char *bytes = input_address(job, QUANTIZED_A);
            product->routines->prepare_bytes(format, bytes + a->offset + row * a->strides[0], depth,
                                             rows.data);
            continue;
        }
        const tile values = cursor_read(&cursor, (region){row, 1, 0, depth}, buffer);
        if (format->arithmetic == IN_INTEGERS) {
            product->kernel.routines->narrow[TN_U8](&(transfer){values, spare, 0, 1, 1, depth});
            product->routines->prepare_bytes(format, (char *)spare, depth, rows.data);
        } else if (has_plain_rows(product)) {
            pad_blocks(product, values.data, rows.data);
        } else {
            pad_blocks(product, values.data, spare);
            product->routines->prepare_floats(format, spare, rows.data);
        }
    }
    /* Spare rows are multiplied too, and stray subnormal numbers there would be slow. */
    if (!product->has_few_rows && first + count == product->tiles.rows)
        tile_clear(rows, TN_F32, round_up(first + count, WORD_ROWS) - first - count, rows.pitch);
}

static tile shared_rows(const cpu_job *job, int64_t first)
{
    const quantized_state *product = job->state;
    return tile_at((tile){job->shared + product->prepared, product->row_pitch}, TN_F32, first, 0);
}

static void prepare_task(cpu_job *job, char *memory, int64_t task)
{
    const quantized_state *product = job->state;
    const int64_t first = task * product->rows_in_task;
    prepare_rows(job, memory, first, smaller(product->rows_in_task, product->tiles.rows - first),
                 shared_rows(job, first));
}

/* Makes whole words of each block. `first` is the first weight of the first line. */
static void copy_weights(const quantized_state *product, const char *first, char *copy,
                         const word_lines *lines)
{
    const tn_operand *w = product->kernel.op->inputs[QUANTIZED_W];
    const int64_t length = w->shape[1] / product->format.blocks;
    const int64_t room = product->format.block_words * WORD_BYTES,
                  start = lines->first * WORD_BYTES;
    memset(copy, 0, lines->count * lines->pitch);
    for (int64_t block = start / room; block * room < start + lines->pitch; block++) {
        const int64_t from = larger(block * room, start);
        const int64_t count = smaller(block * room + length, start + lines->pitch) - from;
        const int64_t stride = w->strides[1];
        for (int64_t line = 0; line < lines->count; line++) {
            const char *source =
                first + line * w->strides[0] + (from - block * (room - length)) * stride;
            char *target = copy + line * lines->pitch + from - start;
            if (stride == 1)
                memcpy(target, source, count);
            for (int64_t i = 0; stride != 1 && i < count; i++)
                target[i] = source[i * stride];
        }
    }
}

/* The scales or the zeros of some lines, as floats. */
static tile find_blocks(const cpu_job *job, char *memory, uint32_t input, region area)
{
    const quantized_state *product = job->state;
    if (!product->kernel.op->inputs[input])
        return (tile){0};
    const bool are_zeros = input == QUANTIZED_ZERO;
    const cpu_matrix *matrix = are_zeros ? &product->zeros : &product->scales;
    const void *base = input_address(job, input);
    const bool is_followed = /* by a vector, into which the last line's loads may run */
        (view_size(&matrix->rows) - area.row - area.rows) * view_stride(&matrix->rows) >= GROUP;
    tile values = product->has_few_rows && !are_zeros && is_followed
                      ? matrix_tile(matrix, base, area)
                      : (tile){0};
    if (values.data)
        return values;
    values = (tile){memory + (are_zeros ? product->zero_copy : product->scale_copy),
                    product->has_few_rows ? area.width : product->most_lines};
    /* Spare lanes are multiplied too, and stray subnormal numbers there would be slow. */
    if (area.width < values.pitch)
        tile_clear(values, TN_F32, area.rows, values.pitch);
    matrix_read(product->kernel.routines, matrix, base, area, values);
    if (product->has_few_rows && view_stride(&matrix->rows) == area.width) {
        const char *next =
            element_at(base, matrix->type, matrix->offset + (area.row + area.rows) * area.width);
        tile_prefetch((tile){(void *)next, 0}, TN_F32, 1,
                      area.rows * area.width * (int64_t)tn_type_size(matrix->type) / WORD_BYTES);
    }
    if (are_zeros)
        product->routines->shift_zeros(&product->format, !tn_type_is_float(matrix->type),
                                       values.data, area.rows * values.pitch);
    return values;
}

/* As many lines up to `end`, and as many of their words, as are taken at a time. */
static word_lines find_lines(const cpu_job *job, char *memory, int64_t line, int64_t end,
                             int64_t word)
{
    const quantized_state *product = job->state;
    const word_format *format = &product->format;
    const tn_operand *w = product->kernel.op->inputs[QUANTIZED_W];
    const char *first = (char *)input_address(job, QUANTIZED_W) + w->offset + line * w->strides[0];
    word_lines lines = {first + word * WORD_BYTES, w->strides[0],
                        smaller(product->most_lines, end - line), word,
                        .words = smaller(product->most_words, format->words - word)};
    if (product->copies_weights) {
        lines.data = memory + product->weight_copy;
        lines.pitch = lines.words * WORD_BYTES;
        copy_weights(product, first, memory + product->weight_copy, &lines);
    }
    const int64_t block = format->block_of[word];
    const int64_t blocks = format->block_of[word + lines.words - 1] + 1 - block;
    const region area = product->has_few_rows ? (region){line, lines.count, block, blocks}
                                              : (region){block, blocks, line, lines.count};
    lines.scales = find_blocks(job, memory, QUANTIZED_SCALE, area);
    lines.zeros = find_blocks(job, memory, QUANTIZED_ZERO, area);
    return lines;
}

static void multiply_lines(const quantized_state *product, char *memory, const word_lines *lines,
                           tile rows, int64_t count, tile sums)
{
    const word_routines *routines = product->routines;
    if (product->has_few_rows) {
        for (int64_t row = 0; row < count; row++)
            routines->multiply_lines(&product->format, lines, tile_at(rows, TN_F32, row, 0).data,
                                     tile_at(sums, TN_F32, row, 0).data);
        return;
    }
    const tile panel = {memory + product->panel, routines->panel_width};
    routines->unpack(&product->format, lines, panel.data);
    if (!has_plain_rows(product)) {
        routines->multiply_panel(&product->format, lines, panel.data, rows, count, sums);
        return;
    }
    product->kernel.routines->typed[TN_F32]->multiply(
        &(panel_product){.left = tile_at(rows, TN_F32, 0, lines->first * product->parts).data,
                         .row_offsets = product->row_offsets,
                         .depth_offsets = product->counting,
                         .right = panel,
                         .earlier = lines->first ? sums : (tile){0},
                         .target.result = sums,
                         .rows = count,
                         .depth = lines->words * product->parts,
                         .width = lines->count});
}

/* After the last of a tile, whose `line` these are, the best guess is the tile to its right. */
static const char *next_words(const quantized_state *product, const word_lines *lines, int64_t line,
                              int64_t width)
{
    if (line + lines->count < width)
        return lines->data + lines->count * lines->pitch;
    if (lines->first + lines->words < product->format.words)
        return lines->data - line * lines->pitch + lines->words * WORD_BYTES;
    return lines->data + lines->count * lines->pitch - lines->first * WORD_BYTES;
}

static void tile_task(cpu_job *job, char *memory, int64_t task)
{
    const quantized_state *product = job->state;
    const region area = grid_region(&product->tiles, task);
    const tile sums = {memory + product->sums, sums_pitch(product)};
    tile rows = {memory + product->prepared, product->row_pitch};
    if (product->prepares_in_task)
        prepare_rows(job, memory, area.row, area.rows, rows);
    else
        rows = shared_rows(job, area.row);
    for (int64_t word = 0; word < product->format.words; word += product->most_words) {
        for (int64_t line = 0; line < area.width; line += product->most_lines) {
            word_lines lines =
                find_lines(job, memory, area.column + line, area.column + area.width, word);
            if (!product->copies_weights)
                lines.upcoming = next_words(product, &lines, line, area.width);
            multiply_lines(product, memory, &lines, rows, area.rows,
                           tile_at(sums, TN_F32, 0, line));
        }
    }
    cpu_cursor result;
    cursor_open(&result, &product->result, job, memory);
    cursor_write(&result, area, sums);
}

static void run_quantized(cpu_job *job)
{
    const quantized_state *product = job->state;
    if (!product->prepares_in_task)
        run_tasks(job, divide_up(product->tiles.rows, product->rows_in_task), prepare_task);
    run_tasks(job, grid_count(&product->tiles), tile_task);
}

const cpu_recipe quantized_recipe = {sizeof(quantized_state), plan_quantized, run_quantized};
