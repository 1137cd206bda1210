/* The ops on u16, u32 and u64 that differ from those on the same bits with a sign. */
#pragma once

#include "graph/build.h"

/* From or to one of these types. */
tn_node unsigned_cast(tn_node x, tn_type type);
/* NULL for an instruction to which the sign makes no difference. */
tn_node unsigned_binary_op(tn_code code, tn_node a, tn_node b);

/* Whether a primitive looks for extremes among unsigned values, and node_add_op for one that does.
 */
bool orders_unsigned(const op_draft *draft, const tn_node *inputs, size_t count);
void add_unsigned_order(tn_graph *graph, const op_draft *draft, const tn_node *inputs, size_t count,
                        tn_node *results);
