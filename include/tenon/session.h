/* Running a graph on inputs whose shapes change from run to run.
 *
 * A session has a callback that builds the graph for the inputs as they are, and keeps the plans
 * that it used last. They share their memory, as only one runs at a time. A session serves one
 * thread at a time; threads share a parameter set by having a session each.
 *
 * A call that fails leaves the session usable.
 */
#ifndef TENON_SESSION_H
#define TENON_SESSION_H

#include <tenon/device.h>
#include <tenon/plan.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_session tn_session;

/* Fills an empty graph of the session's set. It is called whenever no kept plan fits the inputs, so
 * the graph must depend only on their names, types and shapes, and on what tn_session_input_value
 * gives.
 */
typedef tn_status tn_session_build_fn(void *user, tn_session *session, tn_graph *graph);

/* Makes one run out of several, where shapes or branches depend on computed data. It takes the
 * inputs of `session`, runs `stages` as often as it likes, and ends with tn_session_set_output for
 * each output. `stages` is an ordinary session with the same `build`, and belongs to `session`. */
typedef tn_status tn_session_run_fn(void *user, tn_session *session, tn_session *stages);

typedef struct tn_session_options {
    uint32_t size;
    uint32_t flags; /* TN_PLAN_ flags */
    tn_precision precision;
    uint32_t plan_limit; /* that are kept; 0 for TN_SESSION_PLAN_LIMIT */
    /* All three are optional, and receive `user`. */
    tn_session_run_fn *run;
    tn_status (*check_input)(void *user, const tn_port_info *input); /* may refuse one being set */
    void (*free_user)(void *user); /* when the session is freed, but not if it cannot be made */
} tn_session_options;

enum { TN_SESSION_PLAN_LIMIT = 128 };

/* The set must outlive the session. `options` may be NULL. */
TN_API tn_status tn_session_new(tn_parameters *set, tn_session_build_fn *build, void *user,
                                const tn_session_options *options, tn_session **session);
TN_API void tn_session_free(tn_session *session); /* waits for its work */

/* ---- Inputs --------------------------------------------------------------------------------- */

/* Give an input its row-major value for all later runs. Both take a copy, and the second keeps it
 * on the device. An input that is refused keeps its value; one that memory runs out for has none.
 */
TN_API tn_status tn_session_set(tn_session *session, const char *input, tn_type type,
                                tn_shape shape, const void *data);
TN_API tn_status tn_session_set_tensor(tn_session *session, const char *input, tn_tensor *tensor);
/* Takes an input's value away, if it has one. NULL stands for all inputs. */
TN_API void tn_session_unset(tn_session *session, const char *input);

/* An input as it was last set, or TN_NOT_FOUND. The caller sets `size`. */
TN_API tn_status tn_session_input(tn_session *session, const char *input, tn_port_info *info);

/* ---- Running and outputs -------------------------------------------------------------------- */

/* Enqueues one run, having made a plan if none fits. After a failure there are no outputs. */
TN_API tn_status tn_session_run(tn_session *session);
/* Like tn_session_run and tn_session_wait, timing each step as tn_plan_profile does. */
TN_API tn_status tn_session_profile(tn_session *session);

/* An output of the latest run, by name or in the graph's order (TN_NOT_FOUND past the last). They
 * do not wait. The caller sets `size`; the name is valid until the next run. */
TN_API tn_status tn_session_output(tn_session *session, const char *output, tn_port_info *info);
TN_API tn_status tn_session_output_at(tn_session *session, size_t index, tn_port_info *info);

/* These two wait for the runs enqueued so far, and report a deferred error, such as a bad index,
 * once. */
TN_API tn_status tn_session_get(tn_session *session, const char *output, void *data, size_t bytes);
TN_API tn_status tn_session_wait(tn_session *session);
/* Resizes `tensor` to the output's type and shape, and copies that into it. Within one device it
 * does not wait. */
TN_API tn_status tn_session_get_tensor(tn_session *session, const char *output, tn_tensor *tensor);

/* ---- For the callbacks ---------------------------------------------------------------------- */

/* In `build`: the graph's input of that name, with the type and shape that were set. */
TN_API tn_node tn_session_input_node(tn_session *session, const char *input);
/* An input's elements on the host, valid until it is set again. In `build`, the plan then serves
 * only runs in which the input has this value. */
TN_API tn_status tn_session_input_value(tn_session *session, const char *input, const void **data);

/* In `run`: an input on the first device. The tensor is the session's, and only to be read. */
TN_API tn_status tn_session_input_tensor(tn_session *session, const char *input,
                                         tn_tensor **tensor);
/* In `run`: makes a tensor of the callback's an output. It must stay as it is until the next run.
 */
TN_API tn_status tn_session_set_output(tn_session *session, const char *output, tn_tensor *tensor);

/* ---- What a session holds ------------------------------------------------------------------- */

/* The caller sets `size`. */
typedef struct tn_session_info {
    uint32_t size;
    uint32_t plans;      /* kept now */
    uint64_t plans_made; /* so far */
    uint64_t memory;     /* bytes on all devices, without the set and what `run` keeps */
} tn_session_info;

TN_API tn_status tn_session_get_info(const tn_session *session, tn_session_info *info);

/* The plan of the latest run; with stages, each plan that it used and that is still kept.
 * TN_NOT_FOUND past the last. A plan is valid until the next run, and only for asking about, as
 * tn_plan_get_info, tn_plan_step and tn_plan_explain do. */
TN_API tn_status tn_session_plan(tn_session *session, size_t index, tn_plan **plan);

/* The devices of the session's set. */
TN_API tn_context *tn_session_context(const tn_session *session);

#ifdef __cplusplus
}
#endif

#endif
