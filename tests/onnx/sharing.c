/* One model's weights behind many plans: serving from threads, and training a new last layer.
 *
 * The arguments DEVICES MODEL.onnx FEATURES run it on a classifier of your own, which has one input
 * with a symbolic batch, one output, and a tensor FEATURES of rank 2.
 */
#include "draft.h"

#include <math.h>
#include <pthread.h>
#include <tenon/io.h>
#include <tenon/layers.h>
#include <tenon/train.h>

enum { THREADS = 8, IMAGES = 4, CLASSES = 3 };

static const char residual_network[] =
    "opset 17; input input f32[batch,3,12,12]; tensor c1 f32[16,3,3,3]; tensor c2 f32[16,16,3,3];"
    "tensor scale f32[16]; tensor shift f32[16]; tensor mean f32[16];"
    "tensor variance f32[16] 1 2 3 4 5 6 7 8 1 2 3 4 5 6 7 8;"
    "tensor fc f32[10,16]; tensor bias f32[10];"
    "Conv input c1 -> a pads=[1,1,1,1]; Relu a -> b; Conv b c2 -> c pads=[1,1,1,1];"
    "BatchNormalization c scale shift mean variance -> d; Add d b -> e; Relu e -> f;"
    "GlobalAveragePool f -> g; Flatten g -> features; Gemm features fc bias -> logits transB=1;"
    "output logits f32[batch,10]";

static const char *devices = "cpu", *model_path, *features_name = "node_features";

typedef struct served {
    tn_context *context;
    tn_parameters *set;
    tn_onnx *model;
    tn_onnx_port input, output;
    size_t image_size, score_count;
} served;

static served load(void)
{
    served loaded = {.context = open_or_skip(devices, 0)};
    loaded.set = tn_parameters_new(loaded.context);
    const char *path = model_path ? model_path : write_draft("model.onnx", residual_network);
    assert_ok(tn_onnx_load(loaded.set, path, &loaded.model));
    loaded.input.size = loaded.output.size = sizeof(tn_onnx_port);
    assert_ok(tn_onnx_input(loaded.model, 0, &loaded.input));
    assert_ok(tn_onnx_output(loaded.model, 0, &loaded.output));
    assert_non_null(loaded.input.symbols[0]);
    loaded.input.shape.sizes[0] = 1;
    loaded.image_size = (size_t)tn_shape_elements(loaded.input.shape);
    loaded.score_count = (size_t)loaded.output.shape.sizes[1];
    return loaded;
}

static void unload(served *loaded)
{
    tn_onnx_free(loaded->model);
    tn_parameters_free(loaded->set);
    tn_close(loaded->context);
}

/* Adds its outputs to the graph of a builder whose batch size is bound. */
typedef tn_status finish_fn(tn_onnx_builder *builder);

static tn_status compile(const served *from, int64_t batch, finish_fn *finish, tn_plan **plan)
{
    tn_graph *graph = tn_graph_new(from->set);
    tn_onnx_builder *builder;
    tn_status status = tn_onnx_builder_new(from->model, graph, &builder);
    if (status == TN_OK)
        status = tn_onnx_bind_size(builder, from->input.symbols[0], batch);
    if (status == TN_OK)
        status = finish(builder);
    if (status == TN_OK)
        status = tn_compile(graph, NULL, plan);
    tn_onnx_builder_free(builder);
    tn_graph_free(graph);
    return status;
}

/* Row i is image i % IMAGES; they differ in brightness and in pattern. */
static tn_status set_images(const served *from, tn_plan *plan, int64_t batch)
{
    size_t count = (size_t)batch * from->image_size;
    float *pixels = malloc(count * sizeof *pixels);
    for (size_t i = 0; i < count; i++) {
        float image = (float)(i / from->image_size % IMAGES);
        pixels[i] = sinf((float)(i % from->image_size) * (image + 1)) + image - 1.5f;
    }
    tn_status status = tn_plan_set(plan, from->input.name, pixels, count * sizeof *pixels);
    free(pixels);
    return status;
}

typedef struct server {
    const served *from;
    pthread_barrier_t *all_ready;
    int64_t batch;
    float *scores;
    tn_status status;
} server;

static tn_status answer(server *self, tn_plan *plan)
{
    size_t bytes = (size_t)self->batch * self->from->score_count * sizeof(float);
    self->scores = malloc(bytes);
    TN_TRY(set_images(self->from, plan, self->batch));
    TN_TRY(tn_plan_run(plan));
    TN_TRY(tn_plan_run(plan));
    return tn_plan_get(plan, self->from->output.name, self->scores, bytes);
}

static void *serve(void *argument)
{
    server *self = argument;
    tn_plan *plan = NULL;
    self->status = compile(self->from, self->batch, tn_onnx_build, &plan);
    if (self->status == TN_OK)
        self->status = answer(self, plan);
    if (self->status != TN_OK)
        print_error("%s\n", tn_last_error());
    if (self->all_ready)
        pthread_barrier_wait(self->all_ready);
    tn_plan_free(plan);
    return NULL;
}

static void threads_share_a_model(void **state)
{
    (void)state;
    static const int64_t batches[THREADS] = {1, 2, 3, 8, 16, 31, 48, 64};
    served loaded = load();
    size_t tensors = tn_parameters_count(loaded.set);
    server alone = {.from = &loaded, .batch = IMAGES}, servers[THREADS];
    serve(&alone);
    assert_ok(alone.status);

    pthread_t threads[THREADS];
    pthread_barrier_t all_ready;
    pthread_barrier_init(&all_ready, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        servers[i] = (server){.from = &loaded, .all_ready = &all_ready, .batch = batches[i]};
        assert_int_equal(pthread_create(&threads[i], NULL, serve, &servers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) {
        assert_ok(servers[i].status);
        for (size_t j = 0; j < (size_t)batches[i] * loaded.score_count; j++)
            assert_true(fabsf(servers[i].scores[j] -
                              alone.scores[j % (IMAGES * loaded.score_count)]) < 1e-4f);
        free(servers[i].scores);
    }
    assert_int_equal(tn_parameters_count(loaded.set), tensors);
    pthread_barrier_destroy(&all_ready);
    free(alone.scores);
    unload(&loaded);
}

static tn_status add_head(tn_onnx_builder *builder, tn_node *scores)
{
    tn_node features;
    TN_TRY(tn_onnx_node(builder, features_name, &features));
    *scores = tn_linear(features, "head", CLASSES);
    return TN_OK;
}

static tn_status finish_inference(tn_onnx_builder *builder)
{
    tn_node scores;
    TN_TRY(add_head(builder, &scores));
    tn_output(tn_reduce(scores, TN_METHOD_ARGMAX, TN_SHAPE(1), false), "class");
    return TN_OK;
}

static const int32_t labels[IMAGES] = {2, 0, 1, 1};

static tn_status finish_training(tn_onnx_builder *builder)
{
    tn_node scores;
    TN_TRY(add_head(builder, &scores));
    tn_node wanted = tn_constant(tn_node_graph(scores), TN_I32, TN_SHAPE(IMAGES), labels);
    tn_optimizer adam = tn_adam(0.05);
    tn_minimize(tn_mean(tn_softmax_crossentropy(scores, wanted)), &adam);
    return TN_OK;
}

static bool classifies_all(tn_plan *plan)
{
    int32_t classes[IMAGES];
    assert_ok(tn_plan_run(plan));
    assert_ok(tn_plan_get(plan, "class", classes, sizeof classes));
    return memcmp(classes, labels, sizeof labels) == 0;
}

/* The bytes of the set's first `count` tensors, end to end. */
static char *snapshot(tn_parameters *set, size_t count, size_t *bytes)
{
    char *all = NULL;
    *bytes = 0;
    for (size_t i = 0; i < count; i++) {
        tn_parameter_info info = {.size = sizeof info};
        assert_ok(tn_parameters_at(set, i, &info));
        char *longer = realloc(all, *bytes + info.bytes);
        assert_non_null(all = longer);
        assert_ok(tn_parameters_read(set, info.name, all + *bytes, info.bytes));
        *bytes += info.bytes;
    }
    return all;
}

static void a_new_last_layer_trains_alone(void **state)
{
    (void)state;
    served loaded = load();
    size_t imported = tn_parameters_count(loaded.set), bytes;
    char *before = snapshot(loaded.set, imported, &bytes);
    tn_parameter_info info = {.size = sizeof info};
    for (size_t i = 0; tn_parameters_at(loaded.set, i, &info) == TN_OK; i++)
        assert_ok(tn_parameters_freeze(loaded.set, info.name, true));

    tn_plan *inference = NULL, *training = NULL;
    assert_ok(compile(&loaded, IMAGES, finish_inference, &inference));
    assert_ok(set_images(&loaded, inference, IMAGES));
    assert_false(classifies_all(inference));
    assert_ok(compile(&loaded, IMAGES, finish_training, &training));
    assert_ok(set_images(&loaded, training, IMAGES));
    for (int step = 0; step < 60; step++)
        assert_ok(tn_plan_run(training));
    assert_true(classifies_all(inference));

    char *after = snapshot(loaded.set, imported, &bytes);
    assert_memory_equal(before, after, bytes);
    free(before);
    free(after);
    tn_plan_free(inference);
    tn_plan_free(training);
    unload(&loaded);
}

static void a_branch_s_large_tensors_lie_in_the_set(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("cpu", 0);
    session opened;
    assert_ok(
        session_open(&opened, context,
                     "opset 13; tensor c bool[] 1; then; tensor w f32[2000]; Neg w -> a; yield a;"
                     "else; tensor w f32[2000]; Abs w -> b; yield b;"
                     "If c -> y then_branch=then else_branch=else; output y f32[2000]"));
    assert_ok(tn_onnx_build(opened.builder));
    assert_int_equal(tn_parameters_count(opened.set), 2);
    tn_node y;
    assert_ok(tn_onnx_node(opened.builder, "y", &y));
    assert_int_equal(tn_trainable(tn_sum(y), NULL, 0), 0);
    /* A checkpoint may lack them, as those of the first release do. */
    char path[200];
    snprintf(path, sizeof path, "%s/checkpoint", scratch_folder());
    assert_ok(tn_checkpoint_save(
        opened.set, path,
        &(tn_checkpoint_options){sizeof(tn_checkpoint_options), .flags = TN_CHECKPOINT_WEIGHTS}));
    assert_ok(tn_checkpoint_load(opened.set, path, NULL));
    session_close(&opened);
    tn_close(context);
}

static void inference_is_fused(void **state)
{
    (void)state;
    session run;
    tn_context *context = open_or_skip(devices, TN_OPEN_STRICT);
    assert_ok(session_open(&run, context, residual_network));
    tn_parameter_info variance = {.size = sizeof variance};
    assert_ok(tn_parameters_find(run.set, "variance", &variance));
    assert_int_equal(variance.role, TN_ROLE_STATISTIC);

    tn_node image = tn_input(run.graph, "image", TN_F32, TN_SHAPE(1, 3, 12, 12)), block;
    assert_ok(tn_onnx_bind_node(run.builder, "input", image));
    assert_ok(tn_onnx_node(run.builder, "f", &block));
    tn_output(block, "block");
    assert_ok(tn_compile(run.graph, NULL, &run.plan));
    /* The norm, the residual and both activations are part of the two convolutions. */
    size_t convolutions = 0;
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(run.plan, i, &step) == TN_OK; i++) {
        if (step.flags & (TN_STEP_SETUP | TN_STEP_COPY))
            continue;
        if (strcmp(step.op, "conv") == 0)
            convolutions++;
        else /* only a change of layout may be left */
            assert_true(!strstr(step.nodes, "node_d") && !strstr(step.nodes, "add"));
    }
    assert_int_equal(convolutions, 2);
    session_close(&run);
    tn_close(context);
}

int main(int argc, char **argv)
{
    devices = argc > 1 ? argv[1] : devices;
    if (argc > 3) {
        model_path = argv[2];
        features_name = argv[3];
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_a_model),
        cmocka_unit_test(a_new_last_layer_trains_alone),
        cmocka_unit_test(a_branch_s_large_tensors_lie_in_the_set),
        cmocka_unit_test(inference_is_fused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
