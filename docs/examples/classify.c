/* Classifies a batch of images with an ONNX model: classify MODEL.onnx IMAGES.npy [DEVICES] */
#include <stdio.h>
#include <stdlib.h>
#include <tenon/io.h>
#include <tenon/onnx.h>
#include <tenon/tenon.h>

static void check(tn_status status)
{
    if (status != TN_OK) {
        fprintf(stderr, "%s\n", tn_last_error());
        exit(EXIT_FAILURE);
    }
}

/* A plan for images of one shape. Every plan made from the model shares its weights. */
static tn_plan *compile(tn_parameters *weights, const tn_onnx *model, const tn_array *images)
{
    tn_onnx_port input = {.size = sizeof input}, output = {.size = sizeof output};
    check(tn_onnx_input(model, 0, &input));
    check(tn_onnx_output(model, 0, &output));

    tn_graph *graph = tn_graph_new(weights);
    tn_node pixels = tn_input(graph, "images", images->type, images->shape), scores;
    tn_onnx_builder *builder;
    check(tn_onnx_builder_new(model, graph, &builder));
    check(tn_onnx_bind_node(builder, input.name, tn_cast(pixels, input.type)));
    check(tn_onnx_node(builder, output.name, &scores));
    tn_output(tn_reduce(scores, TN_METHOD_ARGMAX, TN_SHAPE(1), false), "classes");

    tn_plan *plan;
    check(tn_compile(graph, NULL, &plan));
    tn_onnx_builder_free(builder);
    tn_graph_free(graph);
    return plan;
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fprintf(stderr, "usage: %s MODEL.onnx IMAGES.npy [DEVICES]\n", argv[0]);
        return 2;
    }
    tn_archive *files;
    tn_array images = {.size = sizeof images};
    check(tn_archive_new(&files));
    check(tn_archive_read_npy(files, "images", argv[2]));
    check(tn_archive_find(files, "images", &images));

    tn_context *context;
    tn_onnx *model;
    check(tn_open(argv[3], &context));
    tn_parameters *weights = tn_parameters_new(context);
    check(tn_onnx_load(weights, argv[1], &model));
    tn_plan *plan = compile(weights, model, &images);

    int64_t count = images.shape.sizes[0];
    void *classes;
    check(tn_archive_add(files, "classes", TN_I32, TN_SHAPE(count), &classes));
    check(tn_plan_set(plan, "images", images.data, images.bytes));
    check(tn_plan_run(plan));
    check(tn_plan_get(plan, "classes", classes, (size_t)count * sizeof(int32_t)));
    for (int i = 0; i < count; i++)
        printf("image %d: class %d\n", i, ((const int32_t *)classes)[i]);

    tn_plan_free(plan);
    tn_onnx_free(model);
    tn_parameters_free(weights);
    tn_close(context);
    tn_archive_free(files);
    return 0;
}
