/* What `tenon bench` times: the graph, sizes and amount of work of each workload. */
#include "workloads.h"
#include "../networks.h"

#include <tenon/layers.h>
#include <tenon/train.h>

enum {
    CLASSES = 10,
    KING_BUCKETS = 10,
    SWIGLU_FEATURES = 1024,
    SELECT_BUCKETS = 8,
    CHAIN_LENGTH = 10,
};

static tn_shape matrix(const trial *run)
{
    return TN_SHAPE(run->shape.batch, run->shape.width);
}

/* The bytes of `count` such matrices of f32. */
static double matrices(const trial *run, double count)
{
    return count * sizeof(float) * (double)run->shape.batch * (double)run->shape.width;
}

/* ---- Training ------------------------------------------------------------------------------- */

tn_status add_training(const trial *run, tn_node loss, tn_optimizer optimizer)
{
    if (run->team)
        TN_TRY(run->team->minimize(loss, run->share, &optimizer, &loss));
    else
        tn_minimize(loss, &optimizer);
    tn_output(loss, "loss");
    return TN_OK;
}

/* The last two arguments count one sample's forward multiply-adds. Each has two more in the
 * backward pass, but only one in the first layer, whose input needs no gradient. */
static tn_node classify(trial *run, classifier_fn *logits, int64_t channels, int64_t side,
                        double first_layer, double other_layers)
{
    int64_t batch = run->shape.batch;
    run->flops = 2 * (double)batch * (2 * first_layer + 3 * other_layers);
    tn_graph_set_training(run->graph, true);
    tn_node images = floats(run, "images", TN_SHAPE(batch, channels, side, side));
    tn_node labels = indices(run, "labels", TN_SHAPE(batch), CLASSES);
    return classifier_loss(logits(images, CLASSES), labels);
}

static tn_status build_mlp(trial *run)
{
    return add_training(run, classify(run, mlp_logits, 1, 28, 784 * 512, 512 * 256 + 256 * 10),
                        tn_sgd(0.1));
}

static tn_status build_lenet(trial *run)
{
    double others = 100 * 16 * 150 + 400 * 120 + 120 * 84 + 84 * 10;
    return add_training(run, classify(run, lenet_logits, 1, 28, 784 * 6 * 25, others),
                        tn_adam(1e-3));
}

static tn_status build_convnet(trial *run)
{
    double others = 256 * 128 * 576 + 64 * 256 * 1152 + 4096 * 10;
    return add_training(run, classify(run, convnet_logits, 3, 32, 1024 * 64 * 27, others),
                        tn_momentum(1e-3));
}

static tn_status train_nnue(trial *run, int64_t king_buckets)
{
    int64_t batch = run->shape.batch, width = run->shape.width;
    /* Each player's side costs a sum of rows, its gradient, and the output layer's 3 products. */
    run->flops = 2 * (double)batch * (double)width * (2 * NNUE_ACTIVE + 6 * NNUE_OUTPUTS);
    tn_shape view = TN_SHAPE(batch, NNUE_ACTIVE);
    tn_node ours = indices(run, "ours", view, NNUE_FEATURES * king_buckets);
    tn_node theirs = indices(run, "theirs", view, NNUE_FEATURES * king_buckets);
    tn_node bucket = indices(run, "bucket", TN_SHAPE(batch), NNUE_OUTPUTS);
    tn_node target = random_input(run, "target", TN_F32, TN_SHAPE(batch, 1), 0, 1);
    tn_node prediction = nnue_prediction(ours, theirs, bucket, width, king_buckets);
    return add_training(run, nnue_loss(prediction, target), tn_adamw(1e-3));
}

static tn_status build_nnue(trial *run)
{
    return train_nnue(run, 1);
}

static tn_status build_nnue_kings(trial *run)
{
    return train_nnue(run, KING_BUCKETS);
}

/* ---- Parts of large models ------------------------------------------------------------------ */

static tn_status build_swiglu(trial *run)
{
    run->flops = 6.0 * SWIGLU_FEATURES * (double)run->shape.batch * (double)run->shape.width;
    tn_node x = floats(run, "x", TN_SHAPE(run->shape.batch, SWIGLU_FEATURES));
    tn_output(tn_swiglu_feed_forward(x, "block", run->shape.width), "y");
    return TN_OK;
}

static tn_status build_xent(trial *run)
{
    run->bytes = matrices(run, 2);
    tn_node logits = random_input(run, "logits", TN_F32, matrix(run), -4, 4), gradient = NULL;
    tn_node labels = indices(run, "labels", TN_SHAPE(run->shape.batch), run->shape.width);
    tn_node loss = classifier_loss(logits, labels);
    tn_gradients(loss, &logits, 1, &gradient);
    tn_output(loss, "loss");
    tn_output(gradient, "gradient");
    return TN_OK;
}

static tn_status build_adam(trial *run)
{
    /* The gradient is read; the weight and two moments are read and written. */
    run->bytes = 7.0 * sizeof(float) * (double)run->shape.width;
    tn_shape shape = TN_SHAPE(run->shape.width);
    TN_TRY(tn_parameters_add(run->set, "weight", TN_ROLE_WEIGHT, TN_F32, shape, NULL));
    tn_node weight = tn_parameter(run->graph, "weight"), gradient = floats(run, "gradient", shape);
    tn_optimizer optimizer = tn_adam(1e-3);
    tn_apply_gradients(&weight, &gradient, 1, &optimizer);
    return TN_OK;
}

static tn_status build_gemm(trial *run)
{
    int64_t rows = run->shape.batch, side = run->shape.width;
    bool turn_a = run->shape.transpose & TRANSPOSE_A, turn_b = run->shape.transpose & TRANSPOSE_B;
    run->flops = 2 * (double)rows * (double)side * (double)side;
    tn_node a = floats(run, "a", turn_a ? TN_SHAPE(side, rows) : TN_SHAPE(rows, side));
    tn_node b = floats(run, "b", TN_SHAPE(side, side));
    a = turn_a ? tn_transpose(a, 0, 1) : a;
    b = turn_b ? tn_transpose(b, 0, 1) : b;
    tn_output(tn_matmul(a, b), "c");
    return TN_OK;
}

/* ---- The core ops alone --------------------------------------------------------------------- */

static tn_node buckets(trial *run)
{
    return indices(run, "bucket", TN_SHAPE(run->shape.batch), SELECT_BUCKETS);
}

static tn_node probabilities(trial *run, const char *name)
{
    return random_input(run, name, TN_F32, matrix(run), 0.01, 1);
}

/* A gradient that each step adds to in place. */
static tn_node accumulator(trial *run, tn_shape shape)
{
    return tn_weight(run->graph, "sum", TN_F32, shape, TN_UNIFORM, 0, 0);
}

static tn_status build_select(trial *run)
{
    run->bytes = matrices(run, 2);
    tn_node x = floats(run, "x", TN_SHAPE(run->shape.batch, run->shape.width * SELECT_BUCKETS));
    tn_output(tn_select(x, buckets(run), run->shape.width), "y");
    return TN_OK;
}

static tn_status build_select_backprop(trial *run)
{
    run->bytes = matrices(run, 3);
    tn_node dx = accumulator(run, TN_SHAPE(run->shape.batch, run->shape.width * SELECT_BUCKETS));
    tn_node dy = floats(run, "dy", matrix(run));
    tn_assign(dx, tn_select_backprop(dx, buckets(run), dy));
    return TN_OK;
}

static tn_status build_softmax(trial *run)
{
    run->bytes = matrices(run, 2);
    tn_output(tn_softmax(floats(run, "x", matrix(run)), 1), "y");
    return TN_OK;
}

static tn_status build_crossentropy(trial *run)
{
    run->bytes = matrices(run, 3);
    tn_node p = probabilities(run, "p"), t = probabilities(run, "t");
    tn_output(tn_crossentropy(p, t), "y");
    return TN_OK;
}

static tn_status build_backprop_softmax_crossentropy(trial *run)
{
    run->bytes = matrices(run, 5);
    tn_node dx = accumulator(run, matrix(run)), dy = floats(run, "dy", matrix(run));
    tn_node p = probabilities(run, "p"), t = probabilities(run, "t");
    tn_assign(dx, tn_backprop_softmax_crossentropy(dx, p, t, dy));
    return TN_OK;
}

static tn_status build_sparse_to_dense(trial *run)
{
    run->bytes = matrices(run, 1);
    tn_shape lists = TN_SHAPE(run->shape.batch, NNUE_ACTIVE);
    tn_node index = indices(run, "index", lists, run->shape.width);
    tn_output(tn_sparse_to_dense(index, TN_F32, run->shape.width), "y");
    return TN_OK;
}

/* ---- Overheads ------------------------------------------------------------------------------ */

static tn_status build_empty(trial *run)
{
    tn_output(tn_negate(floats(run, "x", TN_SHAPE(1))), "y");
    return TN_OK;
}

static tn_status run_and_wait(trial *run)
{
    TN_TRY(tn_plan_run(run->plan));
    return tn_plan_wait(run->plan);
}

static tn_status build_chain(trial *run)
{
    tn_node x = floats(run, "x", TN_SHAPE(run->shape.width)), y = x;
    for (int i = 0; i < CHAIN_LENGTH; i++)
        y = i % 2 ? tn_add(y, x) : tn_multiply(y, x);
    tn_output(y, "y");
    return TN_OK;
}

static tn_status build_transfer(trial *run)
{
    size_t count = run->shape.width;
    run->bytes = (double)(count * sizeof(float));
    tn_device *device = tn_context_device(run->context, 0);
    TN_TRY(tn_tensor_new(device, TN_F32, TN_SHAPE(run->shape.width), &run->tensor));
    run->host_memory = allocated(calloc(count, sizeof(float)));
    return TN_OK;
}

static tn_status upload(trial *run)
{
    return tn_tensor_write(run->tensor, 0, run->host_memory, (size_t)run->bytes);
}

static tn_status download(trial *run)
{
    return tn_tensor_read(run->tensor, 0, run->host_memory, (size_t)run->bytes);
}

/* ---- The list ------------------------------------------------------------------------------- */

#define SIZES(large_batch, large_width, small_batch, small_width)                                  \
    .large = {large_batch, .width = (large_width)}, .small = {small_batch, .width = (small_width)}
#define TRAINING(samples)                                                                          \
    .check = check_on_other_device, .traits = WORKLOAD_TRAINS, .reference_samples = (samples)
#define CUBES                                                                                      \
    .large = {4096, 4096, .transpose = TRANSPOSE_B}, .small = {1024, 1024, .transpose = TRANSPOSE_B}
#define LARGE_MODEL(least_layers, more_traits)                                                     \
    .check = check_on_other_device,                                                                \
    .traits = WORKLOAD_TRAINS | WORKLOAD_ON_REQUEST | (more_traits), .reference_samples = 1,       \
    .checked_layers = (least_layers)
#define RESNET(traits)                                                                             \
    LARGE_MODEL(10, traits), .large = {64, 224, .layers = 18}, .small = {8, 112, .layers = 18}
#define GPT(traits)                                                                                \
    LARGE_MODEL(1, traits),                                                                        \
        .large = {8, 768, .layers = 12, .heads = 12, .tokens = 1024, .vocabulary = 50304},         \
        .small = {4, 256, .layers = 4, .heads = 4, .tokens = 256, .vocabulary = 8192}
#define ATTENTION                                                                                  \
    .check = check_attention, .large = {4, 64, .heads = 16, .tokens = 4096},                       \
    .small = {1, 64, .heads = 8, .tokens = 2048}

/* The shapes of Llama 3.2 1B and of SmolLM2 135M. */
#define GENERATION(its_step, length, weights)                                                      \
    build_generation, check_generation,                                                            \
        .large = {1,                                                                               \
                  2048,                                                                            \
                  .layers = 16,                                                                    \
                  .heads = 32,                                                                     \
                  .tokens = (length),                                                              \
                  .vocabulary = 128256,                                                            \
                  .key_heads = 8,                                                                  \
                  .hidden = 8192},                                                                 \
        .small = {1,                                                                               \
                  576,                                                                             \
                  .layers = 30,                                                                    \
                  .heads = 9,                                                                      \
                  .tokens = (length),                                                              \
                  .vocabulary = 49152,                                                             \
                  .key_heads = 3,                                                                  \
                  .hidden = 1536},                                                                 \
        .traits = WORKLOAD_ON_REQUEST | WORKLOAD_F16 | (weights), .step = (its_step)

const workload workloads[] = {
    {"mlp", build_mlp, TRAINING(32), SIZES(128, 0, 128, 0)},
    {"lenet", build_lenet, TRAINING(16), SIZES(128, 0, 128, 0)},
    {"convnet", build_convnet, TRAINING(5), SIZES(128, 0, 128, 0)},
    {"nnue", build_nnue, TRAINING(256), SIZES(16384, 1024, 16384, 256)},
    {"nnue-kings", build_nnue_kings, TRAINING(256), SIZES(16384, 1024, 16384, 256)},
    {"swiglu", build_swiglu, check_swiglu, SIZES(4096, 2816, 256, 2816)},
    {"swiglu-f16", build_swiglu, check_swiglu, SIZES(4096, 2816, 256, 2816), WORKLOAD_F16},
    {"xent", build_xent, check_xent, SIZES(8192, 32768, 512, 32768)},
    {"adam", build_adam, check_adam, SIZES(0, 1 << 26, 0, 1 << 24)},
    {"gemm", build_gemm, check_gemm, CUBES, WORKLOAD_PRODUCT},
    {"gemm-f16", build_gemm, check_gemm, CUBES, WORKLOAD_PRODUCT | WORKLOAD_F16},
    {"select", build_select, check_on_other_device, SIZES(16384, 512, 1024, 512)},
    {"select_backprop", build_select_backprop, check_on_other_device, SIZES(16384, 512, 1024, 512)},
    {"softmax", build_softmax, check_on_other_device, SIZES(16384, 1024, 1024, 1024)},
    {"crossentropy", build_crossentropy, check_on_other_device, SIZES(16384, 1024, 1024, 1024)},
    {"backprop_softmax_crossentropy", build_backprop_softmax_crossentropy, check_on_other_device,
     SIZES(16384, 1024, 1024, 1024)},
    {"sparse_to_dense", build_sparse_to_dense, check_on_other_device,
     SIZES(16384, 1024, 1024, 1024)},
    {"upload", build_transfer, check_transfer, SIZES(0, 1 << 26, 0, 1 << 24), .step = upload},
    {"download", build_transfer, check_transfer, SIZES(0, 1 << 26, 0, 1 << 24), .step = download},
    {"empty", build_empty, check_on_other_device, .step = run_and_wait},
    {"chain", build_chain, check_on_other_device, SIZES(0, 64, 0, 64), WORKLOAD_UNFUSED},
    {"resnet", build_resnet, RESNET(0)},
    {"resnet-bf16", build_resnet, RESNET(WORKLOAD_AUTOCAST)},
    {"gpt", build_gpt, GPT(0)},
    {"gpt-bf16", build_gpt, GPT(WORKLOAD_AUTOCAST)},
    {"attention", build_attention, ATTENTION, WORKLOAD_ON_REQUEST},
    {"attention-f16", build_attention, ATTENTION, WORKLOAD_ON_REQUEST | WORKLOAD_F16},
    {"decode-f16", GENERATION(decode_step, 960, 0)},
    {"decode-q8", GENERATION(decode_step, 960, WORKLOAD_Q8)},
    {"decode-q4", GENERATION(decode_step, 960, WORKLOAD_Q4)},
    {"prefill-f16", GENERATION(prefill_step, 512, 0)},
    {"prefill-q4", GENERATION(prefill_step, 512, WORKLOAD_Q4)},
};
const size_t workload_count = COUNT_OF(workloads);
