/* Checks many results of one graph in one plan, as some drivers take long over each.
 *
 * A probe function builds nodes and says what they should hold. It is run on several devices and
 * types. In f64 its gradients are held against finite differences, and in other types against
 * those of the reference plugin in f64.
 */
#pragma once

#include "graph/session.h"

typedef struct probe {
    tn_graph *graph;
    tn_type type; /* of the floats */
    struct probe_state *state;
} probe;

typedef void probe_fn(probe *p);

void probe_run(probe_fn *build, tn_context *context, tn_context *reference, tn_type type);

/* Builds a probe for a test that does something else with its graph. */
void probe_use(probe_fn *build, tn_context *context, tn_type type, probe_fn *use);
tn_node input_at(const probe *p, size_t index); /* NULL past the last */
double accuracy_of(tn_type type);

/* Inputs of the plan, so that nothing is folded. */
tn_node drawn(probe *p, tn_shape shape, double low, double high);
tn_node given_values(probe *p, tn_type type, tn_shape shape, const double *values, size_t count);
#define given(p, type, shape, ...) given_values(p, type, shape, LIST_OF(double, __VA_ARGS__))
#define vector(p, type, ...)                                                                       \
    given(p, type, TN_SHAPE(COUNT_OF(((const double[]){__VA_ARGS__}))), __VA_ARGS__)

/* An input's values as the device gets them; and zeros that last as long as the probe. */
const double *values_of(const probe *p, tn_node input);
double *zeros(probe *p, tn_shape shape);

typedef struct place {
    const char *file;
    int line;
    const char *what;
} place;

#define HERE(what) ((place){__FILE__, __LINE__, what})

/* Floats must be within their type's accuracy unless `exact`; then even a zero's sign counts. */
void expect_at(place where, probe *p, tn_node node, tn_shape shape, bool exact,
               const double *values, size_t count);
#define expect(p, node, shape, ...)                                                                \
    expect_at(HERE(#node), p, node, shape, false, LIST_OF(double, __VA_ARGS__))
#define expect_vector(p, node, ...)                                                                \
    expect(p, node, TN_SHAPE(COUNT_OF(((const double[]){__VA_ARGS__}))), __VA_ARGS__)
#define expect_exactly(p, node, ...)                                                               \
    expect_at(HERE(#node), p, node, TN_SHAPE(COUNT_OF(((const double[]){__VA_ARGS__}))), true,     \
              LIST_OF(double, __VA_ARGS__))
#define expect_array(p, node, shape, values)                                                       \
    expect_at(HERE(#node), p, node, shape, false, values, (size_t)tn_shape_elements(shape))

/* Checks the gradient of a randomly weighted sum of y by each of the listed inputs. */
void check_gradient_at(place where, probe *p, tn_node y, const tn_node *inputs, size_t count);
#define check_gradient(p, y, ...) check_gradient_at(HERE(#y), p, y, LIST_OF(tn_node, __VA_ARGS__))

/* The gradient of the sum of y by x. */
static inline tn_node slope(tn_node y, tn_node x)
{
    tn_node gradient;
    tn_gradients(y, &x, 1, &gradient);
    return gradient;
}

/* Between a row-major position and its coordinates. */
tn_shape coordinates_of(tn_shape shape, int64_t position);
int64_t position_of(tn_shape shape, tn_shape coordinates);
