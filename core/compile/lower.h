/* What the two halves of lowering need of each other. */
#pragma once

#include "compile/place.h"

/* Lowers the nodes with ids from `first` up to `end`, whose inputs have been lowered. */
tn_status lower_nodes(compiler *self, size_t first, size_t end);

/* These give their values to the node's results. */
tn_status lower_op(compiler *self, tn_node node);
tn_status lower_host(compiler *self, tn_node node);
