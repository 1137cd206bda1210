/* Computing in place: a result takes the memory of a tensor that its step is the last to read.
 * plugin.h allows that where one expression loads the one and stores the other alike, and where an
 * op's record says so. */
#include "compile/passes.h"
#include "compile/translate.h"

static bool is_done_before(const step *reader, const step *writer)
{
    return reader->level < writer->level ||
           (reader->rank < writer->rank && !step_may_overlap(reader) && !step_may_overlap(writer));
}

static bool dies_in(storage *read, const step *last)
{
    if (!read || storage_owner(read)->kind != STORAGE_TEMPORARY || read->fixed || read->is_output ||
        read->is_overwritten || read->use_counts[LATER] > MOST_NEIGHBOURS)
        return false;
    for (const use *reading = read->uses[LATER]; reading; reading = reading->next)
        if (reading->step != last && !is_done_before(reading->step, last))
            return false;
    return true;
}

static tn_status try_alias(compiler *self, step *writer, const view *store, const view *load)
{
    view same_place = *load;
    same_place.storage = store->storage;
    if (!dies_in(load->storage, writer) || load->storage->bytes != store->storage->bytes ||
        !view_equal(&same_place, store))
        return TN_UNSUPPORTED;
    bool was_fused = writer->fused;
    store->storage->alias_of = storage_owner(load->storage);
    writer->fused = true; /* the device may refuse it, and the step may read the tensor elsewhere */
    tn_status status = step_offer(self, writer, writer->device);
    load->storage->is_overwritten = status == TN_OK;
    if (status != TN_OK) {
        store->storage->alias_of = NULL;
        writer->fused = was_fused;
    }
    return status;
}

/* Tries each of the tensors that `body` loads. */
static tn_status alias_result(compiler *self, step *writer, const view *store, const formula *body)
{
    const storage *result = store->storage;
    if (result->kind != STORAGE_TEMPORARY || result->fixed || result->alias_of ||
        result->use_counts[EARLIER] > 1)
        return TN_UNSUPPORTED;
    tn_status status = TN_UNSUPPORTED;
    for (uint32_t i = 0; i < body->load_count && status == TN_UNSUPPORTED; i++)
        status = try_alias(self, writer, store, &body->loads[i]);
    return status;
}

static tn_status alias_results(compiler *self, step *writer)
{
    const formula *first = writer->outputs[0], *last = writer->outputs[writer->output_count - 1];
    for (uint32_t k = 0; first && k < first->store_count; k++)
        TN_TRY(ignore_refusal(alias_result(self, writer, &first->stores[k], first)));
    for (uint32_t i = 0; last && i < writer->input_count; i++)
        if (step_record(writer)->overwrites & BIT(i))
            TN_TRY(ignore_refusal(alias_result(self, writer, last->stores, writer->inputs[i])));
    return TN_OK;
}

tn_status compute_in_place(compiler *self)
{
    for (size_t i = 0; i < self->program.steps.count; i++) {
        step *each = self->program.steps.items[i];
        if (each->kind == STEP_KERNEL && device_has(each->device, TN_FEATURE_ALIASING) &&
            device_may_fuse(self, each->device))
            TN_TRY(alias_results(self, each));
    }
    return TN_OK;
}
