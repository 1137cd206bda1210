/* Runs a stream's steps over a region, block by block. */
#include "stream.h"

#include <string.h>

enum { LONG_ROW = 192 }; /* from this width on, one row in place beats several rows copied */

static void *address_of(const cpu_cursor *cursor, uint32_t operand)
{
    const tn_launch *launch = cursor->launch;
    uint32_t inputs = launch->op->input_count;
    return tn_binding_address(operand < inputs ? launch->inputs[operand]
                                               : launch->outputs[operand - inputs]);
}

static void copy_values(const cpu_routines *routines, tn_type type, const transfer *area)
{
    routines->widen[value_size(type) == 4 ? TN_I32 : TN_I64](area);
}

/* Fills a tile with one value of any value type. */
static void spread(const cpu_cursor *cursor, tn_type type, const void *value, tile target,
                   int64_t count)
{
    transfer area = {target, (void *)value, .rows = 1, .width = count};
    copy_values(cursor->stream->routines, type, &area);
}

static void make_constant(tn_instruction instruction, void *target)
{
    if (instruction.type == TN_F32)
        *(float *)target = (float)instruction.immediate.real;
    else if (instruction.type == TN_I32)
        *(int32_t *)target = (int32_t)instruction.immediate.integer;
    else if (instruction.type == TN_BOOL)
        *(int32_t *)target = instruction.immediate.integer != 0;
    else
        memcpy(target, &instruction.immediate, sizeof instruction.immediate);
}

static void run_uniform_step(cpu_cursor *cursor, const cpu_step *step)
{
    const region corner = {.rows = 1, .width = 1};
    tile target = {cursor->memory + step->memory, GROUP};
    cursor->values[step->value] = (block_value){target.data, .step = 0};
    if (step->kind == STEP_COMPUTE) {
        step->compute(&step->instruction, cursor->values, target.data, GROUP);
        return;
    }
    if (step->kind == STEP_CONSTANT)
        make_constant(step->instruction, target.data);
    else if (step->kind == STEP_OFFSETS)
        matrix_offsets(cursor->stream->routines, step->matrix, corner, target);
    else
        matrix_read(cursor->stream->routines, step->matrix, address_of(cursor, step->operand),
                    corner, target);
    spread(cursor, step->instruction.type, target.data, target, GROUP);
}

/* Writing past the cache saves reading the lines first, unless they are being read anyway. */
static bool should_write_past_cache(const cpu_cursor *cursor)
{
    const cpu_stream *stream = cursor->stream;
    if (!stream->may_pass_cache)
        return false;
    if (stream->plain)
        return stream->operand >= cursor->launch->op->input_count;
    const cpu_step *write = &stream->steps[stream->step_count - 1];
    for (uint32_t i = stream->column_end; i < stream->varying_end; i++)
        if (stream->steps[i].kind == STEP_READ &&
            address_of(cursor, stream->steps[i].operand) == address_of(cursor, write->operand))
            return false;
    return write->kind == STEP_WRITE;
}

static void write_region(const cpu_cursor *cursor, const cpu_matrix *matrix, uint32_t operand,
                         region area, tile values)
{
    const cpu_routines *routines = cursor->stream->routines;
    void *base = address_of(cursor, operand);
    tile own = area.width > 1 ? matrix_tile(matrix, base, area) : (tile){0};
    if (!own.data) {
        matrix_write(routines, matrix, base, area, values);
        return;
    }
    transfer copy = {values, own.data, own.pitch, 1, area.rows, area.width};
    if (own.pitch == area.width && values.pitch == area.width)
        copy = (transfer){values, own.data, 0, 1, 1, area.rows * area.width};
    bool whole_lines = value_size(matrix->type) == 4 && (uintptr_t)own.data % CACHE_LINE == 0 &&
                       (copy.row_stride | copy.width) % GROUP == 0;
    if (cursor->writes_past_cache && whole_lines)
        routines->write_past_cache(&copy);
    else
        routines->narrow[matrix->type](&copy);
}

void cursor_open(cpu_cursor *cursor, const cpu_stream *stream, const cpu_job *job, char *memory)
{
    cursor->stream = stream;
    cursor->launch = job->launch;
    cursor->memory = memory + stream->memory;
    cursor->columns_ready = (region){0};
    cursor->writes_past_cache = should_write_past_cache(cursor);
    for (uint32_t i = 0; i < stream->uniform_end; i++)
        run_uniform_step(cursor, &stream->steps[i]);
}

/* Equal blocks, side by side or one below the other. Where each value lies is settled once for all
 * of them, and from one block to the next only pointers move. */
typedef struct block_series {
    region whole, block;
    tile values; /* the op's, for the block */
    int64_t count, row_step, column_step;
    uint32_t task_count, moving_count;
    const cpu_step *tasks[TN_MAX_INSTRUCTIONS + 1]; /* the steps with work to do in each block */
    struct moving_value {
        block_value *value;
        int64_t bytes;
        uint32_t last_use;
    } moving[TN_MAX_INSTRUCTIONS];
} block_series;

/* The memory that a step reads or writes in a region, if instructions can work on it in place. */
static tile in_place(const cpu_cursor *cursor, const cpu_step *step, const block_series *series,
                     region area)
{
    if (series->count % GROUP || step->always_copy)
        return (tile){0};
    tile memory = series->values;
    if (step->matrix)
        memory = matrix_tile(step->matrix, address_of(cursor, step->operand), area);
    return series->block.rows == 1 || memory.pitch == series->block.width ? memory : (tile){0};
}

static void place_value(cpu_cursor *cursor, block_series *series, const cpu_step *maker,
                        tile memory)
{
    block_value *value = &cursor->values[maker->value];
    int64_t bytes = (series->row_step * memory.pitch + series->column_step) *
                    value_size(maker->instruction.type);
    /* After the end of a series, more of the same is the best guess. */
    *value = (block_value){memory.data, GROUP, series->count < BLOCK ? 2 * bytes : bytes};
    series->moving[series->moving_count++] = (struct moving_value){value, bytes, maker->last_use};
}

/* Whether memory holds a value that some step after the given one needs. */
static bool is_needed_after(const block_series *series, const void *memory, uint32_t step)
{
    for (uint32_t i = 0; i < series->moving_count; i++)
        if (series->moving[i].value->data == memory && series->moving[i].last_use > step)
            return true;
    return false;
}

/* Values are read where they lie and made where they belong. Only the rest go through registers. */
static void place_values(cpu_cursor *cursor, block_series *series)
{
    const cpu_stream *stream = cursor->stream;
    series->task_count = series->moving_count = 0;
    for (uint32_t i = stream->column_end; i < stream->varying_end; i++) {
        const cpu_step *step = &stream->steps[i];
        bool reads = step->kind == STEP_READ || step->kind == STEP_RESULT;
        tile memory = reads ? in_place(cursor, step, series, series->whole) : (tile){0};
        cursor->values[step->value] = (block_value){cursor->memory + step->memory, GROUP, 0};
        if (memory.data)
            place_value(cursor, series, step, memory);
        else if (step->chain || !step->is_linked)
            series->tasks[series->task_count++] = step;
    }
    for (uint32_t i = stream->varying_end; i < stream->step_count; i++) {
        const cpu_step *step = &stream->steps[i];
        bool is_direct = step->maker && !cursor->writes_past_cache;
        tile memory = is_direct ? in_place(cursor, step, series, series->whole) : (tile){0};
        if (memory.data && !is_needed_after(series, memory.data, step->maker - stream->steps))
            place_value(cursor, series, step->maker, memory);
        else
            series->tasks[series->task_count++] = step;
    }
}

/* Copies between the op's tile and a register. */
static void copy_tile(const cpu_cursor *cursor, const cpu_step *step, const block_series *series,
                      tile target, tile source)
{
    transfer area = {target, source.data, source.pitch, 1, series->block.rows, series->block.width};
    if (target.pitch == area.width && source.pitch == area.width) {
        area.width = series->count;
        area.rows = 1;
    }
    copy_values(cursor->stream->routines, step->instruction.type, &area);
}

static void make_value(cpu_cursor *cursor, const cpu_step *step, const block_series *series)
{
    const cpu_routines *routines = cursor->stream->routines;
    tile target = {(void *)cursor->values[step->value].data, series->block.width};
    if (step->chain)
        step->chain(cursor->values, series->count);
    else if (step->kind == STEP_COMPUTE)
        step->compute(&step->instruction, cursor->values, target.data, series->count);
    else if (step->kind == STEP_OFFSETS)
        matrix_offsets(routines, step->matrix, series->block, target);
    else if (step->kind == STEP_RESULT)
        copy_tile(cursor, step, series, target, series->values);
    else
        matrix_read(routines, step->matrix, address_of(cursor, step->operand), series->block,
                    target);
}

static void write_value(cpu_cursor *cursor, const cpu_step *step, const block_series *series)
{
    block_value value = cursor->values[step->instruction.a];
    tile packed = {(void *)value.data, series->block.width};
    if (value.step == 0) {
        packed.data = cursor->memory + step->memory;
        spread(cursor, step->instruction.type, value.data, packed, series->count);
    }
    if (step->kind == STEP_YIELD)
        copy_tile(cursor, step, series, series->values, packed);
    else
        write_region(cursor, step->matrix, step->operand, series->block, packed);
}

static void update_columns(cpu_cursor *cursor, const block_series *series)
{
    const cpu_stream *stream = cursor->stream;
    const region ready = cursor->columns_ready, block = series->block;
    if (block.column == ready.column && block.width == ready.width && block.rows <= ready.rows)
        return;
    cursor->columns_ready = block;
    for (uint32_t i = stream->uniform_end; i < stream->column_end; i++) {
        const cpu_step *step = &stream->steps[i];
        void *own = step->kind == STEP_READ ? in_place(cursor, step, series, block).data : NULL;
        cursor->values[step->value] =
            (block_value){own ? own : cursor->memory + step->memory, GROUP, 0};
        if (!own)
            make_value(cursor, step, series);
    }
}

static void run_series(cpu_cursor *cursor, block_series *series)
{
    const region whole = series->whole;
    region *block = &series->block;
    place_values(cursor, series);
    for (;;) {
        update_columns(cursor, series);
        for (uint32_t i = 0; i < series->task_count; i++) {
            const cpu_step *step = series->tasks[i];
            (step->kind < STEP_WRITE ? make_value : write_value)(cursor, step, series);
        }
        block->row += series->row_step;
        block->column += series->column_step;
        if (block->row == whole.row + whole.rows || block->column == whole.column + whole.width)
            return;
        if (series->values.data)
            series->values = tile_at(series->values, cursor->stream->type, series->row_step,
                                     series->column_step);
        for (uint32_t i = 0; i < series->moving_count; i++) {
            block_value *value = series->moving[i].value;
            value->data = (const char *)value->data + series->moving[i].bytes;
        }
    }
}

static int64_t rows_in_block(const cpu_stream *stream, int64_t width)
{
    if (width >= LONG_ROW && width % GROUP == 0 && width < stream->columns)
        return 1;
    /* Whole groups can be used in place, and chains like them four at a time. */
    int64_t rows = BLOCK / width;
    for (int64_t elements = 4 * GROUP; elements >= GROUP; elements /= 4) {
        int64_t unit = elements / smaller(width & -width, elements);
        if (rows >= unit)
            return rows - rows % unit;
    }
    return rows;
}

/* In one piece, so that the regions stay in registers. */
__attribute__((flatten)) static void run_region(cpu_cursor *cursor, region area, tile values)
{
    const cpu_stream *stream = cursor->stream;
    const int64_t width =
        smaller(area.width, stream->transposes && area.rows > 1 ? BLOCK / GROUP : BLOCK);
    const int64_t rows = area.rows > 1 ? rows_in_block(stream, width) : 1;
    block_series series;
    series.whole = area;
    for (int64_t row = 0; row < area.rows; row += series.whole.rows) {
        for (int64_t column = 0; column < area.width; column += series.whole.width) {
            const int64_t rows_left = area.rows - row, width_left = area.width - column;
            series.whole = series.block =
                (region){area.row + row, smaller(rows, rows_left), area.column + column,
                         smaller(width, width_left)};
            series.count = series.block.rows * series.block.width;
            series.row_step = width == area.width ? series.block.rows : 0;
            series.column_step = width == area.width ? 0 : series.block.width;
            if (series.row_step && rows_left > rows)
                series.whole.rows = rows_left - rows_left % rows;
            if (series.column_step && width_left > width)
                series.whole.width = width_left - width_left % width;
            series.values = values.data ? tile_at(values, stream->type, row, column) : values;
            run_series(cursor, &series);
        }
    }
}

tile cursor_target(const cpu_cursor *cursor, region area, tile buffer)
{
    const cpu_stream *stream = cursor->stream;
    if (!stream->plain || cursor->writes_past_cache)
        return buffer;
    tile own = matrix_tile(stream->plain, address_of(cursor, stream->operand), area);
    return own.data ? own : buffer;
}

tile cursor_destination(const cpu_cursor *cursor, region area)
{
    const cpu_stream *stream = cursor->stream;
    if (stream->plain || stream->is_flipped || cursor->writes_past_cache)
        return cursor_target(cursor, area, (tile){0});
    const cpu_step *write = &stream->steps[stream->step_count - 1];
    return matrix_tile(write->matrix, address_of(cursor, write->operand), area);
}

tile cursor_read(cpu_cursor *cursor, region area, tile buffer)
{
    const cpu_stream *stream = cursor->stream;
    tile values = cursor_target(cursor, area, buffer);
    if (!stream->plain)
        run_region(cursor, area, buffer);
    else if (values.data == buffer.data)
        matrix_read(stream->routines, stream->plain, address_of(cursor, stream->operand), area,
                    buffer);
    return values;
}

static void write_flipped(cpu_cursor *cursor, region area, tile values)
{
    const cpu_stream *stream = cursor->stream;
    const int64_t longest = even_share(area.rows, BLOCK, GROUP);
    for (int64_t row = 0; row < area.rows; row += longest) {
        for (int64_t column = 0; column < area.width; column += GROUP) {
            const region strip = {area.column + column, smaller(GROUP, area.width - column),
                                  area.row + row, smaller(longest, area.rows - row)};
            const transfer copy = {{cursor->memory + stream->flipped_strip, strip.width},
                                   tile_at(values, stream->type, row, column).data,
                                   1,
                                   values.pitch,
                                   strip.rows,
                                   strip.width};
            copy_values(stream->routines, stream->type, &copy);
            run_region(cursor, strip, copy.tile);
        }
    }
}

void cursor_write(cpu_cursor *cursor, region area, tile values)
{
    const cpu_stream *stream = cursor->stream;
    if (stream->is_flipped)
        write_flipped(cursor, area, values);
    else if (!stream->plain)
        run_region(cursor, area, values);
    else if (cursor_target(cursor, area, (tile){0}).data != values.data)
        write_region(cursor, stream->plain, stream->operand, area, values);
}
