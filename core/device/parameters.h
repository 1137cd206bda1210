/* A parameter set's tensors, and their copies in the memory of each device that uses them. */
#pragma once

#include <tenon/parameters.h>

typedef struct parameter parameter;

/* The tensor of that name, which lives as long as the set, or NULL with the reason set. */
parameter *parameters_find(tn_parameters *set, const char *name);
tn_parameter_info parameter_describe(const parameter *tensor);

/* Contents that are not made until something reads them. `make` gets `recipe` as its `user`. */
typedef struct deferred_contents {
    tn_make_chunk_fn *make;
    uint64_t recipe[5];
} deferred_contents;

/* tn_parameters_add and tn_parameters_write for such contents. */
tn_status parameters_add_deferred(tn_parameters *set, const char *name, tn_role role, tn_type type,
                                  tn_shape shape, const deferred_contents *contents);
void parameter_defer(parameter *tensor, const deferred_contents *contents);

/* A tensor of zeros that graphs of the set can use, but that is its maker's: the set does not name,
 * count or save it, and keeps nothing that is derived from it. `name` must last as long as it does.
 * Free it after its plans; NULL is accepted. */
tn_status parameter_new_unlisted(tn_parameters *set, const char *name, tn_type type, tn_shape shape,
                                 parameter **tensor);
void parameter_free_unlisted(parameter *tensor);
bool parameter_is_unlisted(const parameter *tensor);
/* tn_parameters_read and tn_parameters_write for a tensor that has been found. */
tn_status parameter_read(parameter *tensor, void *data);
tn_status parameter_write(parameter *tensor, const void *data);

tn_context *parameters_context(const tn_parameters *set);

/* The set's lock must be held for everything below. */
void parameters_lock(tn_parameters *set);
void parameters_unlock(tn_parameters *set);

/* Keeps a copy in a memory space, at a fixed place, until it is unpinned as often. */
tn_status parameter_pin(parameter *tensor, size_t space, tn_binding *place);
void parameter_unpin(parameter *tensor, size_t space);

/* Brings a pinned copy up to date. The version is never 0, and names the contents in the whole
 * process. */
tn_status parameter_refresh(parameter *tensor, size_t space, uint64_t *version);
/* Whether refreshing would have to make the contents first. */
bool parameter_is_deferred(const parameter *tensor);

/* Says that queued work writes the copy in `space`, which outdates the others. */
void parameter_written(parameter *tensor, size_t space);

/* A version that no contents have had. Needs no lock. */
uint64_t fresh_version(void);
