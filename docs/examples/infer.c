/* Inference from the checkpoint that train.c saved, on any device.
 *
 * Usage: infer CHECKPOINT [DEVICE]
 */
#include <stdio.h>
#include <tenon/io.h>

#include "rings.h"

enum { POINTS = 3 };

static tn_status classify(tn_parameters *set, const char *path, tn_plan **plan)
{
    /* Building the graph adds its weights to the set, which the checkpoint then fills. */
    tn_graph *graph = tn_graph_new(set);
    tn_node logits = ring_logits(tn_input(graph, "points", TN_F32, TN_SHAPE(POINTS, 2)));
    tn_output(tn_reduce(logits, TN_METHOD_ARGMAX, TN_SHAPE(1), false), "rings");
    tn_status status = tn_compile(graph, NULL, plan);
    tn_graph_free(graph);
    TN_TRY(status);
    tn_checkpoint_options weights = {.size = sizeof weights, .flags = TN_CHECKPOINT_WEIGHTS};
    TN_TRY(tn_checkpoint_load(set, path, &weights));

    const float points[POINTS][2] = {{0.6f, 0.8f}, {-2, 0}, {1.8f, -2.4f}};
    int32_t rings[POINTS];
    TN_TRY(tn_plan_set(*plan, "points", points, sizeof points));
    TN_TRY(tn_plan_run(*plan));
    TN_TRY(tn_plan_get(*plan, "rings", rings, sizeof rings));
    for (int i = 0; i < POINTS; i++)
        printf("(%g, %g) is on ring %d\n", points[i][0], points[i][1], 1 + rings[i]);
    return TN_OK;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return fputs("usage: infer CHECKPOINT [DEVICE]\n", stderr), 2;
    tn_context *context;
    if (tn_open(argv[2], &context) != TN_OK)
        return fprintf(stderr, "%s\n", tn_last_error()), 1;

    tn_parameters *set = tn_parameters_new(context);
    tn_plan *plan = NULL;
    tn_status status = classify(set, argv[1], &plan);
    if (status != TN_OK)
        fprintf(stderr, "%s\n", tn_last_error());
    tn_plan_free(plan);
    tn_parameters_free(set);
    tn_close(context);
    return status != TN_OK;
}
