/* TN_PLAN_CHECK_FINITE. The device reduces the result of each op to the worst value that it holds,
 * and one call of the host looks for the first that is a fault. Like any such call it comes before
 * the writing of parameters.
 *
 * The nodes inside a composed op are not measured: they may hold what the op then discards. */
#include "compile/passes.h"
#include "device/derived.h"
#include "graph/build.h"
#include "ops/attention.h"

#include <math.h>
#include <string.h>

typedef enum severity { FINITE, MINUS_INFINITY, PLUS_INFINITY, NOT_A_NUMBER } severity;

/* What the host knows of one node of the application's graph. */
typedef struct watch {
    const char *text;   /* names a node that is measured; NULL for the others */
    size_t place;       /* among the measurements */
    severity allowed;   /* whatever its causes hold */
    bool changes_signs; /* so one infinity may cause the other */
    bool is_source;
    LIST(const struct watch *) causes; /* their infinities are no fault of this node */
    severity holds;                    /* in the latest run; at most, if it is not measured */
} watch;

typedef struct watch_list {
    watch *watches; /* by the node's id */
    size_t count;
} watch_list;

/* ---- After each run's measurements ---- */

static severity worse(severity a, severity b)
{
    return a > b ? a : b;
}

static severity inherited(const watch *node)
{
    severity most = FINITE;
    for (size_t i = 0; i < node->causes.count; i++)
        most = worse(most, node->causes.items[i]->holds);
    return most == NOT_A_NUMBER || (most != FINITE && node->changes_signs) ? PLUS_INFINITY : most;
}

static tn_status report(const watch *node)
{
    static const char *const values[] = {"", "-infinity", "infinity", "NaN"};
    bool from_infinity = node->holds == NOT_A_NUMBER && inherited(node) != FINITE;
    return FAIL(TN_BAD_ARGUMENT, "%s %s %s%s", node->text, node->is_source ? "holds" : "gives",
                values[node->holds], from_infinity ? " from an operand that holds infinity" : "");
}

static tn_status find_first_fault(void *user, const void *const *inputs, void *const *outputs)
{
    const watch_list *all = user;
    const float *measured = inputs[0];
    watch *end = all->watches + all->count;
    for (watch *node = all->watches; node < end; node++)
        if (node->text)
            node->holds = (severity)measured[node->place];
    for (watch *node = all->watches; node < end; node++) {
        severity allowed = worse(node->allowed, inherited(node));
        if (!node->text)
            node->holds = allowed;
        else if (node->holds > allowed)
            return report(node);
    }
    *(uint8_t *)outputs[0] = true;
    return TN_OK;
}

/* ---- Choosing what to measure ---- */

/* How the live nodes use one. */
typedef struct usage {
    bool is_result;     /* of an op: something outside that op reads it */
    bool feeds_softmax; /* element by element, so that -infinity in it is a mask */
    bool is_loss;       /* an output of one element */
    bool is_covered;    /* measured, or a view of what is */
    bool is_scaled;     /* may follow from a loss scale, which overflows now and then by design */
    tn_node target;     /* a parameter that it is assigned to */
} usage;

static bool passes_values_on(tn_node node)
{
    return node->kind == NODE_IDENTITY || node->kind == NODE_AFTER || node_is_view(node);
}

/* Input i, or NULL if the node's value does not come from it. */
static tn_node value_input(tn_node node, uint32_t i, const tn_node *copies)
{
    tn_node input = i < count_value_inputs(node) ? node->inputs[i] : NULL;
    return input && (node->kind != NODE_IDENTITY || copies[input->id] == copies[node->id]) ? input
                                                                                           : NULL;
}

static bool is_state(tn_node node)
{
    return node->kind == NODE_PARAMETER && !derived_to_compute(node->as.parameter) &&
           parameter_describe(node->as.parameter).role == TN_ROLE_STATE;
}

static bool takes_masked(tn_node reader, uint32_t input)
{
    const tn_op *op = &reader->as.op->attributes;
    if (op->kind == TN_OP_ATTENTION)
        return input == ATTENTION_MASK;
    return input == 0 && (op->kind == TN_OP_SOFTMAX || op->kind == TN_OP_SOFTMAX_CROSSENTROPY ||
                          (op->kind == TN_OP_REDUCE && op->method == TN_METHOD_MAX));
}

static void find_usages(const tn_graph *source, const tn_node *copies, usage *usages)
{
    for (size_t i = 0; i < source->outputs.count; i++) {
        tn_node node = source->outputs.items[i].node;
        usages[node->id].is_result = true;
        usages[node->id].is_loss = tn_shape_elements(node->shape) == 1;
    }
    for (size_t i = 0; i < source->assignments.count; i++) {
        graph_assignment assignment = source->assignments.items[i];
        usages[assignment.value->id].is_result = true;
        usages[assignment.value->id].target = assignment.parameter;
    }
    for (size_t id = source->nodes.count; id-- > 0;) {
        tn_node reader = source->nodes.items[id];
        for (uint32_t i = 0; copies[id] && i < reader->input_count; i++) {
            tn_node input = value_input(reader, i, copies);
            if (!input)
                continue;
            usages[input->id].is_result |= input->first_of_op != reader->first_of_op ||
                                           strcmp(input->name, reader->name) != 0 ||
                                           !input->input_count;
            usages[input->id].feeds_softmax |=
                node_has_results(reader) ? takes_masked(reader, i) : usages[id].feeds_softmax;
        }
    }
}

static bool can_be_measured(tn_node node)
{
    bool is_attention_statistic =
        node->kind == NODE_RESULT && node->as.output > 0 && primitive_behind(node, TN_OP_ATTENTION);
    return tn_type_is_float(node->type) && !is_empty(node) && node->kind != NODE_FILL &&
           !node_has_results(node) && !is_attention_statistic;
}

/* Its inputs have been decided. The loss scale is among the state, as are sums of its gradients. */
static bool decide_to_measure(tn_node node, usage *usages, const tn_node *copies)
{
    usage *used = &usages[node->id];
    used->is_scaled = node->graph->scales_loss && is_state(node);
    for (uint32_t i = 0; i < node->input_count; i++) {
        tn_node input = value_input(node, i, copies);
        used->is_scaled |= input && usages[input->id].is_scaled;
        used->is_covered |= input && passes_values_on(node) && usages[input->id].is_covered;
    }
    bool sets_weight = used->target && !is_state(used->target);
    bool is_known = used->is_covered && !used->target && !used->is_loss;
    if (is_known || (used->is_scaled && !sets_weight) || !used->is_result || !can_be_measured(node))
        return false;
    used->is_covered = true;
    return true;
}

/* An optimiser's state has infinite bounds among its settings. */
static severity allowed_in(tn_node node, const usage *used)
{
    double value;
    if (is_filled(node, &value))
        return isfinite(value) ? FINITE : value < 0 ? MINUS_INFINITY : PLUS_INFINITY;
    if (node->kind == NODE_CONSTANT || is_state(node))
        return PLUS_INFINITY;
    return node->input_count == 0 && used->feeds_softmax ? MINUS_INFINITY : FINITE;
}

static tn_status start_watch(arena *pool, watch *watches, tn_node node, const usage *used,
                             const tn_node *copies)
{
    watch *own = &watches[node->id];
    own->allowed = allowed_in(node, used);
    own->is_source = node->input_count == 0;
    own->changes_signs = node->kind == NODE_ELEMENTWISE && !cast_source(node);
    /* An infinity may pass through ops, but not into a parameter that had none, or the loss. */
    if (used->target)
        TRY_ALLOC(LIST_PUSH(pool, own->causes, &watches[used->target->id]));
    for (uint32_t i = 0; !used->target && !used->is_loss && i < node->input_count; i++)
        if (value_input(node, i, copies))
            TRY_ALLOC(LIST_PUSH(pool, own->causes, &watches[node->inputs[i]->id]));
    return TN_OK;
}

static const char *describe(arena *pool, tn_node node)
{
    const char *name = node->kind == NODE_PARAMETER ? "parameter" : node->name;
    const char *type = tn_type_name(node->type);
    return node->label ? arena_format(pool, "%s \"%.200s\", %s%s,", name, node->label, type,
                                      SHAPE_TEXT(node->shape))
                       : arena_format(pool, "%s, %s%s,", name, type, SHAPE_TEXT(node->shape));
}

/* The severity, as f32 [1]. Fused 16-bit floats stay wide, so the test is whether one would round
 * to infinity. */
static tn_node measure(tn_node node)
{
    node->graph->context = (graph_context){.label = node->label, .node_name = "check_finite"};
    double limit = node->type == TN_F16    ? 0x1.ffep15
                   : node->type == TN_BF16 ? 0x1.ffp127
                                           : INFINITY;
    tn_node x = widen(node), worst = tn_fill(node->graph, TN_F32, TN_SCALAR, FINITE);
    worst =
        tn_where(tn_less_equal(x, tn_scalar(x, -limit)), tn_scalar(worst, MINUS_INFINITY), worst);
    worst = tn_where(tn_less_equal(tn_scalar(x, limit), x), tn_scalar(worst, PLUS_INFINITY), worst);
    worst = tn_where(tn_is_nan(x), tn_scalar(worst, NOT_A_NUMBER), worst);
    return tn_reshape(reduce_axes(worst, TN_METHOD_MAX, ~0U), TN_SHAPE(1));
}

static void add_call(tn_graph *graph, const tn_node *measured, size_t count, watch_list *all)
{
    graph->context = (graph_context){.node_name = "check_finite"};
    op_draft call = {.op = {.attributes = {.kind = TN_OP_CUSTOM, .name = "check_finite"},
                            .host = find_first_fault,
                            .user = all}};
    node_add_single(call, TN_BOOL, TN_SCALAR, NODES(tn_concat(measured, count, 0)));
}

tn_status add_finite_checks(compiler *self, const tn_graph *source, const tn_node *copies)
{
    arena *kept = &self->kept;
    size_t count = source->nodes.count;
    usage *usages = ARENA_NEW(&self->graph.pool, usage, count);
    watch_list *all = ARENA_NEW(kept, watch_list, 1);
    TRY_ALLOC(usages && all && (all->watches = ARENA_NEW(kept, watch, count)));
    all->count = count;
    find_usages(source, copies, usages);

    LIST(tn_node) measured = {0};
    for (size_t id = 0; id < count; id++) {
        tn_node node = source->nodes.items[id];
        if (!copies[id] || !(tn_type_is_float(node->type) || node_has_results(node)))
            continue;
        TN_TRY(start_watch(kept, all->watches, node, &usages[id], copies));
        if (!decide_to_measure(node, usages, copies))
            continue;
        all->watches[id].place = measured.count;
        TRY_ALLOC(all->watches[id].text = describe(kept, node));
        TRY_ALLOC(LIST_PUSH(&self->graph.pool, measured, measure(copies[id])));
    }
    if (measured.count > 0)
        add_call(&self->graph, measured.items, measured.count, all);
    return take_error(&self->graph.error);
}
