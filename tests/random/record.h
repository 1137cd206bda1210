/* What one build of a random graph gives over its runs. */
#pragma once

#include "maker.h"
#include "tally.h"

enum { MOST_READINGS = 4096 };

/* An output after some run, or a tensor of the set. */
typedef struct reading {
    char name[256];
    int64_t count;
    double *values;
} reading;

/* A record is empty when zeroed, and after clear_record(). */
typedef struct record {
    reading readings[MOST_READINGS];
    size_t count;
    double accuracy; /* of the narrowest type that was computed in */
} record;

typedef struct setting {
    tn_context *context;
    tn_plan_options options;
    tally *counts; /* or NULL */
    bool explains, has_gpu;
} setting;

void run_graph(const setting *where, recipe how, record *r);
void clear_record(record *r);
