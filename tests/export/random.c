/* Random graphs with their gradients survive being exported: test-export-random FIRST_SEED COUNT */
#include "export/round_trip.h"
#include "random/kinks.h"

#include <inttypes.h>

static uint64_t first_seed, seed_count;

static void add_gradients(maker *m)
{
    tn_node loss = tn_sum(tn_tanh(m->values[m->value_count - 1])), nodes[MOST_LEAVES],
            gradients[MOST_LEAVES];
    size_t count = 0;
    for (const leaf *each = m->leaves; each < m->leaves + m->leaf_count; each++)
        if (tn_type_is_float(each->type))
            nodes[count++] = each->node;
    if (m->ending <= BY_OPTIMIZER) /* only then does the graph keep off its kinks */
        tn_gradients(loss, nodes, count, gradients);
    for (size_t i = 0; m->ending <= BY_OPTIMIZER && i < count; i++)
        maybe_output(m, gradients[i], 100);
    maybe_output(m, m->values[m->value_count - 1], 100);
}

static tn_archive *draw_inputs(maker *m)
{
    tn_archive *inputs = new_archive();
    for (const leaf *each = m->leaves; each < m->leaves + m->leaf_count; each++) {
        void *data, *drawn = draw_data(each, &m->dice);
        if (!each->is_parameter) {
            assert_ok(
                tn_archive_add(inputs, each->name, each->type, tn_node_shape(each->node), &data));
            memcpy(data, drawn, each->elements * tn_type_size(each->type));
        }
        free(drawn);
    }
    return inputs;
}

static void random_graphs_survive(void **state)
{
    (void)state;
    static maker m;
    static kinks avoided;
    memset(avoided.is_avoided, true, sizeof avoided.is_avoided);
    int differences = 0;
    uint64_t compared = 0;
    for (uint64_t seed = first_seed; seed < first_seed + seed_count; seed++) {
        tn_parameters *set = tn_parameters_new(reference);
        make_forward_part(&m, set, (recipe){seed, .is_guide = true, .kinks = &avoided});
        add_gradients(&m);
        tn_status status =
            tn_onnx_export(m.graph, "model.onnx", seed % 8 ? 0 : TN_ONNX_EXTERNAL_DATA);
        if (status != TN_OK)
            assert_fails(status, TN_UNSUPPORTED,
                         strstr(tn_last_error(), "assigns") ? "running_" : "\"reverse\"");
        /* A model draws other numbers than the graph. */
        if (status == TN_OK && tn_parameters_find(set, "random.counter", NULL) != TN_OK) {
            char title[32];
            snprintf(title, sizeof title, "seed-%" PRIu64, seed);
            tn_archive *inputs = draw_inputs(&m);
            differences += count_differences(title, m.graph, inputs, m.accuracy);
            compared++;
            tn_archive_free(inputs);
        }
        unlink("model.onnx.data");
        tn_graph_free(m.graph);
        tn_parameters_free(set);
    }
    print_message("%" PRIu64 " of %" PRIu64 " graphs were compared\n", compared, seed_count);
    assert_int_equal(differences, 0);
    assert_true(compared >= seed_count / 3);
}

int main(int count, char **arguments)
{
    if (count != 3)
        return print_error("usage: %s FIRST_SEED COUNT\n", arguments[0]), 2;
    first_seed = strtoull(arguments[1], NULL, 10);
    seed_count = strtoull(arguments[2], NULL, 10);
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_graphs_survive)};
    return cmocka_run_group_tests(tests, open_reference, close_reference);
}
