/* Compiles neighbouring cheap steps of a stream to machine code, as one loop that keeps their
 * values in registers. A chain gives the bits that its steps would, so it is only ever an option:
 * the steps stay interpreted where the system allows no new code. */
#include "assembler.h"
#include "stream.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    FEWEST_ELEMENTS = 1024,        /* of a stream, to repay a page of code */
    PREFETCHED_ELEMENTS = 1 << 16, /* a smaller stream is likely to be in cache */
    INTERLEAVED = 4,               /* vectors; one alone would wait for each step's latency */
    MOST_SHARED = 256,             /* pieces of code that outlast their kernels */
    MOST_SLOTS = 32,
    NO_SLOT = -1,
};

struct chain_code {
    struct chain_code *next;
    void *memory;
    size_t size;
};

/* A register for each of the vectors that a loop takes at a time. */
typedef struct slot {
    const cpu_step *maker; /* of the value that it holds, or NULL */
    bool is_stored;
} slot;

typedef struct chain_builder {
    assembler out;
    const cpu_stream *stream;
    bool is_uniform[TN_MAX_INSTRUCTIONS];
    /* Each operand to prefetch is dealt to one of the linked steps. A burst of prefetches would
     * stall the arithmetic that they should overlap. */
    uint16_t prefetched[TN_MAX_INSTRUCTIONS];
    int64_t prefetch_count, linked_count, linked_before;
    const cpu_step *first, *end; /* of the chain */
    int vectors, slot_count;
    slot slots[MOST_SLOTS];
} chain_builder;

static bool can_link(const cpu_step *step, const tn_expr *expr)
{
    const tn_instruction *instruction = &step->instruction;
    if (step->kind != STEP_COMPUTE || value_size(instruction->type) != sizeof(float))
        return false;
    const tn_type argument = expr->code[instruction->a].type;
    switch (instruction->code) {
    case TN_CODE_WHERE:
    case TN_CODE_AND:
    case TN_CODE_OR:
    case TN_CODE_XOR:
        return true;
    case TN_CODE_NOT:
        return instruction->type == TN_BOOL;
    case TN_CODE_CAST:
        return instruction->type != TN_BOOL && value_size(argument) == sizeof(float);
    case TN_CODE_NARROW:
        return instruction->type == TN_I32;
    case TN_CODE_ADD:
    case TN_CODE_SUBTRACT:
    case TN_CODE_MULTIPLY:
    case TN_CODE_SQRT:
    case TN_CODE_FLOOR:
    case TN_CODE_CEIL:
    case TN_CODE_ROUND:
        return true;
    case TN_CODE_REMAINDER:
        return false;
    default:
        return argument == TN_F32 && instruction->code >= TN_CODE_DIVIDE &&
               instruction->code <= TN_CODE_EQUAL;
    }
}

/* The first step from `step` on that reads the value, or the chain's end. */
static const cpu_step *next_use(const chain_builder *builder, const cpu_step *step, uint16_t value)
{
    for (; step < builder->end; step++) {
        uint16_t arguments[MOST_ARGUMENTS];
        for (uint32_t i = list_arguments(step, arguments); i-- > 0;)
            if (arguments[i] == value)
                return step;
    }
    return step;
}

static int find_slot(const chain_builder *builder, uint16_t value)
{
    for (int i = 0; i < builder->slot_count; i++)
        if (builder->slots[i].maker && builder->slots[i].maker->value == value)
            return i;
    return NO_SLOT;
}

static void store_slot(chain_builder *builder, int number)
{
    emit_address(&builder->out, 0, builder->slots[number].maker->value, PLACE_CURRENT);
    for (int i = 0; i < builder->vectors; i++)
        emit_store(&builder->out, number * builder->vectors + i, 0, i * builder->out.lanes);
    builder->slots[number].is_stored = true;
}

/* For a step's result: a slot that no later step needs, or else the one that is needed last. */
static int claim_slot(chain_builder *builder, const cpu_step *step)
{
    const cpu_step *latest = step;
    int chosen = 0;
    for (int i = 0; i < builder->slot_count; i++) {
        const cpu_step *maker = builder->slots[i].maker;
        const cpu_step *use = maker ? next_use(builder, step + 1, maker->value) : builder->end;
        if (use > latest) {
            latest = use;
            chosen = i;
        }
    }
    if (latest < builder->end && !builder->slots[chosen].is_stored)
        store_slot(builder, chosen);
    return chosen;
}

static void emit_step(chain_builder *builder, const cpu_step *step)
{
    assembler *out = &builder->out;
    const int target = claim_slot(builder, step), vectors = builder->vectors;
    uint16_t values[MOST_ARGUMENTS] = {0};
    const int count = (int)list_arguments(step, values);
    for (int i = 0; i < vectors; i++) {
        int registers[MOST_ARGUMENTS] = {0};
        for (int k = 0; k < count; k++) {
            const int held = find_slot(builder, values[k]);
            const bool is_uniform = builder->is_uniform[values[k]];
            registers[k] = held == NO_SLOT ? scratch_register(out, k) : held * vectors + i;
            if (held == NO_SLOT && i == 0)
                emit_address(out, k, values[k], is_uniform ? PLACE_UNIFORM : PLACE_CURRENT);
            if (held == NO_SLOT && (i == 0 || !is_uniform))
                emit_load(out, registers[k], k, i * out->lanes);
        }
        emit_instruction(out, &step->instruction, target * vectors + i, registers);
    }
    builder->slots[target] = (slot){step, false};
    if (builder->stream->steps + step->last_use >= builder->end)
        store_slot(builder, target);
}

static void emit_prefetches(chain_builder *builder, const cpu_step *step)
{
    const int64_t position = builder->linked_before + (step - builder->first);
    const int64_t end = divide_up((position + 1) * builder->prefetch_count, builder->linked_count);
    for (int64_t i = divide_up(position * builder->prefetch_count, builder->linked_count); i < end;
         i++) {
        emit_address(&builder->out, 0, builder->prefetched[i], PLACE_AHEAD);
        for (int element = 0; element < builder->vectors * builder->out.lanes; element += GROUP)
            emit_prefetch(&builder->out, 0, element);
    }
}

static void emit_steps(chain_builder *builder, int vectors)
{
    builder->vectors = vectors;
    builder->slot_count = (builder->out.registers - SCRATCH_REGISTERS) / vectors;
    memset(builder->slots, 0, sizeof builder->slots);
    const size_t loop = emit_loop(&builder->out);
    for (const cpu_step *step = builder->first; step < builder->end; step++) {
        emit_prefetches(builder, step);
        emit_step(builder, step);
    }
    emit_repeat(&builder->out, loop, vectors * builder->out.lanes);
}

/* Emits every chain of the stream, and tells the last step of each where it starts. */
static void emit_chains(chain_builder *builder)
{
    assembler *out = &builder->out;
    cpu_step *step = builder->stream->steps, *end = step + builder->stream->varying_end;
    /* A sanitizer's check of an indirect call reads what lies before the function. */
    out->size = CACHE_LINE;
    for (builder->linked_before = 0; step < end; step++) {
        if (!step->is_linked)
            continue;
        for (builder->first = step; step + 1 < end && step[1].is_linked;)
            step++;
        builder->end = step + 1;
        step->chain = out->code ? (chain_fn *)(out->code + out->size) : NULL;
        emit_entry(out);
        emit_steps(builder, INTERLEAVED);
        if (INTERLEAVED * out->lanes > GROUP)
            emit_steps(builder, GROUP / out->lanes);
        emit_return(out);
        builder->linked_before += builder->end - builder->first;
    }
}

static bool is_contiguous(const cpu_step *step)
{
    return step->matrix && step->matrix->type == TN_F32 && view_stride(&step->matrix->columns) == 1;
}

static bool is_also_read(const tn_op *op, const cpu_step *write)
{
    const uint64_t storage = op->outputs[write->operand - op->input_count]->storage;
    for (uint32_t i = 0; storage && i < op->input_count; i++)
        if (op->inputs[i] && op->inputs[i]->storage == storage)
            return true;
    return false;
}

static void list_prefetches(chain_builder *builder, const tn_op *op)
{
    const cpu_stream *stream = builder->stream;
    for (uint32_t i = stream->column_end; i < stream->step_count; i++) {
        const cpu_step *step = &stream->steps[i];
        if (step->kind == STEP_READ && is_contiguous(step))
            builder->prefetched[builder->prefetch_count++] = step->value;
        else if (step->maker && is_contiguous(step) && !is_also_read(op, step))
            builder->prefetched[builder->prefetch_count++] = step->maker->value;
    }
}

/* The memory is never writable and executable at once. NULL if the system refuses either. */
static void *map_code(const void *text, size_t size)
{
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    memcpy(memory, text, size);
    __builtin___clear_cache(memory, memory + size);
    if (mprotect(memory, size, PROT_READ | PROT_EXEC) == 0)
        return memory;
    munmap(memory, size);
    return NULL;
}

static void release_code(chain_code *list)
{
    for (chain_code *next; list; list = next) {
        next = list->next;
        munmap(list->memory, list->size);
        free(list);
    }
}

/* A model's layers, and its plans for other sizes, have the same few chains. So the device keeps
 * the first that are made, in a list that only grows and needs no lock. */
static void *find_or_map_code(cpu_kernel *kernel, const void *text, size_t size)
{
    _Atomic(chain_code *) *shared = &kernel->device->chains;
    size_t count = 0;
    for (const chain_code *known = *shared; known; known = known->next, count++)
        if (known->size == size && memcmp(known->memory, text, size) == 0)
            return known->memory;
    chain_code *code = malloc(sizeof *code);
    void *memory = code ? map_code(text, size) : NULL;
    if (!memory) {
        free(code);
        return NULL;
    }
    *code = (chain_code){count < MOST_SHARED ? *shared : kernel->chains, memory, size};
    if (count >= MOST_SHARED)
        kernel->chains = code;
    while (count < MOST_SHARED && !atomic_compare_exchange_weak(shared, &code->next, code))
        continue;
    return memory;
}

static bool make_code(cpu_kernel *kernel, chain_builder *builder)
{
    emit_chains(builder);
    uint8_t *text = builder->out.code = calloc(1, builder->out.size);
    if (!text)
        return false;
    emit_chains(builder);
    uint8_t *memory = find_or_map_code(kernel, text, builder->out.size);
    const cpu_stream *stream = builder->stream;
    for (uint32_t i = stream->column_end; memory && i < stream->varying_end; i++)
        if (stream->steps[i].chain)
            stream->steps[i].chain =
                (chain_fn *)(memory + ((uint8_t *)stream->steps[i].chain - text));
    free(text);
    return memory != NULL;
}

void join_chains(cpu_kernel *kernel, cpu_stream *stream, const tn_expr *expr)
{
    const assembler out = assembler_for((int)kernel->routines->typed[TN_F32]->lanes);
    const int64_t elements = stream->rows * stream->columns;
    if (!kernel->device->compiles_chains || !out.registers || elements < FEWEST_ELEMENTS)
        return;
    chain_builder builder = {.out = out, .stream = stream};
    cpu_step *steps = stream->steps;
    for (uint32_t i = 0; i < stream->uniform_end; i++)
        builder.is_uniform[steps[i].value] = true;
    for (uint32_t i = stream->column_end; i < stream->varying_end; i++) {
        steps[i].is_linked = can_link(&steps[i], expr);
        builder.linked_count += steps[i].is_linked;
    }
    if (elements >= PREFETCHED_ELEMENTS)
        list_prefetches(&builder, kernel->op);
    if (builder.linked_count > 1 && make_code(kernel, &builder))
        return;
    for (uint32_t i = stream->column_end; i < stream->varying_end; i++) {
        steps[i].is_linked = false;
        steps[i].chain = NULL;
    }
}

void release_chains(cpu_kernel *kernel)
{
    release_code(kernel->chains);
}

void release_shared_chains(cpu_device *device)
{
    release_code(device->chains);
}
