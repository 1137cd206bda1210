/* Reading a derived weight in place of the work that makes it: a large result of weights alone, or
 * the 16-bit copy of an f32 parameter in a graph with autocast, which assignments keep current. */
#include "device/derived.h"

#include "compile/lower.h"
#include "compile/passes.h"
#include "compile/recipe.h"

enum {
    SMALLEST_DERIVED = 16 << 10,    /* bytes; less is left to each plan's set-up */
    MOST_PACKED_IF_TIED = 16 << 20, /* bytes of a weight that would be held twice */
    MOST_SIZE_RATIO = 4, /* between a derived weight and its sources, as for one gate of four */
};

tn_status adopt_derived(compiler *self, parameter *derived, bool fixed, storage **result)
{
    struct program *program = &self->program;
    if (!LIST_PUSH(&self->graph.pool, self->held, derived)) {
        parameters_lock(self->graph.set);
        derived_release(derived);
        parameters_unlock(self->graph.set);
        return out_of_memory();
    }
    uint64_t hash = hash_word(0, (uintptr_t)derived);
    if ((*result = table_find(&program->derived_by_tensor, hash, NULL, NULL)))
        return TN_OK;
    uint64_t bytes = parameter_describe(derived).bytes;
    TRY_ALLOC(*result = storage_new(self, STORAGE_PARAMETER, bytes, fixed));
    (*result)->parameter = derived;
    TRY_ALLOC(table_add(&program->pool, &program->derived_by_tensor, hash, *result));
    return TN_OK;
}

static derived_request request_cast(const storage *source, tn_type type)
{
    return (derived_request){.key = type,
                             .type = type,
                             .shape = parameter_describe(source->parameter).shape,
                             .sources = &source->parameter,
                             .source_count = 1};
}

bool is_autocast_weight(const compiler *self, tn_node node)
{
    tn_node source = cast_source(node);
    if (!self->has_autocast || !source || source->type != TN_F32 ||
        tn_type_widen(node->type) != TN_F32)
        return false;
    const node_value *value = value_of(self, source);
    return value->view.storage && value->view.storage->kind == STORAGE_PARAMETER &&
           !derived_to_compute(value->view.storage->parameter);
}

/* The copy lies like its source, so any view of the one is the same view of the other. */
tn_status lower_autocast_weight(compiler *self, tn_node node)
{
    node_value *value = value_of(self, node);
    *value = *value_of(self, node->inputs[0]);
    value->packed = NULL;
    value->view.type = node->type;
    const derived_request request = request_cast(value->view.storage, node->type);
    parameter *derived;
    TN_TRY(derived_add(self->graph.set, &request, &derived));
    return adopt_derived(self, derived, value->view.storage->fixed, &value->view.storage);
}

/* Fusion makes each of these copies one more store of the kernel that computes the value. */
tn_status assign_autocast_weights(compiler *self, tn_node value, const view *target)
{
    static const tn_type types[] = {TN_F16, TN_BF16};
    for (size_t i = 0; self->has_autocast && i < COUNT_OF(types); i++) {
        const derived_request request = request_cast(target->storage, types[i]);
        parameter *derived = derived_find(self->graph.set, &request);
        if (!derived)
            continue;
        view copy = *target;
        copy.type = types[i];
        TN_TRY(adopt_derived(self, derived, false, &copy.storage));
        TN_TRY(copy_to(self, value, &copy, value));
    }
    return TN_OK;
}

/* The rows that are gathered from a table, such as those of the positions, follow the input. */
static bool may_be_in_recipe(const compiler *self, tn_node node)
{
    if (node->kind == NODE_OP)
        return node->as.op->attributes.kind != TN_OP_GATHER &&
               !op_record_of(node->as.op->attributes.kind)->is_opaque;
    if (node->kind == NODE_PARAMETER && parameter_is_unlisted(node->as.parameter))
        return false;
    return node->kind != NODE_INPUT && node->kind != NODE_HOST && node->kind != NODE_AFTER &&
           !state_of(self, node)->assigned;
}

void find_recipes(compiler *self)
{
    tn_node *nodes = self->graph.nodes.items;
    for (size_t id = 0; id < self->simplified_count && !self->graph.derives; id++) {
        node_state *state = self->states.items[id];
        state->has_recipe = may_be_in_recipe(self, nodes[id]);
        state->has_weights = nodes[id]->kind == NODE_PARAMETER;
        for (uint32_t i = 0; i < nodes[id]->input_count; i++) {
            tn_node input = nodes[id]->inputs[i];
            state->has_recipe &= !input || state_of(self, input)->has_recipe;
            state->has_weights |= input && state_of(self, input)->has_weights;
        }
    }
    for (size_t id = self->simplified_count; id-- > 0;) {
        const node_state *state = self->states.items[id];
        tn_node node = nodes[id];
        const bool packs =
            node->kind == NODE_OP && op_record_of(node->as.op->attributes.kind)->packs_constants;
        for (uint32_t i = 0; i < node->input_count; i++) {
            node_state *input = node->inputs[i] ? state_of(self, node->inputs[i]) : NULL;
            if (input && input->has_recipe)
                input->is_worth_keeping |= state->has_recipe
                                               ? node_is_view(node) && state->is_worth_keeping
                                               : input->has_weights || (packs && i == 1);
        }
    }
}

/* A result of another size probably follows the input's, and would be kept for each of those. */
static bool is_sized_like_sources(const derived_request *request)
{
    const int64_t elements = tn_shape_elements(request->shape);
    int64_t largest = 0, total = 0;
    for (size_t i = 0; i < request->source_count; i++) {
        const int64_t count = tn_shape_elements(parameter_describe(request->sources[i]).shape);
        largest = count > largest ? count : largest;
        total += count;
    }
    if (elements >= largest)
        return elements / MOST_SIZE_RATIO <= total;
    return largest % elements == 0 && largest / elements <= MOST_SIZE_RATIO;
}

/* Leaves *derived NULL if the value is no weight after all. Where sizes vary, a constant counts as
 * one only if a plan for fixed sizes has had it. */
static tn_status derive(compiler *self, tn_node node, parameter **derived)
{
    arena *pool = &self->program.pool;
    recipe_nodes listed;
    TN_TRY(recipe_list(pool, node, &listed));
    LIST(parameter *) sources = {0};
    for (size_t i = 0; i < listed.nodes.count; i++)
        if (listed.nodes.items[i]->kind == NODE_PARAMETER)
            TRY_ALLOC(LIST_PUSH(pool, sources, listed.nodes.items[i]->as.parameter));
    derived_request request = {.key = recipe_hash(&listed),
                               .type = node->type,
                               .shape = node->shape,
                               .sources = sources.items,
                               .source_count = sources.count};
    if ((*derived = derived_find(self->graph.set, &request)))
        return TN_OK;
    if (sources.count ? !is_sized_like_sources(&request) : self->flags & TN_PLAN_VARYING_SIZES)
        return TN_OK;
    tn_graph kept = {0};
    tn_node recipe = NULL;
    tn_status status = recipe_copy(&kept, &listed, &recipe);
    request.recipe = recipe;
    request.pool = &kept.pool;
    if (status == TN_OK)
        status = derived_add(self->graph.set, &request, derived);
    arena_free(&kept.pool);
    return status;
}

/* The steps that computed the value are dropped later, as nothing reads their results. */
tn_status keep_as_derived(compiler *self, tn_node node)
{
    node_value *value = value_of(self, node);
    const storage *held = value->view.storage;
    if (!state_of(self, node)->is_worth_keeping || !held || held->kind == STORAGE_PARAMETER ||
        node_bytes(node) < SMALLEST_DERIVED ||
        (node_is_view(node) && held == value_of(self, node->inputs[0])->view.storage))
        return TN_OK;
    parameter *derived = NULL;
    storage *kept;
    TN_TRY(derive(self, node, &derived));
    if (!derived)
        return TN_OK;
    TN_TRY(adopt_derived(self, derived, true, &kept));
    *value =
        (node_value){.view = view_dense(kept, node->type, &node->shape, ROW_MAJOR), .fixed = true};
    return TN_OK;
}

/* A large weight that other steps need as it is, such as an embedding that is also multiplied, is
 * read in place. */
void find_packable_weights(compiler *self)
{
    for (size_t i = 0; i < self->program.storages.count; i++) {
        storage *held = self->program.storages.items[i];
        held->is_packable = held->kind == STORAGE_PARAMETER && held->fixed;
        for (const use *reading = held->uses[EARLIER];
             held->is_packable && held->bytes > MOST_PACKED_IF_TIED && reading;
             reading = reading->next)
            held->is_packable = step_record(reading->step)->packs_constants;
    }
}
