/* Making steps and storages, and keeping each storage's list of the steps that use it. */
#include "compile/program.h"

tn_status add_node_states(compiler *self)
{
    while (self->states.count < self->graph.nodes.count) {
        node_state *state = ARENA_NEW(&self->graph.pool, node_state, 1);
        TRY_ALLOC(state && LIST_PUSH(&self->graph.pool, self->states, state));
    }
    return TN_OK;
}

storage *storage_new(compiler *self, storage_kind kind, uint64_t bytes, bool fixed)
{
    struct program *program = &self->program;
    storage *made = ARENA_NEW(&program->pool, storage, 1);
    if (!made || !LIST_PUSH(&program->pool, program->storages, made))
        return NULL;
    *made = (storage){
        .kind = kind, .bytes = bytes, .space = NO_SPACE, .fixed = fixed, .next_replica = made};
    return made;
}

step *step_new(compiler *self, step_kind kind, uint32_t input_count, uint32_t output_count)
{
    step *made = ARENA_NEW(&self->program.pool, step, 1);
    formula **ports = ARENA_NEW(&self->program.pool, formula *, input_count + output_count);
    if (!made || !ports)
        return NULL;
    *made = (step){.kind = kind,
                   .input_count = input_count,
                   .output_count = output_count,
                   .inputs = ports,
                   .outputs = ports + input_count,
                   .refusals = ""};
    return made;
}

step *step_clone(compiler *self, const step *original)
{
    step *clone = step_new(self, original->kind, original->input_count, original->output_count);
    if (!clone)
        return NULL;
    formula **ports = clone->inputs;
    *clone = *original;
    clone->inputs = ports;
    clone->outputs = ports + clone->input_count;
    for (uint32_t i = 0; i < clone->input_count + clone->output_count; i++)
        ports[i] = *step_port(original, i);
    clone->fused = true;
    return clone;
}

static void link_use(step *user, storage *used, bool writes, uint64_t mark)
{
    if (!used)
        return;
    use_order when = writes == (reading_order(used) == EARLIER) ? LATER : EARLIER;
    /* A step that updates a parameter in place counts only as its writer. */
    if (used->marks[when] == mark || used->marks[LATER] == mark)
        return;
    used->marks[when] = mark;
    use *added = &user->uses[user->use_count++];
    *added = (use){user, used, when, used->uses[when], &used->uses[when]};
    if (added->next)
        added->next->link = &added->next;
    used->uses[when] = added;
    used->use_counts[when]++;
}

static size_t count_signals(const signal_set *set)
{
    size_t count = 0;
    for (; set; set = set->rest)
        count++;
    return count;
}

static bool has_signal(const signal_set *set, const storage *signal)
{
    while (set && set->signal != signal)
        set = set->rest;
    return set != NULL;
}

static tn_status link_uses(compiler *self, step *user)
{
    uint32_t port_count = user->input_count + user->output_count;
    storage *calls_done = self->program.calls_done;
    size_t most = (user->source != NULL) + (user->target != NULL) + (calls_done != NULL) +
                  count_signals(user->gives) + count_signals(user->awaits);
    for (uint32_t i = 0; i < port_count; i++) {
        const formula *port = *step_port(user, i);
        most += port ? port->load_count + port->store_count : 0;
    }
    user->use_count = 0;
    TRY_ALLOC(user->uses = ARENA_NEW(&self->program.pool, use, most));
    uint64_t mark = ++self->program.latest_mark;
    link_use(user, user->target, true, mark);
    for (uint32_t i = 0; i < user->output_count; i++)
        for (uint32_t k = 0; user->outputs[i] && k < user->outputs[i]->store_count; k++)
            link_use(user, user->outputs[i]->stores[k].storage, true, mark);
    if (user->kind == STEP_HOST || step_writes_parameter(user))
        link_use(user, calls_done, user->kind == STEP_HOST, mark);
    link_use(user, user->source, false, mark);
    for (uint32_t i = 0; i < port_count; i++) {
        const formula *port = *step_port(user, i);
        for (uint32_t k = 0; port && k < port->load_count; k++)
            link_use(user, port->loads[k].storage, false, mark);
    }
    for (const signal_set *given = user->gives; given; given = given->rest)
        link_use(user, given->signal, true, mark);
    /* Fusion may have joined a step to the one that it waited for. */
    for (const signal_set *awaited = user->awaits; awaited; awaited = awaited->rest)
        if (!has_signal(user->gives, awaited->signal))
            link_use(user, awaited->signal, false, mark);
    return TN_OK;
}

static void unlink_uses(step *user)
{
    for (use *each = user->uses; each < user->uses + user->use_count; each++) {
        *each->link = each->next;
        if (each->next)
            each->next->link = each->link;
        each->storage->use_counts[each->order]--;
    }
    user->use_count = 0;
}

tn_status step_add(compiler *self, step *added)
{
    added->id = self->program.steps.count;
    TRY_ALLOC(LIST_PUSH(&self->program.pool, self->program.steps, added));
    return link_uses(self, added);
}

void step_remove(step *removed)
{
    unlink_uses(removed);
    removed->removed = true;
}

tn_status step_replace(compiler *self, step *original, const step *changed)
{
    unlink_uses(original);
    *original = *changed;
    return link_uses(self, original);
}

tn_status signals_add(compiler *self, const signal_set **to, const signal_set *more)
{
    if (!*to)
        *to = more;
    for (; more && more != *to; more = more->rest) {
        signal_set grown = {more->signal, *to};
        if (!has_signal(*to, more->signal))
            TRY_ALLOC(*to = arena_copy(&self->program.pool, &grown, sizeof grown));
    }
    return TN_OK;
}

tn_status signals_add_written(compiler *self, const signal_set **to, storage *temporary)
{
    bool is_new = !temporary->written;
    if (is_new)
        TRY_ALLOC(temporary->written = storage_new(self, STORAGE_SIGNAL, 0, false));
    signal_set *written = ARENA_NEW(&self->program.pool, signal_set, 1);
    TRY_ALLOC(written);
    written->signal = temporary->written;
    /* Linking a writer again puts it first in the list, where this loop has been. */
    for (const use *writing = temporary->uses[EARLIER]; is_new && writing;) {
        step *writer = writing->step;
        writing = writing->next;
        TN_TRY(signals_add(self, &writer->gives, written));
        TN_TRY(step_replace(self, writer, writer));
    }
    return signals_add(self, to, written);
}

void step_add_origins(step *to, const tn_node *origins, size_t count)
{
    for (size_t i = 0; i < count && i < MOST_ORIGINS && to->origin_count + i < MOST_ORIGINS; i++)
        to->origins[to->origin_count + i] = origins[i];
    to->origin_count += count;
}

bool step_writes_parameter(const step *which)
{
    for (size_t i = 0; i < which->use_count; i++)
        if (which->uses[i].storage->kind == STORAGE_PARAMETER && use_writes(&which->uses[i]))
            return true;
    return false;
}
