/* Small networks that are compiled, trained, saved, loaded and evaluated. */
#include "work.h"

#include "support/command.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <tenon/io.h>

enum { BATCH = 4, SIDE = 6, CLASSES = 3, STEPS = 3 };

typedef struct session {
    bool convolves, mixes;
    tn_parameters *set;
    tn_graph *graph;
    tn_plan *training, *evaluation;
    tn_slot *slot;
} session;

static tn_node convolve(tn_node x)
{
    tn_window_options window = tn_square_window(3, 1, 1), pooling = tn_square_window(2, 2, 0);
    x = tn_batch_norm(tn_convolution(x, "c", 2, &window, TN_LAYER_NO_BIAS), "n", 1e-5, 0.1);
    return tn_dropout(tn_pool(tn_relu(x), TN_METHOD_MAX, &pooling), 0.25);
}

static tn_status compile(session *s, bool trains, tn_plan **plan)
{
    tn_graph_free(s->graph);
    s->graph = tn_graph_new(s->set);
    tn_graph_set_training(s->graph, trains);
    tn_graph_set_autocast(s->graph, s->mixes ? TN_F16 : TN_F32);
    tn_node x = tn_input(s->graph, "x", TN_F32, TN_SHAPE(BATCH, 1, SIDE, SIDE));
    tn_node labels = tn_constant(s->graph, TN_I32, TN_SHAPE(BATCH), (int32_t[]){0, 1, 2, 0});
    tn_graph_push_scope(s->graph, "net");
    x = tn_linear(tn_reshape(s->convolves ? convolve(x) : x, TN_SHAPE(BATCH, -1)), "l", CLASSES);
    tn_graph_pop_scope(s->graph);
    if (s->mixes)
        x = tn_add_n((tn_node[]){x, tn_softmax(x, 1)}, 2);
    tn_node loss = tn_mean(tn_softmax_crossentropy(x, labels));
    tn_output(loss, "loss");
    tn_optimizer optimizer = s->convolves ? tn_adam(0.05) : tn_sgd(0.05);
    optimizer.accumulate = s->mixes ? 2 : 0;
    if (trains)
        tn_minimize(loss, &optimizer);
    tn_plan_options options = {.size = sizeof options,
                               .flags = s->mixes && !trains ? TN_PLAN_CHECK_FINITE : 0};
    return tn_compile(s->graph, &options, plan);
}

static void draw_pixels(float *pixels, int step)
{
    for (int i = 0; i < BATCH * SIDE * SIDE; i++)
        pixels[i] = sinf((float)(i * i + step));
}

static tn_status train(session *s)
{
    TN_TRY(tn_slot_new(s->training, "x", &s->slot));
    for (int step = 0; step < STEPS; step++) {
        void *pixels;
        TN_TRY(tn_slot_acquire(s->slot, &pixels));
        draw_pixels(pixels, step);
        TN_TRY(tn_slot_submit(s->slot));
        TN_TRY(tn_plan_run(s->training));
    }
    return tn_plan_wait(s->training);
}

static tn_status go_through(session *s, float *loss)
{
    float pixels[BATCH * SIDE * SIDE];
    char checkpoint[PATH_MAX];
    snprintf(checkpoint, sizeof checkpoint, "%s/checkpoint", scratch_folder());
    draw_pixels(pixels, STEPS);
    TN_TRY(compile(s, true, &s->training));
    TN_TRY(train(s));
    TN_TRY(tn_checkpoint_save(s->set, checkpoint, NULL));
    TN_TRY(tn_plan_profile(s->training));
    tn_optimizer_state state = {.size = sizeof state};
    TN_TRY(tn_parameters_get_optimizer_state(s->set, NULL, &state));
    TN_TRY(tn_checkpoint_load(s->set, checkpoint, NULL));
    TN_TRY(compile(s, false, &s->evaluation));
    TN_TRY(tn_plan_set(s->evaluation, "x", pixels, sizeof pixels));
    TN_TRY(tn_plan_run(s->evaluation));
    return tn_plan_get(s->evaluation, "loss", loss, sizeof *loss);
}

static tn_status run_session(tn_context *context, session s, float *loss)
{
    s.set = tn_parameters_new(context);
    tn_status status = s.set ? go_through(&s, loss) : tn_fail(TN_OUT_OF_MEMORY, "no set");
    tn_slot_free(s.slot);
    tn_plan_free(s.evaluation);
    tn_plan_free(s.training);
    tn_graph_free(s.graph);
    tn_parameters_free(s.set);
    return status;
}

tn_status train_convolution(tn_context *context, float *result)
{
    return run_session(context, (session){.convolves = true}, result);
}

tn_status train_linear(tn_context *context, float *result)
{
    return run_session(context, (session){0}, result);
}

tn_status train_in_mixed_precision(tn_context *context, float *result)
{
    return run_session(context, (session){.mixes = true}, result);
}
