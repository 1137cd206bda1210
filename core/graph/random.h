/* The i32 state tensors of a set that decide its random numbers. */
#pragma once

#define SEED_NAME "random.seed"
#define COUNTER_NAME                                                                               \
    "random.counter" /* the runs that have drawn numbers since the seed was set                    \
                      */
