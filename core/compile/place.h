/* Putting steps on devices, with the copies that bring them their inputs. */
#pragma once

#include "compile/translate.h"

typedef struct node_value node_value;

static inline node_value *value_of(const compiler *self, tn_node node)
{
    return &state_of(self, node)->value;
}

static inline uint64_t node_bytes(tn_node node)
{
    return (uint64_t)tn_shape_elements(node->shape) * tn_type_size(node->type);
}

/* A view of a new temporary that can hold the node. */
tn_status new_temporary(compiler *self, tn_node node, layout order, bool fixed, view *result);

/* The same contents in a memory space. Adds the transfers that it takes. */
tn_status storage_in(compiler *self, storage *contents, size_t space, storage **result);

/* Makes a node's step wait for the ordering edges on its inputs. */
tn_status await_inputs(compiler *self, step *reader, tn_node node);

/* Adds a step on a device, NULL for the host, and points its views at that device's memory. */
tn_status place_step(compiler *self, step *placed, tn_device *device, tn_node origin);

/* Going through the devices for one node, and collecting the reasons of those that refuse. */
typedef struct search {
    tn_device *favourite; /* tried first; may be NULL */
    size_t next;
    const char *refusals;
} search;

search search_start(const compiler *self, tn_device *favourite);
/* NULL after the last. */
tn_device *search_next(const compiler *self, search *devices);
/* Takes an offer's answer: notes a refusal, passes up a failure. */
tn_status search_note(compiler *self, search *devices, const tn_device *device, tn_status answer);
/* Says that no device runs the node, and why not. */
tn_status search_fail(const search *devices, tn_node node);

/* Adds a node's value to a draft of the node's shape. */
value_id draft_value(compiler *self, const node_value *value);
/* A map that writes a node's value to `target`, not yet on any device. */
tn_status new_copy(compiler *self, tn_node source, const view *target, step **result);
/* Places copies together on one device, for the sake of `origin`. */
tn_status place_copies(compiler *self, step *const *copies, size_t count, tn_device *favourite,
                       tn_node origin);

/* The node as a row-major view at offset 0. It may be offered at once, but holds the value only
 * after fill_packed. */
tn_status packed_view(compiler *self, tn_node node, view *result);
tn_status fill_packed(compiler *self, tn_node node);
