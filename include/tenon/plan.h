/* Compiling a graph for the devices of its context, and running it.
 *
 * A plan has fixed shapes and serves one thread at a time. It needs its graph's parameter set for
 * as long as it lives, but not the graph.
 */
#ifndef TENON_PLAN_H
#define TENON_PLAN_H

#include <tenon/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_plan tn_plan;

enum {
    TN_PLAN_NO_FUSION = 1 << 0, /* a kernel for each node */
    TN_PLAN_NO_REUSE = 1 << 1,  /* memory of its own for each tensor */
    /* A run in which an op gives a NaN or a new infinity, or an input or a parameter holds one,
     * fails with TN_BAD_ARGUMENT, names the first such node and changes no parameter. The
     * infinities of constants and masks may be passed on. Each run waits for the device. */
    TN_PLAN_CHECK_FINITE = 1 << 2,
    /* The graph is likely to be compiled again with other sizes. A device that compiles kernels
     * then makes ones that take their sizes as arguments, which are a little slower. */
    TN_PLAN_VARYING_SIZES = 1 << 3,
    /* Tries the list's first device that computes on host memory before the others, as suits a tiny
     * graph whose results the host is waiting for. */
    TN_PLAN_PREFER_HOST = 1 << 4,
};

typedef struct tn_plan_options {
    uint32_t size;
    uint32_t flags;
    tn_precision precision;
} tn_plan_options;

/* Reports the first mistake made while building, or an op that no device accepts. It leaves the
 * graph unchanged, so threads may compile one graph at once. `options` may be NULL. */
TN_API tn_status tn_compile(const tn_graph *graph, const tn_plan_options *options, tn_plan **plan);
TN_API void tn_plan_free(tn_plan *plan); /* waits for its work */

/* Gives an input its row-major value for all later runs. Has taken the bytes when it returns. */
TN_API tn_status tn_plan_set(tn_plan *plan, const char *input, const void *data, size_t bytes);
/* Enqueues one run. Every input must have been set. */
TN_API tn_status tn_plan_run(tn_plan *plan);
/* These two wait for the runs enqueued so far and report a deferred error, such as a bad index,
 * once. The plan works afterwards. */
TN_API tn_status tn_plan_get(tn_plan *plan, const char *output, void *data, size_t bytes);
TN_API tn_status tn_plan_wait(tn_plan *plan);

/* Has the calling thread's runs, also those of sessions, call `callback` between two kernels once a
 * tenth of a second has passed. If it returns true the run fails with TN_INTERRUPTED. It can be
 * made again, but the parameters that it assigns may have been written in part. What a GPU has been
 * given still runs. The callback must not use the run's context. NULL, the default, calls nothing.
 */
typedef bool tn_interrupt_fn(void *user);
TN_API void tn_set_interrupt(tn_interrupt_fn *callback, void *user);

/* An input or output. The caller sets `size`. */
typedef struct tn_port_info {
    uint32_t size;
    tn_type type;
    const char *name; /* owned by the plan */
    uint64_t bytes;
    tn_shape shape;
} tn_port_info;

/* In the order of the graph; TN_NOT_FOUND past the last. */
TN_API tn_status tn_plan_input(const tn_plan *plan, size_t index, tn_port_info *info);
TN_API tn_status tn_plan_output(const tn_plan *plan, size_t index, tn_port_info *info);

/* Host memory from which an input uploads without a further copy, while earlier runs compute. With
 * two or more slots for an input, one thread can fill a slot while the plan's thread submits
 * another. Free slots before their plan. */
typedef struct tn_slot tn_slot;

/* Both on the plan's thread. Freeing waits for the slot's upload. */
TN_API tn_status tn_slot_new(tn_plan *plan, const char *input, tn_slot **slot);
TN_API void tn_slot_free(tn_slot *slot);
/* Any thread: waits until the slot's last upload is done, and gives the memory to fill, as many
 * bytes as the input has. */
TN_API tn_status tn_slot_acquire(tn_slot *slot, void **data);
/* The plan's thread: like tn_plan_set. The memory is the plan's until it is acquired again. */
TN_API tn_status tn_slot_submit(tn_slot *slot);

/* The caller sets `size`. */
typedef struct tn_plan_info {
    uint32_t size;
    tn_precision precision; /* what the first device makes of the one asked for */
    uint64_t steps;         /* of every kind */
    uint64_t kernels;       /* launched by each run */
    uint64_t fallback_ops;  /* kernels, set-up included, that are not on the first device */
    uint64_t copied_bytes;  /* between devices in each run */
    uint64_t memory;        /* bytes held on all devices, without the parameter set */
} tn_plan_info;

TN_API tn_status tn_plan_get_info(const tn_plan *plan, tn_plan_info *info);

enum {
    TN_STEP_COPY = 1 << 0,     /* moves a tensor to or from a device */
    TN_STEP_HOST = 1 << 1,     /* calls the application */
    TN_STEP_SETUP = 1 << 2,    /* runs only when a parameter that it depends on has changed */
    TN_STEP_FALLBACK = 1 << 3, /* a kernel that is not on the first device */
    TN_STEP_PERIODIC = 1 << 4, /* runs only in the last of the runs that an optimiser accumulates */
};

/* One step, in the order of execution. The caller sets `size`; the plan owns the rest. */
typedef struct tn_step_info {
    uint32_t size;
    uint32_t flags;
    const char *op;        /* a tn_op_name, "upload", "download" or "host" */
    const char *nodes;     /* the nodes it computes, such as "l1 matmul, add, relu" */
    const char *shapes;    /* such as "f32[128, 784], f32[784, 512] -> f32[128, 512]" */
    const char *device;    /* its id, or "host" */
    const char *kernel;    /* the plugin's name for the variant, or "" */
    const char *refusals;  /* "device: reason" for each device passed over, one a line, or "" */
    uint64_t level;        /* steps of one level do not depend on each other */
    uint64_t bytes;        /* copied, or read and written */
    const uint32_t *needs; /* the steps whose results it reads */
    uint64_t need_count;
    tn_interval time; /* seconds into the latest tn_plan_profile; zeros before that */
} tn_step_info;

/* TN_NOT_FOUND past the last. */
TN_API tn_status tn_plan_step(tn_plan *plan, size_t index, tn_step_info *info);

/* Like tn_plan_run and tn_plan_wait, timing each step, by the device's clock where it has one. */
TN_API tn_status tn_plan_profile(tn_plan *plan);

#ifdef __cplusplus
}
#endif

#endif
