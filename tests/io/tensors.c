/* Tensor files: what safetensors, npy and IDX files in the wild hold, and damaged ones. */
#include "support/files.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

typedef tn_status reader(tn_archive *archive, const char *name, const char *path);

static tn_status read_safetensors(tn_archive *archive, const char *name, const char *path)
{
    (void)name;
    return tn_archive_read_safetensors(archive, path);
}

static void assert_refused(reader *read, const char *path, const char *reason)
{
    tn_archive *archive = new_archive();
    assert_fails(read(archive, "x", path), TN_BAD_FILE, reason);
    assert_contains(tn_last_error(), path);
    assert_int_equal(tn_archive_count(archive), 0);
    tn_archive_free(archive);
}

static void assert_reads(reader *read, const char *path, tn_type type, tn_shape shape,
                         const void *expected)
{
    tn_archive *archive = new_archive();
    assert_ok(read(archive, "x", path));
    keep_seed_file(path);
    assert_memory_equal(array_data(archive, "x", type, shape), expected,
                        tn_shape_elements(shape) * tn_type_size(type));
    tn_archive_free(archive);
}

static void assert_every_cut_refused(reader *read, const char *path)
{
    struct stat about;
    assert_int_equal(stat(path, &about), 0);
    for (off_t size = about.st_size - 1; size >= 0; size--) {
        assert_int_equal(truncate(path, size), 0);
        assert_refused(read, path, size ? "cut short" : "empty");
    }
}

static void put_safetensors(const char *header, const void *data, size_t bytes)
{
    uint64_t length = strlen(header);
    put_bytes("file", "w", &length, sizeof length);
    put_bytes("file", "a", header, length);
    put_bytes("file", "a", data, bytes);
}

static void safetensors_may_be_unaligned_scalar_or_empty(void **state)
{
    (void)state;
    put_safetensors("{\"x\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[1,5]},"
                    "\"__metadata__\":{\"by\":\"\\u00e9\"},"
                    "\"none\":{\"dtype\":\"I64\",\"shape\":[0,3],\"data_offsets\":[1,1]},"
                    "\"byte\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}   ",
                    "\7\0\0\xc0\x3f", 5);
    tn_archive *archive = new_archive();
    assert_ok(tn_archive_read_safetensors(archive, "file"));
    assert_true(*(float *)array_data(archive, "x", TN_F32, TN_SCALAR) == 1.5f);
    assert_int_equal(*(uint8_t *)array_data(archive, "byte", TN_U8, TN_SHAPE(1)), 7);
    assert_non_null(array_data(archive, "none", TN_I64, TN_SHAPE(0, 3)));
    assert_string_equal(tn_archive_metadata(archive, "by"), "\xc3\xa9");
    assert_null(tn_archive_metadata(archive, "other"));
    assert_fails(tn_archive_read_safetensors(archive, "file"), TN_BAD_ARGUMENT,
                 "two tensors named");
    assert_int_equal(tn_archive_count(archive), 3);
    tn_archive_free(archive);
    assert_every_cut_refused(read_safetensors, "file");
}

static void wrong_safetensors_headers_are_refused(void **state)
{
    (void)state;
#define TENSOR(name, type, shape, offsets)                                                         \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"
    static const char *const cases[][2] = {
        {"{" TENSOR("w", "F32", "[20000,25000]", "[0,2000000000]") "}",
         "cut short in tensor \"w\""},
        {"{" TENSOR("w", "F32", "[4294967296,4294967296]", "[0,0]") "}", "impossible shape"},
        {"{" TENSOR("w", "F32", "[-1]", "[0,4]") "}", "impossible shape"},
        {"{" TENSOR("w", "U32", "[2]", "[0,4]") "}", "do not fit U32[2]"},
        {"{" TENSOR("w", "F32", "[2]", "[0,4]") "}", "do not fit f32[2]"},
        {"{" TENSOR("w", "F32", "[1]", "[-4,0]") "}", "do not fit"},
        {"{" TENSOR("w", "F32", "[1]", "[0]") "}", "described wrongly"},
        {"{" TENSOR("w", "F8_E4M3", "[5]", "[0,5]") "}", "cut short"},
        {"{" TENSOR("a", "U8", "[3]", "[0,3]") "," TENSOR("b", "U8", "[2]", "[2,4]") "}",
         "\"b\" overlaps"},
        {"{" TENSOR("a", "U8", "[2]", "[0,2]") "," TENSOR("a", "U8", "[2]", "[2,4]") "}",
         "duplicate"},
        {"{" TENSOR("w", "F32", "[1]", "[0,4]") ",\"__metadata__\":{\"n\":1}}", "not a string"},
        {"{\"w\":", "not valid JSON"},
        {"[]", "not a safetensors file"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_safetensors(cases[i][0], "data", 4);
        assert_refused(read_safetensors, "file", cases[i][1]);
    }
}

static void only_using_an_unreadable_tensor_is_an_error(void **state)
{
    (void)state;
    static const char *const unreadable[][2] = {
        {TENSOR("odd", "F8_E4M3", "[8]", "[8,16]"), "the type F8_E4M3"},
        {TENSOR("odd", "F64", "[1,1,1,1,1,1,1,1,1]", "[8,16]"), "8 axes"},
        {TENSOR("odd", "U64", "[1]", "[8,16]"), "above the range of i64"},
    };
    for (size_t i = 0; i < COUNT_OF(unreadable); i++) {
        char header[200];
        snprintf(header, sizeof header, "{" TENSOR("x", "U32", "[2]", "[0,8]") ",%s}",
                 unreadable[i][0]);
        put_safetensors(header, (uint32_t[]){7, UINT32_MAX, 0, UINT32_MAX}, 16);
        assert_reads(read_safetensors, "file", TN_I64, TN_SHAPE(2), (int64_t[]){7, UINT32_MAX});
        tn_archive *archive = new_archive();
        assert_ok(tn_archive_read_safetensors(archive, "file"));
        assert_int_equal(tn_archive_count(archive), 1);
        assert_fails(tn_archive_find(archive, "odd", &(tn_array){.size = sizeof(tn_array)}),
                     TN_UNSUPPORTED, unreadable[i][1]);
        assert_fails(tn_archive_write_safetensors(archive, "file"), TN_UNSUPPORTED,
                     "would lose tensor \"odd\"");
        tn_archive_free(archive);
    }
}

static void written_safetensors_are_as_documented(void **state)
{
    (void)state;
    tn_archive *archive = new_archive();
    void *data;
    assert_ok(tn_archive_add(archive, "a\"b", TN_U8, TN_SHAPE(3), &data));
    memcpy(data, (uint8_t[]){1, 2, 3}, 3);
    assert_ok(tn_archive_add(archive, "x", TN_I16, TN_SCALAR, &data));
    *(int16_t *)data = -2;
    assert_fails(tn_archive_add(archive, "\xff", TN_U8, TN_SCALAR, &data), TN_BAD_ARGUMENT,
                 "UTF-8");
    assert_ok(tn_archive_write_safetensors(archive, "written"));
    tn_archive_free(archive);
    put_safetensors("{" TENSOR("x", "I16", "[]", "[0,2]") "," /* padded to 128 - 8 bytes */
                    TENSOR("a\\\"b", "U8", "[3]", "[2,5]") "}            ",
                    "\xfe\xff\1\2\3", 5);
    assert_exits(shell("cmp file written"), 0);
}

static void every_type_survives_both_formats(void **state)
{
    (void)state;
    static const float values[] = {0, 1, 1, 0, 0, 1};
    for (tn_type type = TN_F32; type <= TN_BOOL; type++) {
        tn_archive *archive = new_archive();
        void *data;
        assert_ok(tn_archive_add(archive, "x", type, TN_SHAPE(2, 3), &data));
        tn_convert(data, type, values, TN_F32, COUNT_OF(values));
        assert_ok(tn_archive_write_safetensors(archive, "file"));
        assert_reads(read_safetensors, "file", type, TN_SHAPE(2, 3), data);
        assert_ok(tn_archive_write_npy(archive, "x", "file"));
        assert_reads(tn_archive_read_npy, "file", type == TN_BF16 ? TN_F32 : type, TN_SHAPE(2, 3),
                     type == TN_BF16 ? values : data);
        tn_archive_free(archive);
    }
}

static void unsigned_types_are_kept_on_request(void **state)
{
    (void)state;
    static const uint64_t bits[] = {UINT64_MAX, UINT64_MAX - 1};
    for (tn_type type = TN_U16; type <= TN_U64; type++) {
        tn_archive *written = new_archive(), *read = new_archive();
        void *data;
        assert_ok(tn_archive_add(written, "x", type, TN_SHAPE(2), &data));
        tn_convert(data, type, bits, TN_U64, 2);
        tn_archive_keep_unsigned(read);
        assert_ok(tn_archive_write_safetensors(written, "file"));
        assert_ok(tn_archive_read_safetensors(read, "file"));
        assert_ok(tn_archive_write_npy(read, "x", "file"));
        assert_ok(tn_archive_read_npy(read, "y", "file"));
        assert_memory_equal(array_data(read, "y", type, TN_SHAPE(2)), data, 2 * tn_type_size(type));
        tn_archive_free(written);
        tn_archive_free(read);
    }
}

static void put_npy(int version, const char *header, const void *data, size_t bytes)
{
    uint32_t length = (uint32_t)strlen(header);
    put_bytes("file", "w", (uint8_t[]){0x93, 'N', 'U', 'M', 'P', 'Y', version, 0}, 8);
    put_bytes("file", "a", &length, version == 1 ? 2 : 4);
    put_bytes("file", "a", header, length);
    put_bytes("file", "a", data, bytes);
}

static void npy_is_read_as_meant(void **state)
{
    (void)state;
    put_npy(1, "{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 3L), }\n",
            "\0\1\0\4\0\2\0\5\0\3\1\6", 12);
    assert_reads(tn_archive_read_npy, "file", TN_I16, TN_SHAPE(2, 3),
                 (int16_t[]){1, 2, 3, 4, 5, 262});
    assert_every_cut_refused(tn_archive_read_npy, "file");
    put_npy(3, "{\"shape\":(),\"fortran_order\":False,\"descr\":\"<f8\"}", &(double){0.1}, 8);
    assert_reads(tn_archive_read_npy, "file", TN_F64, TN_SCALAR, &(double){0.1});
    put_npy(2, "{'descr': '|b1', 'fortran_order': True, 'shape': (0,)}", "", 0);
    assert_reads(tn_archive_read_npy, "file", TN_BOOL, TN_SHAPE(0), "");

    static int32_t columns[31][23][17], rows[17][23][31];
    for (int i = 0; i < 17 * 23 * 31; i++)
        columns[i % 31][i / 31 % 23][i / 713] = rows[i / 713][i / 31 % 23][i % 31] = i;
    put_npy(1, "{'descr': '<i4', 'fortran_order': True, 'shape': (17, 23, 31)}", columns,
            sizeof columns);
    assert_reads(tn_archive_read_npy, "file", TN_I32, TN_SHAPE(17, 23, 31), rows);
}

static void unsigned_npy_is_widened(void **state)
{
    (void)state;
    put_npy(1, "{'descr': '>u2', 'fortran_order': True, 'shape': (2, 2)}",
            (uint8_t[]){0, 1, 255, 255, 1, 0, 0, 4}, 8);
    assert_reads(tn_archive_read_npy, "file", TN_I32, TN_SHAPE(2, 2),
                 (int32_t[]){1, 256, 65535, 4});
    put_npy(1, "{'descr': '<u4', 'fortran_order': False, 'shape': (2,)}",
            (uint32_t[]){UINT32_MAX, 3}, 8);
    assert_reads(tn_archive_read_npy, "file", TN_I64, TN_SHAPE(2), (int64_t[]){UINT32_MAX, 3});
    put_npy(1, "{'descr': '<u8', 'fortran_order': False, 'shape': ()}", &(uint64_t){UINT64_MAX}, 8);
    assert_refused(tn_archive_read_npy, "file", "above the range of i64");
}

static void wrong_npy_headers_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"'<f4'", "(20000, 25000)", "cannot hold"},
        {"'<f4'", "(99999999999999999999999,)", "too large"},
        {"'<f4'", "(-1,)", "tuple of sizes"},
        {"'<f4'", "(1,1,1,1,1,1,1,1,1)", "8 axes"},
        {"'|u1'", "(3,)", "more data"},
        {"'|O'", "(1,)", "type 'O'"},
        {"'<c8'", "(1,)", "type 'c8'"},
        {"[('a', '<f4')]", "(1,)", "records"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char header[200];
        snprintf(header, sizeof header, "{'descr': %s, 'fortran_order': False, 'shape': %s}",
                 cases[i][0], cases[i][1]);
        put_npy(1, header, "data", 4);
        assert_refused(tn_archive_read_npy, "file", cases[i][2]);
    }
}

static void idx_may_be_plain_or_gzipped(void **state)
{
    (void)state;
    put_bytes("file", "w", "\0\0\x0b\2\0\0\0\1\0\0\0\2\1\2\xff\xfe", 16);
    assert_exits(shell("gzip -n <file >packed && cat packed packed >twice && "
                       "{ head -c -8 packed; printf 12345678; } >damaged"),
                 0);
    assert_refused(tn_archive_read_idx, "twice", "more data");
    assert_refused(tn_archive_read_idx, "damaged", "damaged");
    const char *const paths[] = {"file", "packed"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        assert_reads(tn_archive_read_idx, paths[i], TN_I16, TN_SHAPE(1, 2), (int16_t[]){258, -2});
        assert_every_cut_refused(tn_archive_read_idx, paths[i]);
    }
    put_bytes("file", "w", "\0\0\x08\2\0\x1f\0\0\0\0\1\0data", 16);
    assert_exits(shell("gzip <file >packed"), 0);
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        assert_refused(tn_archive_read_idx, paths[i], "cannot hold u8[2031616, 256]");
}

static void the_wrong_kind_of_file_is_named(void **state)
{
    (void)state;
    assert_exits(shell("mkdir folder && mkfifo pipe && printf 'PK\\3\\4 and so on' >zip && "
                       "echo 'version https://git-lfs.github.com/spec/v1' >pointer"),
                 0);
    reader *const readers[] = {read_safetensors, tn_archive_read_npy, tn_archive_read_idx};
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        assert_refused(readers[i], "folder", "is a folder");
        assert_refused(readers[i], "pipe", "not a regular file");
        assert_refused(readers[i], "zip", "zip archive");
        assert_refused(readers[i], "pointer", "Git LFS");
        tn_archive *archive = new_archive();
        assert_fails(readers[i](archive, "x", "missing"), TN_NOT_FOUND, "missing");
        tn_archive_free(archive);
    }
}

static void a_failed_write_keeps_the_old_file(void **state)
{
    (void)state;
    assert_exits(shell("mkdir kept && printf old >kept/file && chmod 640 kept/file && "
                       "ln -s kept/file link"),
                 0);
    tn_archive *archive = new_archive();
    void *data;
    assert_ok(tn_archive_add(archive, "x", TN_F32, TN_SHAPE(100000), &data));

    /* A limit on the size of files stands in for a full disk. */
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){10000, usual.rlim_max}), 0);
    tn_status status = tn_archive_write_safetensors(archive, "link");
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_fails(status, TN_IO_ERROR, "link: cannot write");
    assert_string_equal(shell("ls -A kept; cat kept/file").out, "file\nold");

    assert_ok(tn_archive_write_safetensors(archive, "link"));
    assert_string_equal(shell("test -L link && stat -c %%a kept/file").out, "640\n");
    assert_reads(read_safetensors, "kept/file", TN_F32, TN_SHAPE(100000), data);
    assert_fails(tn_archive_write_safetensors(archive, "absent/file"), TN_NOT_FOUND, "absent/file");
    assert_fails(tn_archive_write_safetensors(archive, "kept"), TN_IO_ERROR, "kept");
    tn_archive_free(archive);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(safetensors_may_be_unaligned_scalar_or_empty),
        cmocka_unit_test(wrong_safetensors_headers_are_refused),
        cmocka_unit_test(written_safetensors_are_as_documented),
        cmocka_unit_test(unsigned_types_are_kept_on_request),
        cmocka_unit_test(every_type_survives_both_formats),
        cmocka_unit_test(npy_is_read_as_meant),
        cmocka_unit_test(only_using_an_unreadable_tensor_is_an_error),
        cmocka_unit_test(unsigned_npy_is_widened),
        cmocka_unit_test(wrong_npy_headers_are_refused),
        cmocka_unit_test(idx_may_be_plain_or_gzipped),
        cmocka_unit_test(the_wrong_kind_of_file_is_named),
        cmocka_unit_test(a_failed_write_keeps_the_old_file),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, NULL);
}
