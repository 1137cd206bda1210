/* The examples of the manual, run as it says. */
#include "support/files.h"

#define EXAMPLE "'" TENON_EXAMPLE_FOLDER "'/example-"

static void require_device(const char *device)
{
    tn_close(open_or_skip(device, 0));
}

static void a_session_learns_from_texts_of_any_length(void **state)
{
    (void)state;
    assert_string_equal(assert_exits(shell(EXAMPLE "session cpu"), 0).out,
                        "stone: a word\n86: a number\n");
}

static void a_model_built_in_c_generates(void **state)
{
    (void)state;
    outcome result = assert_exits(shell(EXAMPLE "generate cpu"), 0);
    assert_contains(result.out, "likeliest: 81 96 23 214 ");
    assert_contains(result.out, "\ndrawn: 169 206 ");
}

static void one_device_is_used_directly(void **state)
{
    require_device(*state);
    outcome result = assert_exits(shell(EXAMPLE "device %s", (char *)*state), 0);
    assert_contains(result.out, *state);
    assert_contains(result.out, "0.0900 0.2447 0.6652\n0.3333 0.3333 0.3333\n");
}

static void a_trained_network_classifies(void **state)
{
    require_device(*state);
    assert_exits(shell(EXAMPLE "train rings 4 cpu"), 0);
    assert_string_equal(assert_exits(shell(EXAMPLE "infer rings %s", (char *)*state), 0).out,
                        "(0.6, 0.8) is on ring 1\n(-2, 0) is on ring 2\n"
                        "(1.8, -2.4) is on ring 3\n");
}

static void a_new_process_resumes_adam_and_dropout_bit_for_bit(void **state)
{
    (void)state;
    assert_exits(shell(EXAMPLE "train whole 2 cpu && " EXAMPLE "train parts 1 cpu"), 0);
    assert_exits(shell("cmp whole parts"), 1);
    assert_null(strstr(assert_exits(shell(EXAMPLE "train parts 2 cpu"), 0).out, "epoch 1"));
    assert_exits(shell("cmp whole parts"), 0);
}

static void king_buckets_learn(void **state)
{
    (void)state;
    put_positions("positions", 5000);
    const char *out = assert_exits(shell(EXAMPLE "nnue positions 60 cpu"), 0).out;
    assert_contains(out, "step 60: loss ");
    double first = strtod(out + strlen("step 1: loss"), NULL);
    double last = strtod(strrchr(out, ' '), NULL);
    assert_true(last > 0 && last < first / 4);
}

static void add_gpt2_tensor(tn_archive *file, const char *prefix, const char *name, tn_shape shape)
{
    char full_name[64];
    void *data;
    snprintf(full_name, sizeof full_name, "%s%s", prefix, name);
    assert_ok(tn_archive_add(file, full_name, TN_F32, shape, &data));
    bool is_gain = strstr(name, "ln_") && strstr(name, "weight");
    unsigned short state[3] = {1, 2, (unsigned short)tn_archive_count(file)};
    for (int64_t i = 0; i < tn_shape_elements(shape); i++)
        ((float *)data)[i] = is_gain + (float)(erand48(state) - 0.5) / 10;
}

/* One layer with two heads, under Hugging Face's names; and 20 steps on one batch. */
static void put_gpt2(const char *path, const char *prefix, size_t first_tensor)
{
    enum {
        WIDTH = 128,
        WIDE = 4 * WIDTH,
        JOINED = 3 * WIDTH,
        VOCABULARY = 101,
        STEPS = 20,
        BATCH = 2,
        LENGTH = 9
    };
    const struct {
        const char *name;
        tn_shape shape;
    } tensors[] = {
        {"ln_f.weight", TN_SHAPE(WIDTH)},
        {"ln_f.bias", TN_SHAPE(WIDTH)},
        {"wte.weight", TN_SHAPE(VOCABULARY, WIDTH)},
        {"wpe.weight", TN_SHAPE(16, WIDTH)},
        {"h.0.ln_1.weight", TN_SHAPE(WIDTH)},
        {"h.0.ln_1.bias", TN_SHAPE(WIDTH)},
        {"h.0.attn.bias", TN_SHAPE(1, 1, 16, 16)},
        {"h.0.attn.c_attn.weight", TN_SHAPE(WIDTH, JOINED)},
        {"h.0.attn.c_attn.bias", TN_SHAPE(JOINED)},
        {"h.0.attn.c_proj.weight", TN_SHAPE(WIDTH, WIDTH)},
        {"h.0.attn.c_proj.bias", TN_SHAPE(WIDTH)},
        {"h.0.ln_2.weight", TN_SHAPE(WIDTH)},
        {"h.0.ln_2.bias", TN_SHAPE(WIDTH)},
        {"h.0.mlp.c_fc.weight", TN_SHAPE(WIDTH, WIDE)},
        {"h.0.mlp.c_fc.bias", TN_SHAPE(WIDE)},
        {"h.0.mlp.c_proj.weight", TN_SHAPE(WIDE, WIDTH)},
        {"h.0.mlp.c_proj.bias", TN_SHAPE(WIDTH)},
    };
    tn_archive *file = new_archive();
    for (size_t i = first_tensor; i < COUNT_OF(tensors); i++)
        add_gpt2_tensor(file, prefix, tensors[i].name, tensors[i].shape);
    assert_ok(tn_archive_write_safetensors(file, path));
    void *tokens;
    assert_ok(tn_archive_add(file, "tokens", TN_I64, TN_SHAPE(STEPS, BATCH, LENGTH), &tokens));
    for (int i = 0; i < STEPS * BATCH * LENGTH; i++)
        ((int64_t *)tokens)[i] = i % (BATCH * LENGTH) * 37 % VOCABULARY;
    assert_ok(tn_archive_write_npy(file, "tokens", "tokens.npy"));
    tn_archive_free(file);
}

static double loss_at(const char *out, const char *step)
{
    assert_contains(out, step);
    return strtod(strstr(out, step) + strlen(step), NULL);
}

static void gpt2_is_fine_tuned(void **state)
{
    (void)state;
    /* What transformers' GPT2LMHeadModel gets on this file, with AdamW and no dropout. */
    const double first = 4.726934, last = 3.485068;
    const char *const types[] = {"f32", "bf16", "f16"};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        put_gpt2("gpt2", i ? "transformer." : "", 0);
        const char *out =
            assert_exits(shell(EXAMPLE "gpt2 gpt2 tokens.npy %s cpu tuned", types[i]), 0).out;
        assert_true(fabs(loss_at(out, "step 1: loss") - first) < (i ? 0.02 * first : 1e-4));
        assert_true(fabs(loss_at(out, "step 20: loss") - last) < (i ? 0.02 * last : 1e-4));
    }
    outcome again = assert_exits(shell(EXAMPLE "gpt2 tuned tokens.npy f32 cpu"), 0);
    assert_true(loss_at(again.out, "step 1: loss") < last);
    put_gpt2("incomplete", "", 1);
    assert_contains(assert_exits(shell(EXAMPLE "gpt2 incomplete tokens.npy f32 cpu"), 1).err,
                    "ln_f.weight");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_session_learns_from_texts_of_any_length),
        cmocka_unit_test(a_model_built_in_c_generates),
        cmocka_unit_test_prestate(one_device_is_used_directly, "cpu"),
        cmocka_unit_test_prestate(one_device_is_used_directly, "vulkan"),
        cmocka_unit_test_prestate(one_device_is_used_directly, "opencl"),
        cmocka_unit_test_prestate(a_trained_network_classifies, "cpu"),
        cmocka_unit_test_prestate(a_trained_network_classifies, "vulkan"),
        cmocka_unit_test_prestate(a_trained_network_classifies, "opencl"),
        cmocka_unit_test(a_new_process_resumes_adam_and_dropout_bit_for_bit),
        cmocka_unit_test(king_buckets_learn),
        cmocka_unit_test(gpt2_is_fine_tuned),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, NULL);
}
