/* Attention made of products, maps and a softmax. */
#pragma once

#include "graph/node.h"
#include "ops/attention.h"

/* The simpler forms of the two primitives, as a node_op's `expand`. */
void expand_attention(tn_node node, tn_node *results);
void expand_attention_backprop(tn_node node, tn_node *results);

/* These take the inputs of the primitives, and store all the scores. */
tn_node attention_with_dropout(const tn_node *inputs, const tn_attention_settings *settings,
                               double probability);
/* The gradients by q, k, v and the scores, from nodes that have gradients themselves. */
void attention_gradients_by_parts(const tn_node *inputs, const tn_attention_settings *settings,
                                  tn_node gradients[ATTENTION_MASK + 1]);
