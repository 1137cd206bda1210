/* A network trained from scratch. Run it again with more epochs, and it goes on from its
 * checkpoint.
 *
 * Usage: train CHECKPOINT EPOCHS [DEVICE]
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/io.h>
#include <tenon/train.h>

#include "rings.h"

/* The loader calls this for the full batches, and again for the short last one. */
static tn_status compile_step(void *set, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    (void)batch_rows;
    tn_graph *graph = tn_graph_new(set);
    tn_graph_set_training(graph, true);
    tn_node points = tn_input(graph, "points", TN_F32, TN_SHAPE(rows, 2));
    tn_node rings = tn_input(graph, "rings", TN_I32, TN_SHAPE(rows));
    tn_node loss = tn_mean(tn_softmax_crossentropy(ring_logits(points), rings));
    tn_output(loss, "loss");
    tn_optimizer adam = tn_adam(0.02);
    tn_minimize(loss, &adam);

    tn_status status = tn_compile(graph, NULL, plan); /* reports any mistake made above */
    tn_graph_free(graph);
    return status;
}

/* Runs on the loader's thread, while the device works on earlier batches. */
static tn_status fill_batch(void *set, const tn_batch *batch)
{
    (void)set;
    float(*points)[2] = batch->inputs[0];
    int32_t *rings = batch->inputs[1];
    for (uint32_t row = 0; row < batch->rows; row++) {
        float angle = (float)batch->samples[row];
        rings[row] = (int32_t)(batch->samples[row] % RINGS);
        points[row][0] = (float)(1 + rings[row]) * cosf(angle);
        points[row][1] = (float)(1 + rings[row]) * sinf(angle);
    }
    return TN_OK;
}

static tn_status train(tn_parameters *set, tn_loader *loader, const char *path, uint64_t epochs)
{
    tn_checkpoint_options checkpoint = {.size = sizeof checkpoint, .loader = loader};
    tn_status status = tn_checkpoint_load(set, path, &checkpoint);
    if (status != TN_OK && status != TN_NOT_FOUND)
        return status;

    while (tn_loader_tell(loader).epoch < epochs) {
        tn_plan *plan;
        do {
            TN_TRY(tn_loader_next(loader, &plan));
            TN_TRY(tn_plan_run(plan)); /* only enqueues */
        } while (tn_loader_tell(loader).sample != 0);
        float loss;
        TN_TRY(tn_plan_get(plan, "loss", &loss, sizeof loss));
        printf("epoch %" PRIu64 ": loss %.4f\n", tn_loader_tell(loader).epoch, loss);
        TN_TRY(tn_checkpoint_save(set, path, &checkpoint));
    }
    return TN_OK;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return fputs("usage: train CHECKPOINT EPOCHS [DEVICE]\n", stderr), 2;
    tn_context *context;
    if (tn_open(argv[3], &context) != TN_OK)
        return fprintf(stderr, "%s\n", tn_last_error()), 1;

    tn_parameters *set = tn_parameters_new(context);
    tn_loader_options options = {.size = sizeof options,
                                 .flags = TN_LOADER_SHUFFLE,
                                 .samples = 3000,
                                 .batch_rows = 64,
                                 .compile = compile_step,
                                 .fill = fill_batch,
                                 .user = set};
    tn_loader *loader;
    tn_status status = tn_loader_new(&options, &loader);
    if (status == TN_OK)
        status = train(set, loader, argv[1], strtoull(argv[2], NULL, 10));
    if (status != TN_OK)
        fprintf(stderr, "%s\n", tn_last_error());
    tn_loader_free(loader);
    tn_parameters_free(set);
    tn_close(context);
    return status != TN_OK;
}
