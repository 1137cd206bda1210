/* What the checks share. Each compares the first step of the plan that is then timed with an
 * independent computation. */
#pragma once

#include "bench.h"

/* The sums behind norm(actual - expected) / norm(expected). */
typedef struct distance {
    double difference, expected;
} distance;

void add_difference(distance *sums, double actual, double expected);
/* Keeps the larger error. NaN counts as the largest. */
void keep_worst(double *error, distance sums);

/* A tensor on the host. */
typedef struct array {
    tn_type type;
    size_t count;
    void *data;
} array;

/* The caller frees the data that these two read, also after a failure. */
tn_status read_output(const trial *run, size_t index, array *values);
tn_status read_parameter(const trial *run, const char *name, array *values);
void widen(double *target, array source, size_t first, size_t count);
array input_array(const trial *run, size_t index); /* the trial keeps its data */
double *new_vector(size_t count);                  /* of zeros */

/* Compares how far each element has moved from `before`, weighted by `importance`. An array
 * without data stands for zeros in `before`, and for ones in `importance`. */
distance compare_arrays(array actual, array expected, array before, array importance);

/* Opens the device that the trial's is held against, and sets `checked_against`. */
tn_status open_baseline(trial *run, tn_context **context);
/* Frees a trial on that device and closes it. Passes `status` on, with its message. */
tn_status close_baseline(trial *baseline, tn_status status);
