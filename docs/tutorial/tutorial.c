/* The plugin that docs/plugins.md arrives at. Compile with -DSTEP=N to stop after step N. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/plugin.h>

#ifndef STEP
#define STEP 5
#endif

static const tn_host *host;

/* ---- Step 2: memory of its own -------------------------------------------------------------- */

/* To Tenon a buffer is an opaque handle. A real one would hold the driver's allocation. */
typedef struct buffer {
    uint64_t size;
    char bytes[];
} buffer;

static tn_status allocate(void *device, uint64_t bytes, void **handle)
{
    (void)device;
    buffer *made = bytes < SIZE_MAX / 2 ? calloc(1, sizeof *made + bytes) : NULL;
    if (!made)
        return host->fail(TN_OUT_OF_MEMORY, "no room for %llu bytes", (unsigned long long)bytes);
    made->size = bytes;
    *handle = made;
    return TN_OK;
}

static void release(void *device, void *handle)
{
    (void)device;
    free(handle);
}

static tn_status upload(void *device, void *handle, uint64_t offset, const void *source,
                        uint64_t bytes)
{
    (void)device;
    memcpy(((buffer *)handle)->bytes + offset, source, bytes);
    return TN_OK;
}

static tn_status download(void *device, void *handle, uint64_t offset, void *target, uint64_t bytes)
{
    (void)device;
    memcpy(target, ((buffer *)handle)->bytes + offset, bytes);
    return TN_OK;
}

static const tn_buffer_table buffer_table = {
    .size = sizeof buffer_table,
    .alloc = allocate,
    .free = release,
    .load_from_host = upload,
    .write_to_host = download,
};

/* Where an operand's element lies during a launch. Positions count in row-major order. */
static float *element(const tn_operand *operand, tn_binding binding, int64_t position)
{
    float *address = (float *)(((buffer *)binding.buffer)->bytes + binding.offset);
    for (uint32_t axis = operand->rank; axis-- > 0; position /= operand->shape[axis])
        address += position % operand->shape[axis] * operand->strides[axis];
    return address + operand->offset;
}

/* ---- The template's op, on those buffers ---------------------------------------------------- */

static tn_status launch_softmax(void *device, const tn_launch *launch)
{
    (void)device;
    const tn_operand *input = launch->op->inputs[0];
    int64_t length = input->shape[1], stride = input->strides[1];
    for (int64_t row = 0; row < input->shape[0]; row++) {
        const float *x = element(input, launch->inputs[0], row * length);
        float *y = element(launch->op->outputs[0], launch->outputs[0], row * length);
        float largest = -INFINITY;
        double sum = 0;
        for (int64_t i = 0; i < length; i++)
            largest = fmaxf(largest, x[i * stride]);
        for (int64_t i = 0; i < length; i++) {
            y[i] = expf(x[i * stride] - largest);
            sum += y[i];
        }
        for (int64_t i = 0; i < length; i++)
            y[i] = (float)(y[i] / sum);
    }
    return TN_OK;
}

static tn_status require_f32(const tn_op *op)
{
    for (uint32_t i = 0; i < op->input_count + op->output_count; i++) {
        const tn_operand *operand =
            i < op->input_count ? op->inputs[i] : op->outputs[i - op->input_count];
        if (operand->type != TN_F32)
            return host->fail(TN_UNSUPPORTED, "only f32");
    }
    return TN_OK;
}

static tn_status softmax(void *device, const tn_op *op, tn_kernel *kernel)
{
    (void)device;
    if (op->outputs[0]->expr)
        return host->fail(TN_UNSUPPORTED, "no epilogue on softmax");
    if (kernel)
        kernel->launch = launch_softmax;
    return require_f32(op);
}

/* ---- Step 4: expressions -------------------------------------------------------------------- */

static tn_status require_known_code(const tn_expr *expr)
{
    for (uint32_t i = 0; expr && i < expr->length; i++) {
        tn_instruction next = expr->code[i];
        bool arithmetic = next.code >= TN_CODE_ADD && next.code <= TN_CODE_DIVIDE;
        bool extreme = next.code == TN_CODE_MIN || next.code == TN_CODE_MAX;
        bool known = arithmetic || extreme || next.code <= TN_CODE_STORE;
        if (!known || next.type != TN_F32)
            return host->fail(TN_UNSUPPORTED, "only f32 arithmetic, min and max");
    }
    return TN_OK;
}

static float compute(tn_code code, float a, float b)
{
    switch (code) {
    case TN_CODE_ADD:
        return a + b;
    case TN_CODE_SUBTRACT:
        return a - b;
    case TN_CODE_MULTIPLY:
        return a * b;
    case TN_CODE_DIVIDE:
        return a / b;
    case TN_CODE_MIN:
        return isnan(a) || a < b ? a : b;
    default:
        return isnan(a) || a > b ? a : b;
    }
}

/* Runs an expression for one element. `result` is the op's, if this is an epilogue. */
static void evaluate(const tn_launch *launch, const tn_expr *expr, int64_t position, float result)
{
    const tn_op *op = launch->op;
    float values[TN_MAX_INSTRUCTIONS];
    for (uint32_t i = 0; i < expr->length; i++) {
        tn_instruction next = expr->code[i];
        int64_t slot = next.immediate.integer;
        if (next.code == TN_CODE_CONSTANT)
            values[i] = (float)next.immediate.real;
        else if (next.code == TN_CODE_RESULT)
            values[i] = result;
        else if (next.code == TN_CODE_LOAD)
            values[i] = *element(op->inputs[slot], launch->inputs[slot], position);
        else if (next.code == TN_CODE_STORE)
            *element(op->outputs[slot], launch->outputs[slot], position) = values[next.a];
        else
            values[i] = compute(next.code, values[next.a], values[next.b]);
    }
}

static tn_status launch_map(void *device, const tn_launch *launch)
{
    (void)device;
    int64_t count = tn_operand_elements(launch->op->outputs[0]);
    for (int64_t position = 0; position < count; position++)
        evaluate(launch, launch->op->expr, position, 0);
    return TN_OK;
}

static tn_status map(void *device, const tn_op *op, tn_kernel *kernel)
{
    (void)device;
    if (kernel)
        kernel->launch = launch_map;
    tn_status status = require_f32(op);
    return status == TN_OK ? require_known_code(op->expr) : status;
}

/* ---- Step 3: products ----------------------------------------------------------------------- */

static tn_status launch_matmul(void *device, const tn_launch *launch)
{
    (void)device;
    const tn_operand *a = launch->op->inputs[0], *b = launch->op->inputs[1];
    const tn_operand *c = launch->op->outputs[0];
    for (int64_t row = 0; row < c->shape[0]; row++) {
        for (int64_t column = 0; column < c->shape[1]; column++) {
            const float *left = element(a, launch->inputs[0], row * a->shape[1]);
            const float *right = element(b, launch->inputs[1], column);
            double sum = 0;
            for (int64_t k = 0; k < a->shape[1]; k++)
                sum += (double)left[k * a->strides[1]] * right[k * b->strides[0]];
            int64_t position = row * c->shape[1] + column;
            if (c->expr)
                evaluate(launch, c->expr, position, (float)sum);
            else
                *element(c, launch->outputs[0], position) = (float)sum;
        }
    }
    return TN_OK;
}

static tn_status matmul(void *device, const tn_op *op, tn_kernel *kernel)
{
    (void)device;
    if (op->inputs[0]->rank != 2)
        return host->fail(TN_UNSUPPORTED, "no batches");
    if (kernel)
        kernel->launch = launch_matmul;
    tn_status status = require_f32(op);
    return status == TN_OK ? require_known_code(op->outputs[0]->expr) : status;
}

/* ---- The tables ----------------------------------------------------------------------------- */

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    if (index > 0)
        return TN_NOT_FOUND;
    snprintf(info->name, sizeof info->name, "Tutorial device, step %d", STEP);
    return TN_OK;
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **device)
{
    (void)index, (void)options, (void)option_count;
    if (STEP >= 4)
        traits->features |= TN_FEATURE_STRIDED_INPUTS;
    if (STEP >= 5)
        traits->features |= TN_FEATURE_EPILOGUES | TN_FEATURE_ALIASING;
    *device = NULL;
    return TN_OK;
}

const tn_plugin *tenon_plugin(const tn_host *core)
{
    static const tn_device_table devices = {sizeof devices, enumerate, .open = open_device};
    static const tn_op_table ops = {
        .size = sizeof ops,
        .softmax = softmax,
        .map = STEP >= 4 ? map : NULL,
        .matmul = STEP >= 3 ? matmul : NULL,
    };
    static const tn_plugin plugin = {
        .size = sizeof plugin,
        .abi_major = TN_ABI_MAJOR,
        .name = "tutorial",
        .device = &devices,
        .buffer = &buffer_table,
        .ops = &ops,
    };
    host = core;
    return &plugin;
}
