/* The GPU kit: a whole plugin from a few calls of a GPU's API.
 *
 * A plugin gives tn_gpu_plugin a driver, which allocates, copies, compiles, launches and waits, and
 * a dialect, which says how kernels are spelled. The kit adds every op, fusion, staging, the kernel
 * cache, options and replay. It is a static library: link it by `pkg-config --libs tenon-gpu`.
 *
 * Growth and lifetimes are as in plugin.h. Whatever is optional may be left zero.
 */
#ifndef TENON_GPU_H
#define TENON_GPU_H

#include <stdio.h>
#include <tenon/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The dialect ---------------------------------------------------------------------------- */

typedef struct tn_gpu_shared_array {
    uint32_t size;
    uint32_t offset;         /* in bytes, if all lie in one block; a multiple of 16 */
    const char *type, *name; /* the type may be a macro that the body defines */
    int64_t count;
} tn_gpu_shared_array;

/* A kernel that lacks only its entry point. */
typedef struct tn_gpu_kernel_parts {
    uint32_t size;
    uint32_t group_size; /* threads; groups are one-dimensional */
    const char *entry;
    /* Defines run(CONTEXT). It calls the buffers, of the type MEMORY, buffer0, buffer1 and so on,
     * and the ints size0, size1 and so on. Its functions take CONTEXT as their first parameters and
     * are given PASS; those two macros must make buffers, sizes and shared arrays visible. */
    const char *body;
    const char *call; /* the statements that end the entry point */
    uint32_t buffer_count, size_count, shared_count;
    uint32_t shared_bytes;
    const tn_gpu_shared_array *const *shared;
} tn_gpu_kernel_parts;

/* A language for kernels. kernels/gpu/README.md lists what its prelude must and may define. */
typedef struct tn_gpu_dialect {
    uint32_t size;
    /* A multiprocessor's shared memory, as a multiple of the limit for one group; by default 1. */
    uint32_t shared_memory_multiple;
    const char *api_name; /* required: for messages that say why an op is refused */
    const char *prelude;  /* required */

    /* The words of an entry point in a language of the C family, each with any space that must
     * follow it. Buffer i is its parameters 2i, a pointer, and 2i + 1, an offset in bytes. Any
     * sizes follow as one struct of ints. */
    const char *buffer_pointer; /* the type of a pointer to bytes of device memory */
    const char *buffer_offset;  /* an unsigned type of 64 bits */
    /* The declaration up to the name, with the group size between the two parts. */
    const char *entry_before_size, *entry_after_size;
    const char *shared_array;   /* qualifies the declaration of an array in shared memory */
    const char *shared_pointer; /* optional: qualifies a parameter that points to such an array */
    const char *no_alias;       /* optional: C's `restrict` */

    /* All the rest is optional. */
    /* Writes a whole kernel, in place of the entry point above. `device` is the driver's. */
    void (*write_kernel)(void *device, const tn_gpu_kernel_parts *kernel, FILE *source);
    /* Follows the kit's own definitions, so it can build on them or replace them. */
    const char *postlude;
    /* The types and operations of TN_GPU_MATRICES_OWN. */
    const char *fragments;
    /* Whether the language lacks the f64 form of an instruction. */
    bool (*lacks_f64_function)(tn_code code);
    uint64_t flags;
} tn_gpu_dialect;

enum {
    /* The body declares its shared arrays itself, at file scope, with `shared_array`. */
    TN_GPU_FILE_SCOPE_SHARED = 1 << 0,
    /* A compiler may compute byte offsets in 32 bits, so an operand may span only 4 GiB. */
    TN_GPU_32BIT_OFFSETS = 1 << 1,
    /* A compiler gives a kernel fewer registers where that lets one more group be resident. */
    TN_GPU_SAVES_REGISTERS = 1 << 2,
};

/* ---- Devices -------------------------------------------------------------------------------- */

typedef enum tn_gpu_matrix_kind {
    TN_GPU_MATRICES_NONE = 0,
    TN_GPU_MATRICES_NV = 1,  /* GLSL's GL_NV_cooperative_matrix */
    TN_GPU_MATRICES_KHR = 2, /* GLSL's GL_KHR_cooperative_matrix */
    TN_GPU_MATRICES_OWN = 3, /* the dialect's `fragments` */
} tn_gpu_matrix_kind;

/* The product of f16 matrices with f32 sums that a subgroup makes in one step. */
typedef struct tn_gpu_matrices {
    tn_gpu_matrix_kind kind;
    uint32_t m, n, k; /* each 8 or 16 */
    /* Where a thread holds its values of a sum and of a left factor, as in fragment_values.kernel.
     * With 0 the kit runs a kernel to find out. */
    uint32_t sum_order, left_order;
    bool is_spread; /* one thread holds each element of a factor, alike in every kernel */
    bool has_bf16;  /* the same shape also takes bf16 */
    bool unused[2];
} tn_gpu_matrices;

/* What the user asked of a device. */
typedef struct tn_gpu_request {
    uint32_t size;
    tn_gpu_matrix_kind matrices; /* the last kind that may be used */
    const tn_option *options;    /* those with the driver's own keys */
    size_t option_count;
} tn_gpu_request;

/* The numbers that PCI, Vulkan and OpenCL give to makers of GPUs. */
enum {
    TN_GPU_VENDOR_AMD = 0x1002,
    TN_GPU_VENDOR_IMAGINATION = 0x1010,
    TN_GPU_VENDOR_NVIDIA = 0x10de,
    TN_GPU_VENDOR_ARM = 0x13b5,
    TN_GPU_VENDOR_BROADCOM = 0x14e4,
    TN_GPU_VENDOR_QUALCOMM = 0x5143,
    TN_GPU_VENDOR_INTEL = 0x8086,
};

/* What a device can do. The kit zeroes it and sets `size`, and zero is the plainest answer. It
 * lowers these to the user's options afterwards. */
typedef struct tn_gpu_limits {
    uint32_t size;
    uint32_t compute_units;      /* multiprocessors; by default 1 */
    uint64_t memory;             /* bytes; by default no limit */
    uint64_t max_allocation;     /* likewise */
    uint32_t max_group_size;     /* threads; by default 128 */
    uint32_t max_group_count[3]; /* of one launch; by default 65,535 each */
    uint32_t shared_bytes;       /* for one group; by default 16 KiB */
    /* Threads in a subgroup, if that is fixed, groups of a multiple of it have only full subgroups,
     * and shuffles work. Matrices need it. */
    uint32_t subgroup_size;
    uint32_t max_loop_iterations; /* of one thread, all loops together; by default no limit */
    tn_gpu_matrices matrices;
    bool has_8bit_storage, has_16bit_storage;
    bool has_i64, has_f64, has_i64_atomics, has_f32_atomic_add;
    bool unused[2];
    /* Optional texts, which must last until the device is closed. */
    const char *heading; /* starts every source: a version directive, or macros for the prelude */
    /* For the cache: whatever decides what a source compiles to, such as the compiler's version and
     * options, beyond the `name` and `driver` that `enumerate` gives. */
    const char *identity;
    uint64_t vendor; /* chooses the tiles; one that the kit does not know gets NVIDIA's */
} tn_gpu_limits;

/* ---- Memory --------------------------------------------------------------------------------- */

/* The kit allocates multiples of this, and binds operands at multiples of it. */
#define TN_GPU_ALIGNMENT 256

typedef struct tn_gpu_address {
    void *memory;    /* from `alloc` */
    uint64_t offset; /* in bytes */
} tn_gpu_address;

/* The host's end of a copy. */
typedef struct tn_gpu_host_address {
    void *pointer;
    tn_gpu_address pinned; /* the same place, by the handle that `pin` gave */
} tn_gpu_host_address;

/* ---- Kernels -------------------------------------------------------------------------------- */

/* A kernel to compile or load, and what came of it. */
typedef struct tn_gpu_build {
    uint32_t size;
    uint32_t group_size, shared_bytes;
    uint32_t is_cached; /* the kit would keep a binary */
    const char *entry;
    const char *source; /* for `compile`: the prelude and the kernel */
    /* Given to `load`. `compile` may set it to memory from malloc, which the kit frees. */
    void *binary;
    size_t binary_size;
    void *compiled; /* the result: the driver's own handle, for commands */
    /* With TN_GPU_COMPILES_TOGETHER, a further kernel in the first one's source and binary. */
    struct tn_gpu_build *next;
    /* With the same, a call that answers TN_OK may still turn single kernels down, by this. */
    tn_status status;
    char problem[1020]; /* the reason for a failure, such as the compiler's log */
} tn_gpu_build;

/* An op that the driver runs itself, as by a vendor's library. */
typedef struct tn_gpu_call {
    uint64_t size;
    void *state;
    uint64_t scratch_size;
    const char *name; /* for reports; valid until release_call */
} tn_gpu_call;

/* One launch of a kernel or, if `op` is not NULL, one call. */
typedef struct tn_gpu_command {
    uint32_t size;
    /* It must wait for all commands before it. Otherwise it may overlap those from the latest
     * command with a barrier on. A driver may ignore this and keep the order. */
    bool barrier;
    /* Those before it are enough work for one submit. Before `launch` the kit flushes for this. */
    bool new_submit;
    bool unused[2];

    void *compiled;
    const char *entry;
    uint32_t group_size, shared_bytes;
    uint32_t group_count[3];
    uint32_t first_group[3]; /* zeros without TN_GPU_LAUNCHES_SLICES */
    uint32_t buffer_count, size_count;
    const tn_gpu_address *buffers; /* at least one, and at most TN_GPU_MAX_BUFFERS */
    const int32_t *sizes;          /* at most TN_GPU_MAX_SIZES, and then zeros up to that many */

    const tn_op *op;
    void *state; /* of its tn_gpu_call */
    /* One for each of the op's operands, which adds its own offset; zeros if it has no memory. */
    const tn_gpu_address *inputs, *outputs;
    tn_gpu_address scratch;
} tn_gpu_command;

#define TN_GPU_MAX_BUFFERS 34
#define TN_GPU_MAX_SIZES 112

/* ---- The driver ----------------------------------------------------------------------------- */

enum {
    TN_GPU_COMPILES_IN_PARALLEL = 1 << 0, /* `compile` and `load` may run on many threads at once */
    /* They take a list of kernels, which suits a compiler that is slow to start. It needs the kit's
     * own entry points, which keep the kernels' names apart. */
    TN_GPU_COMPILES_TOGETHER = 1 << 1,
    /* Commands may have a first_group, which the prelude's group_x and its kin add. The kit then
     * cuts up kernels that are long enough for a desktop to reset the GPU. */
    TN_GPU_LAUNCHES_SLICES = 1 << 2,
};

/* A device is one queue that behaves as if in order. It is called by one thread at a time, though
 * not always by the same one. Copies, zeroing and launches need only be enqueued. A failure's
 * reason goes to the host's `fail`, except in a build. */
typedef struct tn_gpu_driver {
    uint32_t size;
    uint32_t flags;
    const char *name;        /* the plugin's */
    const char *option_keys; /* optional: its own, separated by spaces */

    /* Required. As in tn_device_table: it gives the preferences, or the reason for having none. */
    tn_status (*enumerate)(uint32_t index, tn_device_info *info);
    /* A device that it has set is closed even if it then fails. */
    tn_status (*open)(uint32_t index, const tn_gpu_request *request, tn_gpu_limits *limits,
                      void **device);
    void (*close)(void *device);
    tn_status (*alloc)(void *device, uint64_t bytes, void **memory); /* may hold anything */
    void (*free)(void *device, void *memory); /* its zeroing may still be in the queue */
    /* Counts are never 0, and nothing is aligned. The host's bytes stay until the turn is over. */
    tn_status (*upload)(void *device, tn_gpu_address target, tn_gpu_host_address source,
                        uint64_t bytes);
    tn_status (*download)(void *device, tn_gpu_host_address target, tn_gpu_address source,
                          uint64_t bytes);
    tn_status (*copy)(void *device, tn_gpu_address target, tn_gpu_address source, uint64_t bytes);
    /* Sets `compiled`, or `binary` for the kit to load, or both. An error of the compiler is
     * TN_UNSUPPORTED. */
    tn_status (*compile)(void *device, tn_gpu_build *build);
    void (*release)(void *device, void *compiled);
    tn_status (*launch)(void *device, const tn_gpu_command *command);
    tn_status (*wait)(void *device); /* for all work; not needed with tickets */

    /* All the rest is optional. */
    /* Sets `compiled` from a binary, which lets the kit cache those. */
    tn_status (*load)(void *device, tn_gpu_build *build);
    /* Host memory that the device copies directly; both or neither. */
    tn_status (*pin)(void *device, uint64_t bytes, void **memory, void **pointer);
    void (*unpin)(void *device, void *memory, void *pointer);
    tn_status (*zero)(void *device, tn_gpu_address target, uint64_t bytes);
    tn_status (*flush)(void *device); /* starts the queued work */
    /* Tickets, which let copies overlap work; all three or none. `signal` flushes, and gives one
     * that is done when all work so far is. Ticket 0 is always done. */
    tn_status (*signal)(void *device, uint64_t *ticket);
    tn_status (*poll)(void *device, uint64_t ticket, bool *done);
    tn_status (*block)(void *device, uint64_t ticket);
    /* All three or none. The commands stay valid until `discard`, which comes even after a failure
     * if the recording was set. After TN_UNSUPPORTED the kit launches them one by one. */
    tn_status (*record)(void *device, const tn_gpu_command *const *commands, size_t count,
                        void **recording);
    tn_status (*replay)(void *device, void *recording); /* also starts the work */
    void (*discard)(void *device, void *recording);
    /* Runs the commands in order, waits, and reports when each ran. */
    tn_status (*time)(void *device, const tn_gpu_command *const *commands, size_t count,
                      tn_interval *intervals);
    /* Sees every op first. TN_OK takes it, TN_NOT_FOUND leaves it to the kit, and any other status
     * is the plugin's answer. With call == NULL it is only asked, and must be quick. Otherwise it
     * fills in the call for an op that it takes, which then reaches it among the commands. Equal
     * ops may share a call. Leave ops with indices to the kit, which reports bad ones. */
    tn_status (*prepare_call)(void *device, const tn_op *op, tn_gpu_call *call);
    void (*release_call)(void *device, void *state);
} tn_gpu_driver;

/* For tenon_plugin() to return; call it once. The tables are copied, and their texts must last. If
 * something required is missing, the plugin has no device and says why. */
const tn_plugin *tn_gpu_plugin(const tn_host *host, const tn_gpu_driver *driver,
                               const tn_gpu_dialect *dialect);

/* ---- Epilogues that libraries have ---------------------------------------------------------- */

typedef enum tn_gpu_activation {
    TN_GPU_ACTIVATION_NONE = 0,
    TN_GPU_ACTIVATION_RELU = 1, /* the expression keeps a NaN */
} tn_gpu_activation;

/* output = activation(alpha * result + bias + beta * addend). The caller sets `size`. The types,
 * offsets and strides of these operands are for it to check. */
typedef struct tn_gpu_epilogue {
    uint32_t size;
    tn_gpu_activation activation;
    double alpha, beta; /* beta is 0 without an addend */
    int32_t bias;       /* among the op's inputs, or -1; it varies only along the bias axis */
    int32_t addend;     /* likewise; it may be broadcast, or share the output's memory */
    int32_t output;     /* among the op's outputs */
    /* Whether the expression also rounds to the output's type on the way, which this leaves out. */
    uint32_t rounds_early;
} tn_gpu_epilogue;

/* Whether what becomes of the op's first output has that form, however it is spelled; so it has
 * without an epilogue. A negative axis counts from the end: a product's bias has -1. */
bool tn_gpu_match_epilogue(const tn_op *op, int32_t bias_axis, tn_gpu_epilogue *epilogue);

#ifdef __cplusplus
}
#endif

#endif
