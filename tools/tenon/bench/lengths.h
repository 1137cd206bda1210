/* `tenon bench MODEL.onnx --lengths`: the open sizes that vary, and timing a session over them. */
#pragma once

#include "bench.h"

enum { MOST_RANGES = 8 };

/* [NAME=]FIRST:LAST[:STEP] */
typedef struct size_range {
    const char *text; /* as typed */
    int name_length;  /* 0 without a name */
    int64_t first, step, count;
} size_range;

typedef struct range_list {
    size_range items[MOST_RANGES];
    size_t count;
} range_list;

/* Runs the trial's model through a session on each shape twice, checks it, and fills in the entry's
 * figures. The caller frees the trial. */
tn_status time_lengths(trial *run, const range_list *ranges, result *entry);
