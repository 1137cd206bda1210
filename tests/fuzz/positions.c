/* Fuzzes the reading of chess positions. */
#include "fuzz.h"

void set_up_target(void)
{
}

static void check_position(const tn_position *position)
{
    MUST(position->pieces >= 2 && position->pieces <= TN_POSITION_PIECES);
    MUST(position->result >= 0 && position->result <= 2);
    for (int view = 0; view < 2; view++) {
        MUST(position->kings[view] >= 0 && position->kings[view] < 64);
        for (int piece = 0; piece < TN_POSITION_PIECES; piece++) {
            int32_t feature = position->features[view][piece];
            MUST(piece < position->pieces ? feature >= 0 && feature < TN_POSITION_FEATURES
                                          : feature == -1);
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tn_positions *file;
    if (!succeeds(tn_positions_open(put_file("input", data, size), &file)))
        return 0;
    MUST(tn_positions_count(file) * 32 == size);
    for (uint64_t index = tn_positions_count(file); index-- > 0;) {
        tn_position position;
        if (succeeds(tn_positions_read(file, index, &position)))
            check_position(&position);
    }
    tn_positions_close(file);
    return 0;
}
