/* What the two halves of lowering need of each other. */
#pragma once

#include "compile/place.h"

/* Lowers the nodes with ids from `first` up to `end`, whose inputs have been lowered. */
tn_status lower_nodes(compiler *self, size_t first, size_t end);

/* Asks about the plainest form of an elementwise node whose inputs have not been lowered. */
tn_status probe_elementwise(compiler *self, tn_node node, tn_device *device);

/* These give their values to the node's results. */
tn_status lower_op(compiler *self, tn_node node);
tn_status lower_host(compiler *self, tn_node node);

/* Adds a map that stores the node's value in `target`, in that view's type. */
tn_status copy_to(compiler *self, tn_node source, const view *target, tn_node origin);

/* Whether the set keeps the 16-bit copy that a node is, whose inputs have been lowered. */
bool is_autocast_weight(const compiler *self, tn_node node);
tn_status lower_autocast_weight(compiler *self, tn_node node);
/* Writes the set's 16-bit copies of the parameter in `target`, which is assigned `value`. */
tn_status assign_autocast_weights(compiler *self, tn_node value, const view *target);
/* Makes a derived weight of a lowered node's value, if it is worth keeping. */
tn_status keep_as_derived(compiler *self, tn_node node);
