/* The order of an epoch's samples. */
#pragma once

#include <tenon/io.h>

/* Writes which samples stand at the `count` places from `at` on, in an epoch of `total`. A
 * `window` of 0 shuffles them all together. */
void shuffle_samples(tn_cursor at, uint64_t total, uint64_t window, uint64_t *samples,
                     size_t count);
