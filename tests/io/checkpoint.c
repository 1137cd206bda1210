/* Checkpoints and integer weights: what is saved, what loads, and that a refusal changes nothing.
 */
#include "support/files.h"
#include "support/warnings.h"

#include <math.h>

static tn_context *context;

static const tn_checkpoint_options weights_only = {.size = sizeof weights_only,
                                                   .flags = TN_CHECKPOINT_WEIGHTS};

static int open_context(void **state)
{
    return enter_scratch_folder(state) || tn_open("cpu", &context);
}

static int close_context(void **state)
{
    (void)state;
    tn_close(context);
    return 0;
}

/* Every element is `value`. */
static tn_parameters *new_model(float value, int64_t outputs)
{
    const float values[] = {value, value, value, value};
    tn_parameters *set = tn_parameters_new(context);
    assert_ok(tn_parameters_add(set, "moment", TN_ROLE_STATE, TN_F32, TN_SHAPE(outputs), values));
    assert_ok(tn_parameters_add(set, "mean", TN_ROLE_STATISTIC, TN_F32, TN_SCALAR, values));
    assert_ok(tn_parameters_add(set, "weight", TN_ROLE_WEIGHT, TN_F32, TN_SHAPE(outputs), values));
    return set;
}

static void save_model(float value, int64_t outputs, const tn_checkpoint_options *options)
{
    tn_parameters *set = new_model(value, outputs);
    assert_ok(tn_checkpoint_save(set, "file", options));
    keep_seed_file("file");
    tn_parameters_free(set);
}

/* For a model with one output. */
static void assert_model(tn_parameters *set, float moment, float mean, float weight)
{
    float values[3];
    assert_ok(tn_parameters_read(set, "moment", &values[0], sizeof(float)));
    assert_ok(tn_parameters_read(set, "mean", &values[1], sizeof(float)));
    assert_ok(tn_parameters_read(set, "weight", &values[2], sizeof(float)));
    assert_memory_equal(values, ((float[]){moment, mean, weight}), sizeof values);
}

static void the_whole_state_or_the_weights_load(void **state)
{
    (void)state;
    tn_parameters *set = new_model(1, 1);
    save_model(2, 1, NULL);
    assert_ok(tn_checkpoint_load(set, "file", &weights_only));
    assert_model(set, 1, 2, 2);
    assert_ok(tn_checkpoint_load(set, "file", NULL));
    assert_model(set, 2, 2, 2);
    tn_parameters_free(set);

    tn_archive *archive = new_archive();
    assert_ok(tn_archive_read_safetensors(archive, "file"));
    assert_int_equal(tn_archive_count(archive), 3);
    assert_true(*(float *)array_data(archive, "state/moment", TN_F32, TN_SHAPE(1)) == 2);
    assert_string_equal(tn_archive_metadata(archive, "tenon.checkpoint"), "1");
    tn_archive_free(archive);
}

static void a_refused_file_changes_nothing(void **state)
{
    (void)state;
    tn_parameters *set = new_model(1, 1);
    save_model(2, 3, NULL);
    assert_fails(tn_checkpoint_load(set, "file", NULL), TN_BAD_FILE,
                 "\"weight\" is f32[3] in the file, but f32[1] is needed");
    save_model(2, 1, &weights_only);
    assert_fails(tn_checkpoint_load(set, "file", NULL), TN_BAD_FILE, "no tensor \"state/moment\"");
    save_model(2, 1, NULL);
    assert_exits(shell("head -c -5 file >cut && sed 's/checkpoint\":\"1/checkpoint\":\"2/' file "
                       ">newer"),
                 0);
    assert_fails(tn_checkpoint_load(set, "cut", NULL), TN_BAD_FILE,
                 "cut short in tensor \"weight\"");
    assert_fails(tn_checkpoint_load(set, "newer", NULL), TN_BAD_FILE, "version 2");
    assert_model(set, 1, 1, 1);
    tn_parameters_free(set);
}

static void what_matches_can_be_loaded_alone(void **state)
{
    (void)state;
    size_t loaded = 0;
    tn_checkpoint_options matching = {
        .size = sizeof matching, .flags = TN_CHECKPOINT_MATCHING, .loaded = &loaded};
    tn_parameters *set = new_model(1, 1), *empty = tn_parameters_new(context);
    save_model(2, 3, NULL);
    assert_ok(tn_checkpoint_load(set, "file", &matching));
    assert_int_equal(loaded, 1);
    assert_model(set, 1, 2, 1);
    assert_fails(tn_checkpoint_load(empty, "file", &matching), TN_BAD_FILE, "none of its tensors");
    tn_parameters_free(empty);
    tn_parameters_free(set);
}

static void add_number(tn_archive *archive, const char *name, tn_type type, tn_shape shape,
                       float value)
{
    void *data;
    assert_ok(tn_archive_add(archive, name, type, shape, &data));
    tn_convert(data, type, &value, TN_F32, 1);
    assert_ok(tn_archive_write_safetensors(archive, "file"));
    keep_seed_file("file");
}

static void a_state_dict_loads_in_any_float_type(void **state)
{
    (void)state;
    tn_parameters *set = new_model(1, 1);
    tn_archive *archive = new_archive();
    add_number(archive, "weight", TN_BF16, TN_SHAPE(1), 1.5f);
    add_number(archive, "mean", TN_F64, TN_SCALAR, -3);
    add_number(archive, "norm.num_batches_tracked", TN_I64, TN_SCALAR, 7);
    assert_ok(tn_checkpoint_load(set, "file", &weights_only));
    assert_model(set, 1, -3, 1.5f);
    add_number(archive, "other", TN_F32, TN_SCALAR, 0);
    assert_fails(tn_checkpoint_load(set, "file", &weights_only), TN_BAD_FILE,
                 "\"other\" is not part of this model");
    tn_archive_free(archive);
    tn_parameters_free(set);
}

static void the_prefixes_of_pytorchs_wrappers_are_seen_through(void **state)
{
    (void)state;
    static const char *const names[][2] = {{"module.weight", "module.mean"},
                                           {"_orig_mod.weight", "_orig_mod.mean"},
                                           {"_orig_mod.module.weight", "_orig_mod.module.mean"},
                                           {"module.weight", "mean"}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        tn_parameters *set = new_model(1, 1);
        tn_archive *archive = new_archive();
        add_number(archive, names[i][0], TN_F32, TN_SHAPE(1), 2);
        add_number(archive, names[i][1], TN_F32, TN_SCALAR, 3);
        bool is_wrapped = i + 1 < COUNT_OF(names);
        assert_int_equal(tn_checkpoint_load(set, "file", &weights_only),
                         is_wrapped ? TN_OK : TN_BAD_FILE);
        assert_model(set, 1, is_wrapped ? 3 : 1, is_wrapped ? 2 : 1);
        tn_archive_free(archive);
        tn_parameters_free(set);
    }
}

static void a_weight_that_overflows_gets_a_warning(void **state)
{
    (void)state;
    tn_parameters *set = tn_parameters_new(context);
    assert_ok(tn_parameters_add(set, "module.w", TN_ROLE_WEIGHT, TN_F16, TN_SCALAR, NULL));
    tn_archive *archive = new_archive();
    add_number(archive, "module.w", TN_F32, TN_SCALAR, 1e5F);
    const char *warnings = collect_warnings();
    assert_ok(tn_checkpoint_load(set, "file", NULL));
    assert_contains(warnings, "\"module.w\" is loaded as f16");
    tn_archive_free(archive);
    tn_parameters_free(set);
}

static tn_status compile_copy(void *set, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    (void)batch_rows;
    tn_graph *graph = tn_graph_new(set);
    tn_output(tn_input(graph, "x", TN_F32, TN_SHAPE(rows)), "y");
    tn_status status = tn_compile(graph, NULL, plan);
    tn_graph_free(graph);
    return status;
}

static tn_status fill_nothing(void *user, const tn_batch *batch)
{
    (void)user, (void)batch;
    return TN_OK;
}

static void the_cursor_of_a_loader_is_part_of_the_state(void **state)
{
    (void)state;
    tn_parameters *set = new_model(1, 1);
    tn_loader_options batches = {.size = sizeof batches,
                                 .samples = 10,
                                 .batch_rows = 4,
                                 .compile = compile_copy,
                                 .fill = fill_nothing,
                                 .user = set};
    tn_checkpoint_options options = {.size = sizeof options};
    assert_ok(tn_loader_new(&batches, &options.loader));
    tn_cursor saved = {.seed = 5, .epoch = 6, .sample = 8};
    tn_loader_seek(options.loader, saved);
    save_model(2, 1, &options);
    tn_loader_seek(options.loader, (tn_cursor){0});
    assert_ok(tn_checkpoint_load(set, "file", &options));
    tn_cursor loaded = tn_loader_tell(options.loader);
    assert_memory_equal(&loaded, &saved, sizeof saved);
    save_model(2, 1, NULL);
    assert_fails(tn_checkpoint_load(set, "file", &options), TN_BAD_FILE, "state/loader.cursor");
    tn_loader_free(options.loader);
    tn_parameters_free(set);
}

static void integers_are_rounded_and_never_wrap(void **state)
{
    (void)state;
    tn_parameters *set = new_model(1, 4);
    tn_archive *archive = new_archive();
    const float misfits[] = {63.75f, -64.25f, NAN, INFINITY};
    float weights[] = {0.25f, -0.74f, 63.7f, -64.2f};
    for (size_t i = 0; i < COUNT_OF(misfits); i++) {
        assert_ok(tn_parameters_write(set, "weight", (float[]){0, 0, misfits[i], 0}, 16));
        assert_fails(tn_archive_add_quantized(archive, set, "weight", TN_I8, 2), TN_BAD_ARGUMENT,
                     "element 2 of \"weight\" overflows i8");
        assert_int_equal(tn_archive_count(archive), 0);
    }
    assert_ok(tn_parameters_write(set, "weight", weights, sizeof weights));
    assert_ok(tn_archive_add_quantized(archive, set, "weight", TN_I8, 2));
    assert_memory_equal(array_data(archive, "weight", TN_I8, TN_SHAPE(4)),
                        ((int8_t[]){1, -1, 127, -128}), 4);
    assert_string_equal(tn_archive_metadata(archive, "weight.scale"), "2");

    /* Scaled integers are no weights to train on. */
    add_number(archive, "mean", TN_F32, TN_SCALAR, 0);
    assert_fails(tn_checkpoint_load(set, "file", &weights_only), TN_BAD_FILE, "is i8[4]");
    tn_archive_free(archive);
    tn_parameters_free(set);
}

static void list_mismatch(void *user, tn_mismatch kind, const char *name)
{
    static const char *const kinds[] = {"missing", "unexpected", "different"};
    char *list = user;
    snprintf(list + strlen(list), 64, "%s %s; ", kinds[kind], name);
}

static void every_mismatch_is_listed(void **state)
{
    (void)state;
    tn_parameters *saved = new_model(2, 3), *set = new_model(1, 1);
    assert_ok(tn_parameters_add(saved, "old", TN_ROLE_WEIGHT, TN_F32, TN_SCALAR, NULL));
    assert_ok(tn_parameters_add(set, "new", TN_ROLE_WEIGHT, TN_F32, TN_SCALAR, NULL));
    assert_ok(tn_checkpoint_save(saved, "file", &weights_only));

    char list[512] = "";
    tn_checkpoint_options options = {
        .size = sizeof options, .mismatch = list_mismatch, .user = list};
    assert_fails(tn_checkpoint_load(set, "file", &options), TN_BAD_FILE, "first of 4 mismatches");
    assert_string_equal(list,
                        "different weight; missing new; missing state/moment; unexpected old; ");
    assert_model(set, 1, 1, 1);

    list[0] = '\0';
    options.flags = TN_CHECKPOINT_WEIGHTS | TN_CHECKPOINT_MATCHING;
    assert_ok(tn_checkpoint_load(set, "file", &options));
    assert_string_equal(list, "different weight; missing new; unexpected old; ");
    assert_model(set, 1, 2, 1);
    tn_parameters_free(saved);
    tn_parameters_free(set);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_whole_state_or_the_weights_load),
        cmocka_unit_test(a_refused_file_changes_nothing),
        cmocka_unit_test(what_matches_can_be_loaded_alone),
        cmocka_unit_test(every_mismatch_is_listed),
        cmocka_unit_test(a_state_dict_loads_in_any_float_type),
        cmocka_unit_test(the_prefixes_of_pytorchs_wrappers_are_seen_through),
        cmocka_unit_test(a_weight_that_overflows_gets_a_warning),
        cmocka_unit_test(the_cursor_of_a_loader_is_part_of_the_state),
        cmocka_unit_test(integers_are_rounded_and_never_wrap),
    };
    return cmocka_run_group_tests(tests, open_context, close_context);
}
