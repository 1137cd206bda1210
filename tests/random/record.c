/* Compiles a random graph, runs it several times on changing data, and keeps what it gives. */
#include "record.h"

#include "kinks.h"

#include <inttypes.h>
#include <stdio.h>

static void *keep_reading(record *r, const char *name, int run, tn_shape shape)
{
    assert_true(r->count < MOST_READINGS);
    reading *kept = &r->readings[r->count++];
    *kept = (reading){.count = tn_shape_elements(shape)};
    snprintf(kept->name, sizeof kept->name, "%s%s after run %d", name, tn_shape_format(shape).text,
             run + 1);
    kept->values = malloc(2 * kept->count * sizeof(double) + 1);
    assert_non_null(kept->values);
    return kept->values + kept->count; /* room for the tensor in its own type */
}

static void convert_last_reading(record *r, tn_type type)
{
    reading *last = &r->readings[r->count - 1];
    tn_convert(last->values, TN_F64, last->values + last->count, type, last->count);
}

static void read_outputs(tn_plan *plan, int run, record *r)
{
    tn_port_info port = {.size = sizeof port};
    for (size_t i = 0; tn_plan_output(plan, i, &port) == TN_OK; i++) {
        if (is_kink_output(port.name))
            continue;
        void *room = keep_reading(r, port.name, run, port.shape);
        assert_ok(tn_plan_get(plan, port.name, room, port.bytes));
        convert_last_reading(r, port.type);
    }
}

static void read_parameters(tn_parameters *set, int run, record *r)
{
    tn_parameter_info info = {.size = sizeof info};
    for (size_t i = 0; tn_parameters_at(set, i, &info) == TN_OK; i++) {
        if (strstr(info.name, ".settings")) /* no run changes these, and some are infinite */
            continue;
        void *room = keep_reading(r, info.name, run, info.shape);
        assert_ok(tn_parameters_read(set, info.name, room, info.bytes));
        convert_last_reading(r, info.type);
    }
}

void clear_record(record *r)
{
    while (r->count)
        free(r->readings[--r->count].values);
}

/* Of the first `leaves`, sets every input before a plan's first run, and later some inputs and a
 * few parameters. */
static void feed_and_run(maker *m, size_t leaves, tn_plan *plan, tn_parameters *set, int turn)
{
    for (const leaf *each = m->leaves; each < m->leaves + leaves; each++) {
        if (!chance(&m->dice, each->is_parameter ? 10 : turn < 2 ? 100 : 60))
            continue;
        void *data = draw_data(each, &m->dice);
        size_t bytes = each->elements * tn_type_size(each->type);
        assert_ok(each->is_parameter ? tn_parameters_write(set, each->name, data, bytes)
                                     : tn_plan_set(plan, each->name, data, bytes));
        free(data);
    }
    if (!m->recipe.is_guide)
        feed_kinks(m->recipe.kinks, plan, turn);
    assert_ok(tn_plan_run(plan));
    if (m->recipe.is_guide)
        watch_kinks(m->recipe.kinks, plan, turn);
}

static void explain(tn_plan *plan)
{
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++)
        print_message("%3" PRIu64 " %-9s %s (%s): %s; %s\n", step.level, step.device, step.op,
                      step.nodes, step.shapes, step.kernel);
}

void run_graph(const setting *where, recipe how, record *r)
{
    static maker m;
    tn_parameters *set = tn_parameters_new(where->context);
    tn_plan *plan, *forward = NULL;
    make_forward_part(&m, set, how);
    size_t forward_leaves = m.leaf_count;
    if (m.output_count > 0 && chance(&m.dice, how.for_gpu ? 20 : 50))
        assert_ok(tn_compile(m.graph, &where->options, &forward));
    add_gradients_and_updates(&m);
    assert_ok(tn_compile(m.graph, &where->options, &plan));
    tn_graph_free(m.graph);
    if (where->explains)
        explain(plan);
    if (where->counts)
        tally_plan(where->counts, plan);
    r->accuracy = m.accuracy;
    int runs = m.is_large ? 2 : 4;
    for (int run = 0; run < runs; run++) {
        if (forward)
            feed_and_run(&m, forward_leaves, forward, set, 2 * run);
        feed_and_run(&m, m.leaf_count, plan, set, 2 * run + 1);
        if (forward && chance(&m.dice, 70))
            read_outputs(forward, run, r);
        /* A run that is not read is still under way when the next is fed. */
        if (run == runs - 1 || chance(&m.dice, 15))
            read_parameters(set, run, r);
        if (run == runs - 1 || chance(&m.dice, 50))
            read_outputs(plan, run, r);
    }
    tn_plan_free(forward);
    tn_plan_free(plan);
    tn_parameters_free(set);
}
