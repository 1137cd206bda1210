/* The i32 state tensors of a set that decide its random numbers. */
#pragma once

#define SEED_NAME "random.seed"
/* The runs that have drawn numbers since the seed was set. */
#define COUNTER_NAME "random.counter"
