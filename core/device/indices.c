/* Launching a kernel, after checking its indices for a device that does not do so itself. */
#include "device/memory.h"
#include "ops/record.h"

#include <inttypes.h>
#include <stdlib.h>

static index_range indices_of(const tn_op *op)
{
    const op_record *record = op_record_of(op->kind);
    return record->indices ? record->indices(op) : (index_range){0};
}

bool device_needs_index_check(const tn_device *device, const tn_op *op)
{
    return !device_has(device, TN_FEATURE_CHECKS_INDICES) && indices_of(op).limit > 0;
}

/* `data` holds the operand's elements from number `first` on. */
static tn_status scan(const tn_operand *indices, const char *data, int64_t first, index_range range)
{
    int64_t columns = indices->rank == 2 ? indices->shape[1] : 1;
    int64_t step = indices->rank == 2 ? indices->strides[1] : 0;
    for (int64_t row = 0; row < indices->shape[0]; row++) {
        for (int64_t column = 0; column < columns; column++) {
            int64_t index, at = indices->offset + row * indices->strides[0] + column * step - first;
            tn_convert(&index, TN_I64, data + at * tn_type_size(indices->type), indices->type, 1);
            if (index == -1 && range.rows_end)
                break;
            if (index < 0 || index >= range.limit)
                return FAIL(TN_BAD_INDEX, "index %" PRId64 " is outside 0 to %" PRId64, index,
                            range.limit - 1);
        }
    }
    return TN_OK;
}

static tn_status check_indices(tn_device *device, const tn_launch *launch)
{
    index_range range = indices_of(launch->op);
    const tn_operand *indices = launch->op->inputs[range.input];
    int64_t first, last;
    operand_span(indices, &first, &last);
    size_t size = tn_type_size(indices->type), bytes = (size_t)(last - first + 1) * size;
    tn_binding from = launch->inputs[range.input];
    from.offset += (uint64_t)first * size;
    TN_TRY(device_finish(device));
    char *data = malloc(bytes);
    TRY_ALLOC(data);
    tn_status status = memory_read(device, from, data, bytes);
    if (status == TN_OK)
        status = scan(indices, data, first, range);
    free(data);
    return status;
}

/* Stands in for a launch that would touch memory outside its tensors. */
static tn_status skip_launch(tn_device *device, const tn_launch *launch)
{
    const tn_op *op = launch->op;
    const op_record *record = op_record_of(op->kind);
    kept_error bad_index = {0};
    keep_error(&bad_index, FAIL(TN_BAD_INDEX, "%s: %s: %s", device->found.id, tn_op_name(op->kind),
                                tn_last_error()));
    for (uint32_t i = 0; i < record->outputs && !record->updates_output; i++) {
        const tn_operand *output = op->outputs[i];
        if (operand_has_memory(output) && operand_is_row_major(output))
            TN_TRY(memory_zero(device, launch->outputs[i],
                               (uint64_t)tn_operand_elements(output) * tn_type_size(output->type)));
    }
    return take_error(&bad_index);
}

tn_status device_launch(tn_device *device, const tn_launch *launch)
{
    if (device_needs_index_check(device, launch->op)) {
        tn_status status = check_indices(device, launch);
        if (status == TN_BAD_INDEX)
            return skip_launch(device, launch);
        TN_TRY(status);
    }
    return DEVICE_CALL(device, tn_op_name(launch->op->kind),
                       launch->kernel->launch(device->handle, launch));
}
