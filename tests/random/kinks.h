/* Keeps a random graph away from kinks: the points where an op's value or slope jumps, as ReLU's
 * slope does at 0. There the last bit of an operand decides a whole result.
 *
 * The graph is first built for the reference plugin. That build, the guide, evaluates each such op
 * on both sides of its operands. If it finds a jump, every later build avoids it: the op is given a
 * constant that lies far from any jump, plus the amount by which its operand differs from the
 * guide's. So errors still pass forwards and gradients backwards. With 16-bit floats every jump is
 * near, and all are avoided. */
#pragma once

#include "maker.h"

enum { MOST_KINKS = 512, MOST_SAVED_OPERANDS = 8192 };

/* An operand as the guide had it in one run. */
typedef struct saved_operand {
    char name[40];
    int turn;
    void *data;
    size_t bytes;
} saved_operand;

/* Zeroed for a new seed. */
typedef struct kinks {
    bool is_avoided[MOST_KINKS];
    bool has_found_more; /* so the guide must be built again */
    saved_operand operands[MOST_SAVED_OPERANDS];
    size_t operand_count;
} kinks;

/* An op BENDS if only its slope is discontinuous, and JUMPS if its value is. A graph without
 * gradients need not avoid a bend. */
typedef enum kink_kind { BENDS, JUMPS } kink_kind;

/* Applies a function whose kinks all lie at multiples of a half. */
tn_node kinked_function(maker *m, kink_kind kind, unary_fn *function, tn_node x);
/* Applies a function whose kinks all lie where a is a whole multiple of b. */
tn_node kinked_pair(maker *m, kink_kind kind, binary_fn *function, tn_node a, tn_node b);
/* The method must be a minimum, a maximum, or the position of one. */
tn_node kinked_reduction(maker *m, tn_node x, tn_method method, tn_shape axes, bool keeps);
/* The window may have extents of up to 3, and dilations of up to 2. */
tn_node kinked_max_pool(maker *m, tn_node x, const tn_window_options *window);

/* Call watch_kinks after each run of the guide, and feed_kinks before each run of any other build.
 * `turn` numbers the runs, across all of a graph's plans. */
void watch_kinks(kinks *seen, tn_plan *plan, int turn);
void feed_kinks(const kinks *seen, tn_plan *plan, int turn);
bool is_kink_output(const char *name);
void free_saved_operands(kinks *seen);
