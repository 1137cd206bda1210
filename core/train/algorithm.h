/* What tells the optimisers apart: how each turns a gradient into a direction. */
#pragma once

#include "device/parameters.h"
#include "graph/build.h"

#include <tenon/train.h>

/* One optimiser in one graph. */
typedef struct update {
    tn_graph *graph;
    const tn_optimizer *optimizer;
    const char *name;
    tn_node rate;        /* an f32 scalar, with the schedule's factor */
    tn_node step;        /* the i32 count of steps before this one; NULL until something needs it */
    const char *counter; /* the part of its name after the optimiser's */
    bool is_scaled, skips; /* the loss is scaled; steps that are not finite are skipped */
    tn_node is_finite;     /* whether this step is made; NULL if every step is */
    /* Scalars that Adam and its kin share between weights: one pair for f32, one for f64. */
    struct denominator {
        tn_node factor, offset;
    } denominators[2];
} update;

/* Checks the application's struct, and copies it with zeros in the fields that it lacks. */
tn_status read_optimizer(const tn_optimizer *given, tn_optimizer *optimizer);

static inline bool is_frozen(tn_node weight)
{
    return parameter_describe(weight->as.parameter).frozen;
}

update update_start(tn_graph *graph, const tn_optimizer *optimizer);

/* The state tensor NAME.part, of rank 0. It starts as `first`, or as zero for NULL. */
tn_node update_scalar(const update *self, const char *part, tn_type type, const void *first);

/* Assigns the value, except in a step that is skipped. */
void update_assign(const update *self, tn_node target, tn_node value);

/* The count of steps, which each run raises from the first call on. */
tn_node update_step(update *self);

/* The same optimiser, with the weight's own count of steps. */
update update_of_weight(const update *self, tn_node weight);

/* What the weight moves against, before the rate. Assigns the weight's moments. The gradient and
 * the result have the weight's widened type. */
tn_node update_direction(update *self, tn_node weight, tn_node gradient);

/* A state tensor that starts at zero, with the weight's shape and widened type. */
tn_node update_moment(const update *self, tn_node weight, const char *part);
