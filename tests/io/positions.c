/* Chess positions: their features, streaming, and records that are no positions. */
#include "support/files.h"

/* The mover's king on e1 and pawn on a2, against a queen on d5 and a king on g8. */
static const packed_position example = {
    .occupancy = UINT64_C(1) << 4 | UINT64_C(1) << 8 | UINT64_C(1) << 35 | UINT64_C(1) << 62,
    .nibbles = {0x05, 0xdc},
    .score = -750,
    .result = 0,
    .kings = {4, 6},
};

static void both_views_are_decoded(void **state)
{
    (void)state;
    put_bytes("file", "w", &example, sizeof example);
    tn_positions *file;
    tn_position position;
    assert_ok(tn_positions_open("file", &file));
    assert_int_equal(tn_positions_count(file), 1);
    assert_ok(tn_positions_read(file, 0, &position));
    static const int32_t views[2][5] = {{320 + 4, 8, 384 + 256 + 35, 384 + 320 + 62, -1},
                                        {384 + 320 + 60, 384 + 48, 256 + 27, 320 + 6, -1}};
    for (int view = 0; view < 2; view++) {
        assert_memory_equal(position.features[view], views[view], sizeof views[view]);
        assert_int_equal(position.features[view][TN_POSITION_PIECES - 1], -1);
        assert_int_equal(position.kings[view], example.kings[view]);
    }
    assert_int_equal(position.pieces, 4);
    assert_int_equal(position.score, -750);
    assert_int_equal(position.result, 0);
    assert_fails(tn_positions_read(file, 1, &position), TN_BAD_ARGUMENT, "no position 1");
    tn_positions_close(file);
}

static void a_file_larger_than_memory_is_streamed(void **state)
{
    (void)state;
    const uint64_t last = (UINT64_C(1) << 33) + 5; /* 256 GiB, nearly all of it a hole */
    packed_position other = example;
    other.score = 33;
    put_bytes("file", "w", &example, sizeof example);
    assert_int_equal(truncate("file", (off_t)(last * sizeof example)), 0);
    put_bytes("file", "a", &other, sizeof other);
    tn_positions *file;
    tn_position position;
    assert_ok(tn_positions_open("file", &file));
    assert_int_equal(tn_positions_count(file), last + 1);
    assert_ok(tn_positions_read(file, last, &position));
    assert_int_equal(position.score, 33);
    assert_ok(tn_positions_read(file, 0, &position));
    assert_int_equal(position.score, -750);
    assert_int_equal(truncate("file", 64), 0);
    assert_fails(tn_positions_read(file, last, &position), TN_BAD_FILE, "cut short");
    tn_positions_close(file);
}

static void assert_record_refused(packed_position record, const char *reason)
{
    put_bytes("file", "w", &example, sizeof example);
    put_bytes("file", "a", &record, sizeof record);
    tn_positions *file;
    tn_position position;
    assert_ok(tn_positions_open("file", &file));
    assert_fails(tn_positions_read(file, 1, &position), TN_BAD_FILE, reason);
    assert_contains(tn_last_error(), "file: position 1 ");
    tn_positions_close(file);
}

static void what_is_no_position_is_refused(void **state)
{
    (void)state;
    assert_record_refused((packed_position){0}, "fewer than 2");
    assert_record_refused((packed_position){.occupancy = (UINT64_C(1) << 33) - 1}, "more than 32");
    assert_record_refused((packed_position){.occupancy = 3, .nibbles = {0x65}}, "type 6");
    assert_record_refused((packed_position){.occupancy = 3, .result = 3}, "result is 3");
    assert_record_refused((packed_position){.occupancy = 3, .kings = {0, 64}}, "off the board");

    tn_positions *file;
    assert_exits(shell("gzip <file >packed && head -c 63 file >cut && "
                       "echo '8/8/8/8/8/8/k7/7K w - - | 0 | 1' >text"),
                 0);
    assert_fails(tn_positions_open("packed", &file), TN_BAD_FILE, "gzip");
    assert_fails(tn_positions_open("cut", &file), TN_BAD_FILE, "cut short");
    assert_fails(tn_positions_open("text", &file), TN_BAD_FILE, "not in bulletformat");
    assert_null(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_views_are_decoded),
        cmocka_unit_test(a_file_larger_than_memory_is_streamed),
        cmocka_unit_test(what_is_no_position_is_refused),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, NULL);
}
