/* What the passes work on: steps that read and write storages, each storage in one memory space.
 *
 * Steps have no order of their own. A storage's readers follow its writers, except that a
 * parameter's writer follows its readers, who all see the value from before the run.
 */
#pragma once

#include "base/table.h"
#include "compile/formula.h"
#include "device/memory.h"
#include "device/parameters.h"
#include "graph/node.h"
#include "ops/record.h"

typedef struct step step;

/* The uses of a storage fall into two groups, and every EARLIER one runs before every LATER one.
 * Its writers are the earlier group, except for a parameter, whose readers are. */
typedef enum use_order { EARLIER, LATER } use_order;

typedef struct use {
    step *step;
    struct storage *storage;
    use_order order;
    struct use *next, **link; /* among the storage's uses of the same order */
} use;

typedef enum storage_kind {
    STORAGE_TEMPORARY,
    STORAGE_INPUT,
    STORAGE_PARAMETER,
    STORAGE_CONSTANT,
    STORAGE_SIGNAL, /* has no memory: its uses only put steps in order */
} storage_kind;

#define NO_SPACE SIZE_MAX
#define FOR_EVER SIZE_MAX /* as the last position at which a storage is needed */

/* For finding a fixed storage of one plan in another. */
typedef struct storage_hashes {
    uint64_t contents; /* of all that it is computed from, and how */
    uint64_t recipe;   /* of the parameters and the kinds of op, but no size or constant */
} storage_hashes;

typedef struct storage {
    storage_kind kind;
    uint64_t bytes;
    size_t space;        /* NO_SPACE until a step needs it somewhere */
    tn_device *device;   /* that computed it, or NULL */
    bool fixed;          /* no run changes it */
    bool is_output;      /* the application reads it after the run */
    bool is_packable;    /* a fixed parameter, which kernels may read in a layout of their own */
    bool is_overwritten; /* by a result that is computed in place */
    struct storage
        *next_replica;        /* the next in a ring that holds the same contents in other spaces */
    struct storage *alias_of; /* whose memory it takes over: what its op updates or overwrites */
    struct storage *written;  /* the signal that its writers give, once a step waits for them */
    parameter *parameter;
    const void *data; /* of a constant */
    use *uses[2];
    size_t use_counts[2];
    uint64_t marks[2]; /* for each order, the latest link_uses that added a use, so none is added
                          twice */

    /* Scheduling. */
    size_t pending, ready_level, last_level;
    /* Memory: the positions in the schedule between which it is needed, and its place. */
    bool is_placed, has_own_block;
    size_t first, last, block;
    uint64_t offset, padded; /* its bytes, up to the alignment of its space */
    tn_binding place;
    const uint64_t *version; /* of a fixed one: where the plan keeps it */
    storage_hashes hashes;
} storage;

/* A set of signals. It is never changed, so steps and values share it. */
typedef struct signal_set {
    storage *signal;
    const struct signal_set *rest;
} signal_set;

typedef enum step_kind { STEP_KERNEL, STEP_COPY, STEP_HOST } step_kind;

enum { MOST_ORIGINS = 12 };

struct step {
    step_kind kind;
    size_t id;
    bool setup; /* it depends only on fixed storages, and so do the others that write its results */
    bool fused, removed;
    tn_device *device;        /* NULL for a host step; for a copy, the side with its own memory */
    const node_op *primitive; /* NULL for a map, whose formula is outputs[0] */
    uint32_t input_count, output_count;
    formula **inputs, **outputs; /* NULL for an absent operand */
    storage *source, *target;    /* of a copy; also the temporary or parameter that an op updates */
    const signal_set *gives, *awaits; /* it is an EARLIER and a LATER use of these */
    use *uses;
    size_t use_count;
    tn_node origins[MOST_ORIGINS]; /* the first nodes that it computes */
    size_t origin_count;
    const char *refusals;

    size_t waiting, level;
    bool was_held_back; /* by rematerializing, to wait for a step of the next level */
    size_t rank;        /* rises along every dependency; after scheduling, its position */
    size_t listed_by;   /* 1 + the latest step whose description names it */
    storage *scratch;   /* what its prepared kernel asks for */
};

typedef struct program_port {
    const char *name;
    tn_node node;
    storage *storage; /* NULL if it is empty */
    uint64_t offset;  /* in bytes */
} program_port;

/* What is known about a node of the simplified graph. */
typedef struct node_state {
    /* For the whole compilation. */
    tn_node assigned;             /* the value that a parameter gets */
    size_t reader_count;          /* nodes, outputs and assignments */
    tn_node *parts;               /* a composite's results as simpler ops give them, once built */
    size_t first_part, end_part;  /* the nodes that were built for that */
    tn_device *stays_on;          /* tried before the others */
    bool has_recipe, has_weights; /* it depends on fixed values alone; on a parameter */
    bool is_worth_keeping;        /* as a derived weight, if it is computed and large */
    /* For one attempt. */
    struct node_value {
        view view;
        const tn_instruction *fill; /* the value everywhere, instead of a view */
        bool fixed;
        bool is_updated; /* of a parameter: an op writes its new value in place */
        tn_device *device;
        const signal_set *awaits; /* by every step that reads it */
        storage *packed; /* a row-major copy; its writer is added when it is first needed */
    } value;
} node_state;

/* One compilation. When a device refuses a step while preparing it, the compiler notes that and
 * makes another attempt, with a new program. */
typedef struct compiler {
    tn_context *context;
    uint32_t flags;
    tn_precision precision;
    bool has_autocast;
    tn_graph graph;          /* simplified; its arena lasts for the whole compilation */
    size_t simplified_count; /* nodes before any parts of composites */
    LIST(node_state *) states;
    table refused;  /* reasons, by the hash of device and op */
    table accepted; /* the hashes of ops that a device has said it runs */
    unsigned fusion_failures[MOST_DEVICES + 1];
    LIST(parameter *) held; /* derived weights */
    draft draft;
    arena kept; /* what the compiler's own calls of the host use; the plan takes it over */

    struct program {
        arena pool;
        LIST(step *) steps;
        LIST(storage *) storages;
        LIST(program_port) inputs, outputs;
        LIST(memory) blocks; /* as planned: device and bytes, but no buffer */
        /* The signal "every call to the application has succeeded". Those calls give it and the
         * writers of parameters await it, so a run that a call ends changes no parameter. NULL in a
         * program without such calls. */
        storage *calls_done;
        table derived_by_tensor; /* the storages of derived weights */
        uint64_t latest_mark;
        bool fusion_failed;
        const char *composite_refusals; /* while a composite's parts are lowered */
    } program;
} compiler;

static inline node_state *state_of(const compiler *self, tn_node node)
{
    return self->states.items[node->id];
}

static inline bool step_is_map(const step *which)
{
    return which->kind == STEP_KERNEL && !which->primitive;
}

static inline tn_op_kind step_op_kind(const step *which)
{
    return which->primitive ? which->primitive->attributes.kind : TN_OP_MAP;
}

static inline const op_record *step_record(const step *which)
{
    return op_record_of(step_op_kind(which));
}

/* In bytes. A kernel with more scratch memory runs so long that it gains nothing from company. */
enum { MOST_OVERLAPPED_SCRATCH = 80 << 20 };

/* Whether it may run at the same time as the others of its level. One that does not, as on a device
 * that runs one kernel at a time, needs less memory. */
static inline bool step_may_overlap(const step *which)
{
    return which->kind == STEP_KERNEL && !device_is_serial(which->device) &&
           (!which->scratch || which->scratch->bytes <= MOST_OVERLAPPED_SCRATCH);
}

/* The storage for which the memory that this one lies in is planned. */
static inline storage *storage_owner(storage *held)
{
    while (held->alias_of)
        held = held->alias_of;
    return held;
}

static inline use_order reading_order(const storage *read)
{
    return read->kind == STORAGE_PARAMETER ? EARLIER : LATER;
}

static inline bool use_writes(const use *which)
{
    return which->order != reading_order(which->storage);
}

/* Port `index` of a step, counting inputs first. */
static inline formula **step_port(const step *which, uint32_t index)
{
    return index < which->input_count ? &which->inputs[index]
                                      : &which->outputs[index - which->input_count];
}

/* Gives a state to each node that lacks one. */
tn_status add_node_states(compiler *self);

/* These give NULL when out of memory. A new step is no part of the program until it is added. */
storage *storage_new(compiler *self, storage_kind kind, uint64_t bytes, bool fixed);
step *step_new(compiler *self, step_kind kind, uint32_t input_count, uint32_t output_count);
/* A step to try changes on, with port arrays of its own. */
step *step_clone(compiler *self, const step *original);

tn_status step_add(compiler *self, step *added);
void step_remove(step *removed);
/* Gives a step of the program the ports and origins of its changed clone. */
tn_status step_replace(compiler *self, step *original, const step *changed);
/* Makes `to` hold the signals of `more` too. */
tn_status signals_add(compiler *self, const signal_set **to, const signal_set *more);
/* Adds the signal that the writers of a temporary give. They must all be in the program. */
tn_status signals_add_written(compiler *self, const signal_set **to, storage *temporary);
void step_add_origins(step *to, const tn_node *origins, size_t count);
bool step_writes_parameter(const step *which);
