/* The contract between the kernel generator and the Vulkan and OpenCL plugins: a plugin describes
 * its device, and gets each op back as source text and a list of dispatches. */
#pragma once

#include <tenon/plugin.h>

/* Set by the plugin's entry point before anything here is called. */
extern const tn_host *gpu_host;

#define GPU_TRY(call)                                                                              \
    do {                                                                                           \
        tn_status gpu_try_status = (call);                                                         \
        if (gpu_try_status != TN_OK)                                                               \
            return gpu_try_status;                                                                 \
    } while (0)

/* The language that kernels are written in. dialect.h says how to define one. */
typedef struct gpu_dialect gpu_dialect;
extern const gpu_dialect gpu_glsl;     /* 4.60 for Vulkan 1.2, with buffer device addresses */
extern const gpu_dialect gpu_opencl_c; /* 1.2, built without any relaxed-maths option */

typedef enum gpu_matrix_kind {
    GPU_MATRICES_NONE,
    GPU_MATRICES_NV,  /* VK_NV_cooperative_matrix */
    GPU_MATRICES_KHR, /* VK_KHR_cooperative_matrix */
} gpu_matrix_kind;

/* The best cooperative matrices that the driver, the headers and the shader compiler all know. Any
 * kind also needs shaderFloat16, vulkanMemoryModel, 16-bit storage and a fixed subgroup size. */
typedef struct gpu_matrices {
    gpu_matrix_kind kind;
    uint32_t m, n, k; /* a subgroup's product of f16 operands with f32 sums; each 8 or 16 */
    /* KHR: each element of a factor is held by one thread, in the same place in every kernel. */
    bool is_spread;
    bool has_bf16;                  /* the same shape also takes bf16 operands */
    uint32_t sum_order, left_order; /* as in fragment_values.kernel; 0 until gpu_learn_layout */
} gpu_matrices;

/* What a device can do. Every capability named here is enabled on it. */
typedef struct gpu_target {
    const gpu_dialect *dialect;
    uint32_t compute_units;      /* multiprocessors; a guess where the API does not say */
    uint32_t max_group_size;     /* threads along x; groups are always one-dimensional */
    uint32_t max_group_count[3]; /* of one dispatch */
    uint32_t shared_bytes;       /* for one group */
    /* Threads in a subgroup, if that is fixed, groups of a multiple of it have only full subgroups,
     * and shuffles work. Otherwise 0. */
    uint32_t subgroup_size;
    uint32_t max_loop_iterations; /* of one thread, all loops together; 0 for no limit */
    uint32_t push_pairs;          /* GLSL: maxPushConstantsSize / 8 */
    bool has_8bit_storage, has_16bit_storage; /* always, in OpenCL */
    bool has_i64, has_f64;
    bool is_software; /* compiling takes longer than running, so kernels are kept short */
    bool has_i64_atomics;
    bool has_f32_atomic_add; /* GLSL: on buffers. OpenCL: inline PTX, so NVIDIA only */
    bool keeps_specials;     /* GLSL: can be told not to assume that f32 values are finite */
    gpu_matrices matrices;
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

#define GPU_MAX_ARGUMENTS (TN_MAX_OPERANDS + 2)
#define GPU_MAX_SIZES 112 /* any further ones are constants */

/* Whether the op's kernels are to take its sizes as arguments. */
static inline bool gpu_sizes_vary(const tn_op *op)
{
    return TN_HAS(op, hints) && op->hints & TN_HINT_VARYING_SIZES;
}

/* The pairs of 32-bit words that so many addresses and sizes take. */
static inline uint32_t gpu_count_pairs(uint32_t addresses, uint32_t sizes)
{
    return addresses + (sizes + 1) / 2;
}

enum { GPU_MAX_SHARED_ARRAYS = 12 };

typedef struct gpu_shared_array {
    char type[16], name[24];
    int64_t count;
} gpu_shared_array;

/* One kernel and its grid. It has at least one argument.
 *
 * GLSL: compile the prelude followed by its gpu_source_of; the entry point is "main". The push
 * constants are the arguments' 64-bit addresses in order, and then the sizes. With more pairs of
 * words than push_pairs, the last one is instead the address of a table that holds the rest.
 *
 * OpenCL: compile the prelude followed by any number of sources, leaving out repeats of one
 * `entry`. Argument i is kernel parameters 2i, a cl_mem, and 2i + 1, a cl_ulong byte offset. Any
 * sizes are one further parameter. */
typedef struct gpu_dispatch {
    /* Constants, operand functions and kernel files, which define run(CONTEXT). It calls the
     * arguments buffer0, buffer1 and so on, and the sizes size0, size1 and so on. */
    char *body;
    char entry[64]; /* holds a hash, so equal entries mean equal kernels */
    uint32_t shared_count;
    gpu_shared_array shared[GPU_MAX_SHARED_ARRAYS];
    uint32_t group_size;
    uint32_t group_count[3];
    uint32_t argument_count;
    gpu_argument arguments[GPU_MAX_ARGUMENTS];
    uint32_t size_count;
    int32_t sizes[GPU_MAX_SIZES];
    bool independent; /* needs no barrier after the dispatch before it */
    double work;      /* rough count of multiply-adds or elements, for cutting up long submits */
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
char *gpu_prelude(const gpu_target *target);
/* Likewise a dispatch's body with its entry point. */
char *gpu_source_of(const gpu_target *target, const gpu_dispatch *dispatch);
