/* Reading the tensors that a model keeps in files beside it. */
#include "onnx/model.h"

#include <libgen.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SHARED_MIB = 256 };

typedef struct file_id {
    uint64_t device, inode;
} file_id;

static int compare_files(const void *first, const void *second)
{
    return memcmp(first, second, sizeof(file_id));
}

static const char *external_entry(const Onnx__TensorProto *proto, const char *key)
{
    for (size_t i = 0; i < proto->n_external_data; i++)
        if (!strcmp(onnx_text(proto->external_data[i]->key), key))
            return onnx_text(proto->external_data[i]->value);
    return NULL;
}

/* Leaves `number` alone if the key is absent. */
static tn_status external_number(const Onnx__TensorProto *proto, const char *key, uint64_t *number)
{
    const char *text = external_entry(proto, key);
    if (!text)
        return TN_OK;
    char *end;
    long long value = strtoll(text, &end, 10);
    FILE_REQUIRE(end != text && !*end && value >= 0, "its external %s is '%.200s'", key, text);
    *number = (uint64_t)value;
    return TN_OK;
}

static bool lies_beside(const char *real_file, const char *other_file)
{
    char copy[PATH_MAX], folder[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", other_file);
    if (!realpath(dirname(copy), folder))
        return false;
    size_t length = strcmp(folder, "/") ? strlen(folder) : 0;
    return !strncmp(real_file, folder, length) && real_file[length] == '/';
}

static bool climbs(const char *location)
{
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && !strncmp(part, "..", 2))
            return true;
        part += length;
    }
    return false;
}

/* Links are followed only into the model's folder. Model caches make the model and its data links
 * into one store, so the folder that the model itself really lies in counts too. */
static tn_status resolve_location(const char *model_path, const char *location,
                                  char resolved[PATH_MAX])
{
    FILE_REQUIRE(*location != '/' && !climbs(location), "it is outside the model's folder");
    const char *slash = strrchr(model_path, '/');
    int folder_length = slash ? (int)(slash + 1 - model_path) : 0;
    char path[PATH_MAX], real_model[PATH_MAX];
    FILE_REQUIRE(snprintf(path, sizeof path, "%.*s%s", folder_length, model_path, location) <
                     PATH_MAX,
                 "its name is too long");
    FAIL_UNLESS(realpath(path, resolved), TN_NOT_FOUND, "cannot open: %m");
    FILE_REQUIRE(lies_beside(resolved, model_path) ||
                     (realpath(model_path, real_model) && lies_beside(resolved, real_model)),
                 "it is a link that leads outside the model's folder");
    return TN_OK;
}

/* Tensors may share their bytes, but each gets a copy, so one range must not serve for very many.
 */
static tn_status count_read(onnx_external *seen, const input_file *file, uint64_t bytes)
{
    const file_id id = {file->device, file->inode};
    if (!tfind(&id, &seen->files, compare_files)) {
        file_id *kept = malloc(sizeof id);
        if (!kept || !tsearch(memcpy(kept, &id, sizeof id), &seen->files, compare_files)) {
            free(kept);
            return out_of_memory();
        }
        seen->file_bytes += file->size;
    }
    seen->read_bytes += bytes;
    FILE_REQUIRE(
        bytes > file->size || seen->read_bytes <= 2 * seen->file_bytes + (SHARED_MIB << 20),
        "the tensors so far take over %d MiB more than twice the size of their files", SHARED_MIB);
    return TN_OK;
}

static tn_status read_location(const onnx_origin *from, const char *location, uint64_t offset,
                               onnx_tensor *tensor)
{
    char path[PATH_MAX];
    input_file file;
    TN_TRY(resolve_location(from->path, location, path));
    TN_TRY(file_open(path, &file));
    tn_status status = file_refuse_placeholder(&file, "the weights");
    if (status == TN_OK)
        status = count_read(from->external, &file, onnx_tensor_bytes(tensor));
    if (status == TN_OK)
        status = onnx_read_range(&file, offset, tensor);
    close(file.descriptor);
    return status;
}

tn_status onnx_read_external(const Onnx__TensorProto *proto, const onnx_origin *from,
                             onnx_tensor *tensor)
{
    const char *location = external_entry(proto, "location");
    FILE_REQUIRE(location && *location, "its data is external, but it names no file");
    uint64_t offset = 0, length = onnx_tensor_bytes(tensor);
    TN_TRY(external_number(proto, "offset", &offset));
    TN_TRY(external_number(proto, "length", &length));
    TN_TRY(onnx_check_length(tensor, length));
    tn_status status = read_location(from, location, offset, tensor);
    return status ? FAIL(status, "external file '%.200s': %s", location, tn_last_error()) : TN_OK;
}
