/* Turns an expression into a stream's steps: picks routines, hoists, and assigns registers. */
#include "stream.h"

/* What a value changes with. Writes come after everything else. */
typedef enum level { LEVEL_UNIFORM, LEVEL_COLUMN, LEVEL_VARYING, LEVEL_WRITE, LEVEL_NONE } level;

enum { LARGE_BYTES = 12 << 20 };

typedef struct stream_builder {
    cpu_kernel *kernel;
    const cpu_walk *walk;
    cpu_stream *stream;
    uint32_t count, writes;
    cpu_step steps[TN_MAX_INSTRUCTIONS + 1];
    level levels[TN_MAX_INSTRUCTIONS + 1];
    uint16_t same_as[TN_MAX_INSTRUCTIONS]; /* an instruction that changes nothing has no step */
} stream_builder;

static const tn_operand *operand_numbered(const tn_op *op, uint32_t number)
{
    return number < op->input_count ? op->inputs[number] : op->outputs[number - op->input_count];
}

static const cpu_matrix *new_matrix(cpu_kernel *kernel, uint32_t operand, const cpu_walk *walk)
{
    cpu_matrix *result = kernel_allocate(kernel, sizeof *result);
    if (result)
        *result = matrix_of(operand_numbered(kernel->op, operand), walk);
    return result;
}

/* NULL if the instruction changes nothing. */
static instruction_fn *find_routine(const cpu_routines *routines, tn_instruction instruction,
                                    tn_type argument)
{
    switch (instruction.code) {
    case TN_CODE_CAST:
        if (argument == instruction.type || (argument == TN_BOOL && instruction.type == TN_I32))
            return NULL;
        return instruction.type == TN_BOOL ? routines->typed[argument]->is_nonzero
                                           : routines->typed[instruction.type]->cast_from[argument];
    case TN_CODE_NARROW:
        return routines->round_trip[instruction.immediate.integer];
    case TN_CODE_RANDOM:
        return routines->random;
    case TN_CODE_WHERE:
        return routines->typed[instruction.type]->instructions[TN_CODE_WHERE];
    default:
        if (instruction.code == TN_CODE_NOT && instruction.type == TN_BOOL)
            return routines->logical_not;
        return routines->typed[argument]->instructions[instruction.code];
    }
}

static level bind_operand(stream_builder *builder, cpu_step *step, step_kind kind, int64_t operand)
{
    step->kind = kind;
    step->operand = (uint8_t)operand;
    step->matrix = new_matrix(builder->kernel, step->operand, builder->walk);
    if (!step->matrix)
        return LEVEL_NONE;
    const cpu_view *rows = &step->matrix->rows, *columns = &step->matrix->columns;
    if (view_stride(rows) == 1 && view_stride(columns) != 0 && view_stride(columns) != 1)
        builder->stream->transposes = true;
    if (kind == STEP_WRITE)
        return LEVEL_WRITE;
    if (!view_is_broadcast(rows))
        return LEVEL_VARYING;
    if (view_is_broadcast(columns))
        return LEVEL_UNIFORM;
    return rows->sizes[0] > 1 ? LEVEL_COLUMN : LEVEL_VARYING;
}

static level plan_computation(stream_builder *builder, cpu_step *step)
{
    uint16_t arguments[3];
    level highest = LEVEL_UNIFORM;
    for (uint32_t i = list_arguments(step, arguments); i-- > 0;)
        highest = (level)larger(highest, builder->levels[arguments[i]]);
    step->kind = STEP_COMPUTE;
    step->compute = find_routine(builder->kernel->routines, step->instruction,
                                 builder->steps[arguments[0]].instruction.type);
    if (step->compute)
        return highest;
    builder->same_as[step->value] = arguments[0];
    return LEVEL_NONE;
}

static level plan_step(stream_builder *builder, cpu_step *step)
{
    int64_t operand = step->instruction.immediate.integer;
    switch (step->instruction.code) {
    case TN_CODE_CONSTANT:
        step->kind = STEP_CONSTANT;
        return LEVEL_UNIFORM;
    case TN_CODE_LOAD:
        return bind_operand(builder, step, STEP_READ, operand);
    case TN_CODE_INDEX:
        return bind_operand(builder, step, STEP_OFFSETS, operand);
    case TN_CODE_RESULT:
        step->kind = STEP_RESULT;
        return LEVEL_VARYING;
    case TN_CODE_STORE:
        builder->writes++;
        return bind_operand(builder, step, STEP_WRITE, builder->kernel->op->input_count + operand);
    default:
        return plan_computation(builder, step);
    }
}

static void plan_steps(stream_builder *builder, const tn_expr *expr, bool yields)
{
    for (uint16_t value = 0; value < (uint16_t)expr->length; value++) {
        tn_instruction instruction = expr->code[value];
        uint32_t arity = tn_code_arity(instruction.code);
        instruction.a = arity > 0 ? builder->same_as[instruction.a] : 0;
        instruction.b = arity > 1 ? builder->same_as[instruction.b] : 0;
        instruction.c = arity > 2 ? builder->same_as[instruction.c] : 0;
        builder->same_as[value] = value;
        builder->steps[value] = (cpu_step){.instruction = instruction, .value = value};
        builder->levels[value] = plan_step(builder, &builder->steps[value]);
    }
    builder->count = expr->length;
    if (!yields || expr->length == 0)
        return;
    uint16_t last = builder->same_as[expr->length - 1];
    tn_instruction store = {TN_CODE_STORE, builder->steps[last].instruction.type, .a = last};
    builder->steps[builder->count] = (cpu_step){.instruction = store, .kind = STEP_YIELD};
    builder->levels[builder->count++] = LEVEL_WRITE;
}

static void order_steps(stream_builder *builder)
{
    cpu_stream *stream = builder->stream;
    for (uint32_t i = 0; i < builder->count; i++)
        if (builder->levels[i] == LEVEL_WRITE && builder->writes > 1)
            builder->steps[builder->steps[i].instruction.a].always_copy = true;
    uint32_t *ends[] = {&stream->uniform_end, &stream->column_end, &stream->varying_end,
                        &stream->step_count};
    uint32_t count = 0;
    for (level current = LEVEL_UNIFORM; current < LEVEL_NONE; current++) {
        /* Reads go first, as one among the computations would cut their chain in two. */
        for (int computes = 0; computes < 2; computes++)
            for (uint32_t i = 0; i < builder->count; i++)
                if (builder->levels[i] == current &&
                    (builder->steps[i].kind == STEP_COMPUTE) == computes)
                    stream->steps[count++] = builder->steps[i];
        *ends[current] = count;
    }
}

/* Finds each value's last use, and the first write of each varying computation. */
static void trace_values(cpu_stream *stream)
{
    uint32_t positions[TN_MAX_INSTRUCTIONS];
    for (uint32_t i = 0; i < stream->step_count; i++) {
        cpu_step *step = &stream->steps[i];
        uint16_t arguments[3];
        for (uint32_t j = list_arguments(step, arguments); j-- > 0;) {
            const uint32_t position = positions[arguments[j]];
            cpu_step *maker = &stream->steps[position];
            if (i >= stream->varying_end && position >= stream->column_end &&
                maker->kind == STEP_COMPUTE && maker->last_use < stream->varying_end)
                step->maker = maker;
            maker->last_use = i;
        }
        if (i < stream->varying_end)
            positions[step->value] = i;
    }
}

/* Varying values share registers by lifetime; the others keep theirs. Gives the bytes needed. */
static uint32_t assign_registers(const stream_builder *builder, int64_t block)
{
    cpu_stream *stream = builder->stream;
    uint32_t size = 4, bytes = 0;
    for (uint32_t i = 0; i < stream->step_count; i++)
        size = (uint32_t)larger(size, value_size(stream->steps[i].instruction.type));
    uint32_t offsets[TN_MAX_INSTRUCTIONS], busy_until[TN_MAX_INSTRUCTIONS], count = 0;
    for (uint32_t i = 0; i < stream->varying_end; i++) {
        cpu_step *step = &stream->steps[i];
        if (i < stream->column_end) {
            step->memory = bytes;
            bytes += (i < stream->uniform_end ? GROUP : block) * size;
            continue;
        }
        uint32_t chosen = 0;
        while (chosen < count && busy_until[chosen] >= i)
            chosen++;
        if (chosen == count) {
            offsets[count++] = bytes;
            bytes += block * size;
        }
        busy_until[chosen] = step->last_use;
        step->memory = offsets[chosen];
    }
    /* A uniform value is spread over a block before it is written. */
    bool spreads = false;
    for (uint32_t i = stream->varying_end; i < stream->step_count; i++) {
        stream->steps[i].memory = bytes;
        spreads |= builder->levels[stream->steps[i].instruction.a] == LEVEL_UNIFORM;
    }
    return spreads ? bytes + block * size : bytes;
}

static double cycles_for_element(const cpu_stream *stream)
{
    double cycles = 0;
    for (uint32_t i = stream->column_end; i < stream->step_count; i++) {
        tn_code code = stream->steps[i].instruction.code;
        bool slow = code >= TN_CODE_POW || code == TN_CODE_RANDOM || code == TN_CODE_DIVIDE;
        cycles += slow ? 1 : stream->steps[i].matrix ? 0.25 : 0.1;
    }
    return cycles;
}

static bool may_pass_cache(const cpu_kernel *kernel, const tn_operand *operand)
{
    return kernel->device->gains_past_cache &&
           tn_operand_elements(operand) * (int64_t)tn_type_size(operand->type) >= LARGE_BYTES;
}

static void compile(cpu_kernel *kernel, cpu_stream *stream, const tn_expr *expr,
                    const tn_operand *shape, const cpu_walk *walk, bool yields)
{
    stream_builder builder;
    builder.kernel = kernel;
    builder.walk = walk;
    builder.stream = stream;
    builder.writes = 0;
    cpu_matrix whole = matrix_of(shape, walk);
    stream->routines = kernel->routines;
    stream->type = shape->type;
    stream->may_pass_cache = may_pass_cache(kernel, shape);
    stream->rows = view_size(&whole.rows);
    stream->columns = view_size(&whole.columns);
    stream->steps = kernel_allocate(kernel, (expr->length + 1) * sizeof(cpu_step));
    if (!stream->steps)
        return;
    plan_steps(&builder, expr, yields);
    if (kernel->out_of_memory)
        return;
    order_steps(&builder);
    trace_values(stream);
    join_chains(kernel, stream, expr);
    int64_t elements = tn_operand_elements(shape);

    int64_t block = smaller(BLOCK, round_up(elements, GROUP));
    stream->memory = reserve_per_worker(kernel, assign_registers(&builder, block));
    stream->cycles = cycles_for_element(stream);
    kernel->cycles += stream->cycles * (double)elements;
}

static void stream_of_operand(cpu_kernel *kernel, cpu_stream *stream, uint32_t number,
                              const cpu_walk *walk)
{
    const tn_operand *operand = operand_numbered(kernel->op, number);
    if (!operand)
        return;
    if (operand->expr) {
        compile(kernel, stream, operand->expr, operand, walk, number < kernel->op->input_count);
        return;
    }
    stream->routines = kernel->routines;
    stream->operand = (uint8_t)number;
    stream->may_pass_cache = may_pass_cache(kernel, operand);
    stream->plain = new_matrix(kernel, number, walk);
    stream->cycles = 0.25;
    kernel->cycles += stream->cycles * (double)tn_operand_elements(operand);
}

void stream_of_input(cpu_kernel *kernel, cpu_stream *stream, uint32_t input, const cpu_walk *walk)
{
    stream_of_operand(kernel, stream, input, walk);
}

static bool lies_transposed(const tn_op *op, const tn_expr *expr, const cpu_walk *walk)
{
    for (uint32_t i = 0; i < expr->length; i++) {
        const tn_instruction *access = &expr->code[i];
        if (access->code != TN_CODE_LOAD && access->code != TN_CODE_STORE)
            continue;
        const cpu_matrix matrix = matrix_of(
            (access->code == TN_CODE_LOAD ? op->inputs : op->outputs)[access->immediate.integer],
            walk);
        const bool is_uniform =
            view_is_broadcast(&matrix.rows) && view_is_broadcast(&matrix.columns);
        if ((access->code == TN_CODE_STORE || !is_uniform) &&
            (!view_is_dense(&matrix.rows) || view_size(&matrix.rows) < GROUP ||
             view_size(&matrix.columns) < GROUP))
            return false;
    }
    return true;
}

void stream_of_output(cpu_kernel *kernel, cpu_stream *stream, uint32_t output, const cpu_walk *walk)
{
    const tn_operand *operand = kernel->op->outputs[output];
    stream->is_flipped =
        operand && operand->expr && lies_transposed(kernel->op, operand->expr, walk);
    const cpu_walk order = stream->is_flipped ? walk_transposed(walk) : *walk;
    stream_of_operand(kernel, stream, kernel->op->input_count + output, &order);
    if (stream->is_flipped)
        stream->flipped_strip =
            reserve_per_worker(kernel, GROUP * BLOCK * value_size(stream->type)) - stream->memory;
}

void stream_of_map(cpu_kernel *kernel, cpu_stream *stream, const tn_expr *expr,
                   const cpu_walk *walk)
{
    compile(kernel, stream, expr, kernel->op->outputs[0], walk, false);
}

static int64_t distinct_elements(const tn_operand *operand)
{
    int64_t count = 1;
    for (uint32_t axis = 0; axis < operand->rank; axis++)
        count *= operand->strides[axis] ? operand->shape[axis] : 1;
    return count;
}

const tn_operand *leading_operand(const tn_op *op, uint32_t input)
{
    const tn_operand *leader = op->inputs[input];
    const tn_expr *expr = leader->expr;
    int64_t most = 0;
    for (uint32_t i = 0; expr && i < expr->length; i++) {
        if (expr->code[i].code != TN_CODE_LOAD)
            continue;
        const tn_operand *loaded = op->inputs[expr->code[i].immediate.integer];
        if (distinct_elements(loaded) > most) {
            most = distinct_elements(loaded);
            leader = loaded;
        }
    }
    return leader;
}
