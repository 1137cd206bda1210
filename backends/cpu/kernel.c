/* Preparing, launching and releasing kernels, whatever their op. */
#include "device.h"
#include "ops/list.h"
#include "patches.h"
#include "product.h"
#include "sliding.h"

#include <stdlib.h>

extern const cpu_recipe map_recipe, reduce_recipe, norm_recipe, softmax_recipe, matmul_recipe;
extern const cpu_recipe conv_recipe, conv_input_recipe, pool_recipe, gather_recipe, scatter_recipe;
extern const cpu_recipe sparse_recipe, sparse_backprop_recipe, depthwise_recipe, winograd_recipe,
    winograd_weights_recipe;
extern const cpu_recipe attention_recipe, attention_backprop_recipe;
extern const cpu_recipe sort_recipe, scan_recipe, quantized_recipe, matmul_lines_recipe;

/* A primitive without a row is refused. */
static const cpu_recipe *const recipes[OP_KIND_COUNT] = {
    [TN_OP_SELECT] = &gather_recipe,
    [TN_OP_SELECT_BACKPROP] = &scatter_recipe,
    [TN_OP_SOFTMAX] = &softmax_recipe,
    [TN_OP_CROSSENTROPY] = &map_recipe,
    [TN_OP_BACKPROP_SOFTMAX_CROSSENTROPY] = &map_recipe,
    [TN_OP_SPARSE_TO_DENSE] = &sparse_recipe,
    [TN_OP_MAP] = &map_recipe,
    [TN_OP_REDUCE] = &reduce_recipe,
    [TN_OP_MATMUL] = &matmul_recipe,
    [TN_OP_CONV] = &conv_recipe,
    [TN_OP_CONV_BACKPROP_INPUT] = &conv_input_recipe,
    [TN_OP_CONV_BACKPROP_WEIGHTS] = &conv_recipe,
    [TN_OP_POOL] = &pool_recipe,
    [TN_OP_POOL_BACKPROP] = &pool_recipe,
    [TN_OP_NORM] = &norm_recipe,
    [TN_OP_NORM_BACKPROP] = &norm_recipe,
    [TN_OP_GATHER] = &gather_recipe,
    [TN_OP_SCATTER_ADD] = &scatter_recipe,
    [TN_OP_SCATTER] = &scatter_recipe,
    [TN_OP_SPARSE_AFFINE] = &sparse_recipe,
    [TN_OP_SPARSE_AFFINE_BACKPROP] = &sparse_backprop_recipe,
    [TN_OP_ATTENTION] = &attention_recipe,
    [TN_OP_ATTENTION_BACKPROP] = &attention_backprop_recipe,
    [TN_OP_SOFTMAX_CROSSENTROPY] = &softmax_recipe,
    [TN_OP_SORT] = &sort_recipe,
    [TN_OP_SCAN] = &scan_recipe,
    [TN_OP_MATMUL_QUANTIZED] = &quantized_recipe,
};

static const cpu_recipe *choose_recipe(const cpu_device *device, const tn_op *op)
{
    if (op->kind == TN_OP_MATMUL && suits_few_rows_by_lines(device, op))
        return &matmul_lines_recipe;
    if (op->kind == TN_OP_CONV && is_depthwise(op->window, op->inputs[1]))
        return &depthwise_recipe;
    if (!winograd_suits(op))
        return recipes[op->kind];
    return op->kind == TN_OP_CONV_BACKPROP_WEIGHTS ? &winograd_weights_recipe : &winograd_recipe;
}

void *kernel_allocate(cpu_kernel *kernel, uint64_t bytes)
{
    void *memory = bytes <= PTRDIFF_MAX ? arena_alloc(&kernel->memory, 1, bytes) : NULL;
    kernel->out_of_memory |= !memory;
    return memory;
}

/* An offset that does not fit is never used, as the total cannot then be allocated. */
static size_t reserve(uint64_t *total, int64_t bytes)
{
    size_t offset = *total;
    *total += round_up(bytes, CACHE_LINE);
    return offset;
}

size_t reserve_shared(cpu_kernel *kernel, int64_t bytes)
{
    return reserve(&kernel->shared_bytes, bytes);
}

size_t reserve_per_worker(cpu_kernel *kernel, int64_t bytes)
{
    return reserve(&kernel->worker_bytes, bytes);
}

static void release_kernel(void *device, void *state)
{
    (void)device;
    cpu_kernel *kernel = state;
    release_chains(kernel);
    arena_free(&kernel->memory);
    free(kernel);
}

static tn_status launch_with(pool_claim *claim, const tn_launch *launch)
{
    cpu_kernel *kernel = launch->kernel->state;
    char *scratch = tn_binding_address(launch->scratch);
    scratch += -(uintptr_t)scratch % CACHE_LINE;
    cpu_job job = {.state = kernel,
                   .launch = launch,
                   .claim = claim,
                   .shared = scratch,
                   .workers = scratch + kernel->shared_bytes};
    claim->cycles += kernel->cycles;
    kernel->recipe->run(&job);
    if (!job.met_bad_index || claim->met_bad_index)
        return TN_OK;
    claim->met_bad_index = true;
    return fail_bad_index(host, kernel->op, job.bad_index, job.index_limit);
}

static tn_status launch_alone(void *device, const tn_launch *launch)
{
    pool_claim claim = {.device = device};
    tn_status status = launch_with(&claim, launch);
    release_pool(&claim);
    return status;
}

tn_status prepare_op(void *device, const tn_op *op, tn_kernel *prepared)
{
    if (!recipes[op->kind])
        return host->fail(TN_UNSUPPORTED, "has no %s", op_kind_name(op->kind));
    if (op->kind == TN_OP_CROSSENTROPY && op->outputs[0]->expr)
        return host->fail(TN_UNSUPPORTED, "crossentropy takes no epilogue");
    if (!prepared)
        return TN_OK;
    const cpu_recipe *recipe = choose_recipe(device, op);
    cpu_kernel *kernel = calloc(1, recipe->state_size);
    if (!kernel)
        return host->fail(TN_OUT_OF_MEMORY, "no memory for a kernel");
    kernel->device = device;
    kernel->routines = kernel->device->routines;
    kernel->op = op;
    kernel->recipe = recipe;
    kernel->recipe->prepare(kernel);
    if (kernel->out_of_memory) {
        release_kernel(device, kernel);
        return host->fail(TN_OUT_OF_MEMORY, "no memory for a kernel");
    }
    prepared->launch = launch_alone;
    prepared->release = release_kernel;
    prepared->state = kernel;
    prepared->name = kernel->name;
    if (TN_HAS(prepared, layouts))
        prepared->layouts = kernel->layouts;
    prepared->scratch_size =
        CACHE_LINE + kernel->shared_bytes + kernel_threads(kernel) * kernel->worker_bytes;
    return TN_OK;
}

/* Also serves replays, which give no `intervals`. */
tn_status time_launches(void *device, const tn_launch *const *launches, size_t count,
                        tn_interval *intervals)
{
    pool_claim claim = {.device = device};
    tn_status status = TN_OK;
    double origin = intervals ? seconds_now() : 0;
    for (size_t i = 0; i < count && (status == TN_OK || status == TN_BAD_INDEX); i++) {
        tn_status latest = i && TN_HAS(host, check_interrupt) ? host->check_interrupt() : TN_OK;
        if (latest == TN_OK)
            latest = launch_with(&claim, launches[i]);
        status = latest == TN_OK ? status : latest;
        if (intervals)
            intervals[i] = (tn_interval){i ? intervals[i - 1].end : 0, seconds_now() - origin};
    }
    release_pool(&claim);
    return status;
}

/* A recording only tells where a run ends, so that the workers stay awake until then. */
typedef struct launch_list {
    size_t count;
    const tn_launch *launches[];
} launch_list;

tn_status record_launches(void *device, const tn_launch *const *launches, size_t count,
                          void **recording)
{
    (void)device;
    launch_list *list = malloc(sizeof *list + count * sizeof(const tn_launch *));
    if (!list)
        return host->fail(TN_OUT_OF_MEMORY, "no memory for a recording");
    list->count = count;
    for (size_t i = 0; i < count; i++)
        list->launches[i] = launches[i];
    *recording = list;
    return TN_OK;
}

tn_status replay_launches(void *device, void *recording)
{
    const launch_list *list = recording;
    return time_launches(device, list->launches, list->count, NULL);
}

void discard_launches(void *device, void *recording)
{
    (void)device;
    free(recording);
}
