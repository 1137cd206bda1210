/* Tensors on one device, and running one op on them. */
#include "device/tensor.h"

#include "base/sized.h"
#include "ops/record.h"

#include <inttypes.h>
#include <stdlib.h>

static tn_status give_shape(tn_tensor *tensor, tn_type type, tn_shape shape, bool may_grow_again)
{
    int64_t count = tn_shape_elements(shape);
    REQUIRE(tn_type_name(type), "%d is no type", type);
    REQUIRE(count >= 0, "the shape %s is invalid or too large", tn_shape_format(shape).text);
    tn_device *device = tensor->device;
    uint64_t bytes = (uint64_t)count * tn_type_size(type);
    if (bytes > tensor->block.bytes) {
        if (tensor->block.bytes)
            device_settle(device);
        memory_free(&tensor->block);
        *tensor = (tn_tensor){.device = device, .shape = TN_SHAPE(0)};
        uint64_t ample = memory_within_limit(device, memory_size_to_grow_to(bytes));
        TN_TRY(
            memory_alloc(device, may_grow_again && ample > bytes ? ample : bytes, &tensor->block));
    }
    *tensor = (tn_tensor){device, type, shape, bytes, tensor->block};
    return TN_OK;
}

tn_status tn_tensor_new(tn_device *device, tn_type type, tn_shape shape, tn_tensor **result)
{
    REQUIRE(device && result, "tn_tensor_new needs a device and a place for the tensor");
    *result = NULL;
    tn_tensor *tensor = malloc(sizeof *tensor);
    TRY_ALLOC(tensor);
    *tensor = (tn_tensor){.device = device};
    tn_status status = give_shape(tensor, type, shape, false);
    if (status == TN_OK)
        *result = tensor;
    else
        free(tensor);
    return status;
}

tn_status tn_tensor_resize(tn_tensor *tensor, tn_type type, tn_shape shape)
{
    REQUIRE(tensor, "the tensor is NULL");
    return give_shape(tensor, type, shape, true);
}

tn_type tn_tensor_type(const tn_tensor *tensor)
{
    return tensor ? tensor->type : TN_F32;
}

tn_shape tn_tensor_shape(const tn_tensor *tensor)
{
    return tensor ? tensor->shape : TN_SCALAR;
}

void tn_tensor_free(tn_tensor *tensor)
{
    if (!tensor)
        return;
    device_settle(tensor->device);
    memory_free(&tensor->block);
    free(tensor);
}

/* Checks a range, and waits if the host is about to touch memory that the device works on. */
static tn_status open_range(tn_tensor *tensor, size_t offset, size_t bytes)
{
    REQUIRE(tensor, "the tensor is NULL");
    REQUIRE(offset <= tensor->bytes && bytes <= tensor->bytes - offset,
            "%zu bytes at offset %zu do not fit a tensor of %" PRIu64 " bytes", bytes, offset,
            tensor->bytes);
    return tensor->device->buffers ? TN_OK : device_finish(tensor->device);
}

tn_status tn_tensor_zero(tn_tensor *tensor)
{
    TN_TRY(open_range(tensor, 0, 0));
    return memory_zero(tensor->device, memory_binding(&tensor->block, 0), tensor->bytes);
}

tn_status tn_tensor_write(tn_tensor *tensor, size_t offset, const void *data, size_t bytes)
{
    REQUIRE(data || !bytes, "the data is NULL");
    TN_TRY(open_range(tensor, offset, bytes));
    return memory_write(tensor->device, memory_binding(&tensor->block, offset), data, bytes);
}

tn_status tn_tensor_read(tn_tensor *tensor, size_t offset, void *data, size_t bytes)
{
    REQUIRE(data || !bytes, "the data is NULL");
    TN_TRY(open_range(tensor, offset, bytes));
    TN_TRY(memory_read(tensor->device, memory_binding(&tensor->block, offset), data, bytes));
    return device_take_error(tensor->device);
}

tn_status tn_tensor_copy(tn_tensor *target, tn_tensor *source)
{
    REQUIRE(target && source, "the tensor is NULL");
    REQUIRE(target->bytes == source->bytes,
            "cannot copy %" PRIu64 " bytes into a tensor of %" PRIu64, source->bytes,
            target->bytes);
    return target == source ? TN_OK : tn_tensor_copy_range(target, 0, source, 0, target->bytes);
}

tn_status tn_tensor_copy_range(tn_tensor *target, size_t target_offset, tn_tensor *source,
                               size_t source_offset, size_t bytes)
{
    TN_TRY(open_range(target, target_offset, bytes));
    TN_TRY(open_range(source, source_offset, bytes));
    REQUIRE(target != source, "cannot copy a part of a tensor into itself");
    return memory_copy(target->device, memory_binding(&target->block, target_offset),
                       source->device, memory_binding(&source->block, source_offset), bytes);
}

/* An op with operands of its own, inputs first. */
typedef struct bound_op {
    tn_op op;
    size_t count;
    tn_operand operands[TN_MAX_OPERANDS];
    const tn_operand *pointers[TN_MAX_OPERANDS];
    const tn_tensor *tensors[TN_MAX_OPERANDS];
    tn_binding bindings[TN_MAX_OPERANDS];
} bound_op;

static tn_status bind_operand(bound_op *self, const tn_device *device, const tn_operand *given,
                              const tn_tensor *tensor)
{
    size_t at = self->count++;
    if (!given)
        return TN_OK;
    REQUIRE(TN_HAS(given, expr), "the size of operand %zu's struct is not set", at);
    tn_operand *operand = &self->operands[at];
    operand->size = sizeof *operand;
    copy_shared_fields(operand, given);
    operand->flags &= ~(TN_OPERAND_CONSTANT | TN_OPERAND_PACKABLE); /* the kernel runs only once */
    operand->storage = 0;
    self->pointers[at] = operand;
    if (!operand_has_memory(operand))
        return TN_OK;
    REQUIRE(tensor && tensor->device == device, "operand %zu needs a tensor on %s", at,
            device->found.id);
    self->tensors[at] = tensor;
    self->bindings[at] = memory_binding(&tensor->block, 0);
    while (self->tensors[operand->storage++] != tensor)
        continue;
    return TN_OK;
}

static tn_status bind_operands(bound_op *self, const tn_device *device, uint32_t count,
                               const tn_operand *const *given, tn_tensor *const *tensors)
{
    for (uint32_t i = 0; i < count; i++) {
        const tn_tensor *tensor = tensors ? tensors[i] : NULL;
        tn_operand whole = operand_row_major(tn_tensor_type(tensor), tn_tensor_shape(tensor));
        TN_TRY(bind_operand(self, device, given ? given[i] : tensor ? &whole : NULL, tensor));
    }
    return TN_OK;
}

static tn_status check_bounds(const bound_op *self)
{
    for (size_t i = 0; i < self->count; i++) {
        if (!self->tensors[i])
            continue;
        const tn_operand *operand = &self->operands[i];
        const tn_tensor *whole = self->tensors[i];
        int64_t first, last;
        operand_span(operand, &first, &last);
        REQUIRE(operand->type == whole->type, "operand %zu is %s, but its tensor is %s", i,
                tn_type_name(operand->type), tn_type_name(whole->type));
        REQUIRE(last < tn_shape_elements(whole->shape), "operand %zu reaches past its tensor", i);
    }
    return TN_OK;
}

static tn_status launch_once(tn_device *device, const bound_op *bound, tn_kernel *kernel,
                             memory *scratch)
{
    bool refused = false;
    TN_TRY(device_offer(device, &bound->op, kernel));
    TN_TRY(device_finish_preparing(device, &kernel, 1, &refused));
    TN_TRY(memory_alloc(device, kernel->scratch_size, scratch));
    tn_launch launch = {.size = sizeof launch,
                        .op = &bound->op,
                        .kernel = kernel,
                        .inputs = bound->bindings,
                        .outputs = bound->bindings + bound->op.input_count,
                        .scratch = memory_binding(scratch, 0)};
    return device_defer(device, device_launch(device, &launch));
}

tn_status tn_device_run(tn_device *device, const tn_op *op, tn_tensor *const *inputs,
                        tn_tensor *const *outputs)
{
    REQUIRE(device && op && TN_HAS(op, data_size),
            "tn_device_run needs a device, and an op whose size is set");
    REQUIRE((uint64_t)op->input_count + op->output_count <= TN_MAX_OPERANDS,
            "an op has at most %d operands", TN_MAX_OPERANDS);
    bound_op bound = {.op.size = sizeof bound.op};
    copy_shared_fields(&bound.op, op);
    TN_TRY(bind_operands(&bound, device, op->input_count, op->inputs, inputs));
    TN_TRY(bind_operands(&bound, device, op->output_count, op->outputs, outputs));
    bound.op.inputs = bound.pointers;
    bound.op.outputs = bound.pointers + op->input_count;
    TN_TRY(op_validate(&bound.op));
    TN_TRY(check_bounds(&bound));
    device_adapt(device, &bound.op);

    tn_kernel kernel = {0};
    memory scratch = {0};
    tn_status status = launch_once(device, &bound, &kernel, &scratch);
    device_settle(device);
    device_release(device, &kernel);
    memory_free(&scratch);
    if (status == TN_UNSUPPORTED)
        return FAIL(status, "%s refuses %s: %s", device->found.id, tn_op_name(op->kind),
                    tn_last_error());
    return status;
}
