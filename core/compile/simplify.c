/* Copying the live nodes of a graph into the compiler's own, with equal nodes merged. What depends
 * only on constants is not folded here: it becomes set-up steps, which the plan runs once. */
#include "compile/passes.h"
#include "graph/live.h"
#include "ops/attributes.h"

#include <string.h>

typedef struct simplifier {
    compiler *compiler;
    tn_node *copies; /* by the id of the source's node */
    bool *spelled;   /* likewise: the matches that are computed as they were spelled out */
    table distinct;
} simplifier;

typedef struct byte_range {
    const void *data;
    size_t size;
} byte_range;

/* What sets a node apart besides its kind, type, shape and inputs. */
static byte_range payload(const struct tn_graph_node *node)
{
    switch (node->kind) {
    case NODE_CONSTANT:
        return (byte_range){node->as.data,
                            (size_t)tn_shape_elements(node->shape) * tn_type_size(node->type)};
    case NODE_SLICE:
        return (byte_range){node->as.slice, sizeof *node->as.slice};
    case NODE_OP: /* same_primitive compares these */
        return (byte_range){0};
    default:
        return (byte_range){&node->as, sizeof node->as};
    }
}

static bool same_primitive(const node_op *first, const node_op *second)
{
    const tn_op *a = &first->attributes, *b = &second->attributes;
    if (a->kind != b->kind || !attributes_equal(a, b))
        return false;
    for (uint32_t i = 0; i < a->output_count; i++) {
        tn_node ours = first->results[i], theirs = second->results[i];
        if (ours && theirs &&
            (ours->type != theirs->type || !tn_shape_equal(ours->shape, theirs->shape)))
            return false;
    }
    return true;
}

static bool same_node(const void *first, const void *second)
{
    const struct tn_graph_node *a = first, *b = second;
    if (a->kind != b->kind || a->type != b->type || a->input_count != b->input_count ||
        !tn_shape_equal(a->shape, b->shape) ||
        memcmp(a->inputs, b->inputs, a->input_count * sizeof(tn_node)) != 0)
        return false;
    byte_range ours = payload(a), theirs = payload(b);
    return ours.size == theirs.size && (!ours.size || !memcmp(ours.data, theirs.data, ours.size)) &&
           (a->kind != NODE_OP || same_primitive(a->as.op, b->as.op));
}

uint64_t node_hash_without_inputs(const struct tn_graph_node *node)
{
    byte_range bytes = payload(node);
    uint64_t hash = hash_bytes(hash_word(node->kind, node->type), bytes.data, bytes.size);
    if (node->kind == NODE_OP)
        hash = attributes_hash(hash, &node->as.op->attributes);
    return hash_bytes(hash, node->shape.sizes, (size_t)node->shape.rank * sizeof(int64_t));
}

/* Inputs differ by name, and the application's own code may have effects. */
static bool may_merge(const struct tn_graph_node *node)
{
    return node->kind != NODE_INPUT && node->kind != NODE_HOST &&
           (node->kind != NODE_OP || !op_record_of(node->as.op->attributes.kind)->is_opaque);
}

tn_status append_node(tn_graph *graph, const struct tn_graph_node *model, tn_node *result)
{
    tn_node node = arena_copy(&graph->pool, model, sizeof *model);
    TRY_ALLOC(node);
    node->graph = graph;
    node->id = (uint32_t)graph->nodes.count;
    TRY_ALLOC(LIST_PUSH(&graph->pool, graph->nodes, node));
    if (node_has_results(node)) {
        TRY_ALLOC(node->as.op = arena_copy(&graph->pool, model->as.op, sizeof *model->as.op));
        TRY_ALLOC(node->as.op->results =
                      ARENA_NEW(&graph->pool, tn_node, node->as.op->attributes.output_count));
    } else if (node->kind == NODE_RESULT) {
        node->inputs[0]->as.op->results[node->as.output] = node;
    }
    *result = node;
    return TN_OK;
}

static tn_status copy_node(simplifier *self, tn_node source)
{
    arena *pool = &self->compiler->graph.pool;
    tn_node *copy = &self->copies[source->id];
    if (source->kind == NODE_IDENTITY) {
        *copy = self->copies[value_of_identity(source, self->spelled)->id];
        return TN_OK;
    }
    struct tn_graph_node model = *source;
    TRY_ALLOC(model.inputs = ARENA_NEW(pool, tn_node, model.input_count));
    for (uint32_t i = 0; i < model.input_count; i++)
        model.inputs[i] = source->inputs[i] ? self->copies[source->inputs[i]->id] : NULL;
    if (!may_merge(&model))
        return append_node(&self->compiler->graph, &model, copy);
    uint64_t hash = hash_bytes(node_hash_without_inputs(&model), model.inputs,
                               model.input_count * sizeof(tn_node));
    if ((*copy = table_find(&self->distinct, hash, same_node, &model)))
        return TN_OK;
    TN_TRY(append_node(&self->compiler->graph, &model, copy));
    TRY_ALLOC(table_add(pool, &self->distinct, hash, *copy));
    return TN_OK;
}

static tn_status copy_results(simplifier *self, const tn_graph *source)
{
    tn_graph *graph = &self->compiler->graph;
    for (size_t i = 0; i < source->outputs.count; i++) {
        graph_output output = source->outputs.items[i];
        output.node = self->copies[output.node->id];
        TRY_ALLOC(LIST_PUSH(&graph->pool, graph->outputs, output));
    }
    for (size_t i = 0; i < source->assignments.count; i++) {
        graph_assignment assignment = source->assignments.items[i];
        assignment.parameter = self->copies[assignment.parameter->id];
        assignment.value = self->copies[assignment.value->id];
        if (assignment.value != assignment.parameter)
            TRY_ALLOC(LIST_PUSH(&graph->pool, graph->assignments, assignment));
    }
    return TN_OK;
}

static tn_status count_readers(compiler *self)
{
    const tn_graph *graph = &self->graph;
    TN_TRY(add_node_states(self));
    for (size_t id = 0; id < graph->nodes.count; id++) {
        tn_node node = graph->nodes.items[id];
        for (uint32_t i = 0; i < node->input_count; i++)
            if (node->inputs[i])
                state_of(self, node->inputs[i])->reader_count++;
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        state_of(self, graph->outputs.items[i].node)->reader_count++;
    for (size_t i = 0; i < graph->assignments.count; i++) {
        const graph_assignment *assignment = &graph->assignments.items[i];
        state_of(self, assignment->parameter)->assigned = assignment->value;
        state_of(self, assignment->value)->reader_count++;
    }
    return TN_OK;
}

tn_status simplify(compiler *owner, const tn_graph *source, bool as_spelled)
{
    arena *pool = &owner->graph.pool;
    simplifier self = {.compiler = owner,
                       .copies = ARENA_NEW(pool, tn_node, source->nodes.count),
                       .spelled = ARENA_NEW(pool, bool, source->nodes.count)};
    bool *live = ARENA_NEW(pool, bool, source->nodes.count);
    TRY_ALLOC(self.copies && self.spelled && live);
    if (as_spelled)
        memset(self.spelled, true, source->nodes.count);
    else
        TN_TRY(find_idle_matches(source, NULL, pool, self.spelled));
    mark_live(source, self.spelled, live);
    for (size_t id = 0; id < source->nodes.count; id++)
        if (live[id])
            TN_TRY(copy_node(&self, source->nodes.items[id]));
    if (owner->flags & TN_PLAN_CHECK_FINITE)
        TN_TRY(add_finite_checks(owner, source, self.copies));
    owner->simplified_count = owner->graph.nodes.count;
    TN_TRY(copy_results(&self, source));
    return count_readers(owner);
}
