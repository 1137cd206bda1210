/* Giving the tensors of a set their values. */
#pragma once

#include <tenon/layers.h>

/* tn_weight for a tensor of any role. */
tn_node drawn_tensor(tn_graph *graph, const char *name, tn_role role, tn_type type, tn_shape shape,
                     tn_distribution distribution, double center, double spread);

/* Writes a state tensor, and adds it first if the set lacks it. */
tn_status write_state(tn_parameters *set, const char *name, tn_type type, tn_shape shape,
                      const void *data);
