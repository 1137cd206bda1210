/* A named set of tensors that outlives plans: weights, statistics and optimiser state.
 *
 * Every plan of a set sees what the others and the application write to it. Threads may share a
 * set; a plan that runs while another thread writes a tensor may read a mix of old and new values.
 */
#ifndef TENON_PARAMETERS_H
#define TENON_PARAMETERS_H

#include <tenon/context.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_parameters tn_parameters;

typedef enum tn_role {
    TN_ROLE_WEIGHT = 0,    /* trained */
    TN_ROLE_STATISTIC = 1, /* part of the model but not trained, such as a running mean */
    TN_ROLE_STATE = 2,     /* needed only to go on training: moments, counters, settings */
} tn_role;

/* The caller sets `size`. */
typedef struct tn_parameter_info {
    uint32_t size;
    tn_type type;
    tn_role role;
    uint32_t frozen;
    const char *name; /* owned by the set */
    uint64_t bytes;
    tn_shape shape;
} tn_parameter_info;

/* NULL when out of memory, which a graph made from it reports at compile time. The context must
 * outlive the set. */
TN_API tn_parameters *tn_parameters_new(tn_context *context);
/* Its graphs and plans must have been freed. */
TN_API void tn_parameters_free(tn_parameters *set);

/* Adds a tensor that holds a copy of `data`, or zeros for NULL. If the name exists with this type
 * and shape the tensor keeps its value and its role; with another, that is an error. */
TN_API tn_status tn_parameters_add(tn_parameters *set, const char *name, tn_role role, tn_type type,
                                   tn_shape shape, const void *data);

/* Tensors are numbered in the order they were added. Both lookups may answer TN_NOT_FOUND, and the
 * second takes a NULL `info`. */
TN_API size_t tn_parameters_count(tn_parameters *set);
TN_API tn_status tn_parameters_at(tn_parameters *set, size_t index, tn_parameter_info *info);
TN_API tn_status tn_parameters_find(tn_parameters *set, const char *name, tn_parameter_info *info);

/* Whole tensors, row-major. Reading waits for the runs enqueued so far; writing comes after them
 * and has taken the bytes when it returns. */
TN_API tn_status tn_parameters_read(tn_parameters *set, const char *name, void *data, size_t bytes);
TN_API tn_status tn_parameters_write(tn_parameters *set, const char *name, const void *data,
                                     size_t bytes);

/* A chunk is `bytes` bytes of a tensor from `offset` on, and holds whole elements. The callbacks
 * fail through tn_fail, and must not use the set. */
typedef tn_status tn_make_chunk_fn(void *user, uint64_t offset, void *data, size_t bytes);
typedef tn_status tn_take_chunk_fn(void *user, uint64_t offset, const void *data, size_t bytes);

/* Reading and writing without a second copy of the tensor. Chunks are taken in order, on the
 * calling thread. They are made in any order, on several threads at once, and a tensor that has no
 * memory yet goes straight to the first device's. A failed write may have changed some chunks. */
TN_API tn_status tn_parameters_read_chunks(tn_parameters *set, const char *name,
                                           tn_take_chunk_fn *take, void *user);
TN_API tn_status tn_parameters_write_chunks(tn_parameters *set, const char *name,
                                            tn_make_chunk_fn *make, void *user);

/* Frees the memory of a tensor that no plan uses, and of all that was derived from it. It stays in
 * the set, as zeros. */
TN_API tn_status tn_parameters_discard(tn_parameters *set, const char *name);

/* The bytes that the set holds now, on all devices: its tensors' copies, and what plans have
 * derived from them, such as packed weights. Those are shared by the set's plans and outlive them.
 */
TN_API uint64_t tn_parameters_memory(tn_parameters *set);

/* Optimisers added to a graph from now on leave a frozen weight alone and spend nothing on it. */
TN_API tn_status tn_parameters_freeze(tn_parameters *set, const char *name, bool frozen);

#ifdef __cplusplus
}
#endif

#endif
