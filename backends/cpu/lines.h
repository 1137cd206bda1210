/* The operands [A,N,B] of a sort or a scan, as matrices with a row for each line along N. */
#pragma once

#include "stream.h"

#define WALK_OF_LINES ((cpu_walk){.rank = 3, .row_axes = 2, .axes = {0, 2, 1}})

enum { LINES_TILE = 4096 }; /* elements */

static inline int64_t line_count(const tn_operand *operand)
{
    return operand->shape[0] * operand->shape[2];
}
