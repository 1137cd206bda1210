/* `tenon info`, on models and tensor files that Tenon can and cannot use. */
#include "draft.h"
#include "support/files.h"

static void assert_field(const json_t *object, const char *key, const char *expected)
{
    char *text = json_dumps(json_object_get(object, key), JSON_COMPACT | JSON_ENCODE_ANY);
    assert_non_null(text);
    for (char *quote = text; (quote = strchr(quote, '"'));)
        *quote = '\'';
    assert_string_equal(text, expected);
    free(text);
}

static void a_model_is_described_without_its_weights(void **state)
{
    (void)state;
    write_draft("model", "opset 13; input x f32[batch,3]; input k f32[1]; tensor k f32[1] 2;"
                         "external w f16[1000000,3] location=gone.bin; Mul x k -> a; Mul a k -> b;"
                         "Cast w -> c to=1; Add b c -> y; output y f32[batch,3]");
    const json_t *model = assert_exits(shell("tenon info model --json"), 0).json;
    assert_field(model, "inputs", "[{'name':'x','type':'f32','shape':['batch',3]}]");
    assert_field(model, "optional_inputs", "[{'name':'k','type':'f32','shape':[1]}]");
    assert_field(model, "outputs", "[{'name':'y','type':'f32','shape':['batch',3]}]");
    assert_field(model, "ops", "{'Mul':2,'Cast':1,'Add':1}");
    assert_field(model, "opsets", "{'ai.onnx':13}");
    assert_field(model, "weights", "{'f32':1,'f16':3000000}");
    assert_field(model, "unsupported", "[]");
    const char *text = assert_exits(shell("tenon info model"), 0).out;
    assert_contains(text, "x  f32[batch,3]");
    assert_contains(text, "gone.bin: cannot open");
}

static void all_that_is_missing_is_listed(void **state)
{
    (void)state;
    enum { OPS = 200 }; /* more than a message has room for */
    static char text[OPS * 50] = "opset 13; input t0 f32[1]; Unread t0 -> u; output t200 f32[1];";
    for (int i = 0; i < OPS; i++)
        snprintf(text + strlen(text), sizeof text - strlen(text), "Odd\33%d t%d -> t%d;", i, i,
                 i + 1);
    write_draft("odd.onnx", text);
    const json_t *model = assert_exits(shell("tenon info odd.onnx --json"), 0).json;
    assert_int_equal(json_array_size(json_object_get(model, "unsupported")), OPS);
    assert_int_equal(json_object_size(json_object_get(model, "ops")), OPS + 1);
    const char *out = assert_exits(shell("tenon info odd.onnx"), 0).out;
    assert_contains(out, "op Odd?199");
    assert_null(strchr(out, '\33'));
}

static void tensor_files_are_known_by_their_content(void **state)
{
    (void)state;
    static const char header[] =
        "{\"w\":{\"dtype\":\"F8_E4M3\",\"shape\":[2,2],\"data_offsets\":[0,4]},"
        "\"n\":{\"dtype\":\"U32\",\"shape\":[],\"data_offsets\":[4,8]}}";
    put_bytes("shard", "w", &(uint64_t){sizeof header - 1}, sizeof(uint64_t));
    put_bytes("shard", "a", header, sizeof header - 1);
    put_bytes("shard", "a", "12345678", 8);
    const json_t *file = assert_exits(shell("tenon info shard --json"), 0).json;
    assert_field(json_array_get(json_object_get(file, "tensors"), 0), "type", "'f8_e4m3'");
    assert_int_equal(json_array_size(json_object_get(file, "unsupported")), 1);
    assert_field(file, "bytes", "8");
    file =
        assert_exits(
            shell("echo '{\"weight_map\": {\"n\": \"shard\"}}' >index; tenon info index --json"), 0)
            .json;
    assert_field(file, "tensors",
                 "[{'name':'n','type':'u32','shape':[],'bytes':4,'shard':'shard'}]");

    tn_archive *archive = new_archive();
    void *data;
    assert_ok(tn_archive_add(archive, "x", TN_F16, TN_SHAPE(2, 3), &data));
    assert_ok(tn_archive_write_npy(archive, "x", "array"));
    tn_archive_free(archive);
    assert_string_equal(assert_exits(shell("tenon info array"), 0).out,
                        "npy array f16[2,3], 12 B\n");
}

static void other_files_are_refused_with_the_cause(void **state)
{
    (void)state;
    assert_contains(assert_exits(shell("tenon info absent"), 1).err, "absent: cannot open");
    assert_contains(
        assert_exits(shell("echo version https://git-lfs >a.safetensors; tenon info a.safetensors"),
                     1)
            .err,
        "Git LFS");
    assert_contains(assert_exits(shell("echo some text >notes; tenon info notes"), 1).err,
                    "not an ONNX model");
    assert_exits(shell("tenon info"), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_is_described_without_its_weights),
        cmocka_unit_test(all_that_is_missing_is_listed),
        cmocka_unit_test(tensor_files_are_known_by_their_content),
        cmocka_unit_test(other_files_are_refused_with_the_cause),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, NULL);
}
