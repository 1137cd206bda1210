/* Streaming chess positions from a file of bulletformat records. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "formats/fail.h"
#include "formats/file.h"

enum { SQUARES = 64, PIECE_TYPES = 6, SIDE_FEATURES = 384, FLIP_RANKS = 56, OPPONENT_BIT = 8 };

typedef struct record {
    uint64_t occupancy;
    uint8_t nibbles[TN_POSITION_PIECES / 2];
    int16_t score;
    uint8_t result;
    uint8_t kings[2];
    uint8_t spare[3];
} record;
_Static_assert(sizeof(record) == 32, "a record has no padding");

struct tn_positions {
    char *path;
    input_file file;
    uint64_t count;
    record *window;
    uint64_t first, held; /* the positions in `window` */
};

static uint64_t window_length(const tn_positions *positions, uint64_t first)
{
    uint64_t left = positions->count - first;
    return left < TN_POSITIONS_WINDOW ? left : TN_POSITIONS_WINDOW;
}

static tn_status decode(const record *packed, tn_position *position)
{
    FILE_REQUIRE(packed->result <= 2, "its result is %d, not 0, 1 or 2", packed->result);
    FILE_REQUIRE(packed->kings[0] < SQUARES && packed->kings[1] < SQUARES,
                 "a king is off the board");
    memset(position->features, -1, sizeof position->features);
    int pieces = 0;
    for (uint64_t left = packed->occupancy; left; left &= left - 1, pieces++) {
        FILE_REQUIRE(pieces < TN_POSITION_PIECES, "it has more than %d pieces", TN_POSITION_PIECES);
        int square = __builtin_ctzll(left);
        int nibble = packed->nibbles[pieces / 2] >> (pieces % 2 * 4);
        int type = nibble & (OPPONENT_BIT - 1), side = (nibble & OPPONENT_BIT) != 0;
        FILE_REQUIRE(type < PIECE_TYPES, "it has a piece of type %d, not 0 to 5", type);
        position->features[0][pieces] = SIDE_FEATURES * side + SQUARES * type + square;
        position->features[1][pieces] =
            SIDE_FEATURES * (1 - side) + SQUARES * type + (square ^ FLIP_RANKS);
    }
    FILE_REQUIRE(pieces >= 2, "it has fewer than 2 pieces");
    position->pieces = pieces;
    position->kings[0] = packed->kings[0];
    position->kings[1] = packed->kings[1];
    position->score = packed->score;
    position->result = packed->result;
    return TN_OK;
}

/* The format has no header, so the size and the first record are all there is to know it by. */
static tn_status check_format(const input_file *file)
{
    record first;
    tn_position position;
    bool whole = file->size % sizeof first == 0;
    if (whole && file_read(file, 0, &first, sizeof first) == TN_OK &&
        decode(&first, &position) == TN_OK)
        return TN_OK;
    TN_TRY(file_refuse_lookalike(file, "a file of 32-byte positions"));
    FILE_REQUIRE(whole,
                 "its %" PRIu64 " bytes are no whole number of 32-byte positions: the file is cut "
                 "short, or is not in bulletformat",
                 file->size);
    return FAIL(TN_BAD_FILE, "position 0 is not in bulletformat: %s", tn_last_error());
}

static tn_status open_positions(tn_positions *positions, const char *path)
{
    TN_TRY(file_open(path, &positions->file));
    TN_TRY(check_format(&positions->file));
    positions->count = positions->file.size / sizeof(record);
    TRY_ALLOC(positions->path = strdup(path));
    TRY_ALLOC(positions->window = malloc(window_length(positions, 0) * sizeof(record)));
    return TN_OK;
}

tn_status tn_positions_open(const char *path, tn_positions **positions)
{
    REQUIRE(path && positions, "tn_positions_open needs a path and a place for the result");
    TRY_ALLOC(*positions = calloc(1, sizeof **positions));
    tn_status status = open_positions(*positions, path);
    if (status != TN_OK) {
        tn_positions_close(*positions);
        *positions = NULL;
    }
    return in_file(path, status);
}

void tn_positions_close(tn_positions *positions)
{
    if (!positions)
        return;
    if (positions->file.descriptor >= 0)
        close(positions->file.descriptor);
    free(positions->window);
    free(positions->path);
    free(positions);
}

uint64_t tn_positions_count(const tn_positions *positions)
{
    return positions ? positions->count : 0;
}

static tn_status load_window(tn_positions *positions, uint64_t first)
{
    uint64_t length = window_length(positions, first);
    positions->held = 0;
    TN_TRY(file_read(&positions->file, first * sizeof(record), positions->window,
                     length * sizeof(record)));
    positions->first = first;
    positions->held = length;
    return TN_OK;
}

tn_status tn_positions_read(tn_positions *positions, uint64_t index, tn_position *position)
{
    REQUIRE(positions && position, "tn_positions_read needs a file and a place for the position");
    REQUIRE(index < positions->count, "%s has no position %" PRIu64, positions->path, index);
    if (index - positions->first >= positions->held)
        TN_TRY(
            in_file(positions->path, load_window(positions, index - index % TN_POSITIONS_WINDOW)));
    FILE_REQUIRE(decode(&positions->window[index - positions->first], position) == TN_OK,
                 "%s: position %" PRIu64 " is not in bulletformat: %s", positions->path, index,
                 tn_last_error());
    return TN_OK;
}
