/* Keeps a random graph off the places where an op's value or slope jumps, since there the last bit
 * of an operand decides a whole result.
 *
 * The guide, which is the reference's build, probes each such op on both sides of its operands. If
 * it finds a jump, every later build avoids it: the op is given a constant that lies far from any
 * jump, plus the amount by which its operand differs from the guide's. So errors still pass
 * forwards and gradients backwards. With 16-bit floats every jump is near, and all are avoided.
 */
#pragma once

#include "maker.h"

enum { MOST_KINKS = 512, MOST_SIGHTINGS = 8192 };

/* An operand as the guide had it in one run. */
typedef struct sighting {
    char name[40];
    int turn;
    void *data;
    size_t bytes;
} sighting;

/* Zeroed for a new seed. */
typedef struct kinks {
    bool is_avoided[MOST_KINKS];
    bool has_found_more; /* so the guide must be built again */
    sighting sightings[MOST_SIGHTINGS];
    size_t sighting_count;
} kinks;

/* Where an op only bends, a graph without gradients need not avoid it. */
typedef enum kink_kind { BENDS, JUMPS } kink_kind;

/* Its kinks must lie at multiples of a half. */
tn_node kinked_function(maker *m, kink_kind kind, unary_fn *function, tn_node x);
/* Its kinks must lie where a is a whole multiple of b. */
tn_node kinked_pair(maker *m, kink_kind kind, binary_fn *function, tn_node a, tn_node b);
/* To an extreme or its position. */
tn_node kinked_reduction(maker *m, tn_node x, tn_method method, tn_shape axes, bool keeps);
/* With extents of up to 3, and dilations of up to 2. */
tn_node kinked_max_pool(maker *m, tn_node x, const tn_window_options *window);

/* `turn` counts the runs of all of a graph's plans. The first follows each of the guide's, and the
 * second comes before each of the others'. */
void watch_kinks(kinks *seen, tn_plan *plan, int turn);
void feed_kinks(const kinks *seen, tn_plan *plan, int turn);
bool is_kink_output(const char *name);
void forget_sightings(kinks *seen);
