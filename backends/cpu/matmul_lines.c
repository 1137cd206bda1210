/* A few rows by a transposed matrix that is not packed, such as a tied embedding. Each line of it
 * is read once, where it lies, with the lanes along the sum. */
#include "product.h"

enum {
    WIDEST_TASK = 1024,
    TASKS_FOR_THREAD = 2,
    CACHED_BYTES = 16384, /* of lines, which stay in the first-level cache for the next row */
    SHORTEST_LINE = 64,   /* that repays the sum across the lanes */
};

typedef struct lines_state {
    cpu_kernel kernel;
    cpu_stream a, result;
    cpu_grid tasks;
    size_t rows, sums; /* of a worker */
} lines_state;

bool suits_few_rows_by_lines(const cpu_device *device, const tn_op *op)
{
    const tn_operand *a = op->inputs[0], *b = op->inputs[1];
    const uint32_t last = b->rank - 1;
    const int64_t depth = a->shape[last];
    for (uint32_t axis = 0; axis + 1 < last; axis++)
        if (b->shape[axis] > 1 && b->strides[axis] != 0)
            return false;
    return tn_type_widen(b->type) == TN_F32 && !(b->flags & TN_OPERAND_PACKABLE) &&
           (b->type != TN_F16 || device->routines->typed[TN_F16]->widens_f16) &&
           b->strides[last - 1] == 1 && depth >= SHORTEST_LINE && b->shape[last] >= GROUP &&
           tn_operand_elements(a) <= 2 * FEW_ROWS * depth;
}

static void prepare_lines(void *state)
{
    lines_state *lines = state;
    cpu_kernel *kernel = &lines->kernel;
    const tn_operand *a = kernel->op->inputs[0];
    const cpu_walk by_rows = walk_in_order(a->rank, a->rank - 1);
    const int64_t depth = a->shape[a->rank - 1], rows = tn_operand_elements(a) / depth;
    const int64_t columns = kernel->op->outputs[0]->shape[a->rank - 1], size = sizeof(float);
    kernel->name = "lines of weights";
    stream_of_input(kernel, &lines->a, 0, &by_rows);
    stream_of_output(kernel, &lines->result, 0, &by_rows);
    kernel->cycles += (double)(rows + 4) * (double)depth * (double)columns / GROUP;
    const int64_t share = divide_up(columns, TASKS_FOR_THREAD * kernel_threads(kernel));
    lines->tasks =
        (cpu_grid){rows, columns, rows, even_share(columns, smaller(share, WIDEST_TASK), GROUP)};
    lines->rows = reserve_per_worker(kernel, rows * depth * size);
    lines->sums =
        reserve_per_worker(kernel, rows * round_up(lines->tasks.tile_width, GROUP) * size);
}

static void lines_task(cpu_job *job, char *memory, int64_t task)
{
    const lines_state *state = job->state;
    const tn_operand *b = state->kernel.op->inputs[1];
    const region area = grid_region(&state->tasks, task);
    float_lines lines = {NULL, b->type, b->strides[b->rank - 1], 0, b->shape[b->rank - 2]};
    const int64_t most =
        round_up(divide_up(CACHED_BYTES / sizeof(float), lines.depth), LINES_TOGETHER);
    const tile sums = {memory + state->sums, round_up(area.width, GROUP)};
    cpu_cursor cursor;
    cursor_open(&cursor, &state->a, job, memory);
    const tile rows = cursor_read(&cursor, (region){0, area.rows, 0, lines.depth},
                                  (tile){memory + state->rows, lines.depth});
    for (int64_t column = 0; column < area.width; column += lines.count) {
        lines.data = element_at(input_address(job, 1), b->type,
                                b->offset + (area.column + column) * lines.pitch);
        lines.count = smaller(most, area.width - column);
        for (int64_t row = 0; row < area.rows; row++)
            state->kernel.routines->typed[TN_F32]->multiply_lines(
                &lines, tile_at(rows, TN_F32, row, 0).data,
                tile_at(sums, TN_F32, row, column).data);
    }
    cursor_open(&cursor, &state->result, job, memory);
    cursor_write(&cursor, area, sums);
}

static void run_lines(cpu_job *job)
{
    const lines_state *lines = job->state;
    run_tasks(job, grid_count(&lines->tasks), lines_task);
}

const cpu_recipe matmul_lines_recipe = {sizeof(lines_state), prepare_lines, run_lines};
