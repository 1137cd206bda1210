/* How an ONNX op is described, and what its function can ask about the node it builds. */
#pragma once

#include "onnx/model.h"
#include "onnx/pool.h"

#include <inttypes.h>
#include <tenon/ops.h>

#define INPUT(index) (1u << (index))
#define ONNX_MANY UINT32_MAX
#define ONNX_PARTS "tenon." /* starts the domains of ops that no file may name: see parts.h */
#define ONNX_MICROSOFT "com.microsoft"
#define ONNX_ML "ai.onnx.ml"
#define ONNX_NO_AXIS (-1)
#define ONNX_EXACT_IN_DOUBLE 0x1p53 /* every integer below this */

static inline bool onnx_has_bit(uint32_t mask, size_t index)
{
    return index < 32 && mask >> index & 1;
}

/* One step while it is added to a graph. */
typedef struct onnx_call {
    const onnx_op *op;
    const Onnx__NodeProto *proto;
    const onnx_step *step;
    int64_t opset; /* of the default domain, whatever the op's own is */
    tn_graph *graph;
    onnx_pool *pool; /* lives as long as the builder */
    size_t input_count, output_count;
    tn_node *inputs;       /* NULL where left out */
    const void **known;    /* each input's elements, or NULL if only a run will tell */
    tn_node *outputs;      /* for the op to fill in; it may fill in all that the op can have */
    const void *result;    /* the first output's elements, if the op knows them */
    const tn_piece *piece; /* for GroupQueryAttention, if its caches are a decoder's */
    const char *mistyped;  /* an attribute that was read as a type it does not have */
    /* For an op that `is_counted` to fill in: how many positions are meant, as an i64 of rank 0,
     * and on which axis of each output. That is 0 by default, and ONNX_NO_AXIS for all of an
     * output. */
    tn_node count;
    int64_t counted_axes[4];
} onnx_call;

typedef tn_status onnx_op_fn(onnx_call *call);
typedef struct onnx_replacement onnx_replacement;

typedef struct onnx_runner onnx_runner;
typedef struct onnx_action onnx_action;
typedef tn_status onnx_unroll_fn(tn_onnx_builder *builder, const onnx_step *step);
typedef tn_status onnx_run_fn(onnx_runner *runner, const onnx_action *action);

enum { ONNX_IF, ONNX_LOOP, ONNX_SCAN, ONNX_MAP }; /* the `variant` of an op with bodies */

/* Each family lists its ops in an array that ends with a row of zeros. */
struct onnx_op {
    const char *name;
    int since; /* the oldest opset that `build` follows */
    uint32_t min_inputs, max_inputs;
    onnx_op_fn *build;
    uint32_t extra_outputs;
    uint32_t known;      /* inputs whose elements `build` reads */
    uint32_t unread;     /* inputs of which the result depends on the type and shape only */
    uint32_t statistics; /* inputs that are not trained */
    uint32_t typed_by;   /* the input whose type its results have, if that is narrow */
    /* Unless 0, the input that holds a product's right factor, or a convolution's filters. */
    uint8_t matrix, filters;
    /* For a `build` that serves several ops. */
    tn_node (*unary)(tn_node x);
    tn_node (*binary)(tn_node a, tn_node b);
    uint8_t variant;
    /* Its sums pass through several nodes, so 16-bit floats are made f32 for `build`, and its
     * results are narrowed afterwards. */
    bool widens;
    /* Its result is no smaller than its inputs, and changes when they do. A session may then build
     * on their values in place of its own, which takes no more plans and may save a stage. */
    bool passes_on;
    bool is_own;          /* the application's */
    bool is_random;       /* its results differ from run to run */
    bool is_counted;      /* its results are padded, as their length depends on data */
    bool gives_container; /* a sequence or an optional */
    const char *domain;   /* NULL for the default one, which `since` counts in */
    const char *bodies[ONNX_MOST_BODIES]; /* the attributes that hold its graphs */
    /* In place of `build`: replaces a node by its parts, as parts.h describes. */
    tn_status (*split)(const Onnx__NodeProto *node, onnx_replacement *place);
    /* In place of `build`: the first adds an op with bodies to a graph, and the second runs an op
     * between a session's stages. */
    onnx_unroll_fn *unroll;
    onnx_run_fn *run;
};

extern const onnx_op onnx_elementwise_ops[], onnx_activation_ops[], onnx_generator_ops[],
    onnx_layout_ops[], onnx_index_ops[], onnx_reduce_ops[], onnx_product_ops[], onnx_window_ops[],
    onnx_normalize_ops[], onnx_loss_ops[], onnx_resize_ops[], onnx_attention_ops[];
extern const onnx_op onnx_recurrent_ops[], onnx_sample_ops[], onnx_region_ops[], onnx_signal_ops[],
    onnx_named_ops[], onnx_fused_ops[], onnx_fused_attention_ops[], onnx_fused_gate_ops[],
    onnx_grouped_attention_ops[];
extern const onnx_op onnx_bit_ops[], onnx_flex_attention_ops[], onnx_feature_ops[],
    onnx_matrix_ops[], onnx_optimizer_ops[], onnx_patch_ops[], onnx_random_ops[], onnx_select_ops[],
    onnx_stateful_ops[], onnx_tree_ops[];
extern const onnx_op onnx_quantize_ops[], onnx_quantized_product_ops[], onnx_quantized_layer_ops[],
    onnx_quantized_block_ops[];
extern const onnx_op onnx_control_ops[], onnx_sequence_ops[];
/* Linking adds a step of this op after each that `is_counted`. That one gives it the count, the
 * counted axes and the padded results, and this one gives the node's outputs. */
extern const onnx_op onnx_trim_op;
enum { ONNX_TRIM_COUNT, ONNX_TRIM_AXES, ONNX_TRIM_PADDED };

static inline bool onnx_is_loop(const onnx_step *step)
{
    return step->op->bodies[0] && step->op->variant != ONNX_IF;
}

/* roles.c: whether the step cannot be built without the elements of one of its inputs. */
bool onnx_must_know(const onnx_step *step, size_t input);
/* Whether building computes the elements of its outputs. */
bool onnx_is_folded(const tn_onnx *model, const onnx_mark *marks, const onnx_step *step);
bool onnx_is_identity(const onnx_step *step);
/* Whether one of its outputs is a statistic made from stored tensors. */
bool onnx_makes_statistic(const onnx_step *step);

/* The `build` of an op that is its row's `unary`. */
onnx_op_fn onnx_unary;
onnx_op_fn onnx_suppress_overlaps; /* suppress.c */

/* Ends a `build` with its first output. */
static inline tn_status onnx_yield(onnx_call *call, tn_node result)
{
    call->outputs[0] = result;
    return TN_OK;
}

/* The narrow type of a result that is held as `type`, or NULL. */
static inline const onnx_narrow *onnx_narrow_result(const onnx_call *call, tn_type type)
{
    return call->step->narrow && call->step->narrow->holder == type ? call->step->narrow : NULL;
}

/* rounding.c: ends a `build` with x as `type`, rounded to the narrow type that this may hold. */
tn_status onnx_yield_cast(onnx_call *call, tn_node x, tn_type type);

/* ---- call.c: reading a node ----------------------------------------------------------------- */

/* A call that serves only for reading a step's attributes. */
static inline onnx_call onnx_call_for(const onnx_step *step)
{
    return (onnx_call){step->op, step->proto, step, .opset = step->opset};
}

/* Passes a status on, unless a mistyped attribute would be its cause. */
static inline tn_status onnx_check_attributes(const onnx_call *call, tn_status status)
{
    REQUIRE(!call->mistyped, "attribute '%.200s' has the wrong type", call->mistyped);
    return status;
}

/* NULL for an optional input that is left out. */
static inline tn_node onnx_optional(const onnx_call *call, size_t index)
{
    return index < call->input_count ? call->inputs[index] : NULL;
}

static inline int64_t onnx_rank(tn_node x)
{
    return tn_node_shape(x).rank;
}

/* 0 for an axis that x lacks. */
static inline int64_t onnx_size(tn_node x, int64_t axis)
{
    return axis >= 0 && axis < onnx_rank(x) ? tn_node_shape(x).sizes[axis] : 0;
}

static inline int64_t onnx_count(tn_node x)
{
    return tn_shape_elements(tn_node_shape(x));
}

/* The product of the sizes from axis `first` up to `end`. */
int64_t onnx_span(tn_shape shape, int64_t first, int64_t end);
/* The axes from `first` up to `end`, as a list. */
tn_shape onnx_axis_range(int64_t first, int64_t end);
/* A vector as a tensor of `rank` whose only size other than 1 is on `axis`. */
tn_node onnx_along(tn_node vector, int64_t axis, int64_t rank);

/* x with a new axis of size 1, or without the one that it has. */
tn_node onnx_insert_axis(tn_node x, int64_t axis);
tn_node onnx_remove_axis(tn_node x, int64_t axis);
/* Moves one axis, and keeps the order of the others. */
tn_node onnx_move_axis(tn_node x, int64_t from, int64_t to);
/* An image's channels from its last axis to its second, and back; or else x. */
tn_node onnx_channels_first(tn_node x, bool are_last);
tn_node onnx_channels_back(tn_node x, bool were_last);
/* x times a number, and x plus a number. */
tn_node onnx_times(tn_node x, double factor);
tn_node onnx_plus(tn_node x, double term);

/* An integer in the type of `like`. Unlike tn_scalar, it is exact beyond 2^53. */
tn_node onnx_integer(tn_node like, int64_t value);
/* The root of a sum of powers, with a gradient of 0 where the sum is 0, as PyTorch's norms have. */
tn_node onnx_root(tn_node sum, double power);

const Onnx__AttributeProto *onnx_node_attribute(const Onnx__NodeProto *node, const char *name);
const Onnx__AttributeProto *onnx_attribute(const onnx_call *call, const char *name);
int64_t onnx_int(onnx_call *call, const char *name, int64_t otherwise);
double onnx_float(onnx_call *call, const char *name, double otherwise);
/* Which of the texts in `choices`, ended by NULL, the attribute is; the first by default. */
tn_status onnx_choice(onnx_call *call, const char *name, const char *const *choices, int *index);
/* The element type that an attribute names; leaves `type` alone if there is none. */
tn_status onnx_type(onnx_call *call, const char *name, tn_type *type);

/* An attribute of numbers, a tensor, or the bytes of texts with a NUL after each; or TN_NOT_FOUND.
 * The second makes a constant of it, as a list of that type. */
tn_status onnx_array(const onnx_call *call, const char *name, onnx_tensor *array);
tn_status onnx_vector(const onnx_call *call, const char *name, tn_type type, tn_node *vector);

/* `items` is NULL for a list that is left out. */
typedef struct onnx_list {
    const int64_t *items;
    int64_t count;
} onnx_list;

onnx_list onnx_ints(onnx_call *call, const char *name);
/* The elements of an input in the op's `known`, as integers or as doubles. */
tn_status onnx_input_ints(onnx_call *call, size_t index, onnx_list *list);
tn_status onnx_input_reals(onnx_call *call, size_t index, const double **items, int64_t *count);
/* Leaves `value` alone if the input is left out. */
tn_status onnx_input_int(onnx_call *call, size_t index, int64_t *value);
tn_status onnx_input_real(onnx_call *call, size_t index, double *value);
/* A list that was the attribute `name` until it became input `index` in opset `moved`. */
tn_status onnx_moved_ints(onnx_call *call, const char *name, size_t index, int moved,
                          onnx_list *list);

/* Checks an axis that may count from the end, and makes it count from the start. */
tn_status onnx_axis(int64_t given, int64_t rank, int64_t *axis);
/* The same for an index into `length` elements. */
tn_status onnx_position(int64_t given, int64_t length, int64_t *position);
/* The same for distinct axes, in their order. */
tn_status onnx_axes(onnx_list given, int64_t rank, tn_shape *axes);
tn_status onnx_check_rank(int64_t rank);
/* A list as a shape, which the caller may still have to complete. */
tn_status onnx_list_shape(onnx_list list, tn_shape *shape);

/* A constant that, if it is one number, reaches kernels as an immediate. */
tn_node onnx_constant(tn_graph *graph, tn_type type, tn_shape shape, const void *data);
