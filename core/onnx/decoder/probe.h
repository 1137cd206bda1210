/* Showing that a decoder's results do not change with caches of a fixed capacity.
 *
 * A probe builds the model for one length of its past, and evaluates what it makes of lengths and
 * positions, which takes no token and few weights. In all probes, from the first positions to the
 * last, attention must see the same band of keys and treat them alike. Every other such operand
 * must stay the same, or be the rows at the tokens' positions of what a whole sequence gives. */
#pragma once

#include "onnx/decoder/decoder.h"

enum {
    /* The first reaches the horizon. The last has one token, and other sizes of further inputs. */
    PROBES = 4,
    WHOLE = PROBES, /* one more, with all positions as its tokens */
};

/* A FLOW_POSITIONS operand of a step that reads more than such. */
typedef struct operand {
    const onnx_step *step;
    size_t index;
    onnx_tensor seen[PROBES + 1]; /* in each probe; a mask's data is not kept */
    int64_t result_rank;          /* of the step */
    bool is_mask;                 /* it meets the scores, and has an axis of keys */
} operand;

typedef struct prober {
    onnx_decoder *owner;
    arena pool;
    int64_t horizon; /* the positions that are probed */
    LIST(operand) operands;
    decoder_build builds[PROBES + 1];
} prober;

static inline stand_in *stand_in_of(const prober *self, const operand *each)
{
    return &change_of(self->owner, each->step)->stand_ins[each->index];
}

static inline double element_at(const onnx_tensor *from, int64_t index)
{
    double value;
    tn_convert(&value, TN_F64, (char *)from->data + (size_t)index * tn_type_size(from->type),
               from->type, 1);
    return value;
}

static inline int64_t size_from_end(tn_shape shape, int place)
{
    return place <= shape.rank ? shape.sizes[shape.rank - place] : 1;
}

/* probe.c: a build that is still to be made. */
decoder_build probe_sizes(onnx_decoder *owner, int probe, int64_t horizon);
/* Checks the attention, and fills in what each operand is `seen` to be. */
tn_status probe_run(prober *self, int probe);

/* compare.c: runs the probes after the first, and chooses the operands' stand-ins. */
tn_status probe_compare(prober *self);
