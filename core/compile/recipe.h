/* A recipe: a node that depends only on parameters and constants, with all that it is made from. */
#pragma once

#include "graph/node.h"

typedef struct recipe_nodes {
    LIST(tn_node) nodes; /* each after its inputs, in an order that their structure alone decides */
    table positions;     /* of each node in that list */
} recipe_nodes;

tn_status recipe_list(arena *pool, tn_node result, recipe_nodes *listed);
/* Equal for recipes that compute the same, in any graph of the set. */
uint64_t recipe_hash(const recipe_nodes *listed);
/* The copies point to nothing outside the graph's pool but parameters. */
tn_status recipe_copy(tn_graph *graph, const recipe_nodes *listed, tn_node *result);
