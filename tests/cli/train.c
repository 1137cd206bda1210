/* `tenon train`, on small files that the tests make. */
#include "support/files.h"

#define MLP "tenon train mlp --device cpu --data images "
#define NNUE "tenon train nnue --device cpu --data positions "
#define GPT "tenon train gpt --device cpu --data text "
#define TINY "--layers 1 --width 24 --heads 2 --tokens 12 "

static int make_data(void **state)
{
    int status = enter_scratch_folder(state) || shell("mkdir images").status;
    put_images("images/train", 300);
    put_images("images/t10k", 110);
    put_positions("positions", 2000);
    return status || shell("yes 'a café, a cafe' | head -n 200 >text").status;
}

static double loss_of(outcome result)
{
    return number_field(assert_exits(result, 0).json, "loss");
}

static void assert_fails_with(outcome result, int status, const char *reason)
{
    assert_contains(assert_exits(result, status).err, reason);
    assert_string_equal(result.out, "");
}

static void both_classifiers_learn(void **state)
{
    (void)state;
    const char *const networks[] = {"mlp", "lenet --rate 0.003"};
    for (size_t i = 0; i < COUNT_OF(networks); i++) {
        outcome result = assert_exits(
            shell("tenon train %s --device cpu --data images --batch 16 --json", networks[i]), 0);
        assert_string_equal(text_field(result.json, "device"), "cpu:0");
        assert_int_equal(number_field(result.json, "steps"), 5 * 19);
        assert_int_equal(number_field(result.json, "fallback_ops"), 0);
        assert_true(number_field(result.json, "test_accuracy") > 0.95);
        assert_true(number_field(result.json, "seconds") > 0);
        assert_contains(result.err, "epoch 5: loss ");
        assert_null(strchr(result.err, '\r'));
    }
    outcome stopped = assert_exits(shell(MLP "--steps 4 --json"), 0);
    assert_int_equal(number_field(stopped.json, "steps"), 4);
    assert_null(json_object_get(stopped.json, "test_accuracy"));
}

static void gpt_learns_a_text_and_writes_it(void **state)
{
    const char *flags = TINY "--steps 400 --rate 0.003 --autocast";
    outcome result =
        assert_exits(shell(GPT "%s %s --json --save net", flags, (const char *)*state), 0);
    double test_loss = number_field(result.json, "test_loss");
    assert_true(test_loss < 0.15);
    assert_contains(text_field(result.json, "sample"), "a café, a cafe\na caf");
    /* The checkpoint has every size, and the type. */
    outcome again = assert_exits(shell(GPT "--resume net --steps 0 --json"), 0);
    assert_true(number_field(again.json, "test_loss") == test_loss);
    assert_contains(assert_exits(shell(GPT "--load net --steps 0"), 0).out, "a café");
    assert_fails_with(shell(GPT "--load net --heads 3"), 1, "--heads 2");
}

static void the_last_tenth_is_tested_and_never_trained(void **state)
{
    (void)state;
    assert_exits(shell("(head -c 900 /dev/zero | tr '\\0' a; head -c 100 /dev/zero) >split"), 0);
    outcome result = shell(GPT TINY "--data split --epochs 40 --rate 0.01 --json");
    assert_true(loss_of(result) < 0.01 && number_field(result.json, "test_loss") > 5);
    /* A new network finds all bytes about equally likely, so a miscount would show. */
    const char *untrained = GPT TINY "--data positions --steps 0 --json --batch";
    double in_parts = number_field(assert_exits(shell("%s 7", untrained), 0).json, "test_loss");
    double whole = number_field(assert_exits(shell("%s 999", untrained), 0).json, "test_loss");
    assert_true(fabs(whole - log(256)) < 0.3 && fabs(whole - in_parts) < 1e-4);
}

static void gpt_takes_any_bytes_and_prints_only_text(void **state)
{
    (void)state;
    outcome result = shell(
        "yes \"$(printf '\\033[2J\\377\\302\\233')\" | tr '\\n' '\\0' | head -c 999 | " GPT TINY
        "--data /dev/stdin --steps 100 --rate 0.01");
    assert_contains(assert_exits(result, 0).out, "?[2J??");
    assert_null(strpbrk(result.out, "\033\377"));
    assert_null(strstr(result.out, "\302\233"));

    assert_true(loss_of(shell("gzip <text | " GPT TINY "--data /dev/stdin --steps 2 --json")) ==
                loss_of(shell(GPT TINY "--steps 2 --json")));
    assert_fails_with(shell("gzip <text | head -c 30 >cut && " GPT "--data cut"), 1, "cut short");

    assert_exits(shell("head -c 14 text >least; head -c 13 text >short; : >empty"), 0);
    assert_exits(shell(GPT TINY "--data least"), 0);
    assert_fails_with(shell(GPT TINY "--data short"), 1,
                      "has 13 bytes, and --tokens 12 needs at least 14");
    assert_fails_with(shell(GPT "--data empty"), 1, "too short");
    assert_fails_with(shell(GPT "--data images"), 1, "directory");
    assert_fails_with(shell("truncate -s 5G huge && " GPT "--data huge"), 1,
                      SIZE_MAX > UINT32_MAX ? "at most 4" : "at most 1");
    assert_fails_with(shell(GPT "--width 16384 --layers 1000"), 1, "the weights would take");
}

static void accumulated_batches_make_the_step_of_a_whole_one(void **state)
{
    (void)state;
    const char *const runs[] = {MLP, NNUE "--width 16", GPT TINY};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        assert_exits(shell("%s --steps 0 --save-weights start", runs[i]), 0);
        double whole =
            loss_of(shell("%s --batch 40 --steps 5 --json --save-weights whole", runs[i]));
        outcome parts =
            shell("%s --batch 10 --accumulate 4 --steps 5 --json --save-weights parts", runs[i]);
        assert_true(fabs(loss_of(parts) / whole - 1) < 1e-5);
        assert_true(relative_drift("parts", "whole", "start") < 1e-2);
        /* A run may take up either on resuming. */
        assert_exits(shell("%s --steps 1 --save plain && %s --steps 1 --resume plain --accumulate "
                           "2 --autocast f16",
                           runs[i], runs[i]),
                     0);
    }
    outcome epoch = assert_exits(shell(MLP "--batch 10 --accumulate 4 --epochs 1 --json"), 0);
    assert_int_equal(number_field(epoch.json, "steps"), 8);
}

static void a_gpu_backend_goes_on_from_a_checkpoint_of_the_cpu(void **state)
{
    const char *device = *state;
    tn_close(open_or_skip(device, 0));
    const char *const runs[] = {"mlp --data images --batch 30",
                                "nnue --data positions --batch 200 --width 32",
                                "lenet --data images --batch 30"};
    /* Software drivers take many seconds to compile each network. */
    size_t count = getenv("TENON_TEST_FULL") ? COUNT_OF(runs) : 1;
    for (size_t i = 0; i < count; i++) {
        assert_exits(shell("tenon train %s --device cpu --steps 2 --save early", runs[i]), 0);
        const char *format = "tenon train %s --device %s --strict --resume early --steps 4 --json";
        double expected = loss_of(shell(format, runs[i], "cpu"));
        assert_true(fabs(loss_of(shell(format, runs[i], device)) / expected - 1) < 1e-4);
    }
}

static void resuming_gives_the_same_bits(void **state)
{
    (void)state;
    const char *const runs[] = {"mlp --data images", "lenet --data images", "nnue --data positions",
                                "gpt --data text",   "gpt --data text",     "lenet --data images"};
    /* The checkpoint has these too. */
    const char *const more[] = {
        "", "", "", TINY, (TINY "--autocast f16 --accumulate 3"), "--autocast bf16"};
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        assert_exits(
            shell("train='tenon train %s --device cpu'; flags='--batch 70 --rate 0.02 %s'\n"
                  "$train $flags --seed 7 --steps 12 --save whole &&\n"
                  "$train $flags --seed 7 --steps 7 --save parts && ! cmp whole parts &&\n"
                  "$train --resume parts --steps 5 --save parts && cmp whole parts",
                  runs[i], more[i]),
            0);
    assert_exits(shell(MLP "--epochs 2 --save whole && " MLP "--epochs 1 --save parts && " MLP
                           "--epochs 2 --resume parts --save parts && cmp whole parts"),
                 0);
    assert_contains(assert_exits(shell(MLP "--epochs 2 --resume parts"), 0).err,
                    "already finished");
}

static void the_seed_fixes_the_weights_and_the_order(void **state)
{
    (void)state;
    double first = loss_of(shell(MLP "--steps 1 --seed 1 --no-shuffle --json"));
    assert_true(first != loss_of(shell(MLP "--steps 1 --seed 2 --no-shuffle --json")));
    assert_exits(shell(MLP "--steps 0 --seed 1 --save-weights start"), 0);
    assert_true(first == loss_of(shell(MLP "--steps 1 --seed 2 --no-shuffle --load start --json")));
    assert_true(first != loss_of(shell(MLP "--steps 1 --seed 2 --load start --json")));

    tn_archive *file = new_archive();
    assert_ok(tn_archive_read_safetensors(file, "start"));
    assert_int_equal(tn_archive_count(file), 6);
    assert_non_null(array_data(file, "l1.weight", TN_F32, TN_SHAPE(512, 784)));
    tn_archive_free(file);
}

static void idx_files_may_be_gzipped_or_named_with_a_dot(void **state)
{
    (void)state;
    double expected = loss_of(shell(MLP "--epochs 1 --json"));
    outcome result = shell("cp -r images 'my data' && cd 'my data' && gzip t10k-labels* && "
                           "mv train-images-idx3-ubyte train-images.idx3-ubyte && "
                           "mkdir train-images-idx3-ubyte && gzip train-images.idx3-ubyte && "
                           "tenon train MLP --device cpu --data ./ --epochs 1 --json");
    assert_true(loss_of(result) == expected);
}

/* Copies the four files into a folder, with a prefix and with the test files called `test`. */
#define COPY_AS(folder, prefix, test)                                                              \
    "mkdir -p '" folder "' && for kind in images-idx3 labels-idx1; do "                            \
    "cp images/train-$kind-ubyte '" folder "/" prefix "'train-$kind-ubyte && "                     \
    "cp images/t10k-$kind-ubyte '" folder "/" prefix test "'-$kind-ubyte; done"

static void idx_files_are_found_where_others_leave_them(void **state)
{
    (void)state;
    static const char *const layouts[][2] = {
        {COPY_AS("one/raw", "", "t10k"), "one"},
        {COPY_AS("[two]/MNIST/raw", "", "t10k"), "[two]/"},
        {COPY_AS("emnist", "emnist-digits-", "test"), "emnist"},
        {COPY_AS("emnist", "emnist-mnist-", "test"), "emnist/emnist-mnist"},
        {"for file in $(ls images); do mkdir -p kaggle/$file && cp images/$file kaggle/$file; done",
         "kaggle"},
    };
    double expected = loss_of(shell(MLP "--epochs 1 --json"));
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        assert_true(
            loss_of(shell("%s && tenon train mlp --device cpu --data '%s' --epochs 1 --json",
                          layouts[i][0], layouts[i][1])) == expected);
    assert_fails_with(shell("tenon train mlp --data emnist"), 1, "--data emnist/emnist-mnist");
}

static void wrong_data_is_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"truncate -s -1 train-images*", "train-images-idx3-ubyte: the file is cut short"},
        {"gzip t10k-images* && truncate -s 5000 *.gz", "ubyte.gz: the file is cut short"},
        {"rm t10k-labels*", "has no t10k-labels-idx1-ubyte"},
        {"cp t10k-labels* train-labels*", "not a label for each of 300 images"},
        {"cp train-labels* train-images*", "u8[300], not images of 28 by 28"},
        {"truncate -s -1 train-labels* && echo >>train-labels-idx1-ubyte", "label 299 is 10"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails_with(shell("rm -rf bad && cp -r images bad && cd bad && %s && "
                                "tenon train mlp --device cpu --data .",
                                cases[i][0]),
                          1, cases[i][1]);
    assert_fails_with(shell(MLP "--data absent"), 1, "absent");
    assert_fails_with(shell("{ cat positions; head -c 32 /dev/zero; } >holed && " NNUE
                            "--data holed --batch 500"),
                      1, "holed: position 2000 ");
}

static void a_failed_run_keeps_the_checkpoint(void **state)
{
    (void)state;
    assert_exits(shell(MLP "--steps 1 --save good --save-weights weights && cp good kept && "
                           "head -c 100000 good >cut"),
                 0);
    assert_fails_with(shell(MLP "--resume cut --save kept"), 1, "in tensor \"l1.weight\"");
    assert_fails_with(shell(MLP "--resume weights --save kept"), 1, "--load takes weights");
    assert_fails_with(shell("tenon train lenet --device cpu --data images --load good --save kept"),
                      1, "no tensor \"c1.weight\"");
    assert_fails_with(shell(NNUE "--load good --save kept"), 1, "\"l1.weight\" is f32[512, 784]");
    assert_fails_with(shell(MLP "--rate 1e20 --save kept --steps 9"), 1, "diverged");
    assert_fails_with(shell(MLP "--rate 1e20 --save kept --steps 9 --check-finite"), 1,
                      "matmul \"l");
    assert_exits(shell("cmp good kept"), 0);
    outcome early = shell(MLP "--save absent/file");
    assert_fails_with(early, 1, "absent/file: cannot write");
    assert_null(strstr(early.err, "epoch"));
    outcome partial = shell("tenon train lenet --device cpu --data images --steps 1 --load good "
                            "--partial");
    assert_contains(assert_exits(partial, 0).err, "loaded 1 matching");
    assert_contains(partial.err, "missing: c1.weight");
}

static void wrong_flags_are_usage_errors(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"tenon train resnet", "lenet"},
        {"tenon train nnue", "--data"},
        {"tenon train gpt", "--data"},
        {GPT "--heads 7", "does not divide"},
        {MLP "--tokens 8", "for gpt"},
        {MLP "--autocast f8", "bf16, f16"},
        {MLP "--accumulate 0", "--accumulate"},
        {MLP "--batch 0", "--batch"},
        {MLP "--load a --resume b", "either"},
        {MLP "--export a", "for nnue"},
        {NNUE "--width 5000000", "at most"},
        {NNUE "--save ./positions", "the same file"},
        {NNUE "--export a --quantize l1.weight=f32:1", "i16"},
        {NNUE "--export a --quantize l1.weight", "NAME=TYPE:SCALE"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails_with(shell("%s", cases[i][0]), 2, cases[i][1]);
}

static void an_interrupted_run_saves_where_it_is(void **state)
{
    (void)state;
    outcome result = shell(": >log; " MLP "--epochs 100000 --save stopped --json 2>log & "
                           "until grep -q 'epoch 1' log; do kill -0 $! || exit; sleep 0.02; "
                           "done; kill -INT $!; wait $!");
    int steps = (int)number_field(assert_exits(result, 130).json, "steps");
    assert_exits(shell(MLP "--steps %d --save straight && cmp stopped straight", steps), 0);
}

static void a_hangup_or_a_closed_pipe_saves_the_run(void **state)
{
    (void)state;
    outcome result = shell(": >log; env --default-signal " MLP
                           "--epochs 100000 --save-weights hung --json 2>log & "
                           "until grep -q 'epoch 1' log; do kill -0 $! || exit; sleep 0.02; "
                           "done; kill -HUP $!; wait $!");
    int steps = (int)number_field(assert_exits(result, 129).json, "steps");
    assert_exits(shell(MLP "--steps %d --save-weights straight && cmp hung straight", steps), 0);

    shell("env --default-signal " MLP "--epochs 100000 --save-weights piped 2>&1 | head -n 1");
    assert_exits(shell(MLP "--steps 1 --load piped"), 0);

    result =
        shell(": >log; nohup " MLP "--epochs 100000 --save kept --json 2>log & "
              "until grep -q 'epoch 1' log; do kill -0 $! || exit; sleep 0.02; done; kill -HUP $!; "
              "sleep 0.2; kill -TERM $!; wait $!");
    assert_exits(result, 143);
}

static void a_terminal_gets_a_progress_bar(void **state)
{
    (void)state;
    outcome result = shell("script -qec '" MLP "--steps 2' /dev/null </dev/null");
    assert_contains(assert_exits(result, 0).out, "\repoch 1 [############            ]  50%");
}

/* The score of docs/formats.md, in units of 1 / (255 * 64). */
static int64_t integer_score(const tn_archive *net, int64_t width, const tn_position *position)
{
    const int16_t *table = array_data(net, "l1.weight", TN_I16, TN_SHAPE(768, width));
    const int16_t *bias = array_data(net, "l1.bias", TN_I16, TN_SHAPE(width));
    const int8_t *weights = array_data(net, "l2.weight", TN_I8, TN_SHAPE(8, 2 * width));
    const int32_t *offsets = array_data(net, "l2.bias", TN_I32, TN_SHAPE(8));
    int bucket = (position->pieces - 2) / 4;
    int64_t sum = 0;
    for (int view = 0; view < 2; view++)
        for (int64_t unit = 0; unit < width; unit++) {
            int32_t value = bias[unit];
            for (int piece = 0; piece < position->pieces; piece++)
                value += table[position->features[view][piece] * width + unit];
            value = value < 0 ? 0 : value > 255 ? 255 : value;
            sum += value * value * weights[(2 * bucket + view) * width + unit];
        }
    return sum / 255 + offsets[bucket];
}

static void the_exported_net_runs_in_integers(void **state)
{
    (void)state;
    double untrained = loss_of(shell(NNUE "--width 32 --steps 1 --json"));
    assert_exits(shell(NNUE "--width 32 --batch 250 --rate 0.005 --epochs 6 --save net"), 0);
    double expected = loss_of(shell(NNUE "--load net --rate 0 --steps 1 --json --export integers "
                                         "--quantize l2.weight=i8:64"));
    assert_true(expected < untrained / 4);

    tn_archive *net = new_archive();
    tn_positions *file;
    assert_ok(tn_archive_read_safetensors(net, "integers"));
    assert_string_equal(tn_archive_metadata(net, "l2.bias.scale"), "16320");
    assert_ok(tn_positions_open("positions", &file));
    double loss = 0;
    for (uint64_t index = 0; index < tn_positions_count(file); index++) {
        tn_position position;
        assert_ok(tn_positions_read(file, index, &position));
        double chance = 1 / (1 + exp((double)-integer_score(net, 32, &position) / (255 * 64)));
        double target = 0.375 * position.result + 0.25 / (1 + exp(-position.score / 400.0));
        loss += pow(chance - target, 2) / (double)tn_positions_count(file);
    }
    assert_true(fabs(loss / expected - 1) < 0.02);
    tn_positions_close(file);
    tn_archive_free(net);

    assert_fails_with(shell(NNUE "--load net --steps 1 --save trained --export overflowed "
                                 "--quantize l1.weight=i8:10000"),
                      1, "\"l1.weight\" overflows i8");
    assert_exits(shell("test -s trained && ! test -e overflowed"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_classifiers_learn),
        cmocka_unit_test_prestate(gpt_learns_a_text_and_writes_it, "off"),
        cmocka_unit_test_prestate(gpt_learns_a_text_and_writes_it, "bf16"),
        cmocka_unit_test_prestate(gpt_learns_a_text_and_writes_it, "f16"),
        cmocka_unit_test(the_last_tenth_is_tested_and_never_trained),
        cmocka_unit_test(gpt_takes_any_bytes_and_prints_only_text),
        cmocka_unit_test(accumulated_batches_make_the_step_of_a_whole_one),
        cmocka_unit_test_prestate(a_gpu_backend_goes_on_from_a_checkpoint_of_the_cpu, "vulkan"),
        cmocka_unit_test_prestate(a_gpu_backend_goes_on_from_a_checkpoint_of_the_cpu, "opencl"),
        cmocka_unit_test(resuming_gives_the_same_bits),
        cmocka_unit_test(the_seed_fixes_the_weights_and_the_order),
        cmocka_unit_test(idx_files_may_be_gzipped_or_named_with_a_dot),
        cmocka_unit_test(idx_files_are_found_where_others_leave_them),
        cmocka_unit_test(a_hangup_or_a_closed_pipe_saves_the_run),
        cmocka_unit_test(wrong_data_is_named),
        cmocka_unit_test(a_failed_run_keeps_the_checkpoint),
        cmocka_unit_test(wrong_flags_are_usage_errors),
        cmocka_unit_test(an_interrupted_run_saves_where_it_is),
        cmocka_unit_test(a_terminal_gets_a_progress_bar),
        cmocka_unit_test(the_exported_net_runs_in_integers),
    };
    return cmocka_run_group_tests(tests, make_data, NULL);
}
