/* map, and the two elementwise core ops as maps with an expression of their own. */
#include "stream.h"

enum { TASK_CYCLES = 30000 };

typedef struct map_state {
    cpu_kernel kernel;
    cpu_stream stream;
    cpu_grid tasks;
} map_state;

/* The `type` of each instruction but a comparison is filled in later. */
static const tn_instruction crossentropy[] = {
    {TN_CODE_LOAD, .immediate.integer = 0},
    {TN_CODE_LOAD, .immediate.integer = 1},
    {TN_CODE_CONSTANT, .immediate.real = 0},
    {TN_CODE_EQUAL, TN_BOOL, .a = 1, .b = 2},
    {TN_CODE_LOG, .a = 0},
    {TN_CODE_NEGATE, .a = 1},
    {TN_CODE_MULTIPLY, .a = 5, .b = 4},
    {TN_CODE_WHERE, .a = 3, .b = 2, .c = 6},
    {TN_CODE_STORE, .a = 7},
};

static const tn_instruction softmax_crossentropy_gradient[] = {
    {TN_CODE_LOAD, .immediate.integer = 0}, {TN_CODE_LOAD, .immediate.integer = 1},
    {TN_CODE_SUBTRACT, .a = 0, .b = 1},     {TN_CODE_LOAD, .immediate.integer = 2},
    {TN_CODE_MULTIPLY, .a = 2, .b = 3},     {TN_CODE_LOAD, .immediate.integer = 3}, /* the output */
    {TN_CODE_ADD, .a = 5, .b = 4},          {TN_CODE_STORE, .a = 6},
};

static bool all_merge(const tn_operand *const *operands, uint32_t count, int outer, int inner)
{
    for (uint32_t i = 0; i < count; i++)
        if (operands[i] &&
            operands[i]->strides[outer] != operands[i]->strides[inner] * operands[i]->shape[inner])
            return false;
    return true;
}

/* In the first output's order. The columns are the inner axes that every operand steps through
 * evenly. */
static cpu_walk choose_walk(const tn_op *op)
{
    cpu_walk order = walk_by_strides(op->outputs[0]);
    if (order.rank == 0)
        return order;
    for (order.row_axes--; order.row_axes > 0; order.row_axes--) {
        int outer = order.axes[order.row_axes - 1], inner = order.axes[order.row_axes];
        if (!all_merge(op->inputs, op->input_count, outer, inner) ||
            !all_merge(op->outputs, op->output_count, outer, inner))
            break;
    }
    return order;
}

static void prepare_core_op(map_state *map, const tn_instruction *formula, size_t bytes,
                            const cpu_walk *order)
{
    tn_instruction code[TN_MAX_INSTRUCTIONS];
    tn_expr expr = {sizeof expr, bytes / sizeof(tn_instruction), code};
    for (uint32_t i = 0; i < expr.length; i++) {
        code[i] = formula[i];
        if (code[i].type != TN_BOOL)
            code[i].type = tn_type_widen(map->kernel.op->outputs[0]->type);
    }
    stream_of_map(&map->kernel, &map->stream, &expr, order);
}

static void prepare_map(void *state)
{
    map_state *map = state;
    const tn_op *op = map->kernel.op;
    cpu_walk order = choose_walk(op);
    map->kernel.name = "map";
    if (op->kind == TN_OP_MAP)
        stream_of_map(&map->kernel, &map->stream, op->expr, &order);
    else if (op->kind == TN_OP_CROSSENTROPY)
        prepare_core_op(map, crossentropy, sizeof crossentropy, &order);
    else
        prepare_core_op(map, softmax_crossentropy_gradient, sizeof softmax_crossentropy_gradient,
                        &order);
    if (map->kernel.out_of_memory)
        return;
    int64_t columns = map->stream.columns, rows = tn_operand_elements(op->outputs[0]) / columns;
    /* Long maps get longer tasks, which open their stream less often. */
    double cycles = TASK_CYCLES + map->kernel.cycles / (64 * map->kernel.device->threads);
    /* Short ones that are worth a fork still give each thread a share. */
    if (kernel_threads(&map->kernel) > 1 &&
        map->kernel.cycles < cycles * map->kernel.device->threads)
        cycles = map->kernel.cycles / map->kernel.device->threads;
    int64_t elements = round_up(larger(1, (int64_t)(cycles / map->stream.cycles)), BLOCK);
    map->tasks =
        grid_of(rows, columns, map->stream.transposes ? elements / GROUP : elements, elements);
}

static void map_task(cpu_job *job, char *memory, int64_t task)
{
    const map_state *map = job->state;
    cpu_cursor cursor;
    cursor_open(&cursor, &map->stream, job, memory);
    cursor_write(&cursor, grid_region(&map->tasks, task), (tile){0});
}

static void run_map(cpu_job *job)
{
    const map_state *map = job->state;
    run_tasks(job, grid_count(&map->tasks), map_task);
}

const cpu_recipe map_recipe = {sizeof(map_state), prepare_map, run_map};
