/* Importing and exporting ONNX models, in libtenon-io when it is built with the option `onnx`.
 *
 * A file is read once into a model, whose weights live in a parameter set. A session runs it on
 * inputs of any shape. A builder adds its ops to an ordinary graph, for one choice of input shapes,
 * as for training. All of them share the weights.
 */
#ifndef TENON_ONNX_H
#define TENON_ONNX_H

#include <tenon/decoder.h>
#include <tenon/session.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Never changes after loading, so threads may share one. */
typedef struct tn_onnx tn_onnx;

/* Reads and checks a file, and adds its weights to `set` under their names in the file, none of
 * which may be taken. TN_UNSUPPORTED lists every op and type that the outputs need and Tenon
 * lacks. A file that is refused leaves the set as it was. The set must outlive the model. */
TN_API tn_status tn_onnx_load(tn_parameters *set, const char *path, tn_onnx **model);

/* One node of an op that the application supplies, while it is added to a graph. It and all that it
 * points to are valid only during the call. */
typedef struct tn_onnx_call {
    uint32_t size;
    int32_t version; /* of the op's domain, as the model imports it; 0 if it does not */
    tn_graph *graph;
    const tn_node *inputs;     /* NULL where the node leaves one out */
    const void *const *values; /* the row-major elements of each of the op's `constant_inputs` */
    tn_node *outputs;          /* for the function to fill in */
    size_t input_count, output_count;
} tn_onnx_call;

/* Builds the outputs from the inputs, once for each node and each set of shapes. Builders on
 * several threads may call it at once. A failure gives its reason through tn_fail. */
typedef tn_status tn_onnx_op_fn(void *user, const tn_onnx_call *call);

/* The model copies all of this but what `user` points to, which must outlive it. */
typedef struct tn_onnx_op {
    uint32_t size;
    uint32_t constant_inputs; /* bit i: building needs the elements of input i, as for a shape */
    const char *domain;       /* NULL for the default one */
    const char *name;
    tn_onnx_op_fn *build;
    void *user;
} tn_onnx_op;

/* An attribute as an array: i64 or f32 of rank 0 or 1, a tensor as it is, or the u8 bytes of one or
 * more texts, each ended by a NUL. The caller sets `size`; the data lasts as long as the call. */
typedef struct tn_onnx_attribute {
    uint32_t size;
    tn_type type;
    tn_shape shape;
    const void *data;
} tn_onnx_attribute;

/* TN_NOT_FOUND if the node has no such attribute. */
TN_API tn_status tn_onnx_get_attribute(const tn_onnx_call *call, const char *name,
                                       tn_onnx_attribute *attribute);

enum {
    /* Inputs, outputs and weights may be u16, u32 and u64. Without this, such inputs and outputs
     * are refused, and such initializers are constants. */
    TN_ONNX_KEEP_UNSIGNED = 1 << 0,
};

/* Zeros are the defaults. */
typedef struct tn_onnx_load_options {
    uint32_t size;
    uint32_t flags;
    /* These take the place of any op or local function of the same domain and name. */
    const tn_onnx_op *const *ops;
    size_t op_count;
    /* 8 or 4 turns the large float weights of matrix products, and an embedding that is tied to
     * one, into that many bits while they are read. docs/quantized.md says what the set then holds.
     */
    int32_t quantize_bits;
    uint32_t reserved;
} tn_onnx_load_options;

/* tn_onnx_load with options, which may be NULL. */
TN_API tn_status tn_onnx_load_with(tn_parameters *set, const char *path,
                                   const tn_onnx_load_options *options, tn_onnx **model);

/* Its sessions, decoders and builders must have been freed. Weights, graphs and plans stay valid.
 */
TN_API void tn_onnx_free(tn_onnx *model);

enum {
    /* Shapes or axes are computed from this input's value. It is given to tn_onnx_bind_input and
     * becomes a constant of the graph, not an input. */
    TN_ONNX_CONSTANT_INPUT = 1 << 0,
};

/* An input or output as the file declares it. The caller sets `size`; the model owns the texts. */
typedef struct tn_onnx_port {
    uint32_t size;
    tn_type type;
    const char *name;
    uint64_t flags;
    tn_shape shape;                   /* the rank or a size is -1 where the file leaves it open */
    const char *symbols[TN_MAX_RANK]; /* the name of an open size, such as "batch", or NULL */
} tn_onnx_port;

/* In the order of the file; TN_NOT_FOUND past the last. A weight is not an input. */
TN_API tn_status tn_onnx_input(const tn_onnx *model, size_t index, tn_onnx_port *port);
TN_API tn_status tn_onnx_output(const tn_onnx *model, size_t index, tn_onnx_port *port);
/* The same for the inputs that have a default in the file. Each keeps that unless it is given to
 * tn_onnx_bind_input or tn_onnx_bind_node. */
TN_API tn_status tn_onnx_optional_input(const tn_onnx *model, size_t index, tn_onnx_port *port);

typedef struct tn_onnx_session_options {
    uint32_t size;
    uint32_t flags; /* these three as in tn_session_options */
    tn_precision precision;
    uint32_t plan_limit;
    /* Ends with NULL, and may name any tensor of the model. Only what these need is computed, and
     * only the inputs that it reads have to be set. NULL for the model's outputs. */
    const char *const *outputs;
    /* A run fails once its Loop nodes have made so many iterations in all; 0 for the default. */
    int64_t loop_limit;
} tn_onnx_session_options;

enum { TN_ONNX_LOOP_LIMIT = 1000000 };

/* A session whose inputs and outputs are the model's. tn_session_set refuses an input that does not
 * fit the file, and one with a default keeps that unless it is set. Shapes and branches may depend
 * on computed data; tn_session_run then waits for the few values that decide. `options` may be
 * NULL. */
TN_API tn_status tn_onnx_session(const tn_onnx *model, const tn_onnx_session_options *options,
                                 tn_session **session);

/* A decoder for a language model as optimum or onnxruntime-genai exports it. It feeds the tokens,
 * the mask, the positions and the caches; other inputs are for tn_decoder_set_input. The capacity
 * is lowered to the positions that the model has. Where its graph cannot be shown to suit caches of
 * a fixed capacity, the log gets a warning and the decoder TN_DECODER_EACH_LENGTH. Weights that
 * only positions select from are read now. `options` may be NULL. */
TN_API tn_status tn_onnx_decoder(const tn_onnx *model, const tn_decoder_options *options,
                                 tn_decoder **decoder);

/* Adds one model to one graph, on the graph's thread. Bind first, then build. Building labels the
 * new nodes with the model's names, and ends any tn_graph_set_label. */
typedef struct tn_onnx_builder tn_onnx_builder;

/* `graph` must be of the model's set, and outlive the builder. */
TN_API tn_status tn_onnx_builder_new(const tn_onnx *model, tn_graph *graph,
                                     tn_onnx_builder **builder);
/* The nodes stay in the graph. */
TN_API void tn_onnx_builder_free(tn_onnx_builder *builder);

/* Fixes a symbolic size of the inputs. */
TN_API tn_status tn_onnx_bind_size(tn_onnx_builder *builder, const char *symbol, int64_t size);
/* Fixes an input's shape. Inputs that are not bound take their symbolic sizes from those that are.
 * `data` is row-major in the input's type. It is copied for a TN_ONNX_CONSTANT_INPUT, and otherwise
 * ignored and may be NULL. */
TN_API tn_status tn_onnx_bind_input(tn_onnx_builder *builder, const char *input, tn_shape shape,
                                    const void *data);
/* Feeds an input from a node of the graph instead of a new graph input. */
TN_API tn_status tn_onnx_bind_node(tn_onnx_builder *builder, const char *input, tn_node node);

/* Builds the tensor called `name`, or else the first output of the ONNX node called so, and no more
 * of the model than it needs. Inputs become graph inputs under their own names. */
TN_API tn_status tn_onnx_node(tn_onnx_builder *builder, const char *name, tn_node *node);
/* Builds the whole model, once, and makes its outputs the graph's, under their own names. */
TN_API tn_status tn_onnx_build(tn_onnx_builder *builder);

/* ---- Export --------------------------------------------------------------------------------- */

enum {
    /* Puts the weights in the file PATH.data, as happens anyway from 2 GB on. */
    TN_ONNX_EXTERNAL_DATA = 1 << 0,
};

/* Writes a graph's outputs as a standard ONNX model, with the set's weights as they are now. Custom
 * ops, calls of the host and assignments are TN_UNSUPPORTED. After a failure or a kill the path
 * still holds the model that it held, or the new one. docs/export.md says what is written. */
TN_API tn_status tn_onnx_export(const tn_graph *graph, const char *path, uint32_t flags);

/* Fills an empty graph, for inputs of that batch size. */
typedef tn_status tn_onnx_batch_fn(void *user, tn_graph *graph, int64_t batch);

/* The same for a model that takes any batch size, which its ports call "batch". `build` is called
 * for several sizes from 5 to 58, and its graphs are not run. It is TN_UNSUPPORTED if they differ
 * by more than sizes and numbers that follow from the batch size by a simple formula. */
TN_API tn_status tn_onnx_export_batched(tn_parameters *set, tn_onnx_batch_fn *build, void *user,
                                        const char *path, uint32_t flags);

#ifdef __cplusplus
}
#endif

#endif
