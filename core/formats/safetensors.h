/* What the readers and the writer of safetensors files and their indexes share. */
#pragma once

#include "formats/archive.h"

#define METADATA_KEY "__metadata__"

/* What a file adds to an archive besides arrays is gathered here, until nothing can refuse it. */
typedef struct safetensors_listing {
    tn_archive *archive;
    json_t *metadata, *foreign;
    json_t *descriptions; /* an array that gets an object for each tensor; may be NULL */
} safetensors_listing;

/* safetensors.c: lists the archive's latest file. With `names`, which are an object's keys, it
 * lists just those tensors, and all of them must be there. */
tn_status safetensors_list(safetensors_listing *listing, json_t *names);
/* Refuses JSON, which ends at `length` or a NUL, that is over a header's limits. Messages call it
 * `what`. */
tn_status safetensors_check_limits(const char *text, size_t length, const char *what,
                                   tn_status refusal);
/* Reads and parses an object within them. */
tn_status safetensors_read_json(const input_file *file, uint64_t offset, uint64_t length,
                                const char *what, json_t **object);

/* shards.c: lists a file of either kind, and adds nothing if it fails. */
tn_status safetensors_list_path(tn_archive *archive, const char *path, json_t *descriptions);
/* Whether the file starts like JSON, as an index does, and not with a header's length. */
bool safetensors_is_index(const input_file *file);
