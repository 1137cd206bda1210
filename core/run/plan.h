/* A compiled plan: prepared kernels, their memory, and the order in which they run. */
#pragma once

#include "compile/program.h"
#include "run/workspace.h"

#include <tenon/plan.h>

/* A step as it is executed. */
typedef struct task {
    step_kind kind;
    const struct task *twin; /* an earlier one with an equal op, whose kernel it borrows */
    bool is_skipped;         /* a set-up step whose results another plan has left */
    tn_device *device;
    union {
        struct {
            tn_op op;
            tn_kernel kernel;
            tn_launch launch;
        };
        struct {
            bool uploads; /* from the host to the task's device, or else the other way */
            tn_binding from, to;
            uint64_t bytes;
        } copy;
        struct {
            tn_compute_fn *function;
            void *user;
            const void **inputs;
            void **outputs;
        } call;
    };
    tn_step_info info;
} task;

/* Kernels that follow each other on one device, or a single task of another kind. */
typedef struct segment {
    task *tasks;
    size_t count;
    const tn_launch **launches;
    bool checks_indices; /* the core does, before some launch */
    bool replays;        /* the device can record it */
    bool recorded;
    void *recording;
} segment;

typedef struct pinned_parameter {
    parameter *tensor;
    size_t space;
    bool read, written, feeds_setup;
    uint64_t version; /* that the latest run saw */
} pinned_parameter;

/* An operand flagged as constant, whose binding follows a version. */
typedef struct constant_binding {
    tn_binding *binding;
    const uint64_t *version;
    segment *owner;
} constant_binding;

typedef struct plan_port {
    tn_port_info info;
    tn_device *device; /* NULL for the host */
    bool has_memory;   /* unless it is empty or nothing reads it */
    tn_binding place;
    bool has_value;
} plan_port;

typedef struct port_set {
    plan_port *ports;
    size_t count;
    table by_name;
} port_set;

typedef struct plan_block {
    uint64_t bytes;
    memory own;           /* if the block is shared, only its device is set */
    shared_block *shared; /* or NULL */
    uint64_t allocation;  /* of the shared block, that the plan is bound to */
    uint64_t contents;    /* that it needs in a shared block of set-up results */
} plan_block;

/* A pointer in the plan that has to follow a shared block. */
typedef struct block_reference {
    void **address;
    const shared_block *block;
    uint64_t offset;
} block_reference;

/* A set-up task writes to a shared block. */
typedef struct set_up_write {
    size_t task;
    const plan_block *block;
} set_up_write;

/* Where a plan gets its memory. All zero: it has its own. */
typedef struct plan_home {
    workspace *shares;
    unsigned depth; /* how many plans it lies inside */
    /* Optional. May free other plans, once this one has its blocks but before any is allocated. */
    void (*make_room)(void *user, const tn_plan *plan);
    void *user;
} plan_home;

/* A periodic_graph, compiled. */
typedef struct periodic_plan {
    tn_plan *plan;
    const char *counter;
    int32_t period;
} periodic_plan;

struct tn_plan {
    arena pool, from_compiler;
    tn_context *context;
    tn_parameters *set;
    task *tasks;
    size_t task_count;
    LIST(segment) segments;
    size_t setup_segments, setup_tasks; /* they come first */
    size_t first_step;                  /* its number among the steps of an outer plan */
    plan_home home;
    LIST(plan_block) blocks;
    LIST(block_reference) references;
    LIST(set_up_write) set_up_writes;
    LIST(pinned_parameter *) parameters;
    LIST(constant_binding) constants;
    LIST(parameter *) derived; /* the derived weights that it reads and may have to compute */
    tn_plan *deriving;         /* computes them all; NULL until their sources change */
    LIST(periodic_plan) periodic;
    port_set inputs, outputs;
    size_t unset_inputs;
    bool set_up, has_run;
    uint64_t constants_version, setup_version;
    uint32_t devices_used; /* a bit for each position in the context */
    kept_error deferred;
    tn_plan_info info;
};

static inline bool plan_uses_device(const tn_plan *plan, size_t position)
{
    return plan->devices_used >> position & 1;
}

/* tn_compile, for a plan that may share its memory. */
tn_status plan_compile(const tn_graph *graph, const tn_plan_options *options, plan_home home,
                       tn_plan **plan);

/* Makes a plan with a prepared kernel for each step, and a scratch storage for each that wants one.
 * TN_UNSUPPORTED when refusals were noted for another attempt. The caller frees the plan. */
tn_status plan_prepare(compiler *source, tn_plan **result);
/* Makes a prepared step read the packed weights whose layouts its kernel has named. */
tn_status read_packed_inputs(compiler *source, step *user, const task *prepared);
/* Allocates the planned memory and binds every task and port to it. */
tn_status plan_bind(tn_plan *plan, compiler *source);
tn_status plan_bind_ports(tn_plan *plan, const struct program *program);
/* Makes `binding` the place of a storage, now and whenever that moves. */
tn_status plan_point_at(tn_plan *plan, storage *held, tn_binding *binding);

/* share.c, for a plan with a workspace. The first is part of binding, and the second comes before
 * each run: it grows the blocks, and binds the plan again if any has moved. */
tn_status plan_take_blocks(tn_plan *plan, compiler *source);
tn_status plan_follow_blocks(tn_plan *plan);
/* Whether any set-up task has to run, with the others marked as skipped; and that they have run. */
bool plan_find_due_set_up(tn_plan *plan);
void plan_note_set_up(tn_plan *plan);
/* Fills in what a bound plan tells about itself. */
tn_status plan_describe(tn_plan *plan, const compiler *source);

/* Compiles the plans inside a described plan. */
tn_status plan_add_inner(tn_plan *plan, const tn_graph *graph, const tn_plan_options *options);
tn_status plan_list_derived(tn_plan *plan);
/* Computes the plan's derived weights that are stale. */
tn_status plan_derive(tn_plan *plan);
tn_status plan_run_deriving(tn_plan *deriving);
/* The plan's own tasks, then those of its periodic plans. NULL past the last. */
task *plan_task(tn_plan *plan, size_t index);

/* Drops the recording, if there is one. Its work must be done. */
void segment_discard(segment *part);

/* Waits for the devices that the plan uses; `except` may be NULL. */
tn_status plan_finish(tn_plan *plan, const tn_device *except);
/* Reports a bad index that the plan or one of its devices has kept. */
tn_status plan_take_error(tn_plan *plan);
