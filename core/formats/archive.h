/* An archive's insides, for the readers and writers of files. */
#pragma once

#include "formats/file.h"

#include <jansson.h>
#include <tenon/io.h>

/* A file that the archive keeps open for the arrays that it has only listed. */
typedef struct listed_file {
    input_file file;
    struct listed_file *earlier;
    char path[];
} listed_file;

/* An array. While its `data` is NULL, that is in a file or in a parameter set. */
typedef struct archive_entry {
    tn_array array;
    tn_type stored_type; /* in the file: the array's, or an unsigned one that is widened to it */
    const listed_file *file;
    uint64_t offset;
    tn_parameters *set;
    const char *parameter;
} archive_entry;

struct tn_archive {
    archive_entry *entries;
    size_t count, capacity;
    json_t *indexes;  /* each array's place in `entries`, by name */
    json_t *metadata; /* strings */
    /* By name, the tensors that a file held in a form which no array has: null for an unsigned one,
     * which may have been widened, and otherwise the reason why it is not among them. */
    json_t *foreign;
    listed_file *files; /* the latest first */
    bool keeps_unsigned;
};

/* Adds an array without data. `entry` is valid until the next is added. */
tn_status archive_add_entry(tn_archive *archive, const char *name, tn_type type, tn_shape shape,
                            archive_entry **entry);
/* Gives an array zeros for its data. */
tn_status archive_allocate(tn_array *array);
/* NULL if there is none. */
archive_entry *archive_find_entry(const tn_archive *archive, const char *name);
/* Drops the arrays after the first `count`, to undo a read that failed. */
void archive_truncate(tn_archive *archive, size_t count);

/* Takes over an open file, also if it fails. */
tn_status archive_keep_file(tn_archive *archive, input_file file, const char *path);
/* Closes the files that were opened after `kept`. */
void archive_close_files(tn_archive *archive, const listed_file *kept);
/* Reads elements of a listed array as `type`. Any number of threads may do so at once. */
tn_status archive_read_elements(const archive_entry *entry, uint64_t first, size_t count,
                                tn_type type, void *data);
tn_status archive_fetch(archive_entry *entry);
/* Writes an array's bytes, wherever they are. */
tn_status archive_write_data(const archive_entry *entry, FILE *stream);

/* What a file's type becomes for a program that may not know the unsigned ones. */
static inline tn_type archive_signed_type(tn_type stored)
{
    return stored == TN_U16 ? TN_I32 : stored == TN_U32 || stored == TN_U64 ? TN_I64 : stored;
}

static inline tn_type archive_type_for(const tn_archive *archive, tn_type stored)
{
    return archive->keeps_unsigned ? stored : archive_signed_type(stored);
}

/* Whether u64 values are all within the range of i64. */
static inline bool fit_i64(const int64_t *values, size_t count)
{
    while (count > 0 && values[count - 1] >= 0)
        count--;
    return count == 0;
}
