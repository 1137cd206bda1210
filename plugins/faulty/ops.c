/* The faulty device's ops: refused as asked, and otherwise prepared by the wrapped plugin. */
#include "faulty.h"

#include <stdlib.h>
#include <string.h>

typedef struct wrapped_kernel {
    tn_kernel inner;
    bool is_doomed; /* to be refused by finish_preparing; nothing was prepared */
} wrapped_kernel;

static const tn_operand *operand_at(const tn_op *op, uint32_t position)
{
    return position < op->input_count ? op->inputs[position]
                                      : op->outputs[position - op->input_count];
}

static bool is_row_major(const tn_operand *operand)
{
    int64_t stride = 1;
    for (uint32_t axis = operand->rank; axis-- > 0; stride *= operand->shape[axis])
        if (operand->shape[axis] > 1 && operand->strides[axis] != stride)
            return false;
    return operand->offset == 0;
}

static uint64_t loss_features(const tn_op *op)
{
    const tn_operand *x = op->inputs[0], *scale = op->inputs[2];
    const tn_operand *loss = op->outputs[0], *dx = op->outputs[1];
    bool is_wide = (scale && scale->type != x->type) || (loss && loss->type != x->type);
    return (op->epsilon != 0 ? TN_FEATURE_LABEL_SMOOTHING : 0) |
           (is_wide ? TN_FEATURE_WIDE_LOSS : 0) |
           (dx && dx->storage && dx->storage == x->storage ? TN_FEATURE_OVERWRITES_LOGITS : 0);
}

static uint64_t features_of(const tn_op *op)
{
    uint64_t used = op->precision == TN_PRECISION_SPLIT  ? TN_FEATURE_SPLIT_PRECISION
                    : op->precision == TN_PRECISION_HALF ? TN_FEATURE_HALF_PRECISION
                    : op->precision == TN_PRECISION_INT8 ? TN_FEATURE_INT8_PRECISION
                                                         : 0;
    if (op->kind == TN_OP_SOFTMAX_CROSSENTROPY)
        used |= loss_features(op);
    for (uint32_t i = 0; i < op->input_count + op->output_count; i++) {
        const tn_operand *operand = operand_at(op, i);
        bool is_input = i < op->input_count;
        if (operand && operand->flags & TN_OPERAND_PACKABLE)
            used |= TN_FEATURE_LAYOUTS;
        if (operand && operand->expr)
            used |= is_input ? TN_FEATURE_PROLOGUES : TN_FEATURE_EPILOGUES;
        else if (operand && !is_row_major(operand))
            used |= is_input ? TN_FEATURE_STRIDED_INPUTS : TN_FEATURE_STRIDED_OUTPUTS;
        for (uint32_t k = 0; operand && operand->storage && !is_input && k < op->input_count; k++)
            if (op->inputs[k] && op->inputs[k]->storage == operand->storage)
                used |= TN_FEATURE_ALIASING;
    }
    return used;
}

static uint64_t stir(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

/* The same op gets the same answer each time, as from a real device. */
static bool is_refused(const settings *chosen, const tn_op *op)
{
    uint64_t hash = stir(stir(1, chosen->seed), op->kind);
    for (uint32_t i = 0; op->expr && i < op->expr->length; i++)
        hash = stir(hash, op->expr->code[i].code);
    for (uint32_t i = 0; i < op->input_count + op->output_count; i++) {
        const tn_operand *operand = operand_at(op, i);
        for (uint32_t axis = 0; operand && axis < operand->rank; axis++)
            hash = stir(stir(hash, operand->shape[axis]), operand->strides[axis]);
    }
    return chosen->refused_kinds >> op->kind & 1 || (hash >> 8) % 100 < chosen->share;
}

static tn_status refuse(void)
{
    return host->fail(TN_UNSUPPORTED, "refused as its options ask");
}

tn_status keep_launch(const device *self, const tn_launch *launch, kept_launch *kept)
{
    const tn_op *op = launch->op;
    const wrapped_kernel *wrapped = launch->kernel->state;
    if (wrapped->is_doomed)
        return host->fail(TN_BAD_ARGUMENT, "a kernel was launched without finish_preparing");
    *kept = (kept_launch){op, &wrapped->inner, launch->flags, {{0}}};
    for (uint32_t i = 0; i < op->input_count + op->output_count; i++)
        kept->bindings[i] =
            i < op->input_count ? launch->inputs[i] : launch->outputs[i - op->input_count];
    kept->bindings[op->input_count + op->output_count] = launch->scratch;
    for (size_t i = 0; i < COUNT_OF(kept->bindings); i++)
        if (kept->bindings[i].offset % self->traits.alignment != 0)
            return host->fail(TN_BAD_ARGUMENT, "a binding is not aligned");
    return TN_OK;
}

tn_status run_launch(const device *self, const kept_launch *kept)
{
    const tn_op *op = kept->op;
    tn_binding bindings[COUNT_OF(kept->bindings)];
    memcpy(bindings, kept->bindings, sizeof bindings);
    for (size_t i = 0; i < COUNT_OF(bindings); i++)
        if (bindings[i].buffer)
            bindings[i].buffer = ((block *)bindings[i].buffer)->inner;
    tn_launch launch = {.size = sizeof launch,
                        .op = op,
                        .kernel = kept->kernel,
                        .inputs = bindings,
                        .outputs = bindings + op->input_count,
                        .scratch = bindings[op->input_count + op->output_count]};
    tn_status status = kept->kernel->launch(self->handle, &launch);
    tn_status waited = wait_for_inner(self);
    return status != TN_OK ? status : waited;
}

static tn_status launch_kernel(void *handle, const tn_launch *launch)
{
    work item = {.action = DO_LAUNCH};
    TRY(count_call(handle, "launch", TN_LAUNCH_FAILED));
    TRY(keep_launch(handle, launch, &item.launch));
    enqueue(handle, &item);
    return TN_OK;
}

static void release_kernel(void *handle, void *state)
{
    device *self = handle;
    wrapped_kernel *wrapped = state;
    expect_unused(self, &wrapped->inner, 0);
    if (wrapped->inner.release)
        wrapped->inner.release(self->handle, wrapped->inner.state);
    free(wrapped);
}

static tn_status wrap_kernel(device *self, tn_op_fn *slot, const tn_op *op, bool is_doomed,
                             tn_kernel *kernel)
{
    wrapped_kernel *wrapped = malloc(sizeof *wrapped);
    if (!wrapped)
        return host->fail(TN_OUT_OF_MEMORY, "no host memory for a kernel");
    *wrapped = (wrapped_kernel){{.size = sizeof wrapped->inner}, is_doomed};
    tn_status status = is_doomed ? TN_OK : slot(self->handle, op, &wrapped->inner);
    if (status != TN_OK) {
        free(wrapped);
        return status;
    }
    kernel->launch = launch_kernel;
    kernel->release = release_kernel;
    kernel->state = wrapped;
    kernel->scratch_size = wrapped->inner.scratch_size;
    kernel->name = wrapped->inner.name;
    if (wrapped->inner.layouts)
        kernel->layouts = wrapped->inner.layouts;
    return TN_OK;
}

static tn_status offer(void *handle, const tn_op *op, tn_kernel *kernel)
{
    device *self = handle;
    TRY(count_call(self, kernel ? "preparing" : "answering", TN_OUT_OF_MEMORY));
    uint64_t undeclared = features_of(op) & ~self->traits.features;
    if (undeclared)
        return host->fail(TN_BAD_ARGUMENT, "it was offered the undeclared features %#x",
                          (unsigned)undeclared);
    tn_op_fn *slot = op_slot(self->inner->ops, op->kind);
    if (!slot)
        return host->fail(TN_UNSUPPORTED, "the wrapped plugin has no %s", op_kind_name(op->kind));
    bool refused = is_refused(&self->settings, op);
    if (refused && self->settings.when <= (kernel ? WHEN_PREPARING : WHEN_ANSWERING))
        return refuse();
    return kernel ? wrap_kernel(self, slot, op, refused, kernel) : slot(self->handle, op, NULL);
}

/* Has the wrapped plugin compile the kernels that are not doomed. */
static tn_status compile(device *self, tn_kernel *const *kernels, size_t count, bool *refused,
                         tn_kernel **inner_kernels, bool *inner_refused)
{
    const tn_device_table *table = self->inner->device;
    size_t inner_count = 0;
    for (size_t i = 0; i < count; i++) {
        wrapped_kernel *wrapped = kernels[i]->state;
        if (!wrapped->is_doomed)
            inner_kernels[inner_count++] = &wrapped->inner;
    }
    tn_status status = TN_OK;
    if (table->finish_preparing && inner_count)
        status = table->finish_preparing(self->handle, inner_kernels, inner_count, inner_refused);
    if (status != TN_OK && status != TN_UNSUPPORTED)
        return status;
    for (size_t i = 0; i < count; i++) {
        const wrapped_kernel *wrapped = kernels[i]->state;
        refused[i] = wrapped->is_doomed || *inner_refused++;
        kernels[i]->scratch_size = wrapped->inner.scratch_size;
        kernels[i]->name = wrapped->inner.name;
        if (wrapped->inner.layouts)
            kernels[i]->layouts = wrapped->inner.layouts;
    }
    return inner_count < count ? refuse() : status;
}

tn_status finish_preparing(void *handle, tn_kernel *const *kernels, size_t count, bool *refused)
{
    TRY(count_call(handle, "finish_preparing", TN_OUT_OF_MEMORY));
    tn_kernel **inner_kernels = calloc(count + 1, sizeof(tn_kernel *));
    bool *inner_refused = calloc(count + 1, sizeof *inner_refused);
    tn_status status = inner_kernels && inner_refused
                           ? compile(handle, kernels, count, refused, inner_kernels, inner_refused)
                           : host->fail(TN_OUT_OF_MEMORY, "no host memory for compiling");
    free(inner_kernels);
    free(inner_refused);
    return status;
}

#define SLOT(kind, name) .name = offer,
const tn_op_table op_table = {.size = sizeof op_table, EACH_OP_KIND(SLOT)};
