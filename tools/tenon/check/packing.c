/* Packs the inputs for which a kernel has named a layout, and holds lossless ones to their word. */
#include "check.h"

#include <string.h>

enum { GUARD = 4096 }; /* on each side of the packed bytes; a multiple of every alignment */

static tn_status make_buffer(const target *t, const tn_layout *layout, void **buffer)
{
    const int64_t bytes = (int64_t)layout->bytes + 2 * GUARD;
    TN_TRY(target_alloc(t, bytes, buffer));
    uint8_t *image = allocated(malloc(bytes));
    memset(image, OUTPUT_GUARD, bytes);
    memset(image + GUARD, 0, layout->bytes);
    tn_status status = target_write(t, *buffer, image, bytes);
    free(image);
    return status;
}

static tn_status check_guards(const target *t, const tn_layout *layout, void *buffer)
{
    const int64_t bytes = (int64_t)layout->bytes + 2 * GUARD;
    uint8_t *image = allocated(malloc(bytes));
    tn_status status = target_read(t, buffer, image, bytes);
    for (int64_t i = 0; i < GUARD && status == TN_OK; i++)
        if (image[i] != OUTPUT_GUARD || image[bytes - 1 - i] != OUTPUT_GUARD)
            status = tn_fail(TN_LAUNCH_FAILED, "pack wrote outside the layout's bytes");
    free(image);
    return status;
}

/* Unpacks into a copy of the case's image in which the operand's bits are all wrong. */
static tn_status check_unpacking(const target *t, const check_case *c, const operand *x,
                                 const tn_layout *layout, tn_binding packed, const uint8_t *image)
{
    void *buffer;
    TN_TRY(target_alloc(t, c->bytes, &buffer));
    uint8_t *copy = memcpy(allocated(malloc(c->bytes)), image, c->bytes);
    for (walk w = {.operand = x}; walk_on(&w);)
        for (int64_t i = 0; i < (int64_t)tn_type_size(x->view.type); i++)
            copy[w.byte + i] = ~image[w.byte + i];
    const tn_binding plain = {buffer, x->holder->start, 0};
    tn_status status = target_write(t, buffer, copy, c->bytes);
    if (status == TN_OK)
        status = called("unpack", t->plugin->device->unpack(t->handle, layout, plain, packed));
    if (status == TN_OK)
        status = target_read(t, buffer, copy, c->bytes);
    if (status == TN_OK && memcmp(copy, image, c->bytes) != 0)
        status = tn_fail(TN_LAUNCH_FAILED, "unpack did not give back exactly input %u", x->slot);
    free(copy);
    if (status != TN_OK)
        target_settle(t);
    target_free(t, buffer);
    return status;
}

tn_status pack_inputs(const target *t, const check_case *c, const tn_kernel *kernel,
                      const uint8_t *image, void **buffers, tn_binding *inputs)
{
    for (const operand *x = c->operands; x < c->operands + c->operand_count; x++) {
        const tn_layout *layout =
            kernel->layouts && !x->is_output ? kernel->layouts[x->slot] : NULL;
        if (!layout)
            continue;
        CASE_REQUIRE(x->view.flags & TN_OPERAND_PACKABLE,
                     "named a layout for input %u, which is not packable", x->slot);
        CASE_REQUIRE(TN_HAS(layout, data_size) && layout->bytes, "named an empty layout");
        if (!buffers[x->slot])
            TN_TRY(make_buffer(t, layout, &buffers[x->slot]));
        const tn_binding plain = inputs[x->slot], packed = {buffers[x->slot], GUARD, plain.version};
        TN_TRY(called("pack", t->plugin->device->pack(t->handle, layout, plain, packed, 0)));
        TN_TRY(check_guards(t, layout, packed.buffer));
        if (layout->flags & TN_LAYOUT_LOSSLESS)
            TN_TRY(check_unpacking(t, c, x, layout, packed, image));
        inputs[x->slot] = packed;
    }
    return TN_OK;
}
