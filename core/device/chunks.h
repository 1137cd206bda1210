/* Passing a block's contents to or from a callback, without a second copy of the whole. */
#pragma once

#include "device/memory.h"

#include <tenon/parameters.h>

/* In host memory these act at once, so the caller waits for the devices first. */
tn_status memory_write_chunks(const memory *block, tn_make_chunk_fn *make, void *user);
/* A block with neither device nor buffer holds zeros. */
tn_status memory_read_chunks(const memory *block, tn_take_chunk_fn *take, void *user);
