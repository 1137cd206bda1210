/* Named arrays in host memory. */
#include "formats/archive.h"

#include <inttypes.h>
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
        tn_array *array = &archive->entries[--archive->count].array;
        json_object_del(archive->indexes, array->name);
        free((char *)array->name);
        free(array->data);
    }
}

void tn_archive_free(tn_archive *archive)
{
    if (!archive)
        return;
    archive_truncate(archive, 0);
    archive_close_files(archive, NULL);
    json_decref(archive->indexes);
    json_decref(archive->metadata);
    json_decref(archive->foreign);
    free(archive->entries);
    free(archive);
}

void tn_archive_keep_unsigned(tn_archive *archive)
{
    if (archive)
        archive->keeps_unsigned = true;
}

static tn_status make_room(tn_archive *archive)
{
    if (archive->count < archive->capacity)
        return TN_OK;
    size_t capacity = 2 * archive->capacity + 16;
    archive_entry *entries = realloc(archive->entries, capacity * sizeof *entries);
    TRY_ALLOC(entries);
    archive->entries = entries;
    archive->capacity = capacity;
    return TN_OK;
}

tn_status archive_add_entry(tn_archive *archive, const char *name, tn_type type, tn_shape shape,
                            archive_entry **entry)
{
    int64_t elements = tn_shape_elements(shape);
    REQUIRE(tn_type_name(type), "tensor \"%.200s\" has the unknown type %d", name, (int)type);
    REQUIRE(elements >= 0, "tensor \"%.200s\" has an impossible shape", name);
    REQUIRE(!json_object_get(archive->indexes, name), "there are two tensors named \"%.200s\"",
            name);
    TN_TRY(make_room(archive));
    TRY_LIBRARY(
        !json_object_set_new(archive->indexes, name, json_integer((json_int_t)archive->count)),
        TN_BAD_ARGUMENT, "the tensor name \"%.200s\" is not UTF-8", name);

    *entry = &archive->entries[archive->count];
    **entry = (archive_entry){
        .array = {sizeof(tn_array), type, strdup(name), NULL, elements * tn_type_size(type), shape},
        .stored_type = type};
    if (!(*entry)->array.name) {
        json_object_del(archive->indexes, name);
        return out_of_memory();
    }
    archive->count++;
    return TN_OK;
}

tn_status archive_allocate(tn_array *array)
{
    FAIL_UNLESS(array->data = calloc(1, array->bytes + 1), TN_OUT_OF_MEMORY,
                "no host memory for the %" PRIu64 " bytes of \"%.200s\"", array->bytes,
                array->name);
    return TN_OK;
}

tn_status tn_archive_add(tn_archive *archive, const char *name, tn_type type, tn_shape shape,
                         void **data)
{
    REQUIRE(archive && name && data, "tn_archive_add needs an archive, a name and `data`");
    archive_entry *entry;
    TN_TRY(archive_add_entry(archive, name, type, shape, &entry));
    tn_status status = archive_allocate(&entry->array);
    *data = entry->array.data;
    if (status != TN_OK)
        archive_truncate(archive, archive->count - 1);
    return status;
}

size_t tn_archive_count(const tn_archive *archive)
{
    return archive ? archive->count : 0;
}

tn_status tn_archive_at(const tn_archive *archive, size_t index, tn_array *array)
{
    REQUIRE(archive, "the archive is NULL");
    FAIL_UNLESS(index < archive->count, TN_NOT_FOUND, "there is no tensor number %zu", index);
    return fill_sized(array, &archive->entries[index].array);
}

archive_entry *archive_find_entry(const tn_archive *archive, const char *name)
{
    const json_t *index = json_object_get(archive->indexes, name);
    return index ? &archive->entries[json_integer_value(index)] : NULL;
}

tn_status tn_archive_find(const tn_archive *archive, const char *name, tn_array *array)
{
    REQUIRE(archive && name, "tn_archive_find needs an archive and a name");
    const archive_entry *entry = archive_find_entry(archive, name);
    const char *obstacle = json_string_value(json_object_get(archive->foreign, name));
    FAIL_UNLESS(entry || !obstacle, TN_UNSUPPORTED, "tensor \"%.200s\" %s", name, obstacle);
    FAIL_UNLESS(entry, TN_NOT_FOUND, "there is no tensor \"%.200s\"", name);
    return fill_sized(array, &entry->array);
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
