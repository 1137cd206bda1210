/* The contract between the kernel generator and the runtime, which describes its device, and gets
 * each op back as source text and a list of dispatches. */
#pragma once

#include "tuning.h"

#include <tenon/gpu.h>

/* Set by tn_gpu_plugin before anything here is called. */
extern const tn_host *gpu_host;

#define GPU_TRY(call)                                                                              \
    do {                                                                                           \
        tn_status gpu_try_status = (call);                                                         \
        if (gpu_try_status != TN_OK)                                                               \
            return gpu_try_status;                                                                 \
    } while (0)

/* What a device can do. tn_gpu_limits explains the fields that it shares. */
typedef struct gpu_target {
    const tn_gpu_dialect *dialect; /* with every field, and no NULL among its spellings */
    uint32_t compute_units, max_group_size, max_group_count[3], shared_bytes;
    uint32_t subgroup_size, max_loop_iterations;
    bool has_8bit_storage, has_16bit_storage;
    bool has_i64, has_f64, has_i64_atomics, has_f32_atomic_add;
    bool is_software; /* compiling takes longer than running, so kernels are kept short */
    gpu_tuning tuning;
    tn_gpu_matrices matrices; /* unknown orders are 0 until gpu_learn_layout */
} gpu_target;

/* What the first thread to meet a bad index writes. It is all zero until then. */
typedef struct gpu_index_report {
    uint32_t limit, unused;
    int64_t index;
} gpu_index_report;

typedef enum gpu_source {
    GPU_FROM_INPUT,   /* launch->inputs[index] */
    GPU_FROM_OUTPUT,  /* launch->outputs[index] */
    GPU_FROM_SCRATCH, /* launch->scratch */
    GPU_FROM_ERROR,   /* the op's gpu_index_report */
} gpu_source;

/* One buffer of a dispatch. Operands with the same tn_operand.storage share one. */
typedef struct gpu_argument {
    gpu_source source;
    uint32_t index;
    bool written;
} gpu_argument;

#define GPU_MAX_ARGUMENTS TN_GPU_MAX_BUFFERS /* the operands, the scratch and the report */
#define GPU_MAX_SIZES TN_GPU_MAX_SIZES       /* any further ones are constants */

/* Whether the op's kernels are to take its sizes as arguments. */
static inline bool gpu_sizes_vary(const tn_op *op)
{
    return TN_HAS(op, hints) && op->hints & TN_HINT_VARYING_SIZES;
}

enum { GPU_MAX_SHARED_ARRAYS = 12 };

typedef struct gpu_shared_array {
    char type[16], name[24];
    int64_t count;
    uint32_t offset; /* the bytes of those before it */
} gpu_shared_array;

/* One kernel and its grid. It has at least one argument. */
typedef struct gpu_dispatch {
    /* Constants, operand functions and kernel files, which define run(CONTEXT). It calls the
     * arguments buffer0, buffer1 and so on, and the sizes size0, size1 and so on. */
    char *body;
    char entry[64]; /* holds a hash, so equal entries mean equal kernels */
    uint32_t shared_count, shared_bytes;
    gpu_shared_array shared[GPU_MAX_SHARED_ARRAYS];
    uint32_t group_size;
    uint32_t group_count[3];
    uint32_t argument_count;
    gpu_argument arguments[GPU_MAX_ARGUMENTS];
    uint32_t size_count;
    int32_t sizes[GPU_MAX_SIZES];
    bool independent; /* needs no barrier after the dispatch before it */
    double work; /* in multiply-adds or elements of f32, roughly, for cutting up long submits */
} gpu_dispatch;

/* Whether its groups lie along several axes. */
static inline bool gpu_is_folded(const gpu_dispatch *dispatch)
{
    return dispatch->group_count[1] > 1 || dispatch->group_count[2] > 1;
}

/* What an op becomes: dispatches that run in order. */
typedef struct gpu_program {
    gpu_dispatch *dispatches;
    uint32_t dispatch_count;
    bool checks_indices; /* some dispatch has an argument GPU_FROM_ERROR */
    uint64_t scratch_size;
    char name[96]; /* the variant, for tn_kernel.name */
} gpu_program;

/* Serves every slot of tn_op_table. With program == NULL it only says whether the op is supported.
 * Otherwise it also fills in the program, which holds nothing after a failure. Any thread may call
 * it. */
tn_status gpu_plan(const gpu_target *target, const tn_op *op, gpu_program *program);
void gpu_program_free(gpu_program *program);

/* Some ops are faster once it is known which thread holds which element of a fragment. The probe is
 * one dispatch whose only argument is its scratch, and gpu_learn_layout reads what it left there.
 */
bool gpu_gains_from_layout(const gpu_target *target, const tn_op *op);
tn_status gpu_plan_layout_probe(const gpu_target *target, gpu_program *program);
void gpu_learn_layout(gpu_target *target, const int32_t *found);

/* The TN_FEATURE bits that the kernels support on this target: all but TN_FEATURE_THREAD_SAFE are
 * decided here. */
uint64_t gpu_features(const gpu_target *target);

/* The text that precedes every source for this target, for free(). NULL when out of memory. */
char *gpu_prelude(const gpu_target *target, const char *heading);
/* Likewise a dispatch's body with its entry point. `device` is for the dialect's write_kernel. */
char *gpu_source_of(const gpu_target *target, const gpu_dispatch *dispatch, void *device);
