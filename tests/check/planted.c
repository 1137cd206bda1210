/* A plugin that is the reference but for one planted fault, named by its option `fault`. */
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/plugin.h>
#include <unistd.h>

enum { SCRATCH_BYTES = 100 };

static const tn_host *host;
static const tn_plugin *reference;
static char fault[32];
static pthread_t opener;
static void *pinned[2];

/* Work that a fault puts off until the next read: a load, or zeroing if there is no source. */
static struct {
    void *target;
    const void *source;
    uint64_t bytes;
} late;

typedef struct state {
    tn_kernel inner;
    tn_op_kind kind;
    void *packed; /* the first constant that the kernel saw */
    tn_layout layout;
    const tn_layout *layouts[TN_MAX_OPERANDS];
} state;

static bool planted(const char *name)
{
    return strcmp(fault, name) == 0;
}

/* The number of elements if the operand is a row-major f32 array in memory, else 0. */
static int64_t plain_floats(const tn_operand *operand)
{
    int64_t count = 1;
    if (!operand || operand->expr || operand->type != TN_F32 || operand->offset != 0)
        return 0;
    for (uint32_t axis = operand->rank; axis-- > 0; count *= operand->shape[axis])
        if (operand->strides[axis] != count)
            return 0;
    return count;
}

/* Reads a matrix that was transposed as if it were not. */
static tn_status launch_ignoring_strides(const state *self, const tn_launch *launch)
{
    tn_op op = *launch->op;
    tn_operand first = *op.inputs[0];
    const tn_operand *inputs[TN_MAX_OPERANDS] = {&first};
    for (uint32_t i = 1; i < op.input_count; i++)
        inputs[i] = op.inputs[i];
    if (first.rank == 2 && first.strides[0] == 1 && first.strides[1] == first.shape[0]) {
        first.strides[0] = first.shape[1];
        first.strides[1] = 1;
    }
    op.inputs = inputs;
    tn_launch changed = *launch;
    changed.op = &op;
    return self->inner.launch(NULL, &changed);
}

static size_t bytes_spanned(const tn_operand *operand)
{
    int64_t last = operand->offset;
    for (uint32_t axis = 0; axis < operand->rank; axis++)
        if (operand->strides[axis] > 0)
            last += (operand->shape[axis] - 1) * operand->strides[axis];
    return (size_t)(last + 1) * tn_type_size(operand->type);
}

static tn_status launch_with_stale_constant(state *self, const tn_launch *launch)
{
    const tn_operand *second = launch->op->inputs[1];
    size_t bytes = second->flags & TN_OPERAND_CONSTANT ? bytes_spanned(second) : 0;
    tn_binding inputs[TN_MAX_OPERANDS];
    memcpy(inputs, launch->inputs, launch->op->input_count * sizeof *inputs);
    if (bytes && !self->packed && (self->packed = malloc(bytes)))
        memcpy(self->packed, tn_binding_address(inputs[1]), bytes);
    if (self->packed)
        inputs[1] = (tn_binding){.buffer = self->packed};
    tn_launch changed = *launch;
    changed.inputs = inputs;
    return self->inner.launch(NULL, &changed);
}

static void spoil_results(float *y, int64_t count, float old_last)
{
    if (planted("wrong-tail") && count > 1000)
        y[count - 1] += 0.01F;
    if (planted("unwritten-tail") && count % 8 != 0)
        y[count - 1] = old_last;
    if (planted("reads-output"))
        y[count - 1] += 0 * old_last;
    if (planted("past-the-end"))
        y[count] += 1;
    for (int64_t i = 0; i < count; i++) {
        if (planted("imprecise"))
            y[i] *= 1.00003F;
        if (planted("drops-nan") && isnan(y[i]))
            y[i] = 0;
    }
}

static tn_status launch_kernel(void *device, const tn_launch *launch)
{
    state *self = launch->kernel->state;
    if (planted("crash") && self->kind == TN_OP_SOFTMAX)
        raise(SIGKILL); /* which no sanitizer intercepts */
    if (planted("bound-to-thread") && !pthread_equal(opener, pthread_self()))
        return host->fail(TN_LAUNCH_FAILED, "no current context");
    if (planted("exit"))
        _exit(EXIT_SUCCESS);
    while (planted("hang"))
        pause();
    if (planted("ignores-strides") && launch->op->input_count > 0)
        return launch_ignoring_strides(self, launch);
    if (planted("stale-constant") && launch->op->input_count > 1)
        return launch_with_stale_constant(self, launch);

    int64_t count = plain_floats(launch->op->outputs[0]);
    float *y = count ? tn_binding_address(launch->outputs[0]) : NULL;
    float old_last = y ? y[count - 1] : 0;
    if (y && planted("overwrites"))
        memset(y, 0, count * sizeof *y);
    tn_status status = self->inner.launch(device, launch);
    if (y)
        spoil_results(y, count, old_last);
    if (planted("clobbers-input") && launch->op->input_count > 0 &&
        plain_floats(launch->op->inputs[0]))
        *(float *)tn_binding_address(launch->inputs[0]) = 0;
    if (planted("overruns-scratch"))
        memset(tn_binding_address(launch->scratch), 0, SCRATCH_BYTES + 1);
    return planted("silent-index") ? TN_OK : status;
}

static void release_kernel(void *device, void *kernel_state)
{
    (void)device;
    free(((state *)kernel_state)->packed);
    free(kernel_state);
}

static bool is_plain(const tn_op *op)
{
    return plain_floats(op->inputs[0]) && plain_floats(op->outputs[0]);
}

static tn_status prepare(void *device, const tn_op *op, tn_kernel *kernel)
{
    if (planted("no-ops"))
        return host->fail(TN_UNSUPPORTED, "it has no ops");
    if (strstr(fault, "only-plain") && !is_plain(op))
        return host->fail(TN_UNSUPPORTED, "only plain f32");
    if (!kernel)
        return TN_OK;
    state *self = calloc(1, sizeof *self);
    if (!self)
        return host->fail(TN_OUT_OF_MEMORY, "no memory for a kernel");
    self->kind = op->kind;
    if (op->kind == TN_OP_MATMUL && op->inputs[1]->flags & TN_OPERAND_PACKABLE) {
        self->layout = (tn_layout){sizeof self->layout, TN_LAYOUT_LOSSLESS,
                                   .bytes = bytes_spanned(op->inputs[1])};
        self->layouts[1] = &self->layout;
    }
    *kernel = (tn_kernel){kernel->size,
                          launch_kernel,
                          release_kernel,
                          self,
                          .scratch_size = SCRATCH_BYTES,
                          .layouts = self->layouts};
    return reference->ops->map(device, op, &self->inner); /* all its slots are alike */
}

static tn_status finish_preparing(void *device, tn_kernel *const *kernels, size_t count,
                                  bool *refused)
{
    (void)device;
    tn_status status = TN_OK;
    for (size_t i = 0; i < count; i++) {
        if (((state *)kernels[i]->state)->kind != TN_OP_SOFTMAX)
            continue;
        if (planted("compiler-crash"))
            raise(SIGKILL);
        if (planted("compiler-error"))
            return host->fail(TN_LAUNCH_FAILED, "syntax error");
        if ((refused[i] = planted("compiler-refusal")))
            status = host->fail(TN_UNSUPPORTED, "unknown word");
    }
    return status;
}

static tn_status record(void *device, const tn_launch *const *launches, size_t count,
                        void **recording)
{
    (void)recording;
    if (planted("runs-and-refuses") && count > 1)
        launch_kernel(device, launches[0]);
    return host->fail(TN_UNSUPPORTED, "it records nothing");
}

static tn_status replay(void *device, void *recording)
{
    (void)device, (void)recording;
    return host->fail(TN_BAD_ARGUMENT, "nothing was recorded");
}

static void discard(void *device, void *recording)
{
    (void)device, (void)recording;
    raise(SIGKILL); /* nothing was recorded */
}

static tn_status time_launches(void *device, const tn_launch *const *launches, size_t count,
                               tn_interval *intervals)
{
    tn_status status = TN_OK;
    for (size_t i = 0; i < count && status == TN_OK; i++) {
        status = launch_kernel(device, launches[planted("out-of-order") ? count - 1 - i : i]);
        intervals[i] = (tn_interval){0, 0};
    }
    return status;
}

/* The layout is a copy. */
static tn_status pack(void *device, const tn_layout *layout, tn_binding plain, tn_binding packed,
                      uint32_t flags)
{
    (void)device, (void)flags;
    memcpy(tn_binding_address(packed), tn_binding_address(plain), layout->bytes);
    if (planted("overruns-layout"))
        ((char *)tn_binding_address(packed))[layout->bytes] = 0;
    return TN_OK;
}

static tn_status unpack(void *device, const tn_layout *layout, tn_binding plain, tn_binding packed)
{
    (void)device;
    memcpy(tn_binding_address(plain), tn_binding_address(packed),
           layout->bytes - planted("lossy-layout"));
    return TN_OK;
}

static void catch_up(void)
{
    if (late.source)
        memcpy(late.target, late.source, late.bytes);
    else if (late.target)
        memset(late.target, 0, late.bytes);
    memset(&late, 0, sizeof late);
}

static tn_status allocate(void *device, uint64_t bytes, void **buffer)
{
    (void)device;
    if (!(*buffer = calloc(bytes, 1)))
        return host->fail(TN_OUT_OF_MEMORY, "no memory for a buffer");
    ((char *)*buffer)[bytes - 1] = (char)planted("dirty-memory");
    if (planted("late-zeroing")) {
        late.target = *buffer;
        late.bytes = bytes;
    }
    return TN_OK;
}

static void free_buffer(void *device, void *buffer)
{
    (void)device;
    catch_up();
    free(buffer);
}

static tn_status load(void *device, void *buffer, uint64_t offset, const void *source,
                      uint64_t bytes)
{
    (void)device;
    if (planted("borrows-pinned") && (source == pinned[0] || source == pinned[1])) {
        catch_up();
        late.target = (char *)buffer + offset;
        late.source = source;
        late.bytes = bytes;
        return TN_OK;
    }
    memcpy((char *)buffer + (planted("rounds-offsets") ? offset / 4 * 4 : offset), source, bytes);
    return TN_OK;
}

static tn_status write_back(void *device, void *buffer, uint64_t offset, void *target,
                            uint64_t bytes)
{
    (void)device;
    catch_up();
    memcpy(target, (char *)buffer + offset, bytes);
    return TN_OK;
}

static tn_status allocate_pinned(void *device, uint64_t bytes, void **memory)
{
    (void)device;
    pinned[1] = pinned[0];
    pinned[0] = *memory = malloc(bytes);
    return *memory ? TN_OK : host->fail(TN_OUT_OF_MEMORY, "no memory to pin");
}

static void free_pinned(void *device, void *memory)
{
    pinned[pinned[1] == memory] = NULL;
    free_buffer(device, memory);
}

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    (void)info;
    return index == 0 ? TN_OK : TN_NOT_FOUND;
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **device)
{
    snprintf(fault, sizeof fault, "%s", option_count ? options[0].value : "");
    opener = pthread_self();
    if (planted("opening-crash"))
        raise(SIGKILL);
    tn_status status = host->find_plugin("reference", &reference);
    status = status ? status : reference->device->open(index, NULL, 0, traits, device);
    traits->features |= strstr(fault, "layout") ? TN_FEATURE_LAYOUTS : 0;
    if (strstr(fault, "undeclared"))
        traits->features = 0;
    return status;
}

static void close_device(void *device)
{
    (void)device;
    if (planted("closing-crash"))
        raise(SIGKILL);
}

const tn_plugin *tenon_plugin(const tn_host *given_host)
{
    static const tn_device_table device = {sizeof device,
                                           enumerate,
                                           open_device,
                                           close_device,
                                           .finish_preparing = finish_preparing,
                                           .record = record,
                                           .replay = replay,
                                           .discard = discard,
                                           .time = time_launches,
                                           .pack = pack,
                                           .unpack = unpack};
    static const tn_buffer_table buffer = {sizeof buffer,
                                           allocate,
                                           free_buffer,
                                           load,
                                           .write_to_host = write_back,
                                           .alloc_host = allocate_pinned,
                                           .free_host = free_pinned};
    static const tn_op_table ops = {
        sizeof ops,        .softmax = prepare, .map = prepare,        .reduce = prepare,
        .matmul = prepare, .gather = prepare,  .scatter_add = prepare};
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "planted", &device,
                                     &buffer,       &ops,         "fault"};
    host = given_host;
    return &plugin;
}
