/* The network that train.c trains and infer.c uses. It tells on which of three rings, of radius
 * 1, 2 and 3, a point lies.
 */
#pragma once

#include <tenon/layers.h>

enum { RINGS = 3 };

/* points [B, 2] -> logits [B, RINGS]. The dropout acts only in a graph that is set to training. */
static inline tn_node ring_logits(tn_node points)
{
    tn_node hidden = tn_dropout(tn_relu(tn_linear(points, "hidden", 64)), 0.05);
    return tn_linear(hidden, "output", RINGS);
}
