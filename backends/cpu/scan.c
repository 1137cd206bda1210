/* scan. A task takes a few lines from start to end. Floats run in f64, so that a long sum keeps its
 * accuracy. Each step waits for the one before, so one instruction set does. */
#include "lines.h"

#include <math.h>

/* Lines that interleave in memory are taken this many at a time, to use whole cache lines. */
enum { INTERLEAVED_LINES = 32, ELEMENT_CYCLES = 4 };

typedef struct scan_state {
    cpu_kernel kernel;
    cpu_stream x, y;
    cpu_grid tiles;
    size_t input, output, running; /* of a worker */
} scan_state;

typedef union running_value {
    double real;
    int64_t integer;
} running_value;

static inline double combine_real(tn_method method, double a, double b)
{
    if (method == TN_METHOD_SUM || method == TN_METHOD_PRODUCT)
        return method == TN_METHOD_SUM ? a + b : a * b;
    return isnan(b) || (method == TN_METHOD_MAX ? b > a : b < a) ? b : a;
}

static inline int64_t combine_integer(tn_method method, int64_t a, int64_t b)
{
    if (method == TN_METHOD_SUM || method == TN_METHOD_PRODUCT)
        return (int64_t)(method == TN_METHOD_SUM ? (uint64_t)a + (uint64_t)b
                                                 : (uint64_t)a * (uint64_t)b);
    return method == TN_METHOD_MAX ? larger(a, b) : smaller(a, b);
}

/* Goes on from `running` with a piece of a line, or starts the line. */
typedef void piece_fn(tn_method method, const void *source, void *target, int64_t count,
                      bool starts, running_value *running);

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define DEFINE_PIECE(name, type, field)                                                            \
    static void name(tn_method method, const void *source, void *target, int64_t count,            \
                     bool starts, running_value *running)                                          \
    {                                                                                              \
        const type *x = source;                                                                    \
        type *y = target;                                                                          \
        __typeof__(running->field) value = running->field;                                         \
        if (starts)                                                                                \
            value = y[0] = x[0];                                                                   \
        if (method == TN_METHOD_SUM) /* the usual one, without a choice in its loop */             \
            for (int64_t i = starts; i < count; i++)                                               \
                y[i] = (type)(value = combine_##field(TN_METHOD_SUM, value, x[i]));                \
        else                                                                                       \
            for (int64_t i = starts; i < count; i++)                                               \
                y[i] = (type)(value = combine_##field(method, value, x[i]));                       \
        running->field = value;                                                                    \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_PIECE(scan_f32, float, real)
DEFINE_PIECE(scan_f64, double, real)
DEFINE_PIECE(scan_i32, int32_t, integer)
DEFINE_PIECE(scan_i64, int64_t, integer)

static piece_fn *const pieces[] = {
    [TN_F32] = scan_f32, [TN_F64] = scan_f64, [TN_I32] = scan_i32, [TN_I64] = scan_i64};

static void prepare_scan(void *state)
{
    scan_state *scan = state;
    cpu_kernel *kernel = &scan->kernel;
    const tn_operand *x = kernel->op->inputs[0];
    kernel->name = "scan";
    kernel->cycles += (double)tn_operand_elements(x) * ELEMENT_CYCLES;
    stream_of_input(kernel, &scan->x, 0, &WALK_OF_LINES);
    stream_of_output(kernel, &scan->y, 0, &WALK_OF_LINES);
    scan->tiles = grid_of(line_count(x), x->shape[1],
                          LINES_TILE / smaller(x->shape[2], INTERLEAVED_LINES), LINES_TILE);
    int64_t bytes = scan->tiles.tile_rows * scan->tiles.tile_width * value_size(x->type);
    scan->input = reserve_per_worker(kernel, bytes);
    scan->output = reserve_per_worker(kernel, bytes);
    scan->running =
        reserve_per_worker(kernel, scan->tiles.tile_rows * (int64_t)sizeof(running_value));
}

static void scan_task(cpu_job *job, char *memory, int64_t task)
{
    const scan_state *scan = job->state;
    const tn_op *op = scan->kernel.op;
    const tn_type type = tn_type_widen(op->inputs[0]->type);
    const int64_t across = divide_up(scan->tiles.columns, scan->tiles.tile_width);
    running_value *running = (running_value *)(memory + scan->running);
    cpu_cursor x, y;
    cursor_open(&x, &scan->x, job, memory);
    cursor_open(&y, &scan->y, job, memory);
    for (int64_t piece = 0; piece < across; piece++) {
        region area = grid_region(&scan->tiles, task * across + piece);
        tile source = cursor_read(&x, area, (tile){memory + scan->input, area.width});
        tile target = cursor_target(&y, area, (tile){memory + scan->output, area.width});
        for (int64_t row = 0; row < area.rows; row++)
            pieces[type](op->method, tile_at(source, type, row, 0).data,
                         tile_at(target, type, row, 0).data, area.width, piece == 0, &running[row]);
        cursor_write(&y, area, target);
    }
}

static void run_scan(cpu_job *job)
{
    const scan_state *scan = job->state;
    run_tasks(job, divide_up(scan->tiles.rows, scan->tiles.tile_rows), scan_task);
}

const cpu_recipe scan_recipe = {sizeof(scan_state), prepare_scan, run_scan};
