/* Runs drafts whose operands are random stored tensors, for tests that work out the results
 * themselves. Outputs are declared with any shape. */
#pragma once

#include "draft.h"

typedef struct evaluation {
    tn_parameters *set;
    tn_onnx *model;
    tn_session *session;
    double *arrays[32];
    size_t array_count;
} evaluation;

/* The devices that evaluate() opens. */
extern const char *evaluated_on;

/* Runs a draft, which is formatted as by printf. Free the result with evaluation_free. */
evaluation evaluate(const char *format, ...) __attribute__((format(printf, 1, 2)));
void evaluation_free(evaluation *run);

/* Zeros, and the elements of an output or a stored tensor. They last as long as the evaluation. */
double *new_array(evaluation *run, int64_t count);
double *elements(evaluation *run, const char *name);
/* The output has that shape, and those values to the accuracy of f32. */
void assert_output(evaluation *run, const char *name, tn_shape shape, const double *expected);

/* Nodes, and the same spelled out in simpler ops. */
typedef struct spelling {
    const char *operands; /* random, such as "x[2,3] w[3]" */
    const char *nodes, *spelled;
    const char *outputs; /* one letter each */
} spelling;

/* Holds each one's nodes against its spelled form in f64, on the reference plugin. */
void assert_spellings(const spelling *list, size_t count);
