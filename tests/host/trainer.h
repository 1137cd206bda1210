/* A small network that is trained through a loader, for tests of Tenon inside a host program. */
#pragma once

#include "support/test.h"

#include <sys/wait.h>
#include <tenon/io.h>
#include <unistd.h>

/* Large enough for the CPU's workers to take part. */
enum { ROWS = 128, WIDTH = 256 };

typedef struct trainer {
    tn_context *context;
    tn_parameters *set;
    tn_loader *loader;
    tn_type type;
} trainer;

static inline tn_status compile_step(void *user, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    (void)batch_rows;
    const trainer *self = user;
    tn_graph *graph = tn_graph_new(self->set);
    tn_node x = tn_cast(tn_input(graph, "x", TN_I32, TN_SHAPE(rows, WIDTH)), self->type);
    tn_node loss = tn_mean(tn_square(tn_linear(tn_sin(x), "layer", WIDTH)));
    tn_optimizer adam = tn_adam(1e-3);
    tn_minimize(loss, &adam);
    tn_output(tn_cast(loss, TN_F32), "loss");
    tn_status status = tn_compile(graph, NULL, plan);
    tn_graph_free(graph);
    return status;
}

static inline tn_status fill_step(void *user, const tn_batch *batch)
{
    (void)user;
    for (int32_t i = 0; i < ROWS * WIDTH; i++)
        ((int32_t *)batch->inputs[0])[i] = (int32_t)(batch->samples[i / WIDTH] * (i % WIDTH) % 61);
    return TN_OK;
}

static inline tn_status trainer_open(trainer *self, const char *devices, tn_type type)
{
    *self = (trainer){.type = type};
    TN_TRY(tn_open(devices, &self->context));
    self->set = tn_parameters_new(self->context);
    tn_loader_options options = {.size = sizeof options,
                                 .samples = 100 * ROWS,
                                 .batch_rows = ROWS,
                                 .compile = compile_step,
                                 .fill = fill_step,
                                 .user = self};
    return tn_loader_new(&options, &self->loader);
}

/* Takes three steps, and gives the last one's loss. */
static inline tn_status trainer_run(trainer *self, float *loss)
{
    tn_plan *plan = NULL;
    for (int step = 0; step < 3; step++) {
        TN_TRY(tn_loader_next(self->loader, &plan));
        TN_TRY(tn_plan_run(plan));
    }
    return tn_plan_get(plan, "loss", loss, sizeof *loss);
}

static inline void trainer_close(trainer *self)
{
    tn_loader_free(self->loader);
    tn_parameters_free(self->set);
    tn_close(self->context);
}

/* Has the child of a fork call `body`, which must return true. A hang ends in an alarm. */
static inline void assert_in_child(bool (*body)(void *argument), void *argument)
{
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        bool holds = body(argument);
        if (!holds)
            print_error("the child's latest failure: %s\n", tn_last_error());
        _exit(!holds);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}
