/* Reverse-mode gradients. Nodes come after their inputs, so one pass forwards finds those that
 * depend on what is asked for, and one pass backwards hands each node's gradient to its inputs. */
#include "graph/live.h"
#include "graph/recognize.h"
#include "graph/recompute.h"

/* The gradients that a stretch waits for before it is computed again. */
enum { MOST_AWAITED = 8 };

typedef struct adjoint {
    bool asked;
    bool needed; /* one of the nodes asked for, or computed from one */
    tn_node sum;
    LIST(slice_gradient) slices; /* kept apart, as slices that tile a node join without sums */
    LIST(tn_node) sparse; /* likewise: terms that touch a few rows join before they become dense */
} adjoint;

typedef struct backward_pass {
    tn_graph *graph;
    arena pool;
    adjoint *adjoints; /* by id, up to the loss's */
    uint32_t count;
    tn_node *latest; /* by id: the node that gradient rules read, itself or a recomputed copy */
    bool *from_weights;
    bool *spelled; /* by id: the matches whose primitive would save nothing */
} backward_pass;

static void mark_needed(backward_pass *pass, const tn_node *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (nodes[i]->id < pass->count)
            pass->adjoints[nodes[i]->id] = (adjoint){.asked = true, .needed = true};
    for (uint32_t id = 0; id < pass->count; id++) {
        tn_node node = pass->graph->nodes.items[id];
        if (node->gradient == zero_gradient ||
            !(node_has_results(node) || tn_type_is_float(node->type)))
            continue;
        for (uint32_t i = 0; i < count_value_inputs(node); i++)
            if (node->inputs[i] && pass->adjoints[node->inputs[i]->id].needed)
                pass->adjoints[id].needed = true;
    }
}

static void accumulate(adjoint *target, tn_node gradient)
{
    target->sum = target->sum ? tn_add(target->sum, gradient) : gradient;
}

/* Stores the gradient of each of a node's outputs, and says whether there is any. */
static bool collect_outputs(const backward_pass *pass, tn_node node, tn_node *dy)
{
    if (!node_has_results(node))
        return (dy[0] = pass->adjoints[node->id].sum) != NULL;
    bool any = false;
    for (uint32_t i = 0; i < node->as.op->attributes.output_count; i++) {
        uint32_t id = node->as.op->results[i]->id;
        dy[i] = id < pass->count ? pass->adjoints[id].sum : NULL;
        any |= dy[i] != NULL;
    }
    return any;
}

static const char *name_for_people(tn_node node)
{
    return node_has_results(node) && node->as.op->attributes.name ? node->as.op->attributes.name
                                                                  : node->name;
}

/* A plan's steps then say "relu gradient" rather than "less_equal, where". */
static void name_gradient_of(tn_node node)
{
    node->graph->context.node_name = graph_format(node->graph, "%s gradient", node->name);
    node->graph->context.first_node = (uint32_t)node->graph->nodes.count;
}

static tn_status check_gradient(tn_node input, tn_node gradient, uint32_t position)
{
    REQUIRE(gradient->graph == input->graph, "the gradient by input %u is of another graph",
            position);
    REQUIRE(gradient->type == input->type && tn_shape_equal(gradient->shape, input->shape),
            "the gradient by input %u is %s%s", position, tn_type_name(gradient->type),
            SHAPE_TEXT(gradient->shape));
    return TN_OK;
}

static bool bypasses_asked_node(const backward_pass *pass, tn_node match)
{
    for (uint32_t i = FIRST_BYPASSED; i < match->input_count; i++)
        if (pass->adjoints[match->inputs[i]->id].asked)
            return true;
    return false;
}

static tn_status apply_rule(backward_pass *pass, tn_node node, const tn_node *dy)
{
    bool *wanted = ARENA_NEW(&pass->pool, bool, node->input_count);
    tn_node *gradients = ARENA_NEW(&pass->pool, tn_node, node->input_count);
    TRY_ALLOC(wanted && gradients);
    bool any = false;
    for (uint32_t i = 0; i < node->input_count; i++) {
        wanted[i] = node->inputs[i] && pass->adjoints[node->inputs[i]->id].needed;
        any |= wanted[i];
    }
    if (!any)
        return TN_OK;
    if (node->gradient == recognized_gradient)
        wanted[SPELLED_OUT] = pass->spelled[node->id] || bypasses_asked_node(pass, node);
    REQUIRE(node->gradient, "it lies on the way to the loss and has no gradient");
    name_gradient_of(node);
    node->gradient(pass->latest[node->id], dy, wanted, gradients);
    for (uint32_t i = 0; i < node->input_count && !graph_failed(pass->graph); i++) {
        if (!node->inputs[i] || !wanted[i] || !gradients[i])
            continue;
        TN_TRY(check_gradient(node->inputs[i], gradients[i], i));
        adjoint *target = &pass->adjoints[node->inputs[i]->id];
        if (as_sparse_gradient(gradients[i]))
            TRY_ALLOC(LIST_PUSH(&pass->pool, target->sparse, gradients[i]));
        else
            accumulate(target, gradients[i]);
    }
    return TN_OK;
}

static tn_status visit(backward_pass *pass, tn_node node)
{
    adjoint *own = &pass->adjoints[node->id];
    if (!own->needed)
        return TN_OK;
    pass->graph->context = (graph_context){.label = node->label,
                                           .call = name_for_people(node),
                                           .operands = node->inputs,
                                           .operand_count = node->input_count};
    if (own->slices.count) {
        name_gradient_of(own->slices.items[0].slice);
        accumulate(own, join_slice_gradients(own->slices.items, own->slices.count));
    }
    if (own->sparse.count) {
        pass->graph->context.node_name = own->sparse.items[0]->name;
        own->sum = join_sparse_gradients(own->sum, own->sparse.items, own->sparse.count);
    }
    if (node->kind == NODE_SLICE && own->sum) {
        adjoint *source = &pass->adjoints[node->inputs[0]->id];
        TRY_ALLOC(LIST_PUSH(&pass->pool, source->slices, ((slice_gradient){node, own->sum})));
    }
    if (node->kind == NODE_SLICE || node->kind == NODE_RESULT)
        return TN_OK;
    tn_node *dy = ARENA_NEW(&pass->pool, tn_node,
                            node_has_results(node) ? node->as.op->attributes.output_count : 1);
    TRY_ALLOC(dy);
    return collect_outputs(pass, node, dy) ? apply_rule(pass, node, dy) : TN_OK;
}

/* One of the terms that a node's gradient has so far, or NULL. */
static tn_node any_term(const adjoint *own)
{
    if (own->slices.count)
        return own->slices.items[0].gradient;
    return own->sparse.count ? own->sparse.items[0] : own->sum;
}

/* Has a stretch computed again once the gradients by its results are. One that holds the loss would
 * follow itself at once, and save nothing. */
static tn_status enter_stretch(backward_pass *pass, node_stretch stretch)
{
    if (stretch.end >= pass->count)
        return TN_OK;
    tn_node earlier = NULL;
    size_t awaited = 0;
    bool is_reached = false;
    for (uint32_t id = stretch.end; id-- > stretch.first && awaited < MOST_AWAITED;) {
        tn_node term = any_term(&pass->adjoints[id]);
        is_reached |= term != NULL;
        if (term && term->kind != NODE_FILL)
            earlier = awaited++ ? node_after(earlier, term) : term;
    }
    if (!is_reached)
        return TN_OK;
    return recompute(stretch, earlier ? earlier : pass->latest[pass->count - 1], pass->from_weights,
                     pass->latest);
}

static tn_status check_request(tn_node loss, const tn_node *nodes, size_t count)
{
    REQUIRE(tn_type_is_float(loss->type), "the loss must be a float");
    REQUIRE(nodes || !count, "the list of nodes is NULL");
    for (size_t i = 0; i < count; i++) {
        REQUIRE(nodes[i] && nodes[i]->graph == loss->graph, "node %zu is NULL or of another graph",
                i);
        REQUIRE(tn_type_is_float(nodes[i]->type), "node %zu is %s, and only floats have gradients",
                i, tn_type_name(nodes[i]->type));
        REQUIRE(nodes[i]->kind != NODE_FILL || is_empty(nodes[i]),
                "node %zu is a folded constant; make it with tn_constant to get its gradient", i);
    }
    return TN_OK;
}

static tn_status propagate(backward_pass *pass, tn_node loss, const tn_node *nodes, size_t count)
{
    tn_graph *graph = pass->graph;
    TN_TRY(check_request(loss, nodes, count));
    pass->count = loss->id + 1;
    TRY_ALLOC(pass->adjoints = ARENA_NEW(&pass->pool, adjoint, pass->count));
    TRY_ALLOC(pass->from_weights = ARENA_NEW(&pass->pool, bool, pass->count));
    TRY_ALLOC(pass->latest =
                  arena_copy(&pass->pool, graph->nodes.items, pass->count * sizeof(tn_node)));
    TRY_ALLOC(pass->spelled = ARENA_NEW(&pass->pool, bool, graph->nodes.count));
    TN_TRY(find_idle_matches(graph, loss, &pass->pool, pass->spelled));
    mark_needed(pass, nodes, count);
    mark_weights(graph, pass->count, pass->from_weights);
    pass->adjoints[loss->id].sum = tn_fill(pass->graph, loss->type, loss->shape, 1);
    size_t stretches = graph->stretches.count;
    for (uint32_t id = pass->count; id-- > 0 && !graph_failed(graph);) {
        while (stretches > 0 && graph->stretches.items[stretches - 1].end > id)
            TN_TRY(enter_stretch(pass, graph->stretches.items[--stretches]));
        TN_TRY(visit(pass, graph->nodes.items[id]));
    }
    return TN_OK;
}

void tn_gradients(tn_node loss, const tn_node *nodes, size_t count, tn_node *gradients)
{
    OPEN_SCOPE(NULL, "gradients", &loss, 1, ALL_REQUIRED);
    backward_pass pass = {.graph = scope.graph};
    if (!gradients && count) {
        tn_graph_fail(pass.graph, TN_BAD_ARGUMENT, "the list for the gradients is NULL");
        return;
    }
    if (!graph_failed(pass.graph))
        graph_keep(pass.graph, propagate(&pass, loss, nodes, count));
    for (size_t i = 0; i < count; i++) {
        if (graph_failed(pass.graph))
            gradients[i] = &pass.graph->placeholder;
        else if (nodes[i]->id < pass.count && pass.adjoints[nodes[i]->id].sum)
            gradients[i] = pass.adjoints[nodes[i]->id].sum;
        else
            gradients[i] = zeros_like(nodes[i]);
    }
    arena_free(&pass.pool);
}

/* Each input is first given a node of its own, as the gradient by one must not count the way
 * through another. */
void gradient_by_parts(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    tn_graph *graph = node->graph;
    uint32_t outputs = node->as.op->attributes.output_count;
    struct tn_graph_node apart = *node;
    tn_node *parts = ARENA_NEW(&graph->pool, tn_node, outputs), total = NULL;
    if (!parts || !(apart.inputs = ARENA_NEW(&graph->pool, tn_node, node->input_count))) {
        graph_keep(graph, out_of_memory());
        return;
    }
    for (uint32_t i = 0; i < node->input_count; i++)
        apart.inputs[i] = wanted[i] ? tn_stop_gradient(node->inputs[i]) : node->inputs[i];
    node->as.op->expand(&apart, parts);
    for (uint32_t i = 0; i < outputs; i++) {
        tn_node term = dy[i] ? tn_sum(tn_multiply(widen(parts[i]), widen(dy[i]))) : NULL;
        total = total && term ? tn_add(total, term) : term ? term : total;
    }
    for (uint32_t i = 0; i < node->input_count; i++)
        if (wanted[i])
            tn_gradients(total, &apart.inputs[i], 1, &gradients[i]);
}

tn_node tn_stop_gradient(tn_node x)
{
    BEGIN_OP("stop_gradient", x);
    return with_gradient(zero_gradient, &x, 1);
}
