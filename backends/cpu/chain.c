/* Joins neighbouring cheap f32 steps of a stream into chains. */
#include "stream.h"

/* A step may need a load before it and a store after it, and each chain an end. */
enum { LINKS_FOR_STEP = 4 };
enum { PREFETCHED_ELEMENTS = 1 << 16 }; /* a smaller stream is likely to be in cache */

static bool can_link(const cpu_step *step, const tn_expr *expr)
{
    const tn_instruction *instruction = &step->instruction;
    if (step->kind != STEP_COMPUTE)
        return false;
    switch (instruction->code) {
    case TN_CODE_LESS:
    case TN_CODE_LESS_EQUAL:
        return expr->code[instruction->a].type == TN_F32;
    case TN_CODE_ADD:
    case TN_CODE_SUBTRACT:
    case TN_CODE_MULTIPLY:
    case TN_CODE_DIVIDE:
    case TN_CODE_MIN:
    case TN_CODE_MAX:
    case TN_CODE_SQRT:
    case TN_CODE_WHERE:
        return instruction->type == TN_F32;
    default:
        return false;
    }
}

/* A bit for each of the step's arguments that is `value`. */
static uint32_t uses_of(const cpu_step *step, uint16_t value)
{
    const tn_instruction *instruction = &step->instruction;
    uint32_t uses =
        (instruction->a == value) | (instruction->b == value) << 1 | (instruction->c == value) << 2;
    return uses & ((1U << tn_code_arity(instruction->code)) - 1);
}

/* Those that a link can take from the running value: one, or both of a square. */
static uint32_t held_uses(const cpu_step *step, uint16_t value)
{
    uint32_t uses = uses_of(step, value);
    return step->instruction.code == TN_CODE_MULTIPLY ? uses : uses & -uses;
}

/* Whether a step that follows another is a product which the next one, alone, adds to that other.
 * One link then does both, and the running value stays in its registers meanwhile. */
static bool is_added_product(const cpu_stream *stream, const cpu_step *step, const cpu_step *end)
{
    if (step + 1 >= end || step->instruction.code != TN_CODE_MULTIPLY ||
        step[1].instruction.code != TN_CODE_ADD || uses_of(step, step[-1].value) ||
        !uses_of(step + 1, step[-1].value) || !uses_of(step + 1, step->value))
        return false;
    for (const cpu_step *later = step + 2; later < stream->steps + stream->step_count; later++)
        if (uses_of(later, step->value))
            return false;
    return true;
}

static bool is_needed_in_memory(const cpu_stream *stream, const cpu_step *step, const cpu_step *end)
{
    const cpu_step *next = step + 1 + is_added_product(stream, step + 1, end);
    for (const cpu_step *later = step + 1; later < stream->steps + stream->step_count; later++) {
        uint32_t held = later == next && later < end ? held_uses(later, step->value) : 0;
        if (uses_of(later, step->value) != held)
            return true;
    }
    return false;
}

/* Gives the place after the chain's last link. */
static chain_link *link_steps(const cpu_stream *stream, const cpu_step *first, const cpu_step *end,
                              chain_link *link)
{
    for (const cpu_step *step = first; step < end; step++) {
        const tn_instruction *instruction = &step->instruction;
        uint32_t held = step > first ? held_uses(step, step[-1].value) : 0;
        if (step > first && is_added_product(stream, step, end)) {
            step++;
        } else if (!held) {
            *link++ = (chain_link){LINK_FORM(TN_CODE_LOAD, 0), .arguments = {instruction->a}};
            held = held_uses(step, instruction->a);
        }
        *link++ = (chain_link){LINK_FORM(instruction->code, held),
                               .arguments = {instruction->a, instruction->b, instruction->c}};
        if (is_needed_in_memory(stream, step, end))
            *link++ = (chain_link){LINK_FORM(TN_CODE_STORE, 1), .arguments = {step->value}};
    }
    *link++ = (chain_link){0};
    return link;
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

/* Deals the prefetching of each contiguous operand out to an equal share of the links. */
static void deal_prefetches(const tn_op *op, const cpu_stream *stream, chain_link *links,
                            int64_t count)
{
    uint16_t values[TN_MAX_INSTRUCTIONS];
    int64_t value_count = 0;
    for (uint32_t i = stream->column_end; i < stream->step_count && value_count < count; i++) {
        const cpu_step *step = &stream->steps[i];
        if (step->kind == STEP_READ && is_contiguous(step))
            values[value_count++] = step->value;
        else if (step->maker && is_contiguous(step) && !is_also_read(op, step))
            values[value_count++] = step->maker->value;
    }
    for (int64_t value = 0; value < value_count; value++) {
        int64_t share = count / value_count;
        for (int64_t i = 0; i < share; i++) {
            chain_link *link = &links[value * share + i];
            link->prefetched = (uint8_t)values[value];
            link->first_quarter = (uint8_t)(4 * i / share);
            link->end_quarter = (uint8_t)(4 * (i + 1) / share);
        }
    }
}

void join_chains(cpu_kernel *kernel, cpu_stream *stream, const tn_expr *expr)
{
    cpu_step *step = stream->steps + stream->column_end, *end = stream->steps + stream->varying_end;
    chain_link *links = kernel_allocate(kernel, (end - step) * LINKS_FOR_STEP * sizeof *links);
    chain_link *const all = links;
    for (; links && step < end; step++) {
        cpu_step *first = step;
        while (step < end && can_link(step, expr))
            step++;
        if (step - first < 2)
            continue;
        for (cpu_step *member = first; member < step; member++)
            member->is_linked = true;
        step[-1].chain = links;
        links = link_steps(stream, first, step, links);
    }
    if (stream->rows * stream->columns >= PREFETCHED_ELEMENTS)
        deal_prefetches(kernel->op, stream, all, links - all);
}
