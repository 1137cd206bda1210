/* The methods of `scatter`, on rows of values. */
#pragma once

#include "matrix.h"

/* Has each list's row of `own` replace the listed rows, or be combined with them, in order. */
void combine_rows(tn_method method, tn_type type, const row_lists *lists, tile own);
