/* The reference plugin's tables, and the launch that all its ops but `map` share. */
#include "reference.h"

#include <stdio.h>
#include <stdlib.h>

static const tn_host *host;

#define SOLVER_ROW(kind, name) [kind] = &name##_solver,
static const solver *const solvers[] = {EACH_PRIMITIVE(SOLVER_ROW)};

/* A map works on memory directly. */
const solver map_solver = {0};

static bool allocate_arrays(array *arrays, const tn_operand *const *operands, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        const tn_operand *operand = operands[i];
        if (!operand)
            continue;
        int64_t elements = tn_operand_elements(operand);
        arrays[i] = (array){calloc(elements, sizeof(value)), elements, operand->shape,
                            operand->rank, operand->type};
        if (!arrays[i].at)
            return false;
    }
    return true;
}

static tn_status solve(const tn_launch *launch, const solver *how, problem *p)
{
    const tn_op *op = launch->op;
    if (!allocate_arrays(p->in, op->inputs, how->inputs) ||
        !allocate_arrays(p->out, op->outputs, how->outputs))
        return host->fail(TN_OUT_OF_MEMORY, "no memory for the operands in 64 bits");
    for (uint32_t i = 0; i < how->inputs; i++)
        if (op->inputs[i])
            unpack(launch, op->inputs[i], launch->inputs[i], p->in[i].at);
    if (how->updates)
        unpack(launch, op->outputs[0], launch->outputs[0], p->out[0].at);
    how->solve(p);
    if (p->out_of_memory)
        return host->fail(TN_OUT_OF_MEMORY, "no memory for the op's own work");
    for (uint32_t i = 0; i < how->outputs; i++)
        if (op->outputs[i])
            pack(launch, op->outputs[i], launch->outputs[i], p->out[i].at);
    return p->index_limit ? fail_bad_index(host, op, p->bad_index, p->index_limit) : TN_OK;
}

static tn_status launch_op(void *device, const tn_launch *launch)
{
    (void)device;
    if (launch->op->kind == TN_OP_MAP) {
        run_map(launch);
        return TN_OK;
    }
    problem p = {.op = launch->op};
    tn_status status = solve(launch, solvers[launch->op->kind], &p);
    for (int i = 0; i < MAX_LISTED_INPUTS; i++)
        free(p.in[i].at);
    for (int i = 0; i < MAX_LISTED_OUTPUTS; i++)
        free(p.out[i].at);
    return status;
}

static tn_status prepare(void *device, const tn_op *op, tn_kernel *kernel)
{
    (void)device, (void)op;
    if (kernel)
        kernel->launch = launch_op;
    return TN_OK;
}

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    if (index > 0)
        return TN_NOT_FOUND;
    info->kind = TN_DEVICE_SOFTWARE;
    snprintf(info->name, sizeof info->name, "Plain loops in f64, to test other devices against");
    return TN_OK;
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **device)
{
    (void)index, (void)options, (void)option_count;
    traits->features = TN_FEATURE_STRIDED_INPUTS | TN_FEATURE_STRIDED_OUTPUTS |
                       TN_FEATURE_ALIASING | TN_FEATURE_PROLOGUES | TN_FEATURE_EPILOGUES |
                       TN_FEATURE_CHECKS_INDICES | TN_FEATURE_THREAD_SAFE | TN_FEATURE_SERIAL |
                       TN_FEATURE_LABEL_SMOOTHING | TN_FEATURE_WIDE_LOSS |
                       TN_FEATURE_ROW_PROLOGUES | TN_FEATURE_OVERWRITES_LOGITS;
    *device = NULL;
    return TN_OK;
}

#define SLOT(kind, name) .name = prepare,

const tn_plugin *tenon_plugin(const tn_host *given_host)
{
    static const tn_device_table device = {
        .size = sizeof device, .enumerate = enumerate, .open = open_device};
    static const tn_op_table ops = {.size = sizeof ops, EACH_PRIMITIVE(SLOT)};
    static const tn_plugin plugin = {.size = sizeof plugin,
                                     .abi_major = TN_ABI_MAJOR,
                                     .name = "reference",
                                     .device = &device,
                                     .ops = &ops};
    host = given_host;
    return &plugin;
}
