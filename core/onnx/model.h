/* What a loaded model is made of, and the stages of loading one. */
#pragma once

#include "base/arena.h"
#include "formats/fail.h"
#include "formats/file.h"
#include "onnx.pb-c.h"
#include "onnx/narrow.h"

#include <jansson.h>
#include <string.h>
#include <tenon/onnx.h>

enum {
    ONNX_NEWEST_OPSET = 29,
    ONNX_MOST_BODIES = 2,
    ONNX_SMALL = 1024, /* elements: the most that count as shape arithmetic rather than data */
};

typedef struct onnx_op onnx_op;
typedef struct onnx_step onnx_step;
typedef struct onnx_value onnx_value;

/* A row-major array on the host. */
typedef struct onnx_tensor {
    tn_type type;
    tn_shape shape;
    void *data;
} onnx_tensor;

static inline size_t onnx_tensor_bytes(const onnx_tensor *tensor)
{
    return (size_t)tn_shape_elements(tensor->shape) * tn_type_size(tensor->type);
}

/* Where a tensor's data lies until it is read. */
typedef struct onnx_place {
    bool is_in_file;
    const char *location; /* of an external file, or NULL for the model's own */
    uint64_t offset, end;
    uint64_t *marks; /* if the elements are varints, where some of them start; to be freed */
    /* If the data is the codes of such a type, in bytes, and how many bits apart they are. */
    const onnx_narrow *narrow;
    int spacing;
} onnx_place;

/* How the set holds a weight, where that is not as the file does. */
typedef struct onnx_layout {
    bool is_changed;
    int axis;      /* which is moved to the end */
    int bits;      /* of a weight, if they are packed into u8 */
    int64_t block; /* if floats are quantised: how many share a scale */
    const char *scales;
    const struct onnx_value *owner; /* another weight with the same lines, which holds them */
} onnx_layout;

typedef enum onnx_source {
    SOURCE_INPUT,
    SOURCE_CONSTANT, /* stored in the file and kept in `stored` */
    SOURCE_WEIGHT,   /* stored in the file and kept in the parameter set */
    SOURCE_STEP,
    SOURCE_ARGUMENT, /* an input of a body, which the body's owner provides */
} onnx_source;

/* A body: a graph in an attribute, such as a branch of an If. It sees its own names and those
 * around it. The model's graph has the scope NULL. */
typedef struct onnx_scope {
    struct onnx_scope *outer;
    const Onnx__GraphProto *graph; /* NULL for a body that the op does not have */
    onnx_step *owner;
    onnx_value **inputs, **outputs; /* as many as the graph has */
    LIST(onnx_value *) captures;    /* from around it: what it or a body within it reads */
} onnx_scope;

/* A named tensor of the model. */
struct onnx_value {
    const char *name;
    const onnx_scope *scope;
    onnx_source source;
    const char *parameter;                /* a weight's name in the set */
    tn_role role;                         /* of a weight */
    bool is_read;                         /* by a step, or as an output */
    bool varies;                          /* it is computed from an input */
    bool is_statistic, has_other_readers; /* read as a statistic or to make one; and otherwise */
    onnx_tensor stored;
    onnx_place place; /* of `stored`, whose data is NULL meanwhile; only while loading */
    onnx_layout layout;
    const onnx_narrow *narrow; /* its type in the file, if that is one of these */
    onnx_step *step;
    size_t position;               /* among its step's outputs, or its body's inputs */
    const onnx_scope *last_captor; /* while linking */
    tn_onnx_port *port; /* of an input, or of a stored tensor that is an input's default */
};

/* Exporters store equal tensors once, so a new batch norm's variance may be an Identity of its
 * scale. Such a weight is trained, and the statistic keeps the value in `stored`. */
static inline bool onnx_doubles_as_statistic(const onnx_value *value)
{
    return value->source == SOURCE_WEIGHT && value->role == TN_ROLE_WEIGHT && value->is_statistic;
}

/* What building has to know about a value. A model has one for each, in which nothing varies, as a
 * plain builder is given the value of every input that decides a shape. A session has its own. */
typedef struct onnx_mark {
    bool varies;       /* with the data of the session's inputs */
    bool is_container; /* it may be a sequence or an optional */
    bool is_known;     /* building needs its elements, not only its shape */
    bool is_folded;    /* and computes them, where otherwise an earlier stage does */
    bool is_wanted;    /* by a stage or an action, which finds it in a register */
} onnx_mark;

/* Of a step with one body. The values that it carries from one iteration to the next start at these
 * places. Operands and arguments that are scanned follow them, as do results that are stacked. */
typedef struct onnx_loop {
    size_t first_operand, first_argument, first_result;
    size_t carried, scanned, stacked;
} onnx_loop;

/* An ONNX node, with its names looked up. Operands that it leaves out are NULL. The node's own
 * inputs are followed by the outputs of each of its bodies. */
struct onnx_step {
    const Onnx__NodeProto *proto;
    const onnx_op *op;
    onnx_scope *scope;
    const char *name; /* the node's own, or else its first output's */
    int64_t opset;
    onnx_scope bodies[ONNX_MOST_BODIES]; /* in the order of its op's row */
    onnx_value **inputs, **outputs;
    size_t input_count, output_count;
    size_t operand_count; /* its first inputs, which are not results of its bodies */
    onnx_value **reads;   /* its operands, and then what its bodies capture */
    size_t read_count;
    size_t inner_count; /* the steps after it that are in its bodies, at any depth */
    onnx_loop loop;
    onnx_tensor *stored;       /* by position, its attributes that are tensors; NULL if none is */
    const onnx_narrow *narrow; /* of its results, if their type holds that */
};

struct tn_onnx {
    tn_parameters *set;
    Onnx__ModelProto *proto; /* owns all names; stored tensors' data has been taken out */
    arena memory;            /* for the lists of steps and bodies */
    int64_t opset;
    uint32_t flags; /* these two of tn_onnx_load_options */
    int quantize_bits;
    LIST(const onnx_op *) own_ops;
    onnx_value *values; /* sorted by name */
    onnx_mark *marks;
    onnx_step *steps;     /* in the order of the file, with bodies, without Constant nodes */
    onnx_step **order;    /* each after the steps that it reads */
    tn_onnx_port *inputs; /* those with a default come last */
    tn_onnx_port *outputs;
    size_t value_count, step_count, input_count, required_input_count, output_count;
};

/* protobuf-c gives NULL for a text that is left out. */
static inline const char *onnx_text(const char *text)
{
    return text ? text : "";
}

/* The default domain has two names, of which this gives "". */
static inline const char *onnx_domain(const char *domain)
{
    return domain && strcmp(domain, "ai.onnx") != 0 ? domain : "";
}

static inline const char *onnx_sparse_name(const Onnx__SparseTensorProto *tensor)
{
    return tensor->values ? tensor->values->name : NULL;
}

/* Which names the model's outputs depend on. Without entries, all count as read. */
typedef struct onnx_usage {
    struct usage_entry *entries;
    size_t count;
} onnx_usage;

/* The files that a model's tensors have been read from so far. */
typedef struct onnx_external {
    void *files; /* a search tree, for tdestroy with free */
    uint64_t file_bytes, read_bytes;
    uint64_t sparse_bytes; /* of dense tensors, beyond what their stored values account for */
} onnx_external;

/* The model's file, which is open while it is loaded. */
typedef struct onnx_origin {
    const char *path;
    input_file file;
    onnx_external *external;
    onnx_usage usage;
    json_t *missing; /* an object that gets a key for each thing that Tenon lacks; may be NULL */
} onnx_origin;

/* Goes through a file's bytes, a window at a time. */
typedef struct onnx_reader {
    const input_file *file;
    uint64_t position, window_start, window_end;
    uint8_t window[4096];
} onnx_reader;

/* parse.c: reads a file within the limits on size and nesting. A tensor's raw_data stays in the
 * file, where its `segment` says. So does a long packed list of its elements, and has_raw_data is
 * then false. */
tn_status onnx_parse(const input_file *file, Onnx__ModelProto **proto);
tn_status onnx_read_varint(onnx_reader *reader, uint64_t end, uint64_t *value);

/* model.c: all that lies between parsing and linking. It refuses what Tenon cannot run. */
tn_status onnx_admit(tn_onnx *model, onnx_origin *from);

/* usage.c: the caller frees the entries. A node is needed if one of its outputs is read. */
tn_status onnx_find_usage(const Onnx__GraphProto *graph, onnx_usage *usage);
bool onnx_is_read(const onnx_usage *usage, const char *name);
bool onnx_is_needed(const onnx_usage *usage, const Onnx__NodeProto *node);

/* own.c */
tn_status onnx_add_own_ops(tn_onnx *model, const tn_onnx_load_options *options);

/* functions.c: rewrites the model's message, whose opset must be known. */
tn_status onnx_inline_functions(tn_onnx *model);
/* Replaces the nodes of ops that have a `split`. */
tn_status onnx_split_ops(tn_onnx *model);
/* The model's opset, unless the node comes from a function that has another. Inlining gives such a
 * node this attribute. */
#define ONNX_OPSET_ATTRIBUTE "tenon.opset"
int64_t onnx_node_opset(const tn_onnx *model, const Onnx__NodeProto *node);

/* attributes.c */
bool onnx_knows_attribute(const char *op, const char *attribute);

/* support.c: the highest version of a domain among the imports, or 0. */
int64_t onnx_imported_version(Onnx__OperatorSetIdProto *const *imports, size_t count,
                              const char *domain);
/* Finds the opset of a model that has been parsed, and inlines its functions. */
tn_status onnx_resolve(tn_onnx *model);
/* Refuses a resolved model with a list of all that Tenon lacks for the part of it that is read. */
tn_status onnx_check_support(const tn_onnx *model, const onnx_usage *usage, json_t *missing);
bool onnx_supports_tensor(const Onnx__TensorProto *tensor);
bool onnx_supports_sparse(const Onnx__SparseTensorProto *tensor);
bool onnx_supports_port(const tn_onnx *model, const Onnx__ValueInfoProto *port);
/* Whether the application may be handed a tensor of that type. */
bool onnx_may_show(const tn_onnx *model, tn_type type);
/* False for an element type that Tenon lacks. A narrow one gives the type that holds it. */
bool onnx_element_type(int64_t code, tn_type *type);
/* Tenon's name for a type of its own, and otherwise ONNX's. */
const char *onnx_type_name(int64_t code);
/* NULL for an op that Tenon lacks, and for Constant, which loading resolves. The second looks among
 * the application's ops first. */
const onnx_op *onnx_find_op(const char *domain, const char *name);
const onnx_op *onnx_model_op(const tn_onnx *model, const Onnx__NodeProto *node);
bool onnx_is_constant(const Onnx__NodeProto *node);

/* external.c: finds and checks the data of a tensor that lies in a file beside the model, and opens
 * that file again. */
tn_status onnx_find_external(const Onnx__TensorProto *proto, const onnx_origin *from,
                             const onnx_tensor *tensor, onnx_place *place);
const char *onnx_external_location(const Onnx__TensorProto *proto); /* NULL if it names none */
tn_status onnx_open_external(const onnx_origin *from, const char *location, input_file *file);

/* place.c: checks a length against the tensor's type and shape. */
tn_status onnx_check_length(const onnx_tensor *tensor, uint64_t bytes);
/* Finds and checks a tensor's data, unless that is in the message itself. */
tn_status onnx_find_place(const Onnx__TensorProto *proto, const onnx_origin *from,
                          const onnx_tensor *tensor, onnx_place *place);
/* A tensor whose elements can be read, by several threads, wherever they are. */
typedef struct onnx_open_place {
    const onnx_place *place;
    const onnx_tensor *tensor;
    input_file file;
} onnx_open_place;

tn_status onnx_open(const onnx_origin *from, const onnx_place *place, const onnx_tensor *tensor,
                    onnx_open_place *opened);
tn_status onnx_read_elements(const onnx_open_place *from, int64_t first, int64_t count, void *data);
void onnx_close(const onnx_open_place *opened);
/* Reads the data, if it is still in its file. */
tn_status onnx_fetch(const onnx_origin *from, onnx_place *place, onnx_tensor *tensor);
/* Adds a weight to the set, straight from its file if it is still there. */
tn_status onnx_add_weight(tn_parameters *set, const onnx_origin *from, onnx_value *weight);

/* layout.c: fills in the weights' layouts, and builds a weight as the file has it. */
tn_status onnx_choose_layouts(tn_onnx *model, const onnx_origin *from);
tn_node onnx_weight_node(tn_graph *graph, const onnx_value *weight);
/* lines.c: onnx_add_weight for a layout that is changed. */
tn_status onnx_add_laid_out(tn_parameters *set, const onnx_origin *from, const onnx_value *weight);
/* Whether two tensors of one type have the same lines along these axes, which are of one size. */
tn_status onnx_compare_lines(const onnx_origin *from, const onnx_value *first, int first_axis,
                             const onnx_value *second, int second_axis, bool *are_equal);

/* tensor.c: gives a tensor memory for its data. */
tn_status onnx_allocate(onnx_tensor *tensor);
/* Moves the data out of the message. The caller frees tensor->data, also after a failure. */
tn_status onnx_take_tensor(Onnx__TensorProto *proto, const onnx_origin *from, onnx_tensor *tensor);
tn_status onnx_stored_shape(const int64_t *sizes, size_t rank, tn_shape *shape);
/* These leave what is large in its file, at the value's place. */
tn_status onnx_take_initializer(Onnx__TensorProto *proto, const onnx_origin *from,
                                onnx_value *value);
tn_status onnx_take_constant(Onnx__NodeProto *node, const onnx_origin *from, onnx_value *value);

/* sparse.c: like onnx_take_tensor. */
tn_status onnx_take_sparse(Onnx__SparseTensorProto *proto, const onnx_origin *from,
                           onnx_tensor *dense);

/* link.c: fills in the model's values and steps from its message. */
tn_status onnx_link(tn_onnx *model, const onnx_origin *from);
onnx_value *onnx_find_value(const tn_onnx *model, const char *name); /* outside all bodies */
/* roles.c: the end of linking. */
tn_status onnx_assign_roles(tn_onnx *model);
/* Fills in the `narrow` of steps and their results, from that of stored tensors and inputs. */
void onnx_follow_narrow_types(const tn_onnx *model);
/* Fills in `is_known` and `is_folded`. */
tn_status onnx_find_known(const tn_onnx *model, onnx_mark *marks);
/* loops.c: checks that a step and its bodies fit together, and fills in `loop`. */
tn_status onnx_lay_out_bodies(onnx_step *step);
/* Where an argument, or an output of a step with bodies, gets its value. Either may be NULL. */
void onnx_body_sources(const onnx_value *value, const onnx_value *sources[2]);
/* Puts the step's op and name before the reason of a failure. */
tn_status onnx_blame(const onnx_step *step, tn_status status);
tn_status onnx_blame_tensor(const onnx_value *value, tn_status status);
