/* What the tests of both GPU plugins share. */
#pragma once

#include "support/test.h"

/* Lists a test once for each plugin, whose name it finds in its state. */
#define ON_DRIVER(function, driver)                                                                \
    {                                                                                              \
        .name = #function " on " driver, .test_func = (function), .initial_state = (driver)        \
    }
#define ON_BOTH(function) ON_DRIVER(function, "vulkan"), ON_DRIVER(function, "opencl")

/* One graph and its plan on one list of devices. */
typedef struct rig {
    tn_context *context;
    tn_parameters *set;
    tn_graph *graph;
    tn_plan *plan;
    tn_precision precision; /* to compile with */
    uint32_t flags;
    void *inputs[32]; /* the value of each input that rig_tensor made, until compiling */
    size_t input_count;
} rig;

/* Opens `driver` followed by `options`, such as ":cache=off", with no fallback. */
rig rig_open(const char *driver, const char *options);
rig rig_on(tn_context *context); /* which it then owns */
void rig_close(rig *test);
/* Closes the rig and skips the test unless cooperative matrices give the device that precision. */
void rig_need_matrices(rig *test, uint64_t feature);

/* Compiles the graph, with `result` as its output "y". */
void rig_compile(rig *test, tn_node result);
/* Runs the plan and gives "y", for free(). */
void *rig_run(rig *test);

/* An input that will hold a copy of `data`. A graph takes all its inputs from here, or none. */
tn_node rig_tensor(rig *test, const char *name, tn_type type, tn_shape shape, const void *data);
/* An f32 one whose element i is pattern(i). */
tn_node rig_pattern(rig *test, const char *name, tn_shape shape);

/* Small whole numbers without a short period, so that sums of them are exact. */
static inline float pattern(int64_t i)
{
    return (float)((uint32_t)i * 2654435761u >> 29) - 3;
}

/* Values in [-1, 1) that need all the bits of a float, for free(). */
float *rough_values(size_t count, uint32_t seed);

/* The steps of a plan whose kernel has `part` in its name. */
size_t count_kernels(tn_plan *plan, const char *part);

/* Computes and checks a small graph of a few kernels. */
void assert_computes(rig *test);
/* The same on a new context, whose kernel cache is `folder` in the scratch folder. */
void assert_computes_with_cache(const char *driver, const char *folder);
/* Writes and reads an empty tensor, and runs a plan that has only such. */
void assert_computes_nothing(rig *test);
/* Writes that many small ones, then checks and frees them. */
void assert_holds_ten_thousand_tensors(tn_device *device);

/* Compiles a training step of a network that has every family of op, with its loss as "y". */
void rig_compile_training(rig *test);
