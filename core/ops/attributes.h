/* The attributes of an op: every field of tn_op from `window` on. These functions treat all of them
 * alike, whatever the op's kind, so none can be overlooked. */
#pragma once

#include "base/arena.h"

#include <tenon/base.h>

bool attributes_equal(const tn_op *a, const tn_op *b);
uint64_t attributes_hash(uint64_t hash, const tn_op *op);
/* Moves what they point to into `pool`. */
tn_status attributes_keep(arena *pool, tn_op *op);
