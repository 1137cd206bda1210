/* Derived weights: tensors that a set computes from its others. It neither lists nor saves them,
 * and plans pin and write them like any other. There are three kinds: a source in another type, the
 * result of a recipe, and a source that a device has packed.
 *
 * The functions that give one also hold it for the caller, as a pin does. One that nobody holds is
 * kept for later plans, until its source changes or gets several newer ones. */
#pragma once

#include "base/arena.h"
#include "device/parameters.h"

#include <tenon/device.h>

typedef struct derived_request {
    uint64_t key; /* names the recipe */
    tn_type type;
    tn_shape shape;
    parameter *const *sources; /* none of them derived; there may be none */
    size_t source_count;
    const void *recipe; /* the compiler's; NULL for a cast of the one source */
    arena *pool;        /* that holds the recipe; it is emptied if the set takes that over */
} derived_request;

/* NULL if the set does not have it yet. Only the key and the sources count. */
parameter *derived_find(tn_parameters *set, const derived_request *request);
tn_status derived_add(tn_parameters *set, const derived_request *request, parameter **result);
/* `covers` says that the layout's operand has every element of the source. */
tn_status derived_add_packed(parameter *source, tn_device *device, const tn_layout *layout,
                             bool covers, parameter **result);

/* What a plan must compute before it reads the tensor: itself, what it is packed from, or NULL. */
parameter *derived_to_compute(parameter *tensor);
const void *derived_recipe(const parameter *derived);
/* The first, or NULL. */
parameter *derived_source(const parameter *derived);

/* The set's lock must be held for everything below. */

void derived_release(parameter *derived);
/* Whether a source has changed since the tensor was last derived. */
bool derived_is_stale(const parameter *derived);
/* Says that what was last written to the tensor comes from its sources as they are now. */
void derived_mark_current(parameter *derived);
