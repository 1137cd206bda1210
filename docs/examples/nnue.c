/* An NNUE with king buckets, fed by a loader of its own. Each of ten places of the king has its own
 * 768 rows of weights. They are trained as W + repeat(shared), so that a rare bucket learns from
 * the common ones.
 *
 * Usage: nnue POSITIONS STEPS [DEVICE]
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/io.h>
#include <tenon/layers.h>
#include <tenon/train.h>

enum { BUCKETS = 10, WIDTH = 64, FEATURES = TN_POSITION_FEATURES, SLOTS = TN_POSITION_PIECES };

/* By the king's rank and file. With the king on files e to h, the board is mirrored first. */
static const int king_buckets[8][4] = {{0, 1, 2, 3}, {4, 4, 5, 5}, {6, 6, 6, 6}, {7, 7, 7, 7},
                                       {8, 8, 8, 8}, {8, 8, 8, 8}, {9, 9, 9, 9}, {9, 9, 9, 9}};

typedef struct trainer {
    tn_parameters *set;
    tn_positions *positions;
    tn_loader *loader;
} trainer;

static tn_status compile_step(void *user, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    (void)batch_rows;
    tn_graph *graph = tn_graph_new(((trainer *)user)->set);
    tn_node mover = tn_input(graph, "mover", TN_I32, TN_SHAPE(rows, SLOTS));
    tn_node opponent = tn_input(graph, "opponent", TN_I32, TN_SHAPE(rows, SLOTS));
    tn_node target = tn_input(graph, "target", TN_F32, TN_SHAPE(rows, 1));

    tn_shape all_rows = TN_SHAPE(BUCKETS * FEATURES, WIDTH), one_bucket = TN_SHAPE(FEATURES, WIDTH);
    tn_node own = tn_weight(graph, "l1.weight", TN_F32, all_rows, TN_UNIFORM, 0, 0);
    tn_node shared = tn_weight(graph, "l1.shared", TN_F32, one_bucket, TN_NORMAL, 0, 0.05);
    tn_node bias = tn_weight(graph, "l1.bias", TN_F32, TN_SHAPE(WIDTH), TN_UNIFORM, 0, 0);
    tn_node table = tn_add(own, tn_repeat(shared, TN_SHAPE(BUCKETS, 1)));

    tn_node views[2];
    views[0] = tn_screlu(tn_sparse_affine(table, mover, NULL, bias));
    views[1] = tn_screlu(tn_sparse_affine(table, opponent, NULL, bias));
    tn_node chance = tn_sigmoid(tn_linear(tn_concat(views, 2, 1), "l2", 1));
    tn_node loss = tn_mean(tn_squared_difference(chance, target));
    tn_output(loss, "loss");

    tn_optimizer adamw = tn_adamw(0.005);
    adamw.clamp_low = -0.99; /* so that the weights fit an engine's integers */
    adamw.clamp_high = 0.99;
    tn_minimize(loss, &adamw);
    tn_status status = tn_compile(graph, NULL, plan);
    tn_graph_free(graph);
    return status;
}

static void bucket_features(const tn_position *position, int view, int32_t *features)
{
    int mirror = position->kings[view] % 8 < 4 ? 0 : 7, king = position->kings[view] ^ mirror;
    int first_row = FEATURES * king_buckets[king / 8][king % 8];
    for (int slot = 0; slot < SLOTS; slot++)
        features[slot] =
            slot < position->pieces ? first_row + (position->features[view][slot] ^ mirror) : -1;
}

static tn_status fill_batch(void *user, const tn_batch *batch)
{
    float *targets = batch->inputs[2];
    for (size_t row = 0; row < batch->rows; row++) {
        tn_position position;
        TN_TRY(tn_positions_read(((trainer *)user)->positions, batch->samples[row], &position));
        for (int view = 0; view < 2; view++)
            bucket_features(&position, view, (int32_t *)batch->inputs[view] + row * SLOTS);
        targets[row] = 1 / (1 + expf((float)-position.score / 400));
    }
    return TN_OK;
}

static tn_status train(trainer *state, const char *path, long steps)
{
    TN_TRY(tn_positions_open(path, &state->positions));
    tn_loader_options options = {.size = sizeof options,
                                 .flags = TN_LOADER_SHUFFLE | TN_LOADER_DROP_LAST,
                                 .samples = tn_positions_count(state->positions),
                                 .batch_rows = 1024,
                                 .window = TN_POSITIONS_WINDOW, /* the file is streamed */
                                 .compile = compile_step,
                                 .fill = fill_batch,
                                 .user = state};
    TN_TRY(tn_loader_new(&options, &state->loader));
    for (long step = 1; step <= steps; step++) {
        tn_plan *plan;
        TN_TRY(tn_loader_next(state->loader, &plan));
        TN_TRY(tn_plan_run(plan));
        if (step == 1 || step == steps || step % 100 == 0) {
            float loss;
            TN_TRY(tn_plan_get(plan, "loss", &loss, sizeof loss));
            printf("step %ld: loss %.6f\n", step, loss);
        }
    }
    return TN_OK;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return fputs("usage: nnue POSITIONS STEPS [DEVICE]\n", stderr), 2;
    tn_context *context;
    if (tn_open(argv[3], &context) != TN_OK)
        return fprintf(stderr, "%s\n", tn_last_error()), 1;

    trainer state = {.set = tn_parameters_new(context)};
    tn_status status = train(&state, argv[1], strtol(argv[2], NULL, 10));
    if (status != TN_OK)
        fprintf(stderr, "%s\n", tn_last_error());
    tn_loader_free(state.loader);
    tn_positions_close(state.positions);
    tn_parameters_free(state.set);
    tn_close(context);
    return status != TN_OK;
}
