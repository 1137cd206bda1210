/* Packed weights. A lossless one stands in for its source's plain copy, which is freed unless a
 * plan has pinned it, and is unpacked again for whoever needs it. */
#include "device/parameter.h"

static size_t space_of(const parameter *packed)
{
    return device_space(packed->derivation->packer);
}

static bool can_stand_in(const parameter *derived)
{
    return derived->derivation->replaces_source && !derived_is_stale(derived);
}

static bool has_current_copy(const parameter *tensor)
{
    const replica *copy = &tensor->replicas[parameter_current_space(tensor)];
    return copy->block.bytes && copy->version == tensor->version;
}

bool packed_stands_in(const parameter *derived)
{
    return can_stand_in(derived) && !has_current_copy(derived_source(derived));
}

static tn_binding place_of(const parameter *tensor, size_t space)
{
    return memory_binding(&tensor->replicas[space].block, 0);
}

/* Whether the plain copy has no use once `packed` is current. */
static bool leaves_source_spare(const parameter *packed)
{
    const parameter *source = derived_source(packed);
    if (!packed->derivation->replaces_source || source->replicas[space_of(packed)].pins)
        return false;
    for (const parameter *each = source->first_derived; each; each = each->derivation->next)
        if (each != packed && is_packed(each) && space_of(each) == space_of(packed) &&
            derived_is_stale(each))
            return false;
    return true;
}

static tn_status wait_for_others(const parameter *packed)
{
    return space_of(packed) == HOST_SPACE
               ? context_finish_host(packed->set->context, packed->derivation->packer)
               : TN_OK;
}

tn_status packed_refresh(parameter *packed)
{
    parameter *source = derived_source(packed);
    if (!derived_is_stale(packed))
        return TN_OK;
    tn_device *device = packed->derivation->packer;
    const size_t space = space_of(packed);
    uint64_t version;
    TN_TRY(parameter_allocate(source, space));
    TN_TRY(parameter_refresh(source, space, &version));
    TN_TRY(wait_for_others(packed));
    const bool is_spare = leaves_source_spare(packed);
    TN_TRY(DEVICE_CALL(device, "packing",
                       device->table->pack(device->handle, &packed->derivation->layout,
                                           place_of(source, space), place_of(packed, space),
                                           is_spare ? TN_PACK_PLAIN_IS_SPARE : 0)));
    /* A failure in the queue must show before the plain copy goes. */
    TN_TRY(is_spare ? device_finish(device) : TN_OK);
    parameter_written(packed, space);
    derived_mark_current(packed);
    if (is_spare)
        memory_free(&source->replicas[space].block);
    return TN_OK;
}

tn_status parameter_restore(parameter *tensor)
{
    const parameter *packed = tensor->first_derived;
    while (packed && !packed_stands_in(packed))
        packed = packed->derivation->next;
    if (!packed)
        return TN_OK;
    tn_device *device = packed->derivation->packer;
    const size_t space = space_of(packed);
    TN_TRY(parameter_allocate(tensor, space));
    TN_TRY(wait_for_others(packed));
    TN_TRY(DEVICE_CALL(device, "unpacking",
                       device->table->unpack(device->handle, &packed->derivation->layout,
                                             place_of(tensor, space), place_of(packed, space))));
    TN_TRY(device_finish(device));
    tensor->replicas[space].version = tensor->version;
    return TN_OK;
}

tn_status parameter_shrink(parameter *tensor)
{
    for (parameter *each = tensor->first_derived; each; each = each->derivation->next) {
        if (!is_packed(each) || tensor->replicas[space_of(each)].pins)
            continue;
        if (each->replicas[space_of(each)].pins)
            TN_TRY(packed_refresh(each));
        if (can_stand_in(each) && leaves_source_spare(each)) {
            device_settle(each->derivation->packer);
            memory_free(&tensor->replicas[space_of(each)].block);
        }
    }
    return TN_OK;
}
