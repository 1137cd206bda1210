/* An archive's insides, for the readers and writers of files. */
#pragma once

#include <jansson.h>
#include <tenon/io.h>

struct tn_archive {
    tn_array *arrays;
    size_t count, capacity;
    json_t *indexes;  /* each array's place in `arrays`, by name */
    json_t *metadata; /* strings */
};

/* Drops the arrays after the first `count`, to undo a read that failed. */
void archive_truncate(tn_archive *archive, size_t count);
