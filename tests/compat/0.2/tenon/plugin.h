/* The plugin interface: everything a backend needs, in one header that stands alone.
 *
 * A plugin is a shared object named tenon-NAME.so. It exports tenon_plugin(), which returns three
 * tables: devices, buffers and ops. It never links libtenon.
 *
 * Growth: a struct that starts with `size` only ever grows at its end. Set `size` to the sizeof
 * you compiled with, and test a field of the other side's struct with TN_HAS if it is newer than
 * the oldest version you support. Structs without `size` and all constants are frozen.
 *
 * What a call is given is valid only until it returns, unless its comment says otherwise.
 */
#ifndef TENON_PLUGIN_H
#define TENON_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TN_ABI_MAJOR 1
#define TN_MAX_RANK 8

#define TN_API __attribute__((visibility("default")))

/* Whether the struct behind `pointer` is long enough to hold `field`. */
#define TN_HAS(pointer, field)                                                                     \
    (offsetof(__typeof__(*(pointer)), field) + sizeof(__typeof__((pointer)->field)) <=             \
     (pointer)->size)

typedef enum tn_status {
    TN_OK = 0,
    TN_UNSUPPORTED = 1, /* the only status that makes the executor try something else */
    TN_BAD_ARGUMENT = 2,
    TN_OUT_OF_MEMORY = 3,
    TN_DEVICE_LOST = 4, /* final: only releasing, freeing and closing are called afterwards */
    TN_LAUNCH_FAILED = 5,
    TN_BAD_INDEX = 6, /* an index or label was out of range; the rest of the work was done */
    TN_NOT_FOUND = 7,
    TN_BAD_FILE = 8,     /* a file's content is wrong */
    TN_IO_ERROR = 9,     /* the system could not read or write */
    TN_INTERRUPTED = 10, /* the application asked for it: see tn_set_interrupt */
} tn_status;

typedef enum tn_type {
    TN_F32 = 0,
    TN_F16 = 1,
    TN_BF16 = 2,
    TN_F64 = 3,
    TN_I64 = 4,
    TN_I32 = 5,
    TN_I16 = 6,
    TN_I8 = 7,
    TN_U8 = 8,
    TN_BOOL = 9, /* one byte; written as 0 or 1, and anything but 0 reads as true */
    /* Older programs and plugins do not know these sizes, so they get them only by asking. */
    TN_U16 = 10,
    TN_U32 = 11,
    TN_U64 = 12,
} tn_type;

/* Bytes in one element, for the types above. */
static inline size_t tn_type_size(tn_type type)
{
    if (type == TN_F64 || type == TN_I64 || type == TN_U64)
        return 8;
    if (type == TN_F32 || type == TN_I32 || type == TN_U32)
        return 4;
    return type == TN_F16 || type == TN_BF16 || type == TN_I16 || type == TN_U16 ? 2 : 1;
}

static inline bool tn_type_is_float(tn_type type)
{
    return type == TN_F32 || type == TN_F16 || type == TN_BF16 || type == TN_F64;
}

/* The value type in which a stored type is computed: f32, f64, i32, i64, u32, u64 or bool. */
static inline tn_type tn_type_widen(tn_type type)
{
    if (type == TN_F16 || type == TN_BF16)
        return TN_F32;
    return type == TN_I16 || type == TN_U16 || type == TN_I8 || type == TN_U8 ? TN_I32 : type;
}

/* The least a product or convolution of f32 operands must keep. A device may always do better. */
typedef enum tn_precision {
    TN_PRECISION_FULL = 0,  /* f32 multiply-adds */
    TN_PRECISION_SPLIT = 1, /* each operand as a high and a low 16-bit half; as accurate as full */
    TN_PRECISION_HALF = 2,  /* operands rounded to f16, sums in f32 */
    /* As full, but matmul_quantized may round each row's values for one block of weights to
     * multiples of their largest magnitude / 127. */
    TN_PRECISION_INT8 = 3,
} tn_precision;

/* ---- Expressions ------------------------------------------------------------------------------
 *
 * An expression is a straight-line program, run once for each element of a shape. Instruction i
 * makes value i, of value type `type`, from the earlier values a, b and c. Arguments have the
 * type of the result unless said otherwise. Integers wrap. NaN and infinity follow IEEE 754.
 */
typedef enum tn_code {
    TN_CODE_CONSTANT = 0, /* immediate.real (exact in `type`), or immediate.integer */
    TN_CODE_LOAD = 1,     /* the element of inputs[immediate.integer], widened */
    TN_CODE_INDEX = 2,    /* where that load would read: offset + sum of coordinate * stride */
    TN_CODE_RESULT = 3,   /* in an epilogue: what the op computed, before any narrowing */
    TN_CODE_STORE = 4,    /* narrows a into outputs[immediate.integer]; all stores come last */
    /* From any value type. Float to integer truncates and saturates, and NaN gives 0. Anything
     * but zero is true. */
    TN_CODE_CAST = 5,
    /* a as it would read back from the stored type immediate.integer: floats round to nearest
     * even, integers wrap. */
    TN_CODE_NARROW = 6,
    TN_CODE_WHERE = 7, /* a (bool) ? b : c */
    /* i32 bits: word a & 3 of Philox4x32-10 with counter (a >> 2, b, 0, 0) and key
     * (c, immediate.integer), all read as unsigned 32-bit numbers. */
    TN_CODE_RANDOM = 8,

    /* Floats and integers. For integers x / 0 and x % 0 are 0, and the lowest / -1 wraps. */
    TN_CODE_ADD = 9,
    TN_CODE_SUBTRACT = 10,
    TN_CODE_MULTIPLY = 11,
    TN_CODE_DIVIDE = 12,    /* integers truncate */
    TN_CODE_REMAINDER = 13, /* has the sign of a, like C's % and fmod */
    TN_CODE_MIN = 14,       /* NaN if either is */
    TN_CODE_MAX = 15,
    TN_CODE_NEGATE = 16,
    TN_CODE_ABS = 17,

    /* A bool from two floats or two integers; EQUAL also takes two bools. */
    TN_CODE_LESS = 18,
    TN_CODE_LESS_EQUAL = 19,
    TN_CODE_EQUAL = 20,

    /* Bools, and integers bit by bit. */
    TN_CODE_AND = 21,
    TN_CODE_OR = 22,
    TN_CODE_XOR = 23,
    TN_CODE_NOT = 24,

    /* Integers; b is taken modulo the width, and a right shift keeps the sign. */
    TN_CODE_SHIFT_LEFT = 25,
    TN_CODE_SHIFT_RIGHT = 26,

    /* Floats, as in C's maths library. */
    TN_CODE_POW = 27,
    TN_CODE_SQRT = 28,
    TN_CODE_EXP = 29,
    TN_CODE_EXPM1 = 30,
    TN_CODE_LOG = 31,
    TN_CODE_LOG1P = 32,
    TN_CODE_SIN = 33,
    TN_CODE_COS = 34,
    TN_CODE_TAN = 35,
    TN_CODE_ASIN = 36,
    TN_CODE_ACOS = 37,
    TN_CODE_ATAN = 38,
    TN_CODE_TANH = 39,
    TN_CODE_SIGMOID = 40, /* 1 / (1 + exp(-a)) */
    TN_CODE_ERF = 41,
    TN_CODE_FLOOR = 42,
    TN_CODE_CEIL = 43,
    TN_CODE_ROUND = 44, /* halves go to the even neighbour */

    /* Only in the prologue of a product: the mean of the float a over the operand's last axis. */
    TN_CODE_ROW_MEAN = 45,
} tn_code;

/* How many of a, b and c an instruction reads. */
static inline uint32_t tn_code_arity(tn_code code)
{
    if (code <= TN_CODE_RESULT)
        return 0;
    if (code == TN_CODE_WHERE || code == TN_CODE_RANDOM)
        return 3;
    if (code <= TN_CODE_NARROW || code == TN_CODE_NEGATE || code == TN_CODE_ABS ||
        code == TN_CODE_NOT || code > TN_CODE_POW)
        return 1;
    return 2;
}

typedef struct tn_instruction {
    uint8_t code; /* a tn_code */
    uint8_t type; /* a tn_type; for a store, the type of a */
    uint16_t a, b, c;
    union {
        double real;
        int64_t integer;
    } immediate;
} tn_instruction;

#define TN_MAX_INSTRUCTIONS 128 /* in one expression */
#define TN_MAX_OPERANDS 32      /* inputs and outputs of one op, together */

typedef struct tn_expr {
    uint32_t size;
    uint32_t length;
    const tn_instruction *code;
} tn_expr;

/* ---- Ops ------------------------------------------------------------------------------------ */

enum {
    TN_OPERAND_INDEX = 1 << 0,    /* an i32 or i64 input without memory, read by TN_CODE_INDEX */
    TN_OPERAND_CONSTANT = 1 << 1, /* changes only with tn_binding.version: worth packing */
    TN_OPERAND_PACKABLE = 1 << 2, /* a constant for which the kernel may name a tn_layout */
};

/* One input or output. Element (i, j, ...) lies offset + i * strides[0] + j * strides[1] + ...
 * elements after the start of its binding. Unless the device declares strided operands, offset is
 * 0 and the strides are row-major. Outputs are never empty and never overlap themselves. */
typedef struct tn_operand {
    uint32_t size;
    tn_type type;
    uint32_t rank;
    uint32_t flags;
    int64_t shape[TN_MAX_RANK];
    int64_t strides[TN_MAX_RANK]; /* signed; 0 broadcasts an input */
    int64_t offset;
    /* Operands of one op with the same non-zero number always get the same binding. An output
     * shares memory with an input only on a device that declares TN_FEATURE_ALIASING, only where
     * one expression loads the one and stores the other or the op's kind says so, and only with an
     * identical view. */
    uint64_t storage;
    /* A prologue or an epilogue. The operand then has a type and a shape but no memory: an input's
     * element is the last value of the expression, and an output's element is handed to it as
     * TN_CODE_RESULT, exactly once. What the expression loads and stores are further operands of
     * the op, after the ones its kind lists, each with the shape of this one. */
    const tn_expr *expr;
} tn_operand;

static inline int64_t tn_operand_elements(const tn_operand *operand)
{
    int64_t count = 1;
    for (uint32_t axis = 0; axis < operand->rank; axis++)
        count *= operand->shape[axis];
    return count;
}

/* Each kind lists `inputs -> outputs`. An operand marked ? may be NULL, though never every output.
 * `+=` adds to what the output holds; everything else overwrites it. The unmarked operands of an
 * op share one float type unless said otherwise, and 16-bit floats are computed in f32. Indices
 * and labels are i32 or i64; one out of range contributes nothing (a looked-up value is 0).
 * Inputs are never empty. */
typedef enum tn_op_kind {
    /* x [B,I] or [I], index [B] -> y [B,O], the index-th of the I/O buckets. Any type. */
    TN_OP_SELECT = 0,
    /* index [B], dy [B,O] -> dx [B,I] or [I] += dy at the chosen bucket */
    TN_OP_SELECT_BACKPROP = 1,
    /* x [B,N] -> y [B,N], over each row */
    TN_OP_SOFTMAX = 2,
    /* p [N], t [N] -> y [N] = t == 0 ? 0 : -t * ln(p) */
    TN_OP_CROSSENTROPY = 3,
    /* p [N], t [N], dy [N] -> dx [N] += (p - t) * dy */
    TN_OP_BACKPROP_SOFTMAX_CROSSENTROPY = 4,
    /* index [B,K] -> y [B,N], 1 at each listed index and 0 elsewhere. The first -1 ends a row. */
    TN_OP_SPARSE_TO_DENSE = 5,
    /* `expr` over any operands of one shape, of any types */
    TN_OP_MAP = 6,
    /* x -> y, of the same rank with size 1 on `axes`. `method` is SUM, PRODUCT, MIN or MAX (y has
     * x's type, any but bool), or ARGMIN or ARGMAX (one axis; y is i32 or i64 and names the first
     * extreme). A NaN is the extreme. */
    TN_OP_REDUCE = 7,
    /* a [...,M,K], b [...,K,N] -> c [...,M,N], all of one rank and batch shape. Any type but bool;
     * a bias, alpha and beta are an epilogue. */
    TN_OP_MATMUL = 8,
    /* x [N,C,...], w [K,C/groups,...] -> y [N,K,...], correlation over `window` */
    TN_OP_CONV = 9,
    /* dy, w -> dx; also the transposed convolution */
    TN_OP_CONV_BACKPROP_INPUT = 10,
    /* x, dy -> dw */
    TN_OP_CONV_BACKPROP_WEIGHTS = 11,
    /* x [N,C,...] -> y [N,C,...] over `window`. `method` is MAX, MEAN or MEAN_PADDED. A window
     * without an element gives -infinity, or a mean of 0. */
    TN_OP_POOL = 12,
    /* x (for MAX only, else NULL), dy -> dx. The first maximum or NaN of a window gets its dy. */
    TN_OP_POOL_BACKPROP = 13,
    /* x -> y?, mean?, variance?. y = (x - mean) / sqrt(variance + epsilon) over `axes`, with the
     * biased variance. `method` is STANDARD, or RMS where the mean is taken as 0. The statistics
     * have size 1 on `axes` and x's widened type. A scale and a shift are an epilogue. */
    TN_OP_NORM = 14,
    /* x, dy, mean, variance -> dx?, sum(dy)?, sum(dy * y)?, the sums being like the statistics */
    TN_OP_NORM_BACKPROP = 15,
    /* x [A,N,B], index [K] -> y [A,K,B]. Any type. */
    TN_OP_GATHER = 16,
    /* index [K], x [A,K,B] -> y [A,N,B] += x at each index. Any type but bool. */
    TN_OP_SCATTER_ADD = 17,
    /* w [R,N], index [B,K], value [B,K]? -> y [B,N] = sum over k of value * w[index]. Duplicates
     * add and the first -1 ends a row. A bias and an activation are an epilogue. */
    TN_OP_SPARSE_AFFINE = 18,
    /* dy [B,N], index [B,K], value [B,K]? -> dw [R,N] */
    TN_OP_SPARSE_AFFINE_BACKPROP = 19,
    /* x [B,N], t (labels [B] or targets [B,N]), scale [B]? -> loss [B]?, dx [B,N]?.
     * loss = -sum(t * ln(softmax(x))) over the t that are not 0;
     * dx = scale * (softmax(x) * sum(t) - t). A row with a bad label gives zeros.
     *
     * With TN_FEATURE_LABEL_SMOOTHING, a label stands for t = (1 - epsilon) * one_hot + epsilon /
     * N, where `epsilon` is from 0 to 1. With TN_FEATURE_WIDE_LOSS, the scale and the loss may each
     * have x's widened type. With TN_FEATURE_OVERWRITES_LOGITS, dx may share the memory of x. */
    TN_OP_SOFTMAX_CROSSENTROPY = 20,
    /* Whatever the application and the plugin agree that `name` and `data` mean. */
    TN_OP_CUSTOM = 21,
    /* index [K], x [A,K,B] -> y [A,N,B], which keeps what it holds except at each index. There x
     * replaces it (`method` is REPLACE; any type), and the last of repeated indices wins. Or it is
     * combined with x (MIN, MAX or PRODUCT; any type but bool), and a NaN is the extreme. */
    TN_OP_SCATTER = 22,
    /* q [B,M,H,D], k [B,N,G,D], v [B,N,G,E], mask [B,H,M,N]?, length [B]? ->
     * y [B,M,H,E], maximum [B,H,M]?, sum [B,H,M]?. Head h of the queries reads head h / (H/G) of
     * the keys and values. y = p v, where p = exp(s - maximum) / sum is the softmax over the keys
     * of the scores s = scale * q k' + mask. The statistics have the widened type.
     *
     * A score is -infinity where `attention` hides the key, or a bool mask is false. Any other mask
     * has q's type or the widened one, and every size of a mask may be 1. The length is i32 or i64
     * and is clamped to [0, N]; keys and values from there on are hidden and may hold anything.
     * A row of only -infinity has that maximum, and a sum of 0. In 16 bits, p and the gradient of s
     * may be rounded to that type before they are multiplied. */
    TN_OP_ATTENTION = 23,
    /* q, k, v, mask?, length?, maximum, sum, dy [B,M,H,E], dot [B,H,M] -> dq, dk, dv. `dot` has
     * the widened type and is the sum over E of dy * y. With p from the statistics, and 0 where the
     * sum is, ds = scale * p * (dy v' - dot); dq = ds k, dk = ds' q and dv = p' dy. */
    TN_OP_ATTENTION_BACKPROP = 24,
    /* x [A,N,B] -> y [A,K,B]?, index [A,K,B]?: the first K of each line's N values in rising
     * (`method` is MIN) or falling (MAX) order, and where they were. Any type but bool. Equal
     * values keep their order; the two zeros are equal, and a NaN is above all numbers. */
    TN_OP_SORT = 25,
    /* x [A,N,B] -> y [A,N,B], the SUM, PRODUCT, MIN or MAX (`method`) of each line's values up to
     * and with each position. Any type but bool. A NaN is the extreme. */
    TN_OP_SCAN = 26,
    /* a [M,K], w [N,P], scale [N,S]?, zero [N,S]? -> c [M,N] = a times the transpose of
     * scale * (w - zero). Each byte of w holds K/P weights, the first in its lowest bits: 1, 2 or 4
     * in a u8, or 1 in an i8. Each K/S weights, which are whole bytes, share a scale and a zero.
     *
     * With a scale, of f32 or 16 bits, a and c share such a type. The zero has the type of w or of
     * the scale; without one it is the middle of the weights' range: 2, 8 or 128, and 0 for i8. A
     * weight may be rounded to a's type before it is multiplied.
     *
     * Without a scale there is no zero, a is u8 or i8, P is K, and c is the i32 sum of a * w. */
    TN_OP_MATMUL_QUANTIZED = 27,
} tn_op_kind;

typedef enum tn_method {
    TN_METHOD_SUM = 0,
    TN_METHOD_PRODUCT = 1,
    TN_METHOD_MIN = 2,
    TN_METHOD_MAX = 3,
    TN_METHOD_ARGMIN = 4,
    TN_METHOD_ARGMAX = 5,
    TN_METHOD_MEAN = 6,        /* divides by the elements inside the input */
    TN_METHOD_MEAN_PADDED = 7, /* divides by the elements inside the padded input */
    TN_METHOD_STANDARD = 8,
    TN_METHOD_RMS = 9,
    TN_METHOD_REPLACE = 10,
} tn_method;

/* The sliding window of a convolution or a pool, over the two or three axes after the channels.
 * Tap k of output o reads position o * stride + k * dilation - pad_before. The output's shape
 * says how many windows there are; a pool's last one may reach past pad_after. */
typedef struct tn_window {
    uint32_t size;
    uint32_t rank;
    int64_t extent[3], stride[3], dilation[3], pad_before[3], pad_after[3];
    int64_t groups; /* 1 for a pool */
} tn_window;

/* Key j stands at position j, and query i at position i. */
enum {
    TN_ATTENTION_CAUSAL = 1 << 0, /* hides the keys after the query's position */
    /* Moves the queries so that the last stands at the last key within the length, as new tokens
     * do behind a cache. */
    TN_ATTENTION_ALIGN_END = 1 << 1,
    TN_ATTENTION_NAN_IF_EMPTY = 1 << 2, /* a query that sees no key gives NaN, and not zeros */
};

typedef struct tn_attention_settings {
    uint32_t size;
    uint32_t flags;
    double scale;   /* finite, of either sign */
    int64_t window; /* hides the keys that are this far from the query or further; 0 for none */
} tn_attention_settings;

enum {
    /* Ops that differ from this one only in their sizes, strides and constants are likely to
     * follow, so a kernel that serves them too is worth more than the fastest one. */
    TN_HINT_VARYING_SIZES = 1 << 0,
};

/* One op, checked by the core before a plugin sees it. A prepared op and all it points to stay
 * valid and unchanged until its kernel is released. */
typedef struct tn_op {
    uint32_t size;
    tn_op_kind kind;
    uint32_t input_count, output_count; /* at least as many as the kind lists */
    const tn_operand *const *inputs;
    const tn_operand *const *outputs;
    const tn_expr *expr;
    const tn_window *window;
    tn_method method;
    uint32_t axes; /* bit i stands for axis i */
    tn_precision precision;
    float epsilon;
    const char *name; /* of a custom op, or see TN_FEATURE_NAMED_OPS; the application's text */
    const void *data;
    uint64_t data_size;
    const tn_attention_settings *attention;
    uint64_t hints; /* change no result; each comes with the feature of its name */
} tn_op;

/* ---- Kernels -------------------------------------------------------------------------------- */

/* Where an operand lies during one launch. All zero for an operand without memory. */
typedef struct tn_binding {
    void *buffer;     /* from alloc, or a host address when the plugin has no buffer table */
    uint64_t offset;  /* in bytes; a multiple of the device's alignment and of the element size */
    uint64_t version; /* of a constant: same buffer, offset and version mean the same bytes */
} tn_binding;

/* The address of a binding in host memory. */
static inline void *tn_binding_address(tn_binding binding)
{
    return (char *)binding.buffer + binding.offset;
}

enum {
    /* This launch neither writes what those since the last launch without the flag read or write,
     * nor reads what they write. It needs no barrier before it; a device may ignore that. */
    TN_LAUNCH_INDEPENDENT = 1 << 0,
};

enum {
    TN_LAYOUT_LOSSLESS = 1 << 0, /* `unpack` gives back every bit of the operand's elements */
};

/* A form of the device's own in which a kernel reads a packable input. The core owns the packed
 * bytes, keeps them current, and shares them among all kernels that name an equal layout for the
 * same weight. So a layout should not depend on the op's other operands. */
typedef struct tn_layout {
    uint32_t size;
    uint32_t flags;
    uint64_t bytes; /* of the packed form; not 0 */
    /* The layout's name: all that `pack` and `unpack` need to know, including the operand's type
     * and view. The core copies it, aligned for any type, and compares its bytes. */
    const void *data;
    uint64_t data_size;
} tn_layout;

enum {
    /* The operand is all of its plain memory, which is freed afterwards. A `pack` that can no
     * longer fail may destroy what it has read, as by giving the pages back. */
    TN_PACK_PLAIN_IS_SPARE = 1 << 0,
};

typedef struct tn_kernel tn_kernel;

/* One run of a kernel. It is valid only during the call that receives it, except in `record`. */
typedef struct tn_launch {
    uint32_t size;
    uint32_t flags;
    const tn_op *op;
    const tn_kernel *kernel;
    const tn_binding *inputs, *outputs; /* one for each of the op's */
    tn_binding scratch;                 /* of scratch_size bytes, holding anything */
} tn_launch;

/* A prepared op. The core zeroes it and sets `size`; the op's slot fills in the rest. One kernel is
 * launched by one thread at a time, and released only after its work is done. */
struct tn_kernel {
    uint64_t size;
    /* Required: enqueues the work, or does it. One that finds a bad index at once finishes the
     * rest and returns TN_BAD_INDEX. */
    tn_status (*launch)(void *device, const tn_launch *launch);
    void (*release)(void *device, void *state);
    void *state;
    uint64_t scratch_size;
    const char *name; /* the variant chosen, for reports; valid until release */
    /* NULL, or one for each of the op's inputs, valid until release. Where that is not NULL, which
     * needs TN_OPERAND_PACKABLE, launches bind the input to its packed form. */
    const tn_layout *const *layouts;
};

/* With kernel == NULL, says whether the device runs the op: quickly, as it is asked often.
 * Otherwise also prepares the kernel, and may still answer TN_UNSUPPORTED. */
typedef tn_status tn_op_fn(void *device, const tn_op *op, tn_kernel *kernel);

/* One slot for each tn_op_kind, in that order. A NULL slot is TN_UNSUPPORTED. */
typedef struct tn_op_table {
    uint64_t size;
    tn_op_fn *select, *select_backprop, *softmax, *crossentropy, *backprop_softmax_crossentropy;
    tn_op_fn *sparse_to_dense, *map, *reduce, *matmul;
    tn_op_fn *conv, *conv_backprop_input, *conv_backprop_weights;
    tn_op_fn *pool, *pool_backprop, *norm, *norm_backprop, *gather, *scatter_add;
    tn_op_fn *sparse_affine, *sparse_affine_backprop, *softmax_crossentropy, *custom;
    tn_op_fn *scatter, *attention, *attention_backprop, *sort, *scan, *matmul_quantized;
} tn_op_table;

/* ---- Buffers -------------------------------------------------------------------------------- */

/* A device's own memory. Offsets and counts are in bytes, need no alignment, and are in range;
 * counts are never 0. Every transfer takes its turn in the device's queue. */
typedef struct tn_buffer_table {
    uint64_t size;
    /* Required. */
    /* Zeroed, before any work that is enqueued later. The zeroing need not wait for the queue, even
     * in memory that was freed just before. */
    tn_status (*alloc)(void *device, uint64_t bytes, void **buffer);
    /* The work that the core gave it is done, though other work may be in the queue. */
    void (*free)(void *device, void *buffer);
    /* Has taken the bytes when it returns, but need not wait for the queue. That holds also for
     * memory from alloc_host, which any transfer may be given, whole or in part. */
    tn_status (*load_from_host)(void *device, void *buffer, uint64_t offset, const void *source,
                                uint64_t bytes);
    /* Waits for the queue, and reports a deferred error after writing the bytes. */
    tn_status (*write_to_host)(void *device, void *buffer, uint64_t offset, void *target,
                               uint64_t bytes);
    /* Optional: the core composes these from the ones above. */
    tn_status (*set_zero)(void *device, void *buffer, uint64_t offset, uint64_t bytes);
    /* Between ranges of one device that do not overlap. */
    tn_status (*load_from_device)(void *device, void *buffer, uint64_t offset, void *source,
                                  uint64_t source_offset, uint64_t bytes);
    /* May read `source` at any time until the load's turn in the queue is over. */
    tn_status (*load_from_host_async)(void *device, void *buffer, uint64_t offset,
                                      const void *source, uint64_t bytes);
    /* Host memory that loads fastest; both slots or neither. */
    tn_status (*alloc_host)(void *device, uint64_t bytes, void **memory);
    void (*free_host)(void *device, void *memory);
} tn_buffer_table;

/* ---- Devices -------------------------------------------------------------------------------- */

typedef enum tn_device_kind {
    TN_DEVICE_SOFTWARE = 0, /* an emulator or a test device; `auto` never takes one */
    TN_DEVICE_CPU = 1,
    TN_DEVICE_INTEGRATED = 2,
    TN_DEVICE_DISCRETE = 3,
} tn_device_kind;

/* What a device is. The caller zeroes it and sets `size`; texts end with a NUL. */
typedef struct tn_device_info {
    uint32_t size;
    tn_device_kind kind;
    uint64_t memory;    /* bytes; 0 if unknown */
    uint8_t uuid[16];   /* equal for one GPU seen through two APIs; zeros if unknown */
    int64_t preference; /* among devices of one kind, `auto` takes the highest */
    char name[128];
    char driver[128];
    char fast_paths[256]; /* for people: what is in use, and what would unlock more */
    /* Newer than 0.1. Unless it is 0, it stands for `preference` in choosing among the plugins that
     * show one GPU. With a low `preference`, a plugin then serves its GPUs and reorders none. */
    int64_t preference_for_gpu;
} tn_device_info;

/* What a device accepts beyond the plainest form. The core offers nothing undeclared, and each
 * later addition to this header gets a bit here. Any single op may still be refused. */
enum {
    TN_FEATURE_STRIDED_INPUTS = 1 << 0, /* any strides and offset */
    TN_FEATURE_STRIDED_OUTPUTS = 1 << 1,
    TN_FEATURE_ALIASING = 1 << 2,
    TN_FEATURE_PROLOGUES = 1 << 3,      /* on x and dy of reduce, pool, norm and sparse gradients */
    TN_FEATURE_EPILOGUES = 1 << 4,      /* on the first output of an op that overwrites it */
    TN_FEATURE_CHECKS_INDICES = 1 << 5, /* else the core reads and checks them before a launch */
    TN_FEATURE_THREAD_SAFE = 1 << 6,    /* else one call at a time, from any thread */
    TN_FEATURE_CHANNELS_LAST = 1 << 7,  /* wants convolutions' results laid out that way */
    TN_FEATURE_SPLIT_PRECISION = 1 << 8, /* makes use of TN_PRECISION_SPLIT */
    TN_FEATURE_HALF_PRECISION = 1 << 9,
    /* The child of a fork must make no call on it, not even to free. A GPU is treated so anyway. */
    TN_FEATURE_LOST_AT_FORK = 1 << 10,
    /* Runs one kernel at a time, and launches cheaply. Plans then take less memory and may have
     * more kernels, and no launch is flagged as independent. Implied by having no `synchronize`. */
    TN_FEATURE_SERIAL = 1 << 11,
    /* Forms of TN_OP_SOFTMAX_CROSSENTROPY. The last also needs TN_FEATURE_ALIASING. */
    TN_FEATURE_LABEL_SMOOTHING = 1 << 12,
    TN_FEATURE_WIDE_LOSS = 1 << 13,
    TN_FEATURE_OVERWRITES_LOGITS = 1 << 14,
    /* An op with indices may have a `name` when it is prepared, for the report of a bad index. */
    TN_FEATURE_NAMED_OPS = 1 << 15,
    TN_FEATURE_VARYING_SIZES = 1 << 16, /* makes use of TN_HINT_VARYING_SIZES */
    /* Operands of u16, u32 and u64. Only custom ops and an application's direct calls need it: in
     * all other ops of a plan, the device sees the signed type of the same width. */
    TN_FEATURE_UNSIGNED = 1 << 17,
    TN_FEATURE_LAYOUTS = 1 << 18, /* takes TN_OPERAND_PACKABLE; needs the slot `pack` */
    /* A kernel keeps nothing about its bindings, so one may serve all equal ops of a plan. */
    TN_FEATURE_SHARED_KERNELS = 1 << 19,
    TN_FEATURE_INT8_PRECISION = 1 << 20, /* makes use of TN_PRECISION_INT8 */
    /* The prologues that save launches in generating text. One on a of either product, where that
     * has a few rows, may hold a whole normalisation. With one on x of a scatter, x may have
     * several axes in place of B. */
    TN_FEATURE_ROW_PROLOGUES = 1 << 21,
};

/* Filled in by `open`. The caller zeroes it and sets `size`; zero is the plainest answer. */
typedef struct tn_device_traits {
    uint32_t size;
    uint32_t alignment; /* of binding offsets, a power of two up to 4096 bytes */
    uint64_t features;
    uint64_t max_allocation; /* bytes; 0 for no limit */
} tn_device_traits;

/* One KEY=VALUE of a device's name. The key is in lower case; the value is as typed. */
typedef struct tn_option {
    const char *key, *value;
} tn_option;

/* Seconds on the device's clock, from the start of the first launch timed. */
typedef struct tn_interval {
    double start, end;
} tn_interval;

/* A device is one queue that behaves as if in order. An error of queued work is deferred: the next
 * synchronize, last_error or write_to_host reports it, once.
 *
 * Any call may come on any thread. Without TN_FEATURE_THREAD_SAFE one device gets one call at a
 * time, but others may get theirs meanwhile, even if they were opened with the same index. */
typedef struct tn_device_table {
    uint64_t size;
    /* Required, and called by one thread at a time. enumerate answers TN_NOT_FOUND past the last
     * device, with the reason when there is none at all. */
    tn_status (*enumerate)(uint32_t index, tn_device_info *info);
    tn_status (*open)(uint32_t index, const tn_option *options, size_t option_count,
                      tn_device_traits *traits, void **device);
    /* All the rest is optional. */
    void (*close)(void *device);
    tn_status (*synchronize)(void *device); /* NULL: every call finishes its work */
    tn_status (*last_error)(void *device);  /* does not wait */
    /* Called after a batch of kernels is prepared and before any is launched, to compile them
     * together. Sets refused[i] for each that cannot run and then answers TN_UNSUPPORTED; the
     * others are ready. A compiler's error should be such a refusal, with a warning in the log, as
     * the op may then run in another form or elsewhere. Any other status fails the plan. */
    tn_status (*finish_preparing)(void *device, tn_kernel *const *kernels, size_t count,
                                  bool *refused);
    /* A ticket stands for all work enqueued so far, and is never freed; both slots or neither. */
    tn_status (*signal)(void *device, uint64_t *ticket);
    tn_status (*wait)(void *device, uint64_t ticket);
    /* Replaying is like making the launches in order, and may be enqueued again before it is done;
     * all three slots or none. The launches stay valid until `discard`, which comes only after
     * the work is done. `record` may refuse with TN_UNSUPPORTED, having run nothing: the core then
     * makes those launches itself, and discards nothing. */
    tn_status (*record)(void *device, const tn_launch *const *launches, size_t count,
                        void **recording);
    tn_status (*replay)(void *device, void *recording);
    void (*discard)(void *device, void *recording);
    /* Makes the launches in order, waits, and reports when each ran. */
    tn_status (*time)(void *device, const tn_launch *const *launches, size_t count,
                      tn_interval *intervals);
    /* These take their turn in the queue, and may come when no kernel of the layout exists. `plain`
     * is bound as the operand would be, and `packed` is zeros or holds an earlier result of `pack`.
     * Only a lossless layout is unpacked; both slots or neither. */
    tn_status (*pack)(void *device, const tn_layout *layout, tn_binding plain, tn_binding packed,
                      uint32_t flags);
    tn_status (*unpack)(void *device, const tn_layout *layout, tn_binding plain, tn_binding packed);
} tn_device_table;

/* ---- The entry point ------------------------------------------------------------------------ */

typedef struct tn_plugin {
    uint32_t size;
    uint32_t abi_major; /* TN_ABI_MAJOR */
    const char *name;   /* lower-case letters, digits, '-' and '_' */
    const tn_device_table *device;
    const tn_buffer_table *buffer; /* NULL: computes on host memory, shared without copies */
    const tn_op_table *ops;        /* NULL: no ops */
    const char *option_keys;       /* what `open` accepts, separated by spaces; NULL for none */
} tn_plugin;

typedef enum tn_log_level {
    TN_LOG_WARNING = 0,
    TN_LOG_INFO = 1,
    TN_LOG_DEBUG = 2,
} tn_log_level;

/* What the core does for a plugin. It lives as long as the process; any thread may use it. */
typedef struct tn_host {
    uint32_t size;
    uint32_t abi_major;
    /* Keeps the reason for the calling thread and returns `status`. */
    tn_status (*fail)(tn_status status, const char *format, ...)
        __attribute__((format(printf, 2, 3)));
    void (*log)(tn_log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));
    /* For a plugin that wraps another. Not for use inside tenon_plugin(). */
    tn_status (*find_plugin)(const char *name, const tn_plugin **plugin);
    /* Newer than 0.1. A device that computes on the calling thread may ask this between the
     * launches of `replay` or `time`. If it gives TN_INTERRUPTED, that call leaves out the rest and
     * returns that. */
    tn_status (*check_interrupt)(void);
} tn_host;

/* Called once, before anything else. The tables live as long as the process: a plugin is never
 * unloaded. */
typedef const tn_plugin *tn_plugin_fn(const tn_host *host);
TN_API const tn_plugin *tenon_plugin(const tn_host *host);

#ifdef __cplusplus
}
#endif

#endif
