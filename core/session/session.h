/* What a session is made of. */
#pragma once

#include "device/tensor.h"
#include "run/plan.h"

#include <tenon/session.h>

typedef struct session_input {
    tn_port_info info;
    bool is_set;
    uint64_t value;                    /* the `contents` of the copies that are current */
    shared_block *copies[MOST_SPACES]; /* NULL until one is needed */
    shared_block *original;            /* the copy that it was set in */
    tn_tensor on_device;               /* what tn_session_input_tensor lends */
} session_input;

/* An input as it was when a plan was built. */
typedef struct input_state {
    session_input *input;
    tn_type type;
    tn_shape shape;
    const void *data; /* among the values that the graph depends on */
} input_state;

/* Has exactly one of `port`, `data` and `tensor`. */
typedef struct session_output {
    tn_port_info info;
    const plan_port *port;
    const void *data; /* on the host, where the graph had it as a constant */
    tn_tensor *tensor;
} session_output;

typedef struct output_list {
    LIST(session_output *) all;
    table by_name;
} output_list;

/* A plan, with the inputs that it is for. */
typedef struct kept_plan {
    arena pool;
    struct kept_plan *older;
    uint64_t shapes_hash;
    LIST(input_state) shapes; /* of every input that was set */
    LIST(input_state) values; /* in the order in which they were read */
    tn_plan *plan;
    session_input **inputs; /* one for each of the plan's */
    output_list outputs;
    uint64_t latest_run; /* that used it */
    size_t place_in_run;
} kept_plan;

struct tn_session {
    arena pool;
    tn_parameters *set;
    tn_session_build_fn *build;
    void *user;
    tn_session_options options;
    workspace memory;

    LIST(session_input *) inputs; /* all that have ever been set */
    table inputs_by_name;

    kept_plan *newest; /* the one used last, from which the others follow */
    uint32_t plan_count;
    uint64_t plans_made;
    kept_plan *building; /* with `graph`, during `build` */
    tn_graph *graph;

    const output_list *outputs; /* NULL unless the latest run succeeded */
    kept_error deferred;        /* taken over from the plans */
    uint64_t runs;              /* of `stages`, those of its owner */
    size_t plans_in_run;
    bool is_running, is_profiling;

    tn_session *stages; /* with a `run` callback, which has no plans but these */
    bool is_stages;
    arena given_pool;
    output_list given;
};

/* inputs.c: TN_NOT_FOUND unless the input has a value. */
tn_status session_find_input(tn_session *session, const char *name, session_input **input);
/* Gives the input a current copy in a memory space. */
tn_status session_place_input(tn_session *session, session_input *input, size_t space);

/* plans.c: makes session->newest a plan for the inputs as they are. */
tn_status session_choose_plan(tn_session *session);
void session_drop_plan(tn_session *session, kept_plan **link);

/* outputs.c: adds a copy of `output`, and of its name. */
tn_status outputs_add(arena *pool, output_list *to, session_output output);
