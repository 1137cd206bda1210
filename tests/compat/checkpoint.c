/* The files that each release saved open whole, and training goes on from them as it did then.
 *
 * Each pair is from one uninterrupted run on `cpu`. `layers` is the network below with seed 7: its
 * whole state after 10 runs and its weights after 22. `accumulating` is the same with all the state
 * that 0.2 added. `nnue` is `tenon train nnue --data positions.bf --width 2 --batch 24 --rate 0.01
 * --seed 5`, after 4 steps and 9. `gpt` is `tenon train gpt --data text.txt --layers 1 --width 2
 * --heads 1 --tokens 4 --batch 2 --accumulate 2 --rate 0.01 --seed 5`, likewise.
 */
#include "support/files.h"

enum { FEATURES = 4, CLASSES = 3, WEIGHTS = 6 };

typedef struct training {
    tn_context *context;
    tn_parameters *set;
    tn_loader *loader;
} training;

typedef struct saved_run {
    const char *state, *weights;
    size_t tensors;
    bool accumulates;
} saved_run;

static const saved_run layers = {"layers-state.safetensors", "layers-weights.safetensors", 38,
                                 false},
                       accumulating = {"accumulating-state.safetensors",
                                       "accumulating-weights.safetensors", 78, true};
static const saved_run *current;

static void add_later_state(tn_optimizer *optimizer)
{
    optimizer->accumulate = 3;
    optimizer->loss_scale = 8;
    optimizer->loss_scale_interval = 2;
    optimizer->flags |= TN_OPTIMIZER_MEASURE_NORM | TN_OPTIMIZER_STEPS_PER_WEIGHT;
    if (optimizer->algorithm == TN_ADAM)
        optimizer->flags |= TN_OPTIMIZER_AMSGRAD;
    if (optimizer->algorithm == TN_SGD)
        optimizer->flags |= TN_OPTIMIZER_VARYING_MOMENTUM;
}

/* Each weight has another method, so that the file holds every kind of moment. */
static void add_optimizers(tn_node loss)
{
    static const char *const names[WEIGHTS] = {NULL, "a", "b", "c", "d", "e"};
    static const tn_algorithm methods[WEIGHTS] = {TN_ADAM,     TN_SGD,    TN_ADAGRAD,
                                                  TN_ADADELTA, TN_RANGER, TN_RMSPROP};
    tn_node weights[WEIGHTS], gradients[WEIGHTS];
    assert_int_equal(tn_trainable(loss, weights, WEIGHTS), WEIGHTS);
    tn_schedule schedule = {sizeof schedule, TN_DECAY_COSINE, 3, 30, 0.1};
    for (size_t i = 0; i < WEIGHTS; i++) {
        tn_optimizer optimizer = tn_optimizer_defaults(methods[i], 0.02);
        optimizer.name = names[i];
        optimizer.schedule = &schedule;
        if (methods[i] == TN_SGD)
            optimizer.momentum = 0.9;
        if (current->accumulates)
            add_later_state(&optimizer);
        tn_gradients(tn_scale_loss(loss, &optimizer), &weights[i], 1, &gradients[i]);
        tn_apply_gradients(&weights[i], &gradients[i], 1, &optimizer);
    }
}

static tn_status compile_step(void *set, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    (void)batch_rows;
    tn_graph *graph = tn_graph_new(set);
    tn_graph_set_training(graph, true);
    tn_node x = tn_input(graph, "x", TN_F32, TN_SHAPE(rows, FEATURES));
    tn_node y = tn_input(graph, "y", TN_I32, TN_SHAPE(rows));
    x = tn_dropout(tn_batch_norm(tn_tanh(tn_linear(x, "l1", 5)), "norm", 1e-5, 0.1), 0.25);
    add_optimizers(tn_mean(tn_softmax_crossentropy(tn_linear(x, "l2", CLASSES), y)));
    tn_status status = tn_compile(graph, NULL, plan);
    tn_graph_free(graph);
    return status;
}

static tn_status fill_batch(void *set, const tn_batch *batch)
{
    (void)set;
    for (uint32_t row = 0; row < batch->rows; row++) {
        uint64_t sample = batch->samples[row];
        for (int i = 0; i < FEATURES; i++)
            ((float *)batch->inputs[0])[row * FEATURES + i] =
                (float)(sample * (i + 3) % 17) / 8 - 1;
        ((int32_t *)batch->inputs[1])[row] = (int32_t)(sample % CLASSES);
    }
    return TN_OK;
}

/* The seeds and the settings of the saved run are left for its file to bring. */
static training start(const saved_run *saved)
{
    current = saved;
    training run = {.context = open_or_skip("cpu", 0)};
    run.set = tn_parameters_new(run.context);
    tn_loader_options options = {.size = sizeof options,
                                 .flags = TN_LOADER_SHUFFLE,
                                 .samples = 54,
                                 .batch_rows = 8,
                                 .window = 20,
                                 .compile = compile_step,
                                 .fill = fill_batch,
                                 .user = run.set};
    assert_ok(tn_loader_new(&options, &run.loader));
    return run;
}

static void take_steps(training run, int steps)
{
    while (steps-- > 0) {
        tn_plan *plan;
        assert_ok(tn_loader_next(run.loader, &plan));
        assert_ok(tn_plan_run(plan));
    }
}

static void save(training run, const char *path, uint32_t flags)
{
    tn_checkpoint_options options = {.size = sizeof options, .flags = flags, .loader = run.loader};
    assert_ok(tn_checkpoint_save(run.set, path, &options));
}

static size_t load(training run, const char *path, uint32_t flags)
{
    size_t loaded = 0;
    tn_checkpoint_options options = {
        .size = sizeof options, .flags = flags, .loader = run.loader, .loaded = &loaded};
    assert_ok(tn_checkpoint_load(run.set, path, &options));
    return loaded;
}

static void finish(training run)
{
    tn_loader_free(run.loader);
    tn_parameters_free(run.set);
    tn_close(run.context);
}

/* Each tensor of the released file is in the other, with values that differ by at most `bound`. */
static void assert_holds(const char *path, const char *released, double bound)
{
    tn_archive *ours = new_archive(), *theirs = new_archive();
    assert_ok(tn_archive_read_safetensors(ours, path));
    assert_ok(tn_archive_read_safetensors(theirs, released));
    tn_array old = {.size = sizeof old};
    for (size_t index = 0; tn_archive_at(theirs, index, &old) == TN_OK; index++) {
        const char *data = array_data(ours, old.name, old.type, old.shape);
        for (size_t at = 0; at < old.bytes; at += tn_type_size(old.type)) {
            double actual, expected;
            tn_convert(&actual, TN_F64, data + at, old.type, 1);
            tn_convert(&expected, TN_F64, (char *)old.data + at, old.type, 1);
            if (actual != expected && !(fabs(actual - expected) <= bound))
                fail_msg("%s has %.9g at byte %zu, not %.9g", old.name, actual, at, expected);
        }
    }
    tn_archive_free(ours);
    tn_archive_free(theirs);
}

static void a_training_state_opens_whole_and_resumes(void **state)
{
    training run = start(*state);
    assert_int_equal(load(run, current->state, 0), current->tensors);
    tn_cursor cursor = tn_loader_tell(run.loader);
    assert_true(cursor.seed == 7 && cursor.epoch == 1 && cursor.sample == 24);
    save(run, "again", 0);
    assert_holds("again", current->state, 0);

    take_steps(run, 12);
    save(run, "resumed", TN_CHECKPOINT_WEIGHTS);
    assert_holds("resumed", current->weights, 1e-5);
    finish(run);
}

static void weights_open_whole(void **state)
{
    (void)state;
    training run = start(&layers);
    assert_int_equal(load(run, "layers-weights.safetensors", TN_CHECKPOINT_WEIGHTS), 8);
    save(run, "again", TN_CHECKPOINT_WEIGHTS);
    assert_holds("again", "layers-weights.safetensors", 0);
    finish(run);
}

static void the_command_resumes_with_its_saved_settings(void **state)
{
    (void)state;
    outcome result = shell("tenon train nnue --device cpu --data positions.bf --steps 5 --json"
                           " --resume nnue-state.safetensors --save-weights resumed");
    assert_true(number_field(assert_exits(result, 0).json, "total_steps") == 9);
    assert_holds("resumed", "nnue-weights.safetensors", 1e-5);

    result = shell("tenon train gpt --device cpu --data text.txt --tokens 4 --steps 5 --json"
                   " --resume gpt-state.safetensors --save-weights resumed");
    assert_true(number_field(assert_exits(result, 0).json, "total_steps") == 9);
    assert_holds("resumed", "gpt-weights.safetensors", 1e-4);
}

/* Engines find these tensors by their offsets. */
static void integer_weights_are_exported_byte_for_byte(void **state)
{
    (void)state;
    assert_exits(shell("tenon train nnue --device cpu --data positions.bf --epochs 0"
                       " --load nnue-weights.safetensors --export exported &&"
                       " cmp exported nnue-integers.safetensors"),
                 0);
}

static int copy_released_files(void **state)
{
    assert_exits(shell("for release in \"$RELEASES\"/0.*; do cp \"$release\"/*.* .; done"), 0);
    return enter_scratch_folder(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_training_state_opens_whole_and_resumes, (void *)&layers),
        cmocka_unit_test_prestate(a_training_state_opens_whole_and_resumes, (void *)&accumulating),
        cmocka_unit_test(weights_open_whole),
        cmocka_unit_test(the_command_resumes_with_its_saved_settings),
        cmocka_unit_test(integer_weights_are_exported_byte_for_byte),
    };
    return cmocka_run_group_tests(tests, copy_released_files, NULL);
}
