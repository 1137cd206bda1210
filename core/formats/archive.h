/* An archive's insides, for the readers and writers of files. */
#pragma once

#include "formats/file.h"

#include <jansson.h>
#include <tenon/io.h>

struct tn_archive {
    tn_array *arrays;
    size_t count, capacity;
    json_t *indexes;  /* each array's place in `arrays`, by name */
    json_t *metadata; /* strings */
    /* By name, the tensors that a file held in a form which no parameter has: null for one that was
     * widened into an array, and otherwise the reason why it is not among them. */
    json_t *foreign;
};

/* Drops the arrays after the first `count`, to undo a read that failed. */
void archive_truncate(tn_archive *archive, size_t count);

/* The type that holds an unsigned integer of 2, 4 or 8 bytes. */
static inline tn_type type_for_unsigned(size_t size)
{
    return size == 2 ? TN_I32 : TN_I64;
}

/* Turns the latest array, whose memory starts with unsigned integers of `size` bytes, into that
 * type. False if a value is too large for it. */
bool archive_widen_latest(tn_archive *archive, size_t size);
