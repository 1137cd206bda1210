/* Safetensors files that an index ties together, and arrays that are listed before they are read.
 */
#include "support/files.h"
#include "support/process.h"

#define MAP(entries) "{\"metadata\": {\"total_size\": 12}, \"weight_map\": {" entries "}}"
#define BOTH "\"a\": \"one.safetensors\", \"b\": \"two.safetensors\""

static const char index_path[] = "model/model.safetensors.index.json";

/* A scalar for each letter, whose values count up from `first`. */
static void put_shard(const char *path, const char *letters, float first)
{
    tn_archive *archive = new_archive();
    for (int i = 0; letters[i]; i++) {
        void *data;
        assert_ok(tn_archive_add(archive, (char[]){letters[i], 0}, TN_F32, TN_SCALAR, &data));
        *(float *)data = first + (float)i;
    }
    assert_ok(tn_archive_set_metadata(archive, letters, "yes"));
    assert_ok(tn_archive_write_safetensors(archive, path));
    tn_archive_free(archive);
}

static void put_model(const char *index)
{
    assert_exits(shell("rm -rf model blobs && mkdir model"), 0);
    put_shard("model/one.safetensors", "a", 1);
    put_shard("model/two.safetensors", "ba", 2); /* the index says which "a" counts */
    put_shard("outside.safetensors", "b", 9);
    put_bytes(index_path, "w", index, strlen(index));
}

/* Loads into a set of zeros, and gives 10 * a + b. */
static float load_into_set(tn_status expected, const char *reason)
{
    tn_context *context = open_or_skip("cpu", 0);
    tn_parameters *set = tn_parameters_new(context);
    float a, b;
    assert_ok(tn_parameters_add(set, "a", TN_ROLE_WEIGHT, TN_F32, TN_SCALAR, NULL));
    assert_ok(tn_parameters_add(set, "b", TN_ROLE_WEIGHT, TN_F32, TN_SCALAR, NULL));
    assert_fails(tn_checkpoint_load(set, index_path, NULL), expected, reason);
    assert_ok(tn_parameters_read(set, "a", &a, sizeof a));
    assert_ok(tn_parameters_read(set, "b", &b, sizeof b));
    tn_parameters_free(set);
    tn_close(context);
    return 10 * a + b;
}

static void an_index_stands_for_its_shards(void **state)
{
    (void)state;
    put_model("\xef\xbb\xbf\r\n" MAP(BOTH) "\r\n");
    assert_true(load_into_set(TN_OK, NULL) == 12);
    tn_archive *archive = new_archive();
    long files = count_files();
    assert_ok(tn_archive_read_safetensors(archive, index_path));
    assert_int_equal(count_files(), files);
    assert_int_equal(tn_archive_count(archive), 2);
    assert_true(*(float *)array_data(archive, "b", TN_F32, TN_SCALAR) == 2);
    assert_string_equal(tn_archive_metadata(archive, "ba"), "yes");
    tn_archive_free(archive);
}

static void a_cache_of_links_is_read(void **state)
{
    (void)state;
    put_model(MAP(BOTH));
    assert_exits(shell("mv model blobs && mkdir model && cd model && ln -s ../blobs/* ."), 0);
    assert_true(load_into_set(TN_OK, NULL) == 12);
}

static void a_bad_index_changes_nothing(void **state)
{
    (void)state;
    static const struct {
        const char *index, *damage;
        tn_status status;
        const char *reason;
    } cases[] = {
        {MAP(BOTH), "rm two.safetensors", TN_NOT_FOUND, "shard \"two.safetensors\": cannot open"},
        {MAP(BOTH), "truncate -s -1 two.safetensors", TN_BAD_FILE, "cut short"},
        {MAP(BOTH), "echo version https://git-lfs.github.com/spec/v1 >two.safetensors", TN_BAD_FILE,
         "LFS"},
        {MAP(BOTH), "cp *.json two.safetensors", TN_BAD_FILE, "shard \"two.safetensors\""},
        {MAP(BOTH), "cp one.safetensors two.safetensors", TN_BAD_FILE,
         "no tensor \"b\", which the index"},
        {MAP(BOTH), "ln -sf ../outside.safetensors two.safetensors", TN_BAD_FILE, "leads outside"},
        {MAP("\"b\": \"../outside.safetensors\""), "", TN_BAD_FILE, "outside the index's folder"},
        {MAP("\"b\": \"/outside.safetensors\""), "", TN_BAD_FILE, "outside the index's folder"},
        {MAP("\"b\": 2"), "", TN_BAD_FILE, "names no shard for tensor \"b\""},
        {MAP(BOTH ", " BOTH), "", TN_BAD_FILE, "duplicate"},
        {"{\"weight_map\": {" BOTH, "", TN_BAD_FILE, "its index is not valid JSON"},
        {"{\"n_layer\": 12}", "", TN_BAD_FILE, "no \"weight_map\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_model(cases[i].index);
        assert_exits(shell("cd model; %s", cases[i].damage), 0);
        assert_true(load_into_set(cases[i].status, cases[i].reason) == 0);
        tn_archive *archive = new_archive();
        long files = count_files();
        assert_fails(tn_archive_list_safetensors(archive, index_path), cases[i].status, index_path);
        assert_true(!tn_archive_count(archive) && !tn_archive_metadata(archive, "a"));
        assert_int_equal(count_files(), files);
        tn_archive_free(archive);
    }
}

static void listed_arrays_are_read_when_fetched(void **state)
{
    (void)state;
    put_model(MAP(BOTH));
    tn_archive *archive = new_archive();
    tn_array array = {.size = sizeof array};
    assert_ok(tn_archive_list_safetensors(archive, index_path));
    assert_exits(shell("rm -r model"), 0);
    assert_ok(tn_archive_fetch(archive, "b", &array));
    assert_true(*(float *)array.data == 2);
    assert_null(array_data(archive, "a", TN_F32, TN_SCALAR));
    assert_fails(tn_archive_write_safetensors(archive, "copy"), TN_BAD_ARGUMENT,
                 "not been fetched");
    assert_fails(tn_archive_write_npy(archive, "a", "copy"), TN_BAD_ARGUMENT, "not been fetched");
    tn_archive_free(archive);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_index_stands_for_its_shards),
        cmocka_unit_test(a_cache_of_links_is_read),
        cmocka_unit_test(a_bad_index_changes_nothing),
        cmocka_unit_test(listed_arrays_are_read_when_fetched),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, NULL);
}
