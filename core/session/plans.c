/* The plans that a session keeps: finding the one for the inputs, making one, and dropping those
 * that were used least recently. */
#include "compile/place.h"
#include "session/session.h"

#include <string.h>

enum {
    MOST_HOST_OUTPUT = 1024, /* elements in a constant output that never goes to a device */
    /* Old plans are dropped once the constants that only they hold are more than this part of all
     * else in the workspace, and more than so many bytes. */
    CONSTANTS_SHARE = 16,
    FREE_CONSTANT_BYTES = 256 << 10,
};

/* It does not depend on the order of the inputs. */
static uint64_t hash_shapes(const tn_session *session)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < session->inputs.count; i++) {
        const session_input *input = session->inputs.items[i];
        const tn_shape *shape = &input->info.shape;
        if (input->is_set)
            sum += hash_bytes(hash_word(i, input->info.type), shape->sizes,
                              (size_t)shape->rank * sizeof *shape->sizes);
    }
    return sum;
}

static tn_status check_fit(tn_session *session, const kept_plan *kept, bool *fits)
{
    *fits = true;
    for (size_t i = 0; *fits && i < kept->shapes.count; i++) {
        const input_state *was = &kept->shapes.items[i];
        const tn_port_info *is = &was->input->info;
        *fits =
            was->input->is_set && is->type == was->type && tn_shape_equal(is->shape, was->shape);
    }
    for (size_t i = 0; *fits && i < kept->values.count; i++) {
        session_input *input = kept->values.items[i].input;
        TN_TRY(session_place_input(session, input, HOST_SPACE));
        *fits = !input->info.bytes || !memcmp(input->copies[HOST_SPACE]->held.buffer,
                                              kept->values.items[i].data, input->info.bytes);
    }
    return TN_OK;
}

static void free_plan(kept_plan *kept)
{
    tn_plan_free(kept->plan);
    arena pool = kept->pool;
    arena_free(&pool);
}

void session_drop_plan(tn_session *session, kept_plan **link)
{
    kept_plan *dropped = *link;
    *link = dropped->older;
    session->plan_count--;
    free_plan(dropped);
}

static void drop_old_plans(void *user, const tn_plan *newest)
{
    tn_session *session = user;
    uint64_t needed = 0;
    for (size_t i = 0; i < newest->blocks.count; i++)
        if (newest->blocks.items[i].shared->use == BLOCK_CONSTANT)
            needed += newest->blocks.items[i].shared->held.bytes;
    const workspace *held = &session->memory;
    while (session->newest) {
        uint64_t spare = held->constant_bytes - needed;
        bool has_room = session->plan_count < session->options.plan_limit;
        if (has_room &&
            (spare <= FREE_CONSTANT_BYTES || spare <= (held->bytes - spare) / CONSTANTS_SHARE))
            return;
        kept_plan **oldest = &session->newest;
        while ((*oldest)->older)
            oldest = &(*oldest)->older;
        /* The constants of a run's other stages are not spare. */
        if (has_room && session->is_stages && (*oldest)->latest_run + 1 >= session->runs)
            return;
        session_drop_plan(session, oldest);
    }
}

/* Leaves *data NULL unless the node is a small constant. */
static tn_status keep_constant(arena *pool, tn_node node, const void **data)
{
    node_kind kind = under_reshapes(node)->kind;
    if (tn_shape_elements(node->shape) > MOST_HOST_OUTPUT ||
        (kind != NODE_CONSTANT && kind != NODE_FILL))
        return TN_OK;
    void *copy = arena_alloc(pool, 1, node_bytes(node));
    TRY_ALLOC(copy);
    tn_status status = tn_node_evaluate(node, copy, node_bytes(node));
    *data = status == TN_OK ? copy : NULL;
    return ignore_refusal(status);
}

/* Takes the small constants out of the graph's outputs, so that reading them waits for nothing. */
static tn_status list_outputs(kept_plan *made, tn_graph *graph)
{
    size_t computed = 0;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        graph_output from = graph->outputs.items[i];
        session_output to = {.info = {sizeof to.info, from.node->type, from.name,
                                      node_bytes(from.node), from.node->shape}};
        TN_TRY(keep_constant(&made->pool, from.node, &to.data));
        TN_TRY(outputs_add(&made->pool, &made->outputs, to));
        if (!to.data)
            graph->outputs.items[computed++] = from;
    }
    graph->outputs.count = computed;
    return TN_OK;
}

static tn_status connect_ports(tn_session *session, kept_plan *made)
{
    tn_plan *plan = made->plan;
    for (size_t i = 0, computed = 0; i < made->outputs.all.count; i++)
        if (!made->outputs.all.items[i]->data)
            made->outputs.all.items[i]->port = &plan->outputs.ports[computed++];
    TRY_ALLOC(made->inputs = ARENA_NEW(&made->pool, session_input *, plan->inputs.count));
    for (size_t i = 0; i < plan->inputs.count; i++) {
        const tn_port_info *wanted = &plan->inputs.ports[i].info;
        TN_TRY(session_find_input(session, wanted->name, &made->inputs[i]));
        const tn_port_info *given = &made->inputs[i]->info;
        REQUIRE(given->type == wanted->type && tn_shape_equal(given->shape, wanted->shape),
                "input \"%.200s\" is %s%s, but the graph takes %s%s", given->name,
                tn_type_name(given->type), tn_shape_format(given->shape).text,
                tn_type_name(wanted->type), tn_shape_format(wanted->shape).text);
    }
    plan->unset_inputs = 0;
    return TN_OK;
}

static tn_status build_plan(tn_session *session, kept_plan *made)
{
    for (size_t i = 0; i < session->inputs.count; i++) {
        session_input *input = session->inputs.items[i];
        input_state state = {input, input->info.type, input->info.shape, NULL};
        if (input->is_set)
            TRY_ALLOC(LIST_PUSH(&made->pool, made->shapes, state));
    }
    TRY_ALLOC(session->graph = tn_graph_new(session->set));
    uint64_t stamp = reason_stamp();
    tn_status status = session->build(session->user, session, session->graph);
    if (status != TN_OK)
        return FAIL(status, "%s", reason_since(stamp, status));
    TN_TRY(tn_graph_status(session->graph));
    TN_TRY(list_outputs(made, session->graph));
    tn_plan_options options = {sizeof options, session->options.flags, session->options.precision};
    /* A graph that only ever has one shape keeps the kernels that are made for it alone. */
    if (session->plans_made > 0 || session->is_stages)
        options.flags |= TN_PLAN_VARYING_SIZES;
    plan_home home = {&session->memory, 0, drop_old_plans, session};
    TN_TRY(plan_compile(session->graph, &options, home, &made->plan));
    return connect_ports(session, made);
}

static tn_status add_plan(tn_session *session, uint64_t shapes_hash)
{
    arena pool = {0};
    kept_plan *made = session->building = ARENA_NEW(&pool, kept_plan, 1);
    TRY_ALLOC(made);
    *made = (kept_plan){.pool = pool, .shapes_hash = shapes_hash};
    tn_status status = build_plan(session, made);
    tn_graph_free(session->graph);
    session->graph = NULL;
    session->building = NULL;
    if (status != TN_OK) {
        free_plan(made);
        return status;
    }
    made->older = session->newest;
    session->newest = made;
    session->plan_count++;
    session->plans_made++;
    return TN_OK;
}

tn_status session_choose_plan(tn_session *session)
{
    uint64_t shapes_hash = hash_shapes(session);
    for (kept_plan **link = &session->newest; *link; link = &(*link)->older) {
        kept_plan *kept = *link;
        bool fits = false;
        if (kept->shapes_hash == shapes_hash)
            TN_TRY(check_fit(session, kept, &fits));
        if (!fits)
            continue;
        *link = kept->older;
        kept->older = session->newest;
        session->newest = kept;
        return TN_OK;
    }
    return add_plan(session, shapes_hash);
}
