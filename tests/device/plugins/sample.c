/* The plainest accelerator: memory of its own, a queue that runs only when something waits for it,
 * no feature, and no op but an unbatched f32 matmul and a softmax.
 *
 * ops=matmul+softmax says which of the two it takes; by default neither. With refuse=preparing or
 * refuse=finishing it first answers that it takes them, and refuses at that point.
 */
#include "sample.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/plugin.h>

static const tn_host *host;

typedef struct buffer {
    char *bytes;
} buffer;

/* A launch, or without an op an upload of `staged`. */
typedef struct job {
    struct job *next;
    const tn_op *op;
    float *inputs[2], *output;
    size_t bytes;
    char staged[];
} job;

typedef struct sample {
    sample_counts counts;
    bool takes_matmul, takes_softmax, refuses_preparing, refuses_finishing;
    job *first, **last;
} sample;

static void multiply(const job *work)
{
    const int64_t *shape = work->op->outputs[0]->shape, depth = work->op->inputs[0]->shape[1];
    memset(work->output, 0, (size_t)(shape[0] * shape[1]) * sizeof(float));
    for (int64_t row = 0; row < shape[0]; row++)
        for (int64_t k = 0; k < depth; k++)
            for (int64_t column = 0; column < shape[1]; column++)
                work->output[row * shape[1] + column] +=
                    work->inputs[0][row * depth + k] * work->inputs[1][k * shape[1] + column];
}

static void normalise(const job *work)
{
    const int64_t *shape = work->op->outputs[0]->shape;
    for (int64_t row = 0; row < shape[0]; row++) {
        const float *x = work->inputs[0] + row * shape[1];
        float *y = work->output + row * shape[1], top = -INFINITY, sum = 0;
        for (int64_t i = 0; i < shape[1]; i++)
            top = fmaxf(top, x[i]);
        for (int64_t i = 0; i < shape[1]; i++)
            sum += y[i] = expf(x[i] - top);
        for (int64_t i = 0; i < shape[1]; i++)
            y[i] /= sum;
    }
}

static tn_status synchronize(void *device)
{
    sample *self = device;
    for (job *work; (work = self->first); free(work)) {
        self->first = work->next;
        if (!work->op)
            memcpy(work->output, work->staged, work->bytes);
        else if (work->op->kind == TN_OP_MATMUL)
            multiply(work);
        else
            normalise(work);
    }
    self->last = &self->first;
    return TN_OK;
}

static job *enqueue(sample *self, size_t staged_bytes)
{
    job *work = calloc(1, sizeof *work + staged_bytes);
    if (work) {
        *self->last = work;
        self->last = &work->next;
    }
    return work;
}

static void *address(void *handle, uint64_t offset)
{
    return ((buffer *)handle)->bytes + offset;
}

static tn_status launch(void *device, const tn_launch *call)
{
    sample *self = device;
    job *work = enqueue(self, 0);
    if (!work)
        return TN_OUT_OF_MEMORY;
    work->op = call->op;
    for (uint32_t i = 0; i < call->op->input_count; i++)
        work->inputs[i] = address(call->inputs[i].buffer, call->inputs[i].offset);
    work->output = address(call->outputs[0].buffer, call->outputs[0].offset);
    ++*(call->op->kind == TN_OP_MATMUL ? &self->counts.products : &self->counts.softmaxes);
    return TN_OK;
}

static tn_status answer(void *device, const tn_op *op, tn_kernel *kernel)
{
    const sample *self = device;
    if (!(op->kind == TN_OP_MATMUL ? self->takes_matmul : self->takes_softmax))
        return host->fail(TN_UNSUPPORTED, "switched off");
    if (op->inputs[0]->type != TN_F32 || op->inputs[0]->rank != 2)
        return host->fail(TN_UNSUPPORTED, "only f32 matrices");
    if (kernel && self->refuses_preparing)
        return host->fail(TN_UNSUPPORTED, "refused while preparing");
    if (kernel)
        kernel->launch = launch;
    return TN_OK;
}

static tn_status finish_preparing(void *device, tn_kernel *const *kernels, size_t count,
                                  bool *refused)
{
    (void)kernels;
    if (!((sample *)device)->refuses_finishing)
        return TN_OK;
    memset(refused, true, count);
    return host->fail(TN_UNSUPPORTED, "refused while finishing");
}

static tn_status alloc(void *device, uint64_t bytes, void **result)
{
    buffer *made = malloc(sizeof *made);
    if (!made || !(made->bytes = calloc(1, bytes))) {
        free(made);
        return TN_OUT_OF_MEMORY;
    }
    ((sample *)device)->counts.live_buffers++;
    *result = made;
    return TN_OK;
}

static void release(void *device, void *handle)
{
    ((sample *)device)->counts.live_buffers--;
    free(address(handle, 0));
    free(handle);
}

static tn_status load(void *device, void *handle, uint64_t offset, const void *source,
                      uint64_t bytes)
{
    job *work = enqueue(device, bytes);
    if (!work)
        return TN_OUT_OF_MEMORY;
    work->output = address(handle, offset);
    work->bytes = bytes;
    memcpy(work->staged, source, bytes);
    ((sample *)device)->counts.uploaded_bytes += bytes;
    return TN_OK;
}

static tn_status save(void *device, void *handle, uint64_t offset, void *target, uint64_t bytes)
{
    synchronize(device);
    memcpy(target, address(handle, offset), bytes);
    return TN_OK;
}

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    memcpy(info->name, "sample", sizeof "sample");
    return index == 0 ? TN_OK : TN_NOT_FOUND;
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **device)
{
    (void)index, (void)traits;
    sample *self = *device = calloc(1, sizeof *self);
    if (!self)
        return TN_OUT_OF_MEMORY;
    self->last = &self->first;
    for (size_t i = 0; i < option_count; i++) {
        self->takes_matmul |= strstr(options[i].value, "matmul") != NULL;
        self->takes_softmax |= strstr(options[i].value, "softmax") != NULL;
        self->refuses_preparing |= strcmp(options[i].value, "preparing") == 0;
        self->refuses_finishing |= strcmp(options[i].value, "finishing") == 0;
    }
    return TN_OK;
}

const tn_plugin *tenon_plugin(const tn_host *core)
{
    static const tn_device_table devices = {.size = sizeof devices,
                                            .enumerate = enumerate,
                                            .open = open_device,
                                            .close = free,
                                            .synchronize = synchronize,
                                            .finish_preparing = finish_preparing};
    static const tn_buffer_table buffers = {.size = sizeof buffers,
                                            .alloc = alloc,
                                            .free = release,
                                            .load_from_host = load,
                                            .write_to_host = save};
    static const tn_op_table ops = {.size = sizeof ops, .matmul = answer, .softmax = answer};
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "sample",    &devices,
                                     &buffers,      &ops,         "ops refuse"};
    host = core;
    return &plugin;
}
