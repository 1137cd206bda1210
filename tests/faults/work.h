/* What an application does with a context, from making a parameter set to freeing it. */
#pragma once

#include <tenon/tenon.h>

/* Gives one number that depends on all of the work. */
typedef tn_status work_fn(tn_context *context, float *result);

/* Each compiles, trains, saves, loads and evaluates: a network with many kinds of op, or one that
 * a software driver compiles quickly. */
work_fn train_convolution, train_linear;
/* The second, under f16 autocast and with accumulation. */
work_fn train_in_mixed_precision;
