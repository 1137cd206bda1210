/* Arrays that an archive has listed but not read: keeping their files open, and reading them. */
#include "formats/archive.h"
#include "formats/fail.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CHUNK_BYTES = 1 << 15 }; /* that are converted at a time */

tn_status archive_keep_file(tn_archive *archive, input_file file, const char *path)
{
    listed_file *kept = malloc(sizeof *kept + strlen(path) + 1);
    if (!kept) {
        close(file.descriptor);
        return out_of_memory();
    }
    *kept = (listed_file){file, archive->files};
    memcpy(kept->path, path, strlen(path) + 1);
    archive->files = kept;
    return TN_OK;
}

void archive_close_files(tn_archive *archive, const listed_file *kept)
{
    while (archive->files != kept) {
        listed_file *latest = archive->files;
        archive->files = latest->earlier;
        close(latest->file.descriptor);
        free(latest);
    }
}

static tn_status read_stored(const archive_entry *entry, uint64_t first, size_t count, void *data)
{
    const size_t size = tn_type_size(entry->stored_type);
    return in_file(entry->file->path,
                   file_read(&entry->file->file, entry->offset + first * size, data, count * size));
}

tn_status archive_read_elements(const archive_entry *entry, uint64_t first, size_t count,
                                tn_type type, void *data)
{
    if (type == entry->stored_type)
        return read_stored(entry, first, count, data);
    char chunk[CHUNK_BYTES];
    const size_t most = sizeof chunk / tn_type_size(entry->stored_type);
    for (size_t done = 0; done < count; done += most) {
        size_t part = count - done < most ? count - done : most;
        TN_TRY(read_stored(entry, first + done, part, chunk));
        tn_convert((char *)data + done * tn_type_size(type), type, chunk, entry->stored_type, part);
    }
    return TN_OK;
}

tn_status archive_fetch(archive_entry *entry)
{
    tn_array *array = &entry->array;
    if (array->data)
        return TN_OK;
    TN_TRY(archive_allocate(array));
    tn_status status = archive_read_elements(entry, 0, (size_t)tn_shape_elements(array->shape),
                                             array->type, array->data);
    if (status != TN_OK) {
        free(array->data);
        array->data = NULL;
    }
    return status;
}

tn_status tn_archive_fetch(tn_archive *archive, const char *name, tn_array *array)
{
    TN_TRY(tn_archive_find(archive, name, array));
    TN_TRY(archive_fetch(archive_find_entry(archive, name)));
    return tn_archive_find(archive, name, array);
}

tn_status archive_write_data(const archive_entry *entry, FILE *stream)
{
    if (entry->set)
        return tn_parameters_read_chunks(entry->set, entry->parameter, file_write_chunk, stream);
    REQUIRE(entry->array.data, "tensor \"%.200s\" has not been fetched", entry->array.name);
    return file_write_chunk(stream, 0, entry->array.data, entry->array.bytes);
}
