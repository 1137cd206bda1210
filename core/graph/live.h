/* Which nodes a run computes. All lists are by id, and `spelled` marks the matches that stand for
 * what was spelled out, rather than for their primitive. */
#pragma once

#include "graph/node.h"

tn_node value_of_identity(tn_node node, const bool *spelled);

/* Adds the nodes that the graph's results need, and those needed by the ones already marked. */
void mark_live(const tn_graph *graph, const bool *spelled, bool *live);

/* Marks the matches whose primitive would only add work: the tensor that it saves is needed anyway,
 * or is cheap to keep for the gradient of the optional `loss`. `spelled` starts empty. */
tn_status find_idle_matches(const tn_graph *graph, tn_node loss, arena *pool, bool *spelled);
