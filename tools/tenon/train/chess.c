/* Training nnue on a streamed file of chess positions. */
#include "train.h"

#include <math.h>
#include <string.h>
#include <zlib.h>

#include "../networks.h"

enum { INPUT_MOVER, INPUT_OPPONENT, INPUT_BUCKET, INPUT_TARGET };

/* Computes the CRC-32 of a file of up to 4 GiB, or of 4 GiB of evenly spread pieces of a larger
 * one. */
static tn_status find_checksum(const char *path, uint64_t *checksum)
{
    enum { PIECE_BYTES = 1 << 20, MOST_PIECES = 1 << 12 };
    FILE *file = fopen(path, "rbe");
    if (!file)
        return tn_fail(TN_IO_ERROR, "%s: cannot open: %m", path);
    fseeko(file, 0, SEEK_END);
    off_t pieces = (ftello(file) + PIECE_BYTES - 1) / PIECE_BYTES,
          taken = pieces < MOST_PIECES ? pieces : MOST_PIECES;
    Bytef *piece = allocated(malloc(PIECE_BYTES));
    for (off_t i = 0; i < taken; i++) {
        fseeko(file, i * pieces / taken * PIECE_BYTES, SEEK_SET);
        *checksum = crc32_z(*checksum, piece, fread(piece, 1, PIECE_BYTES, file));
    }
    tn_status status = ferror(file) ? tn_fail(TN_IO_ERROR, "%s: cannot read: %m", path) : TN_OK;
    free(piece);
    fclose(file);
    return status;
}

static tn_status open_positions(training *run)
{
    tn_positions *file;
    TN_TRY(tn_positions_open(run->flags.data, &file));
    run->data = file;
    run->samples = tn_positions_count(file);
    run->window = TN_POSITIONS_WINDOW;
    TN_TRY(check_same_count(run, "samples", run->samples));
    uint64_t checksum = 0;
    if (run->team->ranks > 1)
        TN_TRY(find_checksum(run->flags.data, &checksum));
    return check_same_content(run, "samples", checksum);
}

static void close_positions(training *run)
{
    tn_positions_close(run->data);
}

static tn_node add_loss(const training *run, tn_graph *graph, int64_t rows)
{
    tn_node mover = tn_input(graph, "mover", TN_I32, TN_SHAPE(rows, TN_POSITION_PIECES));
    tn_node opponent = tn_input(graph, "opponent", TN_I32, TN_SHAPE(rows, TN_POSITION_PIECES));
    tn_node bucket = tn_input(graph, "bucket", TN_I32, TN_SHAPE(rows));
    tn_node target = tn_input(graph, "target", TN_F32, TN_SHAPE(rows));
    return nnue_loss(nnue_prediction(mover, opponent, bucket, run->flags.width, 1), target);
}

/* x holds both views. Each piece is one of the mover's features, so their count gives the bucket.
 */
static tn_node add_network(const training *run, tn_graph *graph, int64_t rows)
{
    tn_node views[2], x = tn_input(graph, "x", TN_I32, TN_SHAPE(rows, 2, TN_POSITION_PIECES));
    tn_split(tn_reshape(x, TN_SHAPE(rows, -1)), 1, NULL, 2, views);
    tn_node is_piece = tn_cast(tn_greater_equal(views[0], tn_scalar(x, 0)), TN_I32);
    tn_node pieces = tn_reduce(is_piece, TN_METHOD_SUM, TN_SHAPE(1), false);
    tn_node bucket = tn_divide(tn_subtract(pieces, tn_scalar(x, 2)), tn_scalar(x, 4));
    return nnue_logit(views[0], views[1], bucket, run->flags.width, 1);
}

/* The target is a chance to win: 3/4 from the game's result and 1/4 from the search's score. */
static float target_of(const tn_position *position)
{
    return 0.75f * (float)position->result / 2 + 0.25f / (1 + expf((float)-position->score / 400));
}

static tn_status fill_positions(void *file, const tn_batch *batch)
{
    for (size_t row = 0; row < batch->rows; row++) {
        tn_position position;
        TN_TRY(tn_positions_read(file, batch->samples[row], &position));
        for (int view = 0; view < 2; view++)
            memcpy((int32_t *)batch->inputs[INPUT_MOVER + view] + row * TN_POSITION_PIECES,
                   position.features[view], sizeof position.features[view]);
        ((int32_t *)batch->inputs[INPUT_BUCKET])[row] = (position.pieces - 2) / 4;
        ((float *)batch->inputs[INPUT_TARGET])[row] = target_of(&position);
    }
    return TN_OK;
}

static const data_kind chess_positions = {open_positions, close_positions, add_loss,
                                          .fill = fill_positions, .add_network = add_network};

const task nnue_task = {"nnue",       &chess_positions, tn_adamw,         .batch = 16384,
                        .width = 256, .rate = 0.001,    .epoch_factor = 1};
