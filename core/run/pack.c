/* Pointing the inputs for which kernels have named a layout at packed weights of the set. */
#include "compile/compile.h"
#include "compile/translate.h"
#include "device/derived.h"
#include "run/plan.h"

/* Elements of a view are repeated only by a broadcast. */
static bool covers(const formula *port)
{
    const view *place = port->loads;
    return !view_repeats(place, &port->shape) &&
           (uint64_t)tn_shape_elements(port->shape) * tn_type_size(place->type) ==
               place->storage->bytes;
}

static tn_status pack_input(compiler *source, tn_device *device, const tn_layout *named,
                            formula **port)
{
    parameter *packed;
    TN_TRY(derived_add_packed((*port)->loads->storage->parameter, device, named, covers(*port),
                              &packed));
    storage *held;
    TN_TRY(adopt_derived(source, packed, true, &held));
    held->space = device_space(device);
    arena *pool = &source->program.pool;
    TRY_ALLOC(*port = arena_copy(pool, *port, sizeof **port));
    TRY_ALLOC((*port)->loads = arena_copy(pool, (*port)->loads, sizeof(view)));
    (*port)->loads->storage = held;
    return TN_OK;
}

tn_status read_packed_inputs(compiler *source, step *user, const task *prepared)
{
    const tn_layout *const *layouts = prepared->kernel.layouts;
    if (!layouts)
        return TN_OK;
    const uint64_t limit = user->device->traits.max_allocation;
    for (uint32_t i = 0; i < prepared->op.input_count; i++) {
        const tn_layout *named = layouts[i];
        const tn_operand *input = prepared->op.inputs[i];
        if (!named)
            continue;
        if (!input || !(input->flags & TN_OPERAND_PACKABLE) || !TN_HAS(named, data_size) ||
            named->bytes == 0 || named->bytes > INT64_MAX)
            return FAIL(TN_LAUNCH_FAILED, "%s named an invalid layout for input %u of %s",
                        user->device->found.id, i, tn_op_name(prepared->op.kind));
        if (limit && named->bytes > limit) {
            tn_fail(TN_UNSUPPORTED, "a packed weight is above its largest allocation");
            TN_TRY(note_refusal(source, user, &prepared->op));
            return TN_UNSUPPORTED;
        }
        TN_TRY(pack_input(source, user->device, named, &user->inputs[i]));
    }
    return step_replace(source, user, user);
}
