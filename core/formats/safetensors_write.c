/* Writing safetensors files. */
#include "base/types.h"
#include "formats/describe.h"
#include "formats/fail.h"
#include "formats/safetensors.h"

#include <stdlib.h>
#include <string.h>

enum { DATA_ALIGNMENT = 64 };

/* The array that is written after `previous`, or first for NULL. Wider elements come first, which
 * aligns every tensor without gaps. */
static const archive_entry *next_written(const tn_archive *archive, const archive_entry *previous)
{
    size_t index = previous ? (size_t)(previous - archive->entries) + 1 : 0;
    for (size_t size = previous ? tn_type_size(previous->array.type) : 8; size;
         size /= 2, index = 0)
        for (; index < archive->count; index++)
            if (tn_type_size(archive->entries[index].array.type) == size)
                return &archive->entries[index];
    return NULL;
}

static json_t *describe(const tn_array *array, json_int_t begin)
{
    return json_pack("{s:s, s:o, s:[II]}", "dtype", type_records[array->type].safetensors, "shape",
                     json_from_shape(array->shape), "data_offsets", begin,
                     begin + (json_int_t)array->bytes);
}

static tn_status write_header(FILE *stream, const tn_archive *archive, json_t *header)
{
    TRY_ALLOC(header);
    if (json_object_size(archive->metadata))
        TRY_ALLOC(!json_object_set_new(header, METADATA_KEY, json_deep_copy(archive->metadata)));
    json_int_t begin = 0;
    for (const archive_entry *next = NULL; (next = next_written(archive, next));) {
        const tn_array *array = &next->array;
        REQUIRE(strcmp(array->name, METADATA_KEY) != 0, "no tensor can be named %s", METADATA_KEY);
        TRY_ALLOC(!json_object_set_new(header, array->name, describe(array, begin)));
        begin += (json_int_t)array->bytes;
    }
    char *text = json_dumps(header, JSON_COMPACT);
    TRY_ALLOC(text);
    uint64_t length = strlen(text);
    length += -(sizeof length + length) % DATA_ALIGNMENT;
    tn_status status = safetensors_check_limits(text, length, "header", TN_BAD_ARGUMENT);
    if (status == TN_OK) {
        fwrite(&length, sizeof length, 1, stream);
        fprintf(stream, "%-*s", (int)length, text);
    }
    free(text);
    return status;
}

static tn_status write_safetensors(FILE *stream, const void *content)
{
    const tn_archive *archive = content;
    json_t *header = json_object();
    tn_status status = write_header(stream, archive, header);
    json_decref(header);
    TN_TRY(status);
    for (const archive_entry *next = NULL; (next = next_written(archive, next));)
        TN_TRY(archive_write_data(next, stream));
    return TN_OK;
}

tn_status tn_archive_write_safetensors(const tn_archive *archive, const char *path)
{
    REQUIRE(archive && path, "tn_archive_write_safetensors needs an archive and a path");
    const char *name;
    json_t *obstacle;
    json_object_foreach (archive->foreign, name, obstacle)
        FAIL_UNLESS(json_object_get(archive->indexes, name), TN_UNSUPPORTED,
                    "%s: it would lose tensor \"%.200s\", which %s", path, name,
                    json_string_value(obstacle));
    return in_file(path, file_replace(path, write_safetensors, archive));
}
