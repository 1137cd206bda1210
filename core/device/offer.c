/* Offering ops to a device, and never one that uses a feature it has not declared. */
#include "base/sized.h"
#include "base/types.h"
#include "device/device.h"
#include "ops/record.h"

static const struct {
    uint64_t feature;
    const char *name;
} feature_names[] = {
    {TN_FEATURE_STRIDED_INPUTS, "strided inputs"},
    {TN_FEATURE_STRIDED_OUTPUTS, "strided outputs"},
    {TN_FEATURE_ALIASING, "aliasing"},
    {TN_FEATURE_PROLOGUES, "prologues"},
    {TN_FEATURE_EPILOGUES, "epilogues"},
    {TN_FEATURE_SPLIT_PRECISION, "split precision"},
    {TN_FEATURE_HALF_PRECISION, "half precision"},
    {TN_FEATURE_INT8_PRECISION, "int8 precision"},
    {TN_FEATURE_LABEL_SMOOTHING, "label smoothing"},
    {TN_FEATURE_WIDE_LOSS, "a wide loss"},
    {TN_FEATURE_OVERWRITES_LOGITS, "overwriting logits"},
    {TN_FEATURE_ROW_PROLOGUES, "row prologues"},
    {TN_FEATURE_UNSIGNED, "u16, u32 and u64"},
};

static uint64_t precision_feature(tn_precision precision)
{
    static const uint64_t features[] = {[TN_PRECISION_SPLIT] = TN_FEATURE_SPLIT_PRECISION,
                                        [TN_PRECISION_HALF] = TN_FEATURE_HALF_PRECISION,
                                        [TN_PRECISION_INT8] = TN_FEATURE_INT8_PRECISION};
    return features[precision];
}

tn_precision device_precision(const tn_device *device, tn_precision wanted)
{
    return device_has(device, precision_feature(wanted)) ? wanted : TN_PRECISION_FULL;
}

void device_adapt(const tn_device *device, tn_op *op)
{
    op->precision = device_precision(device, op->precision);
    op->hints &= device_has(device, TN_FEATURE_VARYING_SIZES) ? TN_HINT_VARYING_SIZES : 0;
}

static uint64_t expr_features(const tn_expr *expr)
{
    uint64_t used = 0;
    for (uint32_t i = 0; expr && i < expr->length; i++) {
        used |= type_records[expr->code[i].type].feature;
        if (expr->code[i].code == TN_CODE_NARROW)
            used |= type_records[expr->code[i].immediate.integer].feature;
    }
    return used;
}

static uint64_t operand_features(const tn_operand *operand, uint64_t fused, uint64_t strided)
{
    if (!operand)
        return 0;
    uint64_t used = type_records[operand->type].feature;
    if (operand->expr)
        return used | fused | expr_features(operand->expr);
    return used | (operand_is_row_major(operand) ? 0 : strided);
}

static uint64_t features_used(const tn_op *op)
{
    const op_record *record = op_record_of(op->kind);
    uint64_t used = precision_feature(op->precision);
    if (record->features)
        used |= record->features(op);
    if (record->has_expr)
        used |= expr_features(op->expr);
    for (uint32_t i = 0; i < op->input_count; i++)
        used |= operand_features(op->inputs[i], TN_FEATURE_PROLOGUES, TN_FEATURE_STRIDED_INPUTS);
    for (uint32_t o = 0; o < op->output_count; o++) {
        const tn_operand *output = op->outputs[o];
        used |= operand_features(output, TN_FEATURE_EPILOGUES, TN_FEATURE_STRIDED_OUTPUTS);
        for (uint32_t i = 0; operand_has_memory(output) && i < op->input_count; i++)
            if (operand_has_memory(op->inputs[i]) && output->storage &&
                op->inputs[i]->storage == output->storage)
                used |= TN_FEATURE_ALIASING;
    }
    return used;
}

tn_status device_offer(tn_device *device, const tn_op *op, tn_kernel *kernel)
{
    const char *name = tn_op_name(op->kind);
    tn_op_fn *slot = op_slot(device->found.plugin->ops, op->kind);
    if (!slot)
        return FAIL(TN_UNSUPPORTED, "has no %s", name);
    uint64_t undeclared = features_used(op) & ~device->traits.features;
    for (size_t i = 0; i < COUNT_OF(feature_names); i++)
        if (undeclared & feature_names[i].feature)
            return FAIL(TN_UNSUPPORTED, "does not declare %s", feature_names[i].name);
    if (undeclared)
        return FAIL(TN_UNSUPPORTED, "does not declare a type that the op uses");
    if (!kernel)
        return DEVICE_CALL(device, name, slot(device->handle, op, NULL));

    const tn_kernel blank = {.size = sizeof blank};
    *kernel = blank;
    tn_status status = DEVICE_CALL(device, name, slot(device->handle, op, kernel));
    if (status != TN_OK) {
        *kernel = blank;
    } else if (!kernel->launch) {
        device_release(device, kernel);
        return FAIL(TN_LAUNCH_FAILED, "%s prepared %s without a launch function", device->found.id,
                    name);
    }
    return status;
}

tn_status device_finish_preparing(tn_device *device, tn_kernel *const *kernels, size_t count,
                                  bool *refused)
{
    if (!device->table->finish_preparing || count == 0)
        return TN_OK;
    return DEVICE_CALL(device, "compiling",
                       device->table->finish_preparing(device->handle, kernels, count, refused));
}

void device_release(tn_device *device, tn_kernel *kernel)
{
    if (kernel->release)
        DEVICE_FREE(device, kernel->release(device->handle, kernel->state));
    *kernel = (tn_kernel){0};
}

tn_status tn_device_supports(tn_device *device, const tn_op *op)
{
    REQUIRE(device, "the device is NULL");
    TN_TRY(op_validate(op));
    tn_op asked = {.size = sizeof asked};
    copy_shared_fields(&asked, op);
    device_adapt(device, &asked);
    return device_offer(device, &asked, NULL);
}
