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

/* Whether the parameter set keeps the value of a node whose inputs have been lowered. */
bool is_derived_weight(const compiler *self, tn_node node);
tn_status lower_derived_weight(compiler *self, tn_node node);
/* Writes what the set derives from the parameter in `target`, which is assigned `value`. */
tn_status assign_derived_weights(compiler *self, tn_node value, const view *target);
