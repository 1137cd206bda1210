/* Collects an op's dispatches: their grids, arguments, constants and scratch memory. */
#include "generator.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static tn_operand *add_known(gpu_builder *builder, const tn_operand *operand, gpu_source source,
                             uint32_t index)
{
    if (builder->known_count == GPU_MAX_KNOWN_OPERANDS) {
        GPU_FAIL(builder, TN_UNSUPPORTED, "too many operands");
        builder->known_count--;
    }
    gpu_known_operand *known = &builder->known[builder->known_count++];
    *known = (gpu_known_operand){*operand, source, index};
    return &known->operand;
}

static const gpu_known_operand *find_known(gpu_builder *builder, const tn_operand *operand)
{
    for (uint32_t i = 0; i < builder->known_count; i++)
        if (&builder->known[i].operand == operand)
            return &builder->known[i];
    GPU_FAIL(builder, TN_BAD_ARGUMENT, "a kernel uses an operand that is not the op's");
    return &builder->known[0];
}

static void add_given(gpu_builder *builder)
{
    const tn_op *op = builder->given;
    builder->known_count = 0;
    for (uint32_t i = 0; i < op->input_count; i++)
        if (op->inputs[i])
            builder->inputs[i] = add_known(builder, op->inputs[i], GPU_FROM_INPUT, i);
    for (uint32_t i = 0; i < op->output_count; i++)
        if (op->outputs[i])
            builder->outputs[i] = add_known(builder, op->outputs[i], GPU_FROM_OUTPUT, i);
}

void gpu_builder_init(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                      gpu_program *program)
{
    *builder = (gpu_builder){.target = target, .program = program, .given = op};
    memcpy(&builder->op, op, (size_t)gpu_min(op->size, sizeof *op));
    builder->op.inputs = builder->inputs;
    builder->op.outputs = builder->outputs;
    add_given(builder);
}

void gpu_next_part(gpu_builder *builder)
{
    add_given(builder);
    builder->starts_part = true;
}

const tn_operand *gpu_scratch(gpu_builder *builder, tn_type type, uint32_t rank,
                              const int64_t *shape)
{
    tn_operand operand = {.size = sizeof operand, .type = type, .rank = rank};
    int64_t elements = 1;
    for (uint32_t axis = rank; axis-- > 0;) {
        operand.shape[axis] = shape[axis];
        operand.strides[axis] = elements;
        elements *= shape[axis];
    }
    int64_t size = (int64_t)tn_type_size(type), cache_line = 128;
    operand.offset = (int64_t)builder->scratch_size / size;
    builder->scratch_size += (uint64_t)gpu_round_up(elements * size, cache_line);
    return add_known(builder, &operand, GPU_FROM_SCRATCH, 0);
}

tn_operand *gpu_alias(gpu_builder *builder, const tn_operand *operand)
{
    const gpu_known_operand *known = find_known(builder, operand);
    return add_known(builder, operand, known->source, known->index);
}

static void split_axis(tn_operand *operand, uint32_t axis, int64_t outer)
{
    for (uint32_t moved = operand->rank++; moved > axis; moved--) {
        operand->shape[moved] = operand->shape[moved - 1];
        operand->strides[moved] = operand->strides[moved - 1];
    }
    operand->shape[axis] = outer;
    operand->shape[axis + 1] /= outer;
    operand->strides[axis] =
        (int64_t)((uint64_t)operand->strides[axis] * (uint64_t)operand->shape[axis + 1]);
}

static bool uses(const tn_expr *expr, const gpu_known_operand *known)
{
    for (uint32_t i = 0; expr && i < expr->length; i++) {
        tn_code code = expr->code[i].code;
        bool reads = code == TN_CODE_LOAD || code == TN_CODE_INDEX;
        if ((reads || code == TN_CODE_STORE) && expr->code[i].immediate.integer == known->index &&
            known->source == (reads ? GPU_FROM_INPUT : GPU_FROM_OUTPUT))
            return true;
    }
    return false;
}

void gpu_split_axis(gpu_builder *builder, const tn_operand *operand, uint32_t axis, int64_t outer)
{
    for (uint32_t i = 0; i < builder->known_count; i++) {
        gpu_known_operand *known = &builder->known[i];
        if (&known->operand == operand || uses(operand->expr, known))
            split_axis(&known->operand, axis, outer);
    }
}

void gpu_slice_axis(gpu_builder *builder, const tn_operand *operand, uint32_t axis, int64_t start,
                    int64_t count, int64_t step)
{
    for (uint32_t i = 0; i < builder->known_count; i++) {
        tn_operand *sliced = &builder->known[i].operand;
        if (sliced != operand && !uses(operand->expr, &builder->known[i]))
            continue;
        sliced->offset += start * sliced->strides[axis];
        sliced->strides[axis] *= count > 1 ? step : 1;
        sliced->shape[axis] = count;
    }
}

/* ---- Arguments ------------------------------------------------------------------------------ */

static uint64_t storage_of(const gpu_builder *builder, gpu_argument argument)
{
    if (argument.source == GPU_FROM_INPUT)
        return builder->inputs[argument.index]->storage;
    return argument.source == GPU_FROM_OUTPUT ? builder->outputs[argument.index]->storage : 0;
}

static uint32_t add_argument(gpu_builder *builder, gpu_argument wanted)
{
    gpu_dispatch *dispatch = &builder->draft.dispatch;
    uint64_t storage = storage_of(builder, wanted);
    for (uint32_t i = 0; i < dispatch->argument_count; i++) {
        gpu_argument *argument = &dispatch->arguments[i];
        if ((argument->source == wanted.source && argument->index == wanted.index) ||
            (storage != 0 && storage == storage_of(builder, *argument))) {
            if (wanted.written)
                *argument = wanted;
            return i;
        }
    }
    dispatch->arguments[dispatch->argument_count] = wanted;
    return dispatch->argument_count++;
}

uint32_t gpu_bind(gpu_builder *builder, const tn_operand *operand, bool written)
{
    const gpu_known_operand *known = find_known(builder, operand);
    return add_argument(builder, (gpu_argument){known->source, known->index, written});
}

bool gpu_is_overwritten(const gpu_builder *builder, const tn_operand *operand)
{
    for (uint32_t i = 0; i < builder->op.output_count; i++) {
        const tn_operand *output = builder->outputs[i];
        if (output == operand || (output && output->storage && output->storage == operand->storage))
            return true;
    }
    return false;
}

void gpu_checks_indices(gpu_builder *builder)
{
    uint32_t buffer = add_argument(builder, (gpu_argument){GPU_FROM_ERROR, 0, true});
    if (builder->program)
        builder->program->checks_indices = true;
    gpu_emit(builder,
             "#define report_bad_index(index, limit) WRITE_REPORT(buffer%u, index, limit)\n",
             buffer);
}

/* ---- Text ----------------------------------------------------------------------------------- */

void gpu_emit(gpu_builder *builder, const char *format, ...)
{
    if (!builder->program)
        return;
    va_list arguments;
    va_start(arguments, format);
    gpu_text_append_list(&builder->draft.body, format, arguments);
    va_end(arguments);
}

void gpu_include_for(gpu_builder *builder, const char *file, const char *side)
{
    static const char marker[] = "SIDE";
    const char *rest = gpu_file_content(file);
    if (!rest)
        GPU_FAIL(builder, TN_UNSUPPORTED, "the kernel %s is not part of this build", file);
    if (!rest || !builder->program)
        return;
    gpu_text *body = &builder->draft.body;
    for (const char *found; side && (found = strstr(rest, marker)); rest = found + strlen(marker)) {
        gpu_text_add(body, rest, (size_t)(found - rest));
        gpu_text_add(body, side, strlen(side));
    }
    gpu_text_add(body, rest, strlen(rest));
}

void gpu_include(gpu_builder *builder, const char *file)
{
    gpu_include_for(builder, file, NULL);
}

gpu_macro_name gpu_name_for(const char *first, const char *second)
{
    gpu_macro_name name;
    snprintf(name.text, sizeof name.text, "%s_%s", first, second);
    return name;
}

void gpu_define_float(gpu_builder *builder, const char *name, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    gpu_emit(builder, "#define %s bits_float(0x%" PRIx32 "u)\n", name, bits);
}

void gpu_define_type(gpu_builder *builder, const char *name, tn_type stored)
{
    gpu_need_value(builder, stored);
    gpu_emit(builder, "#define %s %s\n#define %s4 %s\n", name, gpu_value_name(stored), name,
             gpu_vector_name(stored));
}

void gpu_shared(gpu_builder *builder, const char *type, size_t bytes, const char *name,
                int64_t count)
{
    gpu_draft *draft = &builder->draft;
    int64_t offset = draft->shared_bytes;
    draft->shared_bytes += gpu_round_up((int64_t)bytes * count, 16);
    if (draft->shared_bytes > builder->target->shared_bytes ||
        draft->dispatch.shared_count == GPU_MAX_SHARED_ARRAYS) {
        GPU_FAIL(builder, TN_UNSUPPORTED, "needs more than the %u bytes of shared memory",
                 builder->target->shared_bytes);
        return;
    }
    gpu_shared_array *array = &draft->dispatch.shared[draft->dispatch.shared_count++];
    snprintf(array->type, sizeof array->type, "%s", type);
    snprintf(array->name, sizeof array->name, "%s", name);
    array->count = count;
    array->offset = (uint32_t)offset;
    const tn_gpu_dialect *dialect = builder->target->dialect;
    if (dialect->flags & TN_GPU_FILE_SCOPE_SHARED)
        gpu_emit(builder, "%s%s %s[%" PRId64 "];\n", dialect->shared_array, type, name, count);
}

/* ---- Dispatches ----------------------------------------------------------------------------- */

void gpu_name(gpu_builder *builder, const char *format, ...)
{
    if (!builder->program)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(builder->program->name, sizeof builder->program->name, format, arguments);
    va_end(arguments);
}

void gpu_prefix_name(gpu_builder *builder, const char *prefix)
{
    if (!builder->program)
        return;
    gpu_program named = *builder->program;
    gpu_name(builder, "%s, %s", prefix, named.name);
}

void gpu_independent(gpu_builder *builder)
{
    builder->draft.dispatch.independent = true;
}

void gpu_work(gpu_builder *builder, double work)
{
    builder->draft.dispatch.work = work;
}

void gpu_loops(gpu_builder *builder, int64_t iterations)
{
    uint32_t limit = builder->target->max_loop_iterations;
    if (limit && iterations >= limit)
        GPU_FAIL(builder, TN_UNSUPPORTED, "this driver ends loops after %u iterations", limit);
}

/* Spreads the groups evenly over as few axes as possible, so that few are left over. */
static void fold_grid(gpu_builder *builder, int64_t groups)
{
    uint32_t *counts = builder->draft.dispatch.group_count;
    int64_t left = groups;
    for (int axis = 0; axis < 3; axis++) {
        int64_t layers = gpu_divide_up(left, builder->target->max_group_count[axis]);
        counts[axis] = (uint32_t)gpu_divide_up(left, layers);
        left = layers;
    }
    if (left > 1)
        GPU_FAIL(builder, TN_UNSUPPORTED, "%" PRId64 " groups are too many", groups);
    if (!gpu_is_folded(&builder->draft.dispatch)) {
        gpu_emit(builder, "#define group_index() group_x()\n");
        return;
    }
    gpu_define_size(builder, "GRID_WIDTH", counts[0]);
    gpu_define_size(builder, "GRID_HEIGHT", counts[1]);
    gpu_emit(
        builder,
        "#define group_index() (group_x() + GRID_WIDTH * (group_y() + GRID_HEIGHT * group_z()))\n");
}

void gpu_begin(gpu_builder *builder, const char *name, uint32_t group_size, int64_t groups)
{
    gpu_draft *draft = &builder->draft;
    free(gpu_text_take(&draft->body));
    *draft = (gpu_draft){.dispatch.group_size = group_size};
    draft->dispatch.independent = builder->starts_part;
    builder->starts_part = false;
    snprintf(draft->name, sizeof draft->name, "%s", name);
    if (builder->program && !builder->program->name[0])
        gpu_name(builder, "%s", name);
    for (uint32_t i = 0; i < builder->known_count; i++)
        draft->dispatch.work += (double)tn_operand_elements(&builder->known[i].operand);

    if (group_size > builder->target->max_group_size)
        GPU_FAIL(builder, TN_UNSUPPORTED, "needs groups of %u threads", group_size);
    gpu_define(builder, "GROUP_SIZE", group_size);
    gpu_emit(builder, "#define KNOWN(condition) (%s)\n",
             gpu_sizes_vary(&builder->op) ? "0 != 0" : "condition");
    gpu_define_size(builder, "GROUP_COUNT", groups);
    fold_grid(builder, gpu_max(groups, 1));
}

/* Most GPUs for desktops do f64 at a small part of their rate for f32. */
static double slowdown_of_types(const gpu_builder *builder)
{
    enum { F64_SLOWDOWN = 64 };
    for (uint32_t i = 0; i < builder->known_count; i++)
        if (builder->known[i].operand.type == TN_F64)
            return F64_SLOWDOWN;
    return 1;
}

/* Takes the body if it succeeds. */
static bool append_dispatch(gpu_builder *builder, char *body)
{
    gpu_program *program = builder->program;
    gpu_dispatch *grown =
        realloc(program->dispatches, (program->dispatch_count + 1) * sizeof *grown);
    if (!grown)
        return false;
    program->dispatches = grown;
    gpu_finish_draft(&builder->draft, body);
    builder->draft.dispatch.work *= slowdown_of_types(builder);
    grown[program->dispatch_count++] = builder->draft.dispatch;
    return true;
}

tn_status gpu_end(gpu_builder *builder)
{
    char *body = gpu_text_take(&builder->draft.body);
    if (builder->program && builder->status == TN_OK) {
        if (body && append_dispatch(builder, body))
            return TN_OK;
        GPU_FAIL(builder, TN_OUT_OF_MEMORY, "no host memory for a kernel's source");
    }
    free(body);
    return builder->status;
}
