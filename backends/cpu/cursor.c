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

/* Fills a tile with one value of any value type. */
static void spread(const cpu_cursor *cursor, tn_type type, const void *value, tile target,
                   int64_t count)
{
    transfer area = {target, (void *)value, .rows = 1, .width = count};
    cursor->stream->routines->widen[value_size(type) == 4 ? TN_I32 : TN_I64](&area);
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
    if (!stream->is_large)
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
    /* A chain may prefetch for a read that comes after it. */
    for (uint32_t i = stream->column_end; i < stream->varying_end; i++)
        cursor->values[stream->steps[i].value].upcoming = cursor->memory;
    for (uint32_t i = 0; i < stream->uniform_end; i++)
        run_uniform_step(cursor, &stream->steps[i]);
}

/* A block, and the op's tile for it. */
typedef struct stream_block {
    region area, next; /* the latter has no rows if nothing follows */
    int64_t count;
    tile values;
} stream_block;

/* The memory that a step reads or writes, if instructions can work on it in place. */
static inline void *in_place(const cpu_cursor *cursor, const cpu_step *step,
                             const stream_block *block)
{
    if (block->count % GROUP)
        return NULL;
    tile memory = block->values;
    if (step->matrix)
        memory = matrix_tile(step->matrix, address_of(cursor, step->operand), block->area);
    return block->area.rows == 1 || memory.pitch == block->area.width ? memory.data : NULL;
}

/* Copies between the op's tile and a register. */
static void copy_tile(const cpu_cursor *cursor, const cpu_step *step, const stream_block *block,
                      tile target, tile source)
{
    transfer area = {target, source.data, source.pitch, 1, block->area.rows, block->area.width};
    if (target.pitch == area.width && source.pitch == area.width) {
        area.width = block->count;
        area.rows = 1;
    }
    cursor->stream->routines->widen[value_size(step->instruction.type) == 4 ? TN_I32 : TN_I64](
        &area);
}

/* Gives where the value is: in `target`, unless it can be used where it lies. */
static inline const void *make_value(cpu_cursor *cursor, const cpu_step *step,
                                     const stream_block *block, void *target)
{
    if (step->kind == STEP_COMPUTE) {
        step->compute(&step->instruction, cursor->values, target, block->count);
        return target;
    }
    tile packed = {target, block->area.width};
    if (step->kind == STEP_OFFSETS) {
        matrix_offsets(cursor->stream->routines, step->matrix, block->area, packed);
        return target;
    }
    const void *source = step->always_copy ? NULL : in_place(cursor, step, block);
    if (source)
        return source;
    if (step->kind == STEP_RESULT)
        copy_tile(cursor, step, block, packed, block->values);
    else
        matrix_read(cursor->stream->routines, step->matrix, address_of(cursor, step->operand),
                    block->area, packed);
    return target;
}

/* Where a later block will read. If that is not in one piece, any memory in cache will do. */
static const void *upcoming_memory(const cpu_cursor *cursor, const cpu_step *read, region area)
{
    tile memory = {0};
    if (area.rows > 0)
        memory = matrix_tile(read->matrix, address_of(cursor, read->operand), area);
    return memory.data && (area.rows == 1 || memory.pitch == area.width) ? memory.data
                                                                         : cursor->memory;
}

static void make_values(cpu_cursor *cursor, uint32_t first, uint32_t end, const stream_block *block,
                        void *last_target)
{
    for (uint32_t i = first; i < end; i++) {
        const cpu_step *step = &cursor->stream->steps[i];

        void *target = i + 1 == end && last_target ? last_target : cursor->memory + step->memory;
        const void *data = step->is_linked ? target : make_value(cursor, step, block, target);
        cursor->values[step->value].data = data;
        cursor->values[step->value].step = GROUP;
        if (step->is_prefetched)
            cursor->values[step->value].upcoming = upcoming_memory(cursor, step, block->next);
        if (step->chain)
            cursor->stream->routines->typed[TN_F32]->run_chain(step->chain, cursor->values,
                                                               block->count);
    }
}

static void write_value(cpu_cursor *cursor, const cpu_step *step, const stream_block *block)
{
    block_value value = cursor->values[step->instruction.a];
    tile packed = {(void *)value.data, block->area.width};
    if (value.step == 0) {
        packed.data = cursor->memory + step->memory;
        spread(cursor, step->instruction.type, value.data, packed, block->count);
    }
    if (step->kind == STEP_YIELD)
        copy_tile(cursor, step, block, block->values, packed);
    else
        write_region(cursor, step->matrix, step->operand, block->area, packed);
}

static void run_block(cpu_cursor *cursor, const stream_block *block)
{
    const cpu_stream *stream = cursor->stream;
    region ready = cursor->columns_ready, area = block->area;
    if (area.column != ready.column || area.width != ready.width || area.rows > ready.rows) {
        make_values(cursor, stream->uniform_end, stream->column_end, block, NULL);
        cursor->columns_ready = area;
    }
    bool has_direct = stream->direct_write > 0 && !cursor->writes_past_cache;
    void *direct =
        has_direct ? in_place(cursor, &stream->steps[stream->direct_write], block) : NULL;
    make_values(cursor, stream->column_end, stream->varying_end, block, direct);
    for (uint32_t i = stream->varying_end; i < stream->step_count; i++) {
        const cpu_step *step = &stream->steps[i];
        if (i != stream->direct_write || cursor->values[step->instruction.a].data != direct)
            write_value(cursor, step, block);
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

/* After the end of a region, the rows below it are the best guess. */
static region block_after(const cpu_stream *stream, region area, region block)
{
    region next = block;
    next.column += block.width;
    if (next.column == area.column + area.width) {
        next.column = area.column;
        next.row += block.rows;
    }
    next.rows = smaller(next.rows, stream->rows - next.row);
    next.width = smaller(next.width, area.column + area.width - next.column);
    return next;
}

/* In one piece, so that the regions stay in registers. */
__attribute__((flatten)) static void run_region(cpu_cursor *cursor, region area, tile values)
{
    const cpu_stream *stream = cursor->stream;
    int64_t width =
        smaller(area.width, stream->transposes && area.rows > 1 ? BLOCK / GROUP : BLOCK);
    int64_t rows = rows_in_block(stream, width);
    for (int64_t row = 0; row < area.rows; row += rows) {
        for (int64_t column = 0; column < area.width; column += width) {
            stream_block block = {.area = {area.row + row, smaller(rows, area.rows - row),
                                           area.column + column,
                                           smaller(width, area.width - column)}};
            block.next = block_after(stream, area, block.area);
            if (block.area.rows * block.area.width < BLOCK)
                block.next = block_after(stream, area, block.next);
            block.count = block.area.rows * block.area.width;
            if (values.data)
                block.values = tile_at(values, stream->type, row, column);
            run_block(cursor, &block);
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

void cursor_write(cpu_cursor *cursor, region area, tile values)
{
    const cpu_stream *stream = cursor->stream;
    if (!stream->plain)
        run_region(cursor, area, values);
    else if (cursor_target(cursor, area, (tile){0}).data != values.data)
        write_region(cursor, stream->plain, stream->operand, area, values);
}
