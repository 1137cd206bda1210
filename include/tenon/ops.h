/* The ops of a graph. Each has a gradient unless its comment says otherwise.
 *
 * Operands broadcast as in NumPy and must have one type: nothing is promoted without autocast, so
 * use tn_cast, and tn_scalar for a number. A negative axis counts from the end. Indices and labels
 * are i32 or i64; one out of range contributes nothing and makes the next read of the plan fail,
 * once. An operand marked ? may be NULL. An op that would change nothing may return its operand.
 *
 * Operands are nodes of one graph, which owns the result and keeps any mistake: see graph.h.
 */
#ifndef TENON_OPS_H
#define TENON_OPS_H

#include <tenon/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Sources -------------------------------------------------------------------------------- */

/* One value everywhere, converted as by tn_cast. It takes no memory. */
TN_API tn_node tn_fill(tn_graph *graph, tn_type type, tn_shape shape, double value);
/* A value of rank 0, in the graph and of the type of `like`. */
TN_API tn_node tn_scalar(tn_node like, double value);
/* [count]: start, start + step, ... */
TN_API tn_node tn_range(tn_graph *graph, tn_type type, int64_t count, double start, double step);
/* Uniform on [0, 1), and standard normal. New in each run and the same on every device: see
 * tn_parameters_seed. */
TN_API tn_node tn_random_uniform(tn_graph *graph, tn_type type, tn_shape shape);
TN_API tn_node tn_random_normal(tn_graph *graph, tn_type type, tn_shape shape);
/* The random ops added from now on, dropout among them, depend only on these two i32 of rank 0 and
 * on their order since this call, and leave the set's sequence alone. So another graph can draw the
 * same numbers again. */
TN_API void tn_set_random_key(tn_node seed, tn_node counter);

/* ---- Arithmetic, on floats and integers ----------------------------------------------------- */

/* Integers wrap; they divide by 0 to give 0. */
TN_API tn_node tn_add(tn_node a, tn_node b);
TN_API tn_node tn_subtract(tn_node a, tn_node b);
TN_API tn_node tn_multiply(tn_node a, tn_node b);
TN_API tn_node tn_divide(tn_node a, tn_node b); /* integers truncate */
TN_API tn_node tn_floor_divide(tn_node a, tn_node b);
TN_API tn_node tn_mod(tn_node a, tn_node b);       /* has the sign of a, as in C */
TN_API tn_node tn_floor_mod(tn_node a, tn_node b); /* has the sign of b, as in Python */
TN_API tn_node tn_pow(tn_node a, tn_node b);
/* NaN if either is. A tie shares the gradient. */
TN_API tn_node tn_minimum(tn_node a, tn_node b);
TN_API tn_node tn_maximum(tn_node a, tn_node b);
TN_API tn_node tn_squared_difference(tn_node a, tn_node b);
TN_API tn_node tn_add_n(const tn_node *terms, size_t count);
TN_API tn_node tn_negate(tn_node x);
TN_API tn_node tn_abs(tn_node x);
TN_API tn_node tn_sign(tn_node x);
TN_API tn_node tn_square(tn_node x);
TN_API tn_node tn_floor(tn_node x);
TN_API tn_node tn_ceil(tn_node x);
TN_API tn_node tn_round(tn_node x); /* halves go to the even neighbour */

/* Floats to integers truncate and saturate at the range of i32, or of i64 for that type and u32, or
 * from the lowest i64 to the highest u64 for u64, and NaN gives 0. An integer that does not fit
 * wraps: 300.0 as u8 is 44. Anything but zero is true. */
TN_API tn_node tn_cast(tn_node x, tn_type type);
TN_API tn_node tn_stop_gradient(tn_node x);
/* x, for readers that wait until `earlier` has been computed. What follows from weights alone is
 * otherwise computed once and kept, which may take too much memory. */
TN_API tn_node tn_after(tn_node x, tn_node earlier);

/* ---- Functions of floats -------------------------------------------------------------------- */

TN_API tn_node tn_reciprocal(tn_node x);
TN_API tn_node tn_sqrt(tn_node x);
TN_API tn_node tn_rsqrt(tn_node x);
TN_API tn_node tn_exp(tn_node x);
TN_API tn_node tn_expm1(tn_node x);
TN_API tn_node tn_log(tn_node x);
TN_API tn_node tn_log1p(tn_node x);
TN_API tn_node tn_sin(tn_node x);
TN_API tn_node tn_cos(tn_node x);
TN_API tn_node tn_tan(tn_node x);
TN_API tn_node tn_asin(tn_node x);
TN_API tn_node tn_acos(tn_node x);
TN_API tn_node tn_atan(tn_node x);
TN_API tn_node tn_sinh(tn_node x);
TN_API tn_node tn_cosh(tn_node x);
TN_API tn_node tn_tanh(tn_node x);
TN_API tn_node tn_asinh(tn_node x);
TN_API tn_node tn_acosh(tn_node x);
TN_API tn_node tn_atanh(tn_node x);
TN_API tn_node tn_erf(tn_node x);

/* ---- Comparisons and logic ------------------------------------------------------------------ */

/* These give bool. */
TN_API tn_node tn_equal(tn_node a, tn_node b);
TN_API tn_node tn_not_equal(tn_node a, tn_node b);
TN_API tn_node tn_less(tn_node a, tn_node b);
TN_API tn_node tn_less_equal(tn_node a, tn_node b);
TN_API tn_node tn_greater(tn_node a, tn_node b);
TN_API tn_node tn_greater_equal(tn_node a, tn_node b);
TN_API tn_node tn_is_nan(tn_node x);
TN_API tn_node tn_is_finite(tn_node x);

/* On bools, and on integers bit by bit. */
TN_API tn_node tn_and(tn_node a, tn_node b);
TN_API tn_node tn_or(tn_node a, tn_node b);
TN_API tn_node tn_xor(tn_node a, tn_node b);
TN_API tn_node tn_not(tn_node x);
/* `bits` is taken modulo 32, or 64 for i64 and u64. A right shift keeps a sign. */
TN_API tn_node tn_shift_left(tn_node x, tn_node bits);
TN_API tn_node tn_shift_right(tn_node x, tn_node bits);

TN_API tn_node tn_where(tn_node condition, tn_node if_true, tn_node if_false);
/* x, but a run in which it holds a NaN or an infinity fails with a message that names `what`, and
 * changes no parameter. Each run waits for the device here, whether or not the result is used. */
TN_API tn_node tn_check_finite(tn_node x, const char *what);

/* ---- Activations ---------------------------------------------------------------------------- */

/* These six pass NaN on, and have derivative 0 at their kinks. A bound may be infinite. */
TN_API tn_node tn_clamp(tn_node x, double low, double high);
TN_API tn_node tn_relu(tn_node x);
TN_API tn_node tn_relu6(tn_node x);
TN_API tn_node tn_crelu(tn_node x);  /* clamp(x, 0, 1) */
TN_API tn_node tn_screlu(tn_node x); /* crelu(x) squared */
TN_API tn_node tn_squared_relu(tn_node x);

TN_API tn_node tn_leaky_relu(tn_node x, double slope);
TN_API tn_node tn_elu(tn_node x, double alpha);
TN_API tn_node tn_sigmoid(tn_node x);
TN_API tn_node tn_softplus(tn_node x);
TN_API tn_node tn_silu(tn_node x);
TN_API tn_node tn_gelu(tn_node x);
TN_API tn_node tn_gelu_tanh(tn_node x);         /* the approximation through tanh */
TN_API tn_node tn_swiglu(tn_node a, tn_node b); /* silu(a) * b */
/* [..., 2N] -> [..., N]: the first half times the second. */
TN_API tn_node tn_pairwise_product(tn_node x);
/* Rotary embedding of x [..., D], at `positions` that broadcast to [...]. Pair i turns by
 * position * base^(-2i / D), and is elements i and i + D/2, or 2i and 2i + 1 if interleaved. */
TN_API tn_node tn_rotary(tn_node x, tn_node positions, double base, bool interleaved);
/* The same by given angles, whose cosines and sines broadcast to [..., D/2]. */
TN_API tn_node tn_rotate(tn_node x, tn_node cosines, tn_node sines, bool interleaved);

/* ---- Shapes, on any type -------------------------------------------------------------------- */

TN_API tn_node tn_reshape(tn_node x, tn_shape shape); /* one size may be -1: whatever is left */
TN_API tn_node tn_permute(tn_node x, tn_shape axes);  /* axis i is x's axes.sizes[i] */
TN_API tn_node tn_transpose(tn_node x, int first_axis, int second_axis);
TN_API tn_node tn_broadcast(tn_node x, tn_shape shape);
/* Positions start, start + step, ...: `count` of them, all inside x. The step may be negative. */
TN_API tn_node tn_slice(tn_node x, int axis, int64_t start, int64_t count, int64_t step);
/* Into `count` parts of the given sizes, or of equal size for NULL. */
TN_API void tn_split(tn_node x, int axis, const int64_t *sizes, size_t count, tn_node *parts);
TN_API tn_node tn_concat(const tn_node *parts, size_t count, int axis);
TN_API tn_node tn_stack(const tn_node *parts, size_t count, int axis); /* along a new axis */
/* The whole of x, counts.sizes[i] times along axis i; `counts` has at least x's rank. */
TN_API tn_node tn_repeat(tn_node x, tn_shape counts);

/* What lies before 1 2 3. */
typedef enum tn_padding {
    TN_PAD_CONSTANT = 0,  /* value value */
    TN_PAD_REFLECT = 1,   /* 3 2 */
    TN_PAD_SYMMETRIC = 2, /* 2 1 */
    TN_PAD_EDGE = 3,      /* 1 1 */
    TN_PAD_WRAP = 4,      /* 2 3 */
} tn_padding;

/* `before` and `after` hold an amount for each axis; a negative one cuts. */
TN_API tn_node tn_pad(tn_node x, tn_shape before, tn_shape after, tn_padding mode, double value);

/* ---- Reductions ----------------------------------------------------------------------------- */

/* Over the listed axes, which stay with size 1 if `keep`. `method` is TN_METHOD_SUM, MEAN, PRODUCT,
 * MIN or MAX, where ties share the gradient; or ARGMIN or ARGMAX over one axis, which give the
 * first extreme as i32 (i64 for an axis too long for that). */
TN_API tn_node tn_reduce(tn_node x, tn_method method, tn_shape axes, bool keep);
/* Of all elements, with rank 0. */
TN_API tn_node tn_sum(tn_node x);
TN_API tn_node tn_mean(tn_node x);
TN_API tn_node tn_log_sum_exp(tn_node x, tn_shape axes, bool keep);

/* ---- Along one axis, for floats and integers ------------------------------------------------ */

/* At each position, the TN_METHOD_SUM, PRODUCT, MIN or MAX of the values up to and with it. The
 * gradient of an extreme goes to the latest of equal values. */
TN_API tn_node tn_scan(tn_node x, tn_method method, int axis);
TN_API tn_node tn_cumulative_sum(tn_node x, int axis);

/* Equal values keep their order, and a NaN is the largest. Unless it is NULL, `indices` receives
 * where each value was, as i32 (i64 for an axis too long for that). */
TN_API tn_node tn_sort(tn_node x, int axis, bool descending, tn_node *indices);
/* The first k of that, without the work of sorting the rest. */
TN_API tn_node tn_top_k(tn_node x, int64_t k, int axis, bool largest, tn_node *indices);

/* ---- Products ------------------------------------------------------------------------------- */

/* [..., M, K] by [..., K, N], as in NumPy: batches broadcast, and either may be a vector. */
TN_API tn_node tn_matmul(tn_node a, tn_node b);

enum {
    TN_GEMM_TRANSPOSE_A = 1 << 0, /* swaps the last two axes */
    TN_GEMM_TRANSPOSE_B = 1 << 1,
};

/* alpha * matmul(a, b) + beta * c?. With beta 0, c is not read. */
TN_API tn_node tn_gemm(tn_node a, tn_node b, tn_node c, double alpha, double beta, uint32_t flags);

/* Quantised weights [..., P] as floats [..., K] of the scales' type: scales * (weights - zeros?).
 * A u8 holds 8 / `bits` weights of 2, 4 or 8 bits, the first in its lowest bits, and an i8 holds
 * one. The scales and zeros [..., S] broadcast, and each serves K / S weights, which are whole
 * bytes. Zeros have the type of the weights or the scales. Without any, the middle of the weights'
 * range is taken: 2, 8 or 128, and 0 for i8. */
TN_API tn_node tn_dequantize(tn_node weights, tn_node scales, tn_node zeros, int bits);
/* The u8 weights [..., P] of 2 or 4 bits as [..., K], one in each element of `type`. That is u8, or
 * i8 for the weights less the middle of their range. */
TN_API tn_node tn_unpack(tn_node weights, int bits, tn_type type);
/* x [..., K] by the transpose of such weights [N, P], which are never stored as floats. P and K
 * give the bits. Without scales and zeros, x is u8 or i8 and the sums are i32. */
TN_API tn_node tn_matmul_quantized(tn_node x, tn_node weights, tn_node scales, tn_node zeros);
/* The same in TN_PRECISION_INT8 on a device that has it, whatever the plan's precision is. */
TN_API tn_node tn_matmul_quantized_int8(tn_node x, tn_node weights, tn_node scales, tn_node zeros);

/* Zeros are the defaults. */
typedef struct tn_attention_options {
    uint32_t size;
    uint32_t flags; /* TN_ATTENTION_CAUSAL and the others of plugin.h */
    double scale;   /* default: 1 / sqrt(D) */
    int64_t window; /* a query sees only the keys that are less than this far from it */
    double dropout; /* of the probabilities, as by tn_dropout. The scores are then stored. */
    tn_node length; /* i32 or i64, broadcasting to [...]: the keys from there on are never read */
} tn_attention_options;

/* softmax(scale * q k' + mask?) v, in memory that grows only linearly with M and N:
 * q [..., H, M, D], k [..., G, N, D], v [..., G, N, E], options? -> [..., H, M, E]. The heads may
 * be left out; otherwise G divides H, and each key head serves H / G neighbouring query heads. The
 * mask broadcasts to [..., H, M, N], and is either a float that is added, or a bool that is true
 * where the query may see the key. A query that sees no key gives zeros. */
TN_API tn_node tn_attention(tn_node q, tn_node k, tn_node v, tn_node mask,
                            const tn_attention_options *options);

/* ---- Convolution and pooling, of [N, C, ...] with one to three axes after C ----------------- */

enum {
    TN_WINDOW_CEIL = 1 << 0, /* a pool keeps a last window that reaches past the padding */
};

/* Entry i is for the i-th axis after C. A stride, dilation or group count of 0 is the default. */
typedef struct tn_window_options {
    uint32_t size;
    uint32_t flags;
    int64_t extent[3];   /* of a pool or a layer; tn_conv takes it from its weights */
    int64_t stride[3];   /* default: 1, or the extent for a pool */
    int64_t dilation[3]; /* default: 1 */
    int64_t pad_before[3], pad_after[3];
    int64_t groups; /* default: 1 */
} tn_window_options;

/* The same extent, stride and padding on every axis. */
static inline tn_window_options tn_square_window(int64_t extent, int64_t stride, int64_t padding)
{
    tn_window_options window = {sizeof window, 0, {0}, {0}, {0}, {0}, {0}, 0};
    for (int axis = 0; axis < 3; axis++) {
        window.extent[axis] = extent;
        window.stride[axis] = stride;
        window.pad_before[axis] = window.pad_after[axis] = padding;
    }
    return window;
}

/* weights [K, C/groups, ...], bias? [K], options? -> [N, K, ...]. It also takes i32. */
TN_API tn_node tn_conv(tn_node x, tn_node weights, tn_node bias, const tn_window_options *options);
/* weights [C, K/groups, ...], bias? [K], options? -> [N, K, ...]. Padding is cut from the result
 * and may be negative: subtract PyTorch's output_padding from pad_after. */
TN_API tn_node tn_conv_transpose(tn_node x, tn_node weights, tn_node bias,
                                 const tn_window_options *options);
/* `method` is TN_METHOD_MAX, MEAN, or MEAN_PADDED, which counts the padding. */
TN_API tn_node tn_pool(tn_node x, tn_method method, const tn_window_options *options);

/* ---- Sampling ------------------------------------------------------------------------------- */

typedef enum tn_interpolation {
    TN_INTERPOLATE_LINEAR = 0,
    TN_INTERPOLATE_NEAREST = 1, /* halves go to the even neighbour */
    TN_INTERPOLATE_CUBIC = 2,
} tn_interpolation;

enum {
    /* -1 and 1 are the centres of the outermost pixels, and not their outer edges. */
    TN_GRID_ALIGN_CORNERS = 1 << 0,
    TN_GRID_PIXELS = 1 << 1, /* coordinates count pixels, from the centre of the first */
};

/* Zeros are the defaults. */
typedef struct tn_grid_options {
    uint32_t size;
    uint32_t flags;
    tn_interpolation interpolation;
    /* What lies round x; the constant is 0. PyTorch's "border" is TN_PAD_EDGE, and its "reflection"
     * is TN_PAD_REFLECT with aligned corners and TN_PAD_SYMMETRIC without. */
    tn_padding padding;
} tn_grid_options;

/* x [N, C, ...] with A axes after C, from one to three, at the points of grid [N, ..., A], options?
 * -> [N, C, ...]. A point's coordinates run from -1 to 1, with that of x's last axis first. The
 * grid may be of another float type. */
TN_API tn_node tn_grid_sample(tn_node x, tn_node grid, const tn_grid_options *options);

/* ---- Recurrence ----------------------------------------------------------------------------- */

/* With the G gates whose rows the weights hold, in PyTorch's order. */
typedef enum tn_cell {
    TN_CELL_LSTM = 0, /* input, forget, candidate, output */
    TN_CELL_GRU = 1,  /* reset, update, candidate */
    TN_CELL_TANH = 2, /* a plain RNN, which has only the candidate */
    TN_CELL_RELU = 3,
} tn_cell;

enum {
    TN_RECURRENT_BATCH_FIRST = 1 << 0, /* x and the result are [B, T, ...] */
    TN_RECURRENT_REVERSE = 1 << 1,     /* runs from the last step within the length to the first */
    /* The rows are input, output, forget, candidate; or update, reset, candidate. */
    TN_RECURRENT_ONNX_GATES = 1 << 2,
    TN_RECURRENT_RESET_FIRST = 1 << 3, /* a GRU resets its state before the product, not after */
    TN_RECURRENT_COUPLED = 1 << 4,     /* an LSTM forgets by one minus its input gate */
};

typedef enum tn_cell_part {
    TN_CELL_PART_GATE = 0,
    TN_CELL_PART_CANDIDATE = 1,
    TN_CELL_PART_OUTPUT = 2, /* an LSTM's cell state, on its way to the hidden state */
} tn_cell_part;

/* Builds an activation of x, while tn_recurrent is called. */
typedef tn_node tn_cell_activation_fn(void *user, tn_cell_part part, tn_node x);

/* Every node may be NULL. */
typedef struct tn_recurrent_options {
    uint32_t size;
    uint32_t flags;
    tn_cell cell;
    uint32_t reserved;
    tn_node input_bias, hidden_bias; /* [G * H] */
    /* [B], i32 or i64. From its length on, a sequence gives zeros and its state stays. */
    tn_node lengths;
    tn_node
        peepholes; /* [3 * H], from an LSTM's cell state to its input, output and forget gates */
    tn_node projection; /* [P, H], of an LSTM's hidden state, which then has the size P */
    tn_cell_activation_fn *activation; /* replaces the sigmoid and the others */
    void *user;
} tn_recurrent_options;

/* One direction of one layer, unrolled over at most 10,000 steps: x [T, B, I], input weights
 * [G * H, I], hidden weights [G * H, H] -> the hidden state after each step, [T, B, H]. `state`?
 * holds the hidden state and an LSTM's cell state, each [B, H] or NULL for zeros, and receives
 * those after the last step. */
TN_API tn_node tn_recurrent(tn_node x, tn_node input_weights, tn_node hidden_weights,
                            tn_node state[2], const tn_recurrent_options *options);

/* ---- Normalisation -------------------------------------------------------------------------- */

/* (x - mean) / sqrt(variance + epsilon) * scale? + shift?, with the mean and the biased variance
 * over the listed axes: batch, layer, instance or, after a reshape, group norm. `method` is
 * TN_METHOD_STANDARD, or RMS, which takes the mean as 0. Scale and shift broadcast to x. Unless
 * NULL, `statistics` receives the mean and the variance, in f32 or f64 and of size 1 on the axes.
 */
TN_API tn_node tn_normalize(tn_node x, tn_node scale, tn_node shift, tn_method method,
                            tn_shape axes, double epsilon, tn_node statistics[2]);
/* The same from given statistics, as in batch norm for inference. mean, variance, scale? and
 * shift? are [C], for axis 1 of x, and may be of any float type. */
TN_API tn_node tn_normalize_channels(tn_node x, tn_node mean, tn_node variance, tn_node scale,
                                     tn_node shift, double epsilon);

/* ---- Softmax and losses --------------------------------------------------------------------- */

TN_API tn_node tn_softmax(tn_node x, int axis);
TN_API tn_node tn_log_softmax(tn_node x, int axis);
/* logits [..., N] and either labels [...] or targets [..., N] -> the loss of each row, [...] */
TN_API tn_node tn_softmax_crossentropy(tn_node logits, tn_node targets);

typedef enum tn_loss_reduction {
    TN_LOSS_MEAN = 0, /* over the rows that are not ignored; NaN if there are none */
    TN_LOSS_SUM = 1,
    TN_LOSS_EACH = 2, /* the loss of each row, which is 0 for an ignored one */
} tn_loss_reduction;

/* PyTorch's cross_entropy, with the classes on the last axis. A row whose label is `ignored_label`,
 * usually -100, gives no loss and no gradient. Each row's targets become
 * (1 - smoothing) * targets + smoothing / N. The loss of 16-bit logits is f32. */
TN_API tn_node tn_softmax_crossentropy_with(tn_node logits, tn_node targets, int64_t ignored_label,
                                            double smoothing, tn_loss_reduction reduction);

/* For each element, t == 0 ? 0 : -t * ln(p). */
TN_API tn_node tn_crossentropy(tn_node p, tn_node t);
/* dx? + (p - t) * dy */
TN_API tn_node tn_backprop_softmax_crossentropy(tn_node dx, tn_node p, tn_node t, tn_node dy);
TN_API tn_node tn_abs_power(tn_node x, double power);              /* |x|^power */
TN_API tn_node tn_power_error(tn_node a, tn_node b, double power); /* |a - b|^power */

/* ---- Indexing ------------------------------------------------------------------------------- */

/* x with `axis` replaced by the axes of `index`; on axis 0, an embedding lookup. */
TN_API tn_node tn_gather(tn_node x, tn_node index, int axis);
/* x plus `updates`, which have the shape of that gather, at each index. Duplicates add. */
TN_API tn_node tn_scatter_add(tn_node x, tn_node index, tn_node updates, int axis);
/* The same by `method`. With REPLACE, updates take the place of x's values and the last of repeated
 * indices wins. MIN, MAX, PRODUCT and SUM combine x's value with all of its updates; values that
 * tie for an extreme share its gradient. */
TN_API tn_node tn_scatter(tn_node x, tn_node index, tn_node updates, int axis, tn_method method);
/* y[i][j] = x[i][index[i][j]] for axis 1. `index` has x's rank and is no longer on other axes. */
TN_API tn_node tn_gather_elements(tn_node x, tn_node index, int axis);
/* [...] -> [..., classes]. An index outside the classes gives zeros, and no error. */
TN_API tn_node tn_one_hot(tn_node index, tn_type type, int64_t classes);
/* x [B, I] or [I], index [B] -> [B, width]: the index-th of the I / width buckets. */
TN_API tn_node tn_select(tn_node x, tn_node index, int64_t width);
/* dx [B, I] or [I], plus dy [B, width] at each sample's bucket. */
TN_API tn_node tn_select_backprop(tn_node dx, tn_node index, tn_node dy);
/* index [B, K] -> [B, width], 1 at each listed index and 0 elsewhere. The first -1 ends a row. */
TN_API tn_node tn_sparse_to_dense(tn_node index, tn_type type, int64_t width);
/* weights [R, N], index [B, K], values? [B, K], bias? [N] -> [B, N]: the bias plus the listed rows,
 * each times its value. Duplicates add, and the first -1 ends a row. */
TN_API tn_node tn_sparse_affine(tn_node weights, tn_node index, tn_node values, tn_node bias);

/* ---- The application's own ops -------------------------------------------------------------- */

/* Builds, during tn_gradients, the gradient by each input from those of the outputs, which are
 * zeros where the loss does not use one. A gradient left NULL is zero. */
typedef void tn_gradient_fn(void *user, const tn_node *inputs, const tn_node *outputs,
                            const tn_node *output_gradients, tn_node *input_gradients);

/* The graph copies all of this but what `user` points to, which must outlive the graph and, for
 * tn_call_host, its plans. No input or output may be empty. */
typedef struct tn_custom_op {
    uint32_t size;
    uint32_t output_count; /* at least 1 */
    const char *name;
    const tn_type *output_types;
    const tn_shape *output_shapes;
    const void *data; /* reaches a plugin as tn_op.data */
    uint64_t data_size;
    tn_gradient_fn *gradient; /* NULL: it has none */
    void *user;
} tn_custom_op;

/* An op for the first device whose `custom` slot accepts it. Fills in `outputs`. */
TN_API void tn_custom(tn_graph *graph, const tn_custom_op *op, const tn_node *inputs,
                      size_t input_count, tn_node *outputs);

/* Computes row-major outputs from row-major inputs, all in host memory and valid during the call.
 * A failure, with its reason given through tn_fail, ends the run before any parameter has changed.
 */
typedef tn_status tn_compute_fn(void *user, const void *const *inputs, void *const *outputs);

/* An op that `compute` does, with op->user, on the plan's thread during each run that needs one of
 * its outputs. To order two calls, make an output of the first an input of the second. */
TN_API void tn_call_host(tn_graph *graph, const tn_custom_op *op, tn_compute_fn *compute,
                         const tn_node *inputs, size_t input_count, tn_node *outputs);

#ifdef __cplusplus
}
#endif

#endif
