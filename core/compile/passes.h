/* The compiler's passes, in the order in which they run. */
#pragma once

#include "compile/compile.h"

/* The most steps that a pass looks at for one storage, which keeps it linear. */
enum { MOST_NEIGHBOURS = 64 };

/* Copies what the outputs and assignments need into self->graph, equal nodes once. */
tn_status simplify(compiler *self, const tn_graph *source, bool as_spelled);
/* Part of that under TN_PLAN_CHECK_FINITE. `copies` has each live node's, by its id in `source`. */
tn_status add_finite_checks(compiler *self, const tn_graph *source, const tn_node *copies);

/* Adds a copy of `model`, which keeps its inputs and gets an op of its own. */
tn_status append_node(tn_graph *graph, const struct tn_graph_node *model, tn_node *result);
uint64_t node_hash_without_inputs(const struct tn_graph_node *node);
/* Marks the nodes that the set should keep as derived weights. */
void find_recipes(compiler *self);

/* Turns nodes into steps, each on the first device that accepts it. */
tn_status lower(compiler *self);
/* Finds cheap nodes between fallen-back ones that should stay with them. Lower again if it did. */
tn_status keep_cheap_nodes(compiler *self, bool *changed);

/* Which maps are recomputed by their readers. */
typedef enum inlining {
    INLINE_INTO_MAPS, /* those that are cheap or read once, by maps */
    INLINE_KEPT,      /* those whose results an epilogue would have to store, at a higher cost */
    INLINE_JOINS,     /* those that as an epilogue would make one product wait for another */
    INLINE_REST,      /* those that are cheap or read once, by any op; and normalisations */
} inlining;

/* Fusion. Each needs the ranks that order_for_fusion gives. */
tn_status order_for_fusion(compiler *self, bool assignments_last);
tn_status inline_maps(compiler *self, inlining stage);
/* A step that normalises rows as the formula of a map, with TN_CODE_ROW_MEAN in it. TN_UNSUPPORTED
 * for any other. */
tn_status norm_as_formula(compiler *self, const step *norm, formula **result);
/* Whether each row of the port is one of the body's, whose result it loads through that view. */
bool rows_coincide(const formula *body, const formula *port, const view *through);
tn_status merge_into_producers(compiler *self);
/* Needs the levels of an order_for_fusion without assignments last, and spoils them. */
tn_status rematerialize(compiler *self);
/* Needs the levels of an order_for_fusion without assignments last, and spoils the ranks. */
tn_status merge_small_maps(compiler *self);

/* A clone of `base` whose formula for that output goes on with the map's. The two views say which
 * of their elements correspond. TN_UNSUPPORTED if no formula can say that. */
tn_status append_map(compiler *self, const step *base, uint32_t output, const step *map,
                     const view *map_side, const view *base_side, step **result);

/* Puts the steps in the order of execution: set-up first, then level by level. */
tn_status schedule(compiler *self);
/* Lets results overwrite tensors that are no longer needed. The schedule must then stay. */
tn_status compute_in_place(compiler *self);
void find_packable_weights(compiler *self);
/* The end of allocate: moves storages within their blocks where that makes those smaller. */
tn_status repack(compiler *self);
