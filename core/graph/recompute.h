/* What the gradient pass needs to compute a stretch of nodes again. */
#pragma once

#include "graph/node.h"

/* Sets from_weights[id], for the first `count` nodes, if the node is a parameter or a constant, or
 * is made from those by views and elementwise nodes. */
void mark_weights(const tn_graph *graph, uint32_t count, bool *from_weights);

/* `latest` holds, by id, the node that stands for each so far. This replaces those of the stretch
 * with copies that run after `earlier`. What comes from weights alone, and what the application
 * computes, is not copied. */
tn_status recompute(node_stretch stretch, tn_node earlier, const bool *from_weights,
                    tn_node *latest);
