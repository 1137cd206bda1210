/* Describing a file of any format, which is known by its content or else by its name. */
#include "formats/describe.h"

#include "formats/fail.h"
#include "formats/safetensors.h"
#include "onnx/describe.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static tn_status add_tensor_totals(const json_t *tensors, json_t *result)
{
    json_t *unsupported = json_array(), *tensor;
    json_int_t bytes = 0;
    size_t index;
    TRY_ALLOC(!json_object_set_new(result, "unsupported", unsupported));
    json_array_foreach (tensors, index, tensor) {
        const char *obstacle = json_string_value(json_object_get(tensor, "unsupported"));
        const char *name = json_string_value(json_object_get(tensor, "name"));
        bytes += json_integer_value(json_object_get(tensor, "bytes"));
        if (obstacle)
            TRY_ALLOC(!json_array_append_new(unsupported,
                                             json_sprintf("tensor \"%s\" %s", name, obstacle)));
    }
    TRY_ALLOC(!json_object_set_new(result, "bytes", json_integer(bytes)));
    return TN_OK;
}

static tn_status describe_tensors(tn_archive *archive, const char *path, json_t *result)
{
    TRY_ALLOC(!json_object_update_new(result, json_pack("{s:s, s:O, s:[]}", "format", "safetensors",
                                                        "metadata", archive->metadata, "tensors")));
    json_t *tensors = json_object_get(result, "tensors");
    TN_TRY(safetensors_list_path(archive, path, tensors));
    return add_tensor_totals(tensors, result);
}

static tn_status describe_safetensors(const char *path, json_t *result)
{
    tn_archive *archive;
    TN_TRY(tn_archive_new(&archive));
    tn_status status = describe_tensors(archive, path, result);
    tn_archive_free(archive);
    return status;
}

static bool is_named(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && !strcasecmp(dot, extension);
}

static tn_status describe(const char *path, const input_file *file, json_t *result)
{
    char start[9] = {0};
    TN_TRY(in_file(
        path, file_read(file, 0, start, file->size < sizeof start ? file->size : sizeof start)));
    bool is_npy = !memcmp(start, "\x93NUMPY", 6);
    bool is_safetensors = !memcmp(start + 4, "\0\0\0\0{", 5) || safetensors_is_index(file);
    if (is_safetensors || (!is_npy && (is_named(path, ".safetensors") || is_named(path, ".json"))))
        return describe_safetensors(path, result);
    if (is_npy || is_named(path, ".npy"))
        return in_file(path, npy_describe(file, result));
#ifdef TENON_HAS_ONNX
    return in_file(path, onnx_describe(path, file, result));
#else
    return FAIL(TN_UNSUPPORTED, "%s: it is no tensor file, and this Tenon is built without ONNX",
                path);
#endif
}

tn_status tn_file_describe(const char *path, char **json)
{
    REQUIRE(path && json, "tn_file_describe needs a path and a place for the text");
    *json = NULL;
    input_file file;
    TN_TRY(in_file(path, file_open(path, &file)));
    json_t *result = json_object();
    tn_status status = result ? describe(path, &file, result) : out_of_memory();
    if (status == TN_OK && !(*json = json_dumps(result, JSON_INDENT(2))))
        status = out_of_memory();
    json_decref(result);
    close(file.descriptor);
    return status;
}
