/* Opening a safetensors file, or the shards that an index such as model.safetensors.index.json
 * names. */
#include "formats/fail.h"
#include "formats/safetensors.h"

#include <string.h>

static uint64_t byte_order_mark_length(const input_file *file)
{
    char start[3];
    return file_read(file, 0, start, 3) == TN_OK && !memcmp(start, "\xef\xbb\xbf", 3) ? 3 : 0;
}

bool safetensors_is_index(const input_file *file)
{
    char start[256] = {0};
    uint64_t offset = byte_order_mark_length(file), left = file->size - offset;
    size_t bytes = left < sizeof start ? left : sizeof start - 1;
    /* A header's length has zeros in its upper bytes. */
    return file_read(file, offset, start, bytes) == TN_OK && strlen(start) == bytes &&
           start[strspn(start, " \t\r\n")] == '{';
}

/* Turns the map from tensors to shards into one from each shard to its tensors. */
static tn_status group_by_shard(json_t *index, json_t *shards)
{
    json_t *map = json_object_get(index, "weight_map"), *shard;
    const char *name;
    FILE_REQUIRE(json_is_object(map),
                 "this is not a safetensors file, nor an index of them: it has no \"weight_map\"");
    json_object_foreach (map, name, shard) {
        const char *location = json_string_value(shard);
        FILE_REQUIRE(location && *location, "it names no shard for tensor \"%.200s\"", name);
        if (!json_object_get(shards, location))
            TRY_ALLOC(!json_object_set_new(shards, location, json_object()));
        TRY_ALLOC(!json_object_set_new(json_object_get(shards, location), name, json_true()));
    }
    return TN_OK;
}

static tn_status list_shard(safetensors_listing *listing, const char *index, const char *location,
                            json_t *names)
{
    input_file file;
    TN_TRY(file_open_beside(index, location, "the index", &file));
    TN_TRY(archive_keep_file(listing->archive, file, location));
    return safetensors_list(listing, names);
}

static tn_status list_shards(safetensors_listing *listing, const char *path, json_t *index,
                             json_t *shards)
{
    const char *location;
    json_t *names;
    TRY_ALLOC(shards);
    TN_TRY(group_by_shard(index, shards));
    json_object_foreach (shards, location, names) {
        tn_status status = list_shard(listing, path, location, names);
        FAIL_UNLESS(status == TN_OK, status, "shard \"%.200s\": %s", location, tn_last_error());
    }
    return TN_OK;
}

static tn_status list_index(safetensors_listing *listing, const char *path, const input_file *file)
{
    json_t *index = NULL, *shards = NULL;
    uint64_t offset = byte_order_mark_length(file);
    tn_status status = safetensors_read_json(file, offset, file->size - offset, "index", &index);
    if (status == TN_OK)
        status = list_shards(listing, path, index, shards = json_object());
    json_decref(index);
    json_decref(shards);
    return status;
}

static tn_status list_either(safetensors_listing *listing, const char *path)
{
    input_file file;
    TRY_ALLOC(listing->metadata && listing->foreign);
    TN_TRY(file_open(path, &file));
    TN_TRY(archive_keep_file(listing->archive, file, path));
    return safetensors_is_index(&file) ? list_index(listing, path, &file)
                                       : safetensors_list(listing, NULL);
}

static tn_status take_in(tn_archive *archive, const char *path, bool fetches, json_t *descriptions)
{
    REQUIRE(archive && path, "reading a file needs an archive and a path");
    safetensors_listing listing = {archive, json_object(), json_object(), descriptions};
    const listed_file *earlier = archive->files;
    const size_t count = archive->count;
    tn_status status = in_file(path, list_either(&listing, path));
    for (size_t i = count; fetches && status == TN_OK && i < archive->count; i++)
        status = archive_fetch(&archive->entries[i]);
    if (status == TN_OK && (json_object_update(archive->metadata, listing.metadata) ||
                            json_object_update(archive->foreign, listing.foreign)))
        status = out_of_memory();
    if (status != TN_OK)
        archive_truncate(archive, count);
    if (status != TN_OK || fetches)
        archive_close_files(archive, earlier);
    json_decref(listing.metadata);
    json_decref(listing.foreign);
    return status;
}

tn_status safetensors_list_path(tn_archive *archive, const char *path, json_t *descriptions)
{
    return take_in(archive, path, false, descriptions);
}

tn_status tn_archive_list_safetensors(tn_archive *archive, const char *path)
{
    return take_in(archive, path, false, NULL);
}

tn_status tn_archive_read_safetensors(tn_archive *archive, const char *path)
{
    return take_in(archive, path, true, NULL);
}
