/* Reading a derived weight in place of the work that makes it, and keeping it current. So far the
 * only one is the 16-bit copy of an f32 parameter, in a graph with autocast. */
#include "compile/lower.h"

static tn_status derived_storage(compiler *self, const storage *source, tn_type type,
                                 storage **result)
{
    struct program *program = &self->program;
    parameter *derived;
    TN_TRY(parameter_derive(source->parameter, type, &derived));
    uint64_t hash = hash_word(0, (uintptr_t)derived);
    if ((*result = table_find(&program->derived_by_tensor, hash, NULL, NULL)))
        return TN_OK;
    uint64_t bytes = parameter_describe(derived).bytes;
    TRY_ALLOC(*result = storage_new(self, STORAGE_PARAMETER, bytes, source->fixed));
    (*result)->parameter = derived;
    TRY_ALLOC(table_add(&program->pool, &program->derived_by_tensor, hash, *result));
    return TN_OK;
}

bool is_derived_weight(const compiler *self, tn_node node)
{
    tn_node source = cast_source(node);
    if (!self->has_autocast || !source || source->type != TN_F32 ||
        tn_type_widen(node->type) != TN_F32)
        return false;
    const node_value *value = value_of(self, source);
    return value->view.storage && value->view.storage->kind == STORAGE_PARAMETER &&
           !value->in_place;
}

/* The copy lies like its source, so any view of the one is the same view of the other. */
tn_status lower_derived_weight(compiler *self, tn_node node)
{
    node_value *value = value_of(self, node);
    *value = *value_of(self, node->inputs[0]);
    value->packed = NULL;
    value->view.type = node->type;
    return derived_storage(self, value->view.storage, node->type, &value->view.storage);
}

/* Fusion makes each of these copies one more store of the kernel that computes the value. */
tn_status assign_derived_weights(compiler *self, tn_node value, const view *target)
{
    static const tn_type types[] = {TN_F16, TN_BF16};
    for (size_t i = 0; self->has_autocast && i < COUNT_OF(types); i++) {
        if (!parameter_find_derived(target->storage->parameter, types[i]))
            continue;
        view copy = *target;
        copy.type = types[i];
        TN_TRY(derived_storage(self, target->storage, types[i], &copy.storage));
        TN_TRY(copy_to(self, value, &copy, value));
    }
    return TN_OK;
}
