/* Optimisers and rate schedules.
 *
 * An optimiser keeps what it needs as TN_ROLE_STATE tensors of the set, so the plans of one set
 * share it and checkpoints hold it: NAME.rate (f32), NAME.step (i32, if the method or a schedule
 * counts steps), moments such as NAME.l1.weight.exp_avg, and each weight's settings. A tensor that
 * the set already has keeps its value, whatever a later tn_optimizer says.
 *
 * Calls that take nodes build a graph, under the rules of graph.h, and copy what they are given.
 * Any thread may make those that take a set.
 */
#ifndef TENON_TRAIN_H
#define TENON_TRAIN_H

#include <string.h>
#include <tenon/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The factor on the rate, t steps after the warm-up. */
typedef enum tn_decay {
    TN_DECAY_NONE = 0,        /* 1 */
    TN_DECAY_STEP = 1,        /* factor^floor(t / steps) */
    TN_DECAY_EXPONENTIAL = 2, /* factor^(t / steps) */
    TN_DECAY_LINEAR = 3,      /* from 1 to `factor` at t = steps, where it stays */
    TN_DECAY_COSINE = 4,      /* the same along half a cosine */
} tn_decay;

typedef struct tn_schedule {
    uint32_t size;
    tn_decay decay;
    int64_t warm_up; /* step i of these, from 0, has the factor (i + 1) / warm_up */
    int64_t steps;
    double factor;
} tn_schedule;

/* The f32 factor for each i32 count of steps already made. */
TN_API tn_node tn_schedule_factor(const tn_schedule *schedule, tn_node step);

/* Each follows PyTorch's formula. */
typedef enum tn_algorithm {
    TN_SGD = 0, /* with momentum if that is not 0 */
    /* SGD without momentum. A weight read only by tn_gather changes only where it was read, and
     * without L2, decay or clamp. */
    TN_SPARSE_SGD = 1,
    TN_ADAGRAD = 2,
    TN_ADADELTA = 3,
    TN_RMSPROP = 4,
    TN_ADAM = 5, /* AdamW with a weight decay */
    TN_RADAM = 6,
    TN_RANGER = 7, /* RAdam with lookahead */
} tn_algorithm;

enum {
    TN_OPTIMIZER_NESTEROV = 1 << 0,           /* for SGD with momentum */
    TN_OPTIMIZER_NO_BIAS_CORRECTION = 1 << 1, /* for Adam */
    /* Builds in each weight's settings as they are now, so that unused ones cost nothing. The plan
     * then ignores tn_parameters_set_weight_settings, but still follows tn_parameters_set_rate. */
    TN_OPTIMIZER_FIXED_SETTINGS = 1 << 2,
    /* A step whose gradient holds a NaN or an infinity changes no weight, moment or count of steps.
     * Loss scaling implies it. */
    TN_OPTIMIZER_SKIP_NON_FINITE = 1 << 3,
    /* Keeps the gradients' norm for tn_optimizer_state, as clipping and skipping do anyway. */
    TN_OPTIMIZER_MEASURE_NORM = 1 << 4,
    TN_OPTIMIZER_NO_LOSS_SCALING = 1 << 5, /* not even under f16 autocast */
    TN_OPTIMIZER_MAXIMIZE = 1 << 6,        /* goes up the gradient */
    TN_OPTIMIZER_AMSGRAD = 1 << 7,         /* Adam divides by the largest mean square so far */
    /* The momentum is the f32 state tensor NAME.momentum, which may be written between runs. */
    TN_OPTIMIZER_VARYING_MOMENTUM = 1 << 8,
    /* Each weight counts its own steps, in NAME.WEIGHT.step, for graphs that train different ones.
     */
    TN_OPTIMIZER_STEPS_PER_WEIGHT = 1 << 9,
};

/* Start from one of the functions below and change any field. */
typedef struct tn_optimizer {
    uint32_t size;
    tn_algorithm algorithm;
    uint64_t flags;
    const char *name;            /* NULL for "optimizer"; two on one set need two names */
    const tn_schedule *schedule; /* NULL for a constant rate */
    double rate;
    double momentum;  /* of SGD and RMSProp; Adam's beta1 */
    double smoothing; /* of the squares: Adam's beta2, RMSProp's alpha, AdaDelta's rho */
    double epsilon;
    double max_gradient_norm; /* scales all gradients so their joint norm is at most this; or 0 */
    /* The settings of weights that have none of their own; see tn_weight_settings. */
    double l2, weight_decay, clamp_low, clamp_high;
    int64_t lookahead_steps;
    double lookahead_share; /* of the way that the slow weights move */
    /* Above 1, every so many runs make one step, on the mean of their gradients. */
    int64_t accumulate;
    /* Dynamic loss scaling, as PyTorch's GradScaler: the first scale. With 0 that is 65536 in a
     * graph with f16 autocast, and any other is not scaled. */
    double loss_scale;
    /* A skipped step multiplies the scale by the backoff, and `interval` steps in a row that are
     * not skipped by the growth. Zeros stand for 0.5, 2 and 2000. */
    double loss_scale_backoff, loss_scale_growth;
    int64_t loss_scale_interval;
    /* Optional. Called once, while the step is built, to replace its gradients: after accumulation,
     * before the norm. They may be of another graph than the loss, and still hold the loss scale.
     * libtenon-mpi sums them here. */
    tn_status (*combine)(void *user, tn_node *gradients, size_t count);
    void *user;
    /* From the second step on, SGD's momentum takes in (1 - dampening) times the gradient. */
    double dampening;
} tn_optimizer;

static inline tn_optimizer tn_optimizer_defaults(tn_algorithm algorithm, double rate)
{
    tn_optimizer o;
    memset(&o, 0, sizeof o);
    o.size = sizeof o;
    o.algorithm = algorithm;
    o.rate = rate;
    o.lookahead_steps = 6;
    o.lookahead_share = 0.5;
    o.momentum = algorithm >= TN_ADAM ? 0.9 : 0;
    o.smoothing = algorithm == TN_ADADELTA ? 0.9 : algorithm == TN_RMSPROP ? 0.99 : 0.999;
    o.epsilon = algorithm == TN_ADAGRAD ? 1e-10 : algorithm == TN_ADADELTA ? 1e-6 : 1e-8;
    return o;
}

static inline tn_optimizer tn_sgd(double rate)
{
    return tn_optimizer_defaults(TN_SGD, rate);
}

static inline tn_optimizer tn_momentum(double rate)
{
    tn_optimizer optimizer = tn_sgd(rate);
    optimizer.momentum = 0.9;
    return optimizer;
}

static inline tn_optimizer tn_adam(double rate)
{
    return tn_optimizer_defaults(TN_ADAM, rate);
}

static inline tn_optimizer tn_adamw(double rate)
{
    tn_optimizer optimizer = tn_adam(rate);
    optimizer.weight_decay = 0.01;
    return optimizer;
}

/* Makes each run one step of training: tn_trainable, tn_scale_loss, tn_gradients, then
 * tn_apply_gradients. */
TN_API void tn_minimize(tn_node loss, const tn_optimizer *optimizer);
/* Counts the weights that `loss` is computed from and that are not frozen, and stores the first
 * `capacity` of them, in the order that the graph met them. */
TN_API size_t tn_trainable(tn_node loss, tn_node *weights, size_t capacity);
/* The loss times the optimiser's loss scale, if it has one. tn_apply_gradients then divides the
 * gradients in this graph by that scale. */
TN_API tn_node tn_scale_loss(tn_node loss, const tn_optimizer *optimizer);
/* Assigns each weight that is not frozen its value after one step. 16-bit weights are updated, and
 * have their moments, in f32, but rounding loses their small steps, so they get a warning. */
TN_API void tn_apply_gradients(const tn_node *weights, const tn_node *gradients, size_t count,
                               const tn_optimizer *optimizer);

/* The rate of later runs, before the schedule's factor. `optimizer` is its name, or NULL. */
TN_API tn_status tn_parameters_set_rate(tn_parameters *set, const char *optimizer, double rate);

/* The caller sets `size`. */
typedef struct tn_optimizer_state {
    uint32_t size;
    int32_t accumulated_runs; /* since the latest step */
    int64_t skipped_steps;
    double loss_scale; /* 1 without loss scaling */
    /* Of the latest step, skipped or not: unscaled, and before clipping. NaN if it is not measured.
     */
    double gradient_norm;
} tn_optimizer_state;

/* Waits for the runs enqueued so far. `optimizer` is its name, or NULL. */
TN_API tn_status tn_parameters_get_optimizer_state(tn_parameters *set, const char *optimizer,
                                                   tn_optimizer_state *state);

/* Kept as the f32 state tensor WEIGHT.settings, in this order. They replace all of the optimiser's.
 * Start from tn_weight_settings_defaults: a `rate_scale` of 0 stops the weight, with a warning. */
typedef struct tn_weight_settings {
    uint32_t size;
    float rate_scale;   /* multiplies the rate: 1 for the usual step */
    float l2;           /* l2 * weight is added to the gradient */
    float weight_decay; /* each step takes rate * weight_decay * weight away, as in AdamW */
    float clamp_low, clamp_high; /* the weight's bounds after each step; both 0 for none */
} tn_weight_settings;

/* The usual step, with no L2, decay or bounds. */
static inline tn_weight_settings tn_weight_settings_defaults(void)
{
    tn_weight_settings settings = {sizeof settings, 1, 0, 0, 0, 0};
    return settings;
}

/* Gives a weight settings of its own, before its optimiser is built or between runs. */
TN_API tn_status tn_parameters_set_weight_settings(tn_parameters *set, const char *weight,
                                                   const tn_weight_settings *settings);

#ifdef __cplusplus
}
#endif

#endif
