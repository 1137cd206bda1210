/* Fails each allocation, zlib's too, while each kind of file is written and read. */
#include "support/files.h"
#include "turns.h"

static tn_status add_up(const tn_archive *archive, float *sum)
{
    tn_array array = {.size = sizeof array};
    for (size_t i = 0; i < tn_archive_count(archive); i++) {
        float first;
        TN_TRY(tn_archive_at(archive, i, &array));
        tn_convert(&first, TN_F32, array.data, array.type, 1);
        *sum += first + (float)strlen(array.name);
    }
    const char *scale = tn_archive_metadata(archive, "w.scale");
    *sum += scale ? strtof(scale, NULL) : 0;
    return TN_OK;
}

static tn_status go_through(tn_parameters *set, tn_archive *archives[2], tn_positions **positions,
                            float *sum)
{
    TN_TRY(tn_archive_new(&archives[0]));
    TN_TRY(tn_archive_new(&archives[1]));
    TN_TRY(tn_parameters_add(set, "w", TN_ROLE_WEIGHT, TN_F32, TN_SHAPE(2), (float[]){1, 2}));
    TN_TRY(tn_archive_add_quantized(archives[0], set, "w", TN_I16, 100));
    TN_TRY(tn_archive_write_safetensors(archives[0], "safetensors"));
    TN_TRY(tn_archive_write_npy(archives[0], "w", "npy"));
    TN_TRY(tn_archive_read_safetensors(archives[1], "safetensors"));
    TN_TRY(tn_archive_read_npy(archives[1], "again", "npy"));
    TN_TRY(tn_archive_read_idx(archives[1], "labels", "idx.gz"));
    tn_position position;
    TN_TRY(tn_positions_open("positions", positions));
    TN_TRY(tn_positions_read(*positions, 1, &position));
    *sum = (float)position.pieces;
    return add_up(archives[1], sum);
}

static tn_status write_and_read(tn_context *context, float *result)
{
    tn_parameters *set = tn_parameters_new(context);
    tn_archive *archives[2] = {0};
    tn_positions *positions = NULL;
    tn_status status =
        set ? go_through(set, archives, &positions, result) : tn_fail(TN_OUT_OF_MEMORY, "no set");
    tn_positions_close(positions);
    tn_archive_free(archives[1]);
    tn_archive_free(archives[0]);
    tn_parameters_free(set);
    return status;
}

static void each_allocation_fails(void **state)
{
    (void)state;
    put_positions("positions", 2);
    put_bytes("idx", "w", "\0\0\x08\1\0\0\0\1\7", 9);
    assert_exits(shell("gzip idx"), 0);
    trials plan = prepare_trials("cpu:threads=1", write_and_read);
    watch_allocations_of("libz.so");
    fail_in_turn(&plan, FAULT_ALLOCATION, 1, 15);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test_teardown(each_allocation_fails, say_where)};
    return cmocka_run_group_tests(tests, enter_scratch_folder, NULL);
}
