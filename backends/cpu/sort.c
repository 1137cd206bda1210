/* sort. Values become unsigned keys of the same order. Where few results are wanted, each key is
 * inserted among those; otherwise keys are sorted by their bytes, in a list of candidates that is
 * cut whenever it fills. Either way, most elements of a longer line fail one comparison with the
 * last. */
#include "lines.h"

#include <string.h>

enum { MOST_INSERTED = 64, CANDIDATES_FOR_EACH = 3, ELEMENT_CYCLES = 20 };

typedef struct entry {
    uint64_t key;
    int64_t position;
} entry;

typedef struct sort_state {
    cpu_kernel kernel;
    cpu_stream x, y, index;
    cpu_grid tiles; /* of whole lines */
    int64_t kept, capacity, tasks;
    /* Shared, with a part for each task: there may be far fewer long lines than threads. */
    size_t input, values, positions, entries, task_bytes;
} sort_state;

/* Both zeros get one key, and every NaN the largest. */
static inline uint64_t float_key(uint64_t bits, uint64_t sign, uint64_t infinity)
{
    uint64_t magnitude = bits & ~sign;
    return magnitude > infinity ? sign | (sign - 1)
           : bits & sign        ? sign - magnitude
                                : sign + magnitude;
}

static inline uint64_t key_of(const void *line, tn_type type, int64_t position)
{
    const uint64_t sign32 = UINT64_C(1) << 31, sign64 = UINT64_C(1) << 63;
    if (value_size(type) == 4) {
        uint32_t bits;
        memcpy(&bits, (const char *)line + position * 4, 4);
        return type == TN_F32 ? float_key(bits, sign32, 0x7f800000) : bits ^ sign32;
    }
    uint64_t bits;
    memcpy(&bits, (const char *)line + position * 8, 8);
    return type == TN_F64 ? float_key(bits, sign64, UINT64_C(0x7ff) << 52) : bits ^ sign64;
}

static void sort_by_byte(const entry *from, entry *to, int64_t count, int shift)
{
    int64_t places[256] = {0};
    for (int64_t i = 0; i < count; i++)
        places[from[i].key >> shift & 255]++;
    for (int64_t byte = 0, start = 0; byte < 256; byte++) {
        int64_t size = places[byte];
        places[byte] = start;
        start += size;
    }
    for (int64_t i = 0; i < count; i++)
        to[places[from[i].key >> shift & 255]++] = from[i];
}

/* Two arrays of entries, of which the first holds the list. */
typedef struct entry_list {
    entry *entries, *spare;
    int64_t count;
} entry_list;

/* Stable. Bytes in which all keys agree take no pass. */
static void sort_entries(entry_list *list)
{
    uint64_t differing = 0;
    for (int64_t i = 1; i < list->count; i++)
        differing |= list->entries[i].key ^ list->entries[0].key;
    for (int shift = 0; shift < 64; shift += 8) {
        if ((differing >> shift & 255) == 0)
            continue;
        sort_by_byte(list->entries, list->spare, list->count, shift);
        *list = (entry_list){list->spare, list->entries, list->count};
    }
}

/* What turns the keys' order round, if it is to fall. */
static uint64_t flip_of(const sort_state *sort)
{
    return sort->kernel.op->method == TN_METHOD_MAX ? UINT64_MAX : 0;
}

/* These give a line's first entries in order, within `room`. */
typedef const entry *line_sort_fn(const sort_state *sort, const void *line, tn_type type,
                                  entry *room);

static const entry *insert_line(const sort_state *sort, const void *line, tn_type type, entry *room)
{
    const uint64_t flip = flip_of(sort);
    const int64_t length = sort->tiles.columns, last = sort->kept - 1;
    for (int64_t position = 0; position < length; position++) {
        uint64_t key = key_of(line, type, position) ^ flip;
        if (position > last && key >= room[last].key)
            continue;
        int64_t place = smaller(position, last);
        for (; place > 0 && room[place - 1].key > key; place--)
            room[place] = room[place - 1];
        room[place] = (entry){key, position};
    }
    return room;
}

static const entry *sort_line(const sort_state *sort, const void *line, tn_type type, entry *room)
{
    const uint64_t flip = flip_of(sort);
    const int64_t length = sort->tiles.columns, capacity = sort->capacity;
    entry_list list = {room, room + capacity, 0};
    for (; list.count < capacity; list.count++)
        room[list.count] = (entry){key_of(line, type, list.count) ^ flip, list.count};
    sort_entries(&list);
    for (int64_t position = capacity; position < length;) {
        const uint64_t bound = list.entries[sort->kept - 1].key;
        int64_t count = sort->kept;
        for (; position < length && count < capacity; position++) {
            uint64_t key = key_of(line, type, position) ^ flip;
            if (key < bound)
                list.entries[count++] = (entry){key, position};
        }
        list.count = count;
        sort_entries(&list);
    }
    return list.entries;
}

static size_t reserve_per_task(sort_state *sort, int64_t bytes)
{
    size_t offset = sort->task_bytes;
    sort->task_bytes += round_up(bytes, CACHE_LINE);
    return offset;
}

static void prepare_sort(void *state)
{
    sort_state *sort = state;
    cpu_kernel *kernel = &sort->kernel;
    const tn_operand *x = kernel->op->inputs[0], *const *outputs = kernel->op->outputs;
    const int64_t length = x->shape[1];
    sort->kept = outputs[outputs[0] ? 0 : 1]->shape[1];
    sort->capacity = smaller(length, CANDIDATES_FOR_EACH * sort->kept);
    kernel->name = sort->kept <= MOST_INSERTED ? "sort by insertion" : "sort by bytes";
    kernel->cycles += (double)line_count(x) * (double)(length + sort->capacity * ELEMENT_CYCLES);
    stream_of_input(kernel, &sort->x, 0, &WALK_OF_LINES);
    stream_of_output(kernel, &sort->y, 0, &WALK_OF_LINES);
    stream_of_output(kernel, &sort->index, 1, &WALK_OF_LINES);
    sort->tiles = grid_of(line_count(x), length, length, LINES_TILE);
    sort->tasks = smaller(grid_count(&sort->tiles), kernel_threads(kernel));
    const int64_t rows = sort->tiles.tile_rows, size = value_size(x->type);
    sort->input = reserve_per_task(sort, rows * length * size);
    sort->values = reserve_per_task(sort, rows * sort->kept * size);
    sort->positions =
        reserve_per_task(sort, outputs[1] ? rows * sort->kept * value_size(outputs[1]->type) : 0);
    sort->entries = reserve_per_task(sort, 2 * sort->capacity * (int64_t)sizeof(entry));
    reserve_shared(kernel, sort->tasks * (int64_t)sort->task_bytes);
}

static void copy_values(void *target, const void *line, int64_t size, const entry *order,
                        int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        if (size == 4)
            memcpy((char *)target + i * 4, (const char *)line + order[i].position * 4, 4);
        else
            memcpy((char *)target + i * 8, (const char *)line + order[i].position * 8, 8);
    }
}

static void copy_positions(void *target, tn_type type, const entry *order, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        if (type == TN_I32)
            ((int32_t *)target)[i] = (int32_t)order[i].position;
        else
            ((int64_t *)target)[i] = order[i].position;
    }
}

static void sort_task(cpu_job *job, char *memory, int64_t task)
{
    const sort_state *sort = job->state;
    const tn_op *op = sort->kernel.op;
    const tn_type type = tn_type_widen(op->inputs[0]->type);
    const int64_t tiles = grid_count(&sort->tiles), kept = sort->kept;
    line_sort_fn *order_line = kept <= MOST_INSERTED ? insert_line : sort_line;
    char *own = job->shared + task * sort->task_bytes;
    cpu_cursor x, y, index;
    cursor_open(&x, &sort->x, job, memory);
    cursor_open(&y, &sort->y, job, memory);
    cursor_open(&index, &sort->index, job, memory);
    for (int64_t i = tiles * task / sort->tasks; i < tiles * (task + 1) / sort->tasks; i++) {
        region area = grid_region(&sort->tiles, i), first = {area.row, area.rows, 0, kept};
        tile lines = cursor_read(&x, area, (tile){own + sort->input, area.width});
        tile values = {own + sort->values, kept}, positions = {own + sort->positions, kept};
        for (int64_t row = 0; row < area.rows; row++) {
            const void *line = tile_at(lines, type, row, 0).data;
            const entry *order = order_line(sort, line, type, (entry *)(own + sort->entries));
            if (op->outputs[0])
                copy_values(tile_at(values, type, row, 0).data, line, value_size(type), order,
                            kept);
            if (op->outputs[1])
                copy_positions(tile_at(positions, op->outputs[1]->type, row, 0).data,
                               op->outputs[1]->type, order, kept);
        }
        if (op->outputs[0])
            cursor_write(&y, first, values);
        if (op->outputs[1])
            cursor_write(&index, first, positions);
    }
}

static void run_sort(cpu_job *job)
{
    const sort_state *sort = job->state;
    run_tasks(job, sort->tasks, sort_task);
}

const cpu_recipe sort_recipe = {sizeof(sort_state), prepare_sort, run_sort};
