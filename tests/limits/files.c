/* Tensor files at and past their limits, and small ones that claim huge tensors. */
#include "support/files.h"
#include "resident.h"

#include <zlib.h>

enum { MOST_MARKS = 1 << 21 };

static tn_archive *archive;

static int set_up(void **state)
{
    archive = new_archive();
    return enter_scratch_folder(state);
}

static int clean_up(void **state)
{
    (void)state;
    tn_archive_free(archive);
    return 0;
}

/* Reads a safetensors file whose header is `start`, `count` times `middle`, and `end`. */
static tn_status read_header(const char *start, const char *middle, size_t count, const char *end)
{
    uint64_t length = strlen(start) + count * strlen(middle) + strlen(end);
    FILE *file = fopen("file", "w");
    assert_non_null(file);
    fwrite(&length, sizeof length, 1, file);
    fputs(start, file);
    while (count-- > 0)
        fputs(middle, file);
    fputs(end, file);
    assert_int_equal(fclose(file), 0);
    return tn_archive_read_safetensors(archive, "file");
}

static void a_safetensors_header_is_bounded(void **state)
{
    (void)state;
    put_bytes("file", "w", &(uint64_t){100000001}, sizeof(uint64_t));
    put_bytes("file", "a", "{}", 2);
    assert_fails(tn_archive_read_safetensors(archive, "file"), TN_BAD_FILE,
                 "limit of 100000000 bytes");
    assert_fails(read_header("{\"w\":", "[", 100000, ""), TN_BAD_FILE, "maximum parsing depth");
    assert_fails(read_header("{\"w\":[", "{},", MOST_MARKS / 2, "0]}"), TN_BAD_FILE,
                 "limit of 2097152 opening brackets and commas");
    /* Nothing costs jansson more for each mark than objects in objects. */
    const char *nested = "{\"\":{\"\":{\"\":{\"\":{\"\":{\"\":{\"\":{}}}}}}}},";
    assert_fails(read_header("{\"w\":[", nested, MOST_MARKS / 9, "0]}"), TN_BAD_FILE,
                 "described wrongly");
}

static void no_header_is_written_that_cannot_be_read(void **state)
{
    (void)state;
    static char commas[MOST_MARKS];
    memset(commas, ',', sizeof commas - 1);
    tn_archive *large = new_archive();
    assert_ok(tn_archive_set_metadata(large, "list", commas));
    assert_fails(tn_archive_write_safetensors(large, "written"), TN_BAD_ARGUMENT,
                 "brackets and commas");
    assert_int_not_equal(access("written", F_OK), 0);
    tn_archive_free(large);
}

static void a_name_may_be_long(void **state)
{
    (void)state;
    enum { LENGTH = 1 << 20 };
    const char *empty = "\":{\"dtype\":\"U8\",\"shape\":[0],\"data_offsets\":[0,0]}}";
    assert_ok(read_header("{\"", "n", LENGTH, empty));
    tn_array array = {.size = sizeof array};
    assert_ok(tn_archive_at(archive, 0, &array));
    assert_int_equal(strlen(array.name), LENGTH);
    assert_fails(read_header("{\"", "m", LENGTH, "\":1}"), TN_BAD_FILE, "is described wrongly");
}

static void a_claim_beyond_the_file_is_refused(void **state)
{
    (void)state;
    assert_fails(read_header("{\"w\":{\"dtype\":\"F32\",\"shape\":[500000000],", "", 0,
                             "\"data_offsets\":[0,2000000000]}}"),
                 TN_BAD_FILE, "cut short");
    static const char npy[] = "\x93NUMPY\1\0\x3d\0{'descr':'<f4','fortran_order':True,"
                              "'shape':(20000,25000,)}  ";
    put_bytes("file", "w", npy, sizeof npy - 1);
    assert_fails(tn_archive_read_npy(archive, "x", "file"), TN_BAD_FILE,
                 "cannot hold f32[20000, 25000]");
    put_bytes("file", "w", "\x93NUMPY\2\0\xff\xff\xff\x7f{", 13);
    assert_fails(tn_archive_read_npy(archive, "x", "file"), TN_BAD_FILE, "limit of 10000 bytes");
    put_bytes("file", "w", "\0\0\x0d\1\x1f\0\0\0data", 12);
    assert_fails(tn_archive_read_idx(archive, "x", "file"), TN_BAD_FILE,
                 "cannot hold f32[520093696]");
    put_bytes("file", "w", "\0\0\x08\x09", 4);
    assert_fails(tn_archive_read_idx(archive, "x", "file"), TN_BAD_FILE,
                 "9 axes, and the limit is 8");
}

static void put_gzipped(const char *path, const void *data, unsigned bytes)
{
    gzFile file = gzopen(path, "w");
    assert_int_equal(gzwrite(file, data, bytes), bytes);
    assert_int_equal(gzclose(file), Z_OK);
}

/* The file is sound: its 2 MiB really hold 2 GiB of zeros. */
static void a_gzip_bomb_is_refused(void **state)
{
    (void)state;
    static char zeros[8 << 20];
    put_gzipped("zeros", zeros, sizeof zeros);
    put_gzipped("file", "\0\0\x0d\1\x1f\xff\xff\xff", 8);
    assert_exits(shell("yes zeros | head -256 | xargs cat >>file"), 0);
    assert_fails(tn_archive_read_idx(archive, "x", "file"), TN_BAD_FILE, "unpack it first");
    put_gzipped("file", "\0\0\x08\1\0\x80\0\0", 8);
    assert_exits(shell("cat zeros >>file"), 0);
    assert_ok(tn_archive_read_idx(archive, "x", "file"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        within_1_gib(a_name_may_be_long),
        within_1_gib(a_claim_beyond_the_file_is_refused),
        within_1_gib(a_gzip_bomb_is_refused),
        within_1_gib(no_header_is_written_that_cannot_be_read),
        within_1_gib(a_safetensors_header_is_bounded),
    };
    return cmocka_run_group_tests(tests, set_up, clean_up);
}
