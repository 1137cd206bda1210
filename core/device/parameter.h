/* The insides of a parameter set, for the files that implement it. */
#pragma once

#include "base/table.h"
#include "device/derived.h"
#include "device/memory.h"

typedef struct replica {
    memory block;
    uint64_t version;
    size_t pins;
} replica;

typedef struct derivation {
    uint64_t key;
    parameter *next; /* among those with the same first source, or without any */
    size_t holders;  /* its own, and those of what is packed from it */
    parameter **sources;
    size_t source_count;
    uint64_t source_version; /* the latest among the sources when it was derived; else 0 */
    const void *recipe;
    arena pool;
    tn_device *packer; /* NULL unless it is packed */
    tn_layout layout;
    bool replaces_source;              /* unpacking gives all of that back */
    _Alignas(max_align_t) char room[]; /* for the layout's data and the sources */
} derivation;

struct parameter {
    tn_parameters *set;
    tn_parameter_info info;
    uint64_t version;
    bool zeros; /* never written, so every copy is current when it is allocated */
    bool is_unlisted;
    deferred_contents deferred; /* while it has a `make`, no copy is current */
    derivation *derivation;     /* NULL unless it is derived */
    parameter *first_derived;
    replica replicas[]; /* one for each space */
};

struct tn_parameters {
    tn_context *context;
    mutex lock;
    arena pool;
    LIST(parameter *) tensors;
    table by_name;
    parameter *sourceless; /* the first of what is derived from constants alone */
};

static inline size_t space_count(const tn_parameters *set)
{
    return set->context->device_count + 1;
}

static inline size_t parameter_record_size(const tn_parameters *set)
{
    return sizeof(parameter) + space_count(set) * sizeof(replica);
}

static inline bool is_packed(const parameter *tensor)
{
    return tensor->derivation && tensor->derivation->packer;
}

/* All of these need the set's lock. */

/* ---- parameters.c ---- */

tn_status parameter_allocate(parameter *tensor, size_t space);
/* The first space with a current copy; the host's if there is none at all. */
size_t parameter_current_space(const parameter *tensor);
/* These are about its copies and all that is derived from it. The work on them must be done. */
void parameter_free_memory(parameter *tensor);
uint64_t parameter_bytes(const parameter *tensor);

/* ---- derived.c ---- */

/* Does nothing to a tensor that is not derived, and neither does derived_release. */
void derived_hold(parameter *tensor);
/* Frees those of a list that nobody holds and that are stale or too many. */
void derived_trim(parameter **list);
void derived_free_all(parameter **list);
uint64_t derived_bytes(const parameter *list);

/* ---- packed.c ---- */

/* Packs a pinned tensor if its source has changed. */
tn_status packed_refresh(parameter *packed);
/* Whether its source has no current copy, and is unpacked from it. */
bool packed_stands_in(const parameter *derived);
/* Gives a tensor a current copy again, if a packed weight stands in for it. */
tn_status parameter_restore(parameter *tensor);
/* Frees the copies that packed weights can stand in for, after packing those that plans use. */
tn_status parameter_shrink(parameter *tensor);
