/* Named arrays in host memory. */
#include "formats/archive.h"

#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "formats/fail.h"

tn_status tn_archive_new(tn_archive **archive)
{
    REQUIRE(archive, "tn_archive_new needs a place for the archive");
    tn_archive *made = calloc(1, sizeof *made);
    if (made) {
        made->indexes = json_object();
        made->metadata = json_object();
        made->foreign = json_object();
    }
    if (made && (!made->indexes || !made->metadata || !made->foreign)) {
        tn_archive_free(made);
        made = NULL;
    }
    *archive = made;
    TRY_ALLOC(made);
    return TN_OK;
}

void archive_truncate(tn_archive *archive, size_t count)
{
    while (archive->count > count) {
        tn_array *array = &archive->arrays[--archive->count];
        json_object_del(archive->indexes, array->name);
        free((char *)array->name);
        free(array->data);
    }
}

bool archive_widen_latest(tn_archive *archive, size_t size)
{
    const tn_array *array = &archive->arrays[archive->count - 1];
    size_t wide = tn_type_size(array->type);
    char *data = array->data;
    for (size_t i = array->bytes / wide; i-- > 0;) {
        uint64_t value = 0;
        memcpy(&value, data + i * size, size);
        if (value > INT64_MAX)
            return false;
        memcpy(data + i * wide, &value, wide);
    }
    return true;
}

void tn_archive_free(tn_archive *archive)
{
    if (!archive)
        return;
    archive_truncate(archive, 0);
    json_decref(archive->indexes);
    json_decref(archive->metadata);
    json_decref(archive->foreign);
    free(archive->arrays);
    free(archive);
}

static tn_status make_room(tn_archive *archive)
{
    if (archive->count < archive->capacity)
        return TN_OK;
    size_t capacity = 2 * archive->capacity + 16;
    tn_array *arrays = realloc(archive->arrays, capacity * sizeof *arrays);
    TRY_ALLOC(arrays);
    archive->arrays = arrays;
    archive->capacity = capacity;
    return TN_OK;
}

tn_status tn_archive_add(tn_archive *archive, const char *name, tn_type type, tn_shape shape,
                         void **data)
{
    REQUIRE(archive && name && data, "tn_archive_add needs an archive, a name and `data`");
    int64_t elements = tn_shape_elements(shape);
    REQUIRE(tn_type_name(type), "tensor \"%.200s\" has the unknown type %d", name, (int)type);
    REQUIRE(elements >= 0, "tensor \"%.200s\" has an impossible shape", name);
    REQUIRE(!json_object_get(archive->indexes, name), "there are two tensors named \"%.200s\"",
            name);
    TN_TRY(make_room(archive));
    TRY_LIBRARY(
        !json_object_set_new(archive->indexes, name, json_integer((json_int_t)archive->count)),
        TN_BAD_ARGUMENT, "the tensor name \"%.200s\" is not UTF-8", name);

    size_t bytes = (size_t)elements * tn_type_size(type);
    char *copy = strdup(name);
    *data = calloc(1, bytes + 1);
    if (!copy || !*data) {
        json_object_del(archive->indexes, name);
        free(copy);
        free(*data);
        *data = NULL;
        return FAIL(TN_OUT_OF_MEMORY, "no host memory for the %zu bytes of \"%.200s\"", bytes,
                    name);
    }
    archive->arrays[archive->count++] =
        (tn_array){sizeof(tn_array), type, copy, *data, bytes, shape};
    return TN_OK;
}

size_t tn_archive_count(const tn_archive *archive)
{
    return archive ? archive->count : 0;
}

tn_status tn_archive_at(const tn_archive *archive, size_t index, tn_array *array)
{
    REQUIRE(archive, "the archive is NULL");
    FAIL_UNLESS(index < archive->count, TN_NOT_FOUND, "there is no tensor number %zu", index);
    return fill_sized(array, &archive->arrays[index]);
}

tn_status tn_archive_find(const tn_archive *archive, const char *name, tn_array *array)
{
    REQUIRE(archive && name, "tn_archive_find needs an archive and a name");
    const json_t *index = json_object_get(archive->indexes, name);
    const char *obstacle = json_string_value(json_object_get(archive->foreign, name));
    FAIL_UNLESS(index || !obstacle, TN_UNSUPPORTED, "tensor \"%.200s\" %s", name, obstacle);
    FAIL_UNLESS(index, TN_NOT_FOUND, "there is no tensor \"%.200s\"", name);
    return tn_archive_at(archive, (size_t)json_integer_value(index), array);
}

tn_status tn_archive_set_metadata(tn_archive *archive, const char *key, const char *value)
{
    REQUIRE(archive && key && value, "tn_archive_set_metadata needs an archive, a key and a value");
    TRY_LIBRARY(!json_object_set_new(archive->metadata, key, json_string(value)), TN_BAD_ARGUMENT,
                "the metadata \"%.200s\" is not UTF-8", key);
    return TN_OK;
}

const char *tn_archive_metadata(const tn_archive *archive, const char *key)
{
    return archive ? json_string_value(json_object_get(archive->metadata, key)) : NULL;
}
