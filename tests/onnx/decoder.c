/* Decoders of exported graphs, held against a session on `reference` that is fed as ONNX Runtime
 * would be: the prompt at once, then token by token, with each present as the next past. */
#include "draft.h"
#include "support/close.h"

#include <stdio.h>

enum { WORDS = 23, MEMORIES = 5, WIDTH = 8, STEPS = 7, MOST_TOKENS = 32 };

#define PORTS                                                                                      \
    "opset 18; input input_ids i64[b,t]; input past_key_values.0.key f32[b,1,p,%s];"               \
    "input past_key_values.0.value f32[b,1,p,%s]; output logits f32[b,t,23];"                      \
    "output present.0.key f32[b,1,n,4]; output present.0.value f32[b,1,n,4];"                      \
    "tensor words f32[23,8]; tensor places f32[20,8]; tensor head f32[8,23]; tensor wq f32[8,8];"  \
    "tensor wk f32[8,4]; tensor wv f32[8,4]; tensor split i64[4] 0 0 -1 4;"                        \
    "tensor joined i64[3] 0 0 -1; tensor zero i64[] 0; tensor one i64[] 1; tensor three i64[] 3;"  \
    "tensor second i64[1] 1; tensor middle i64[2] 1 2; tensor none f32[] 0; tensor gain f32[] 9;"  \
    "tensor low f32[] -3e38; Gather words input_ids -> e;"
#define HEADS(x, name)                                                                             \
    "MatMul " x " w" name " -> " name "1; Reshape " name "1 split -> " name "2;"                   \
    "Transpose " name "2 -> " name " perm=[0,2,1,3];"
#define PROJECT HEADS("x", "q") HEADS("x", "k") HEADS("x", "v")
#define LENGTHS                                                                                    \
    "Shape past_key_values.0.key -> p1 start=2 end=3; Squeeze p1 -> p;"                            \
    "Shape input_ids -> t1 start=1; Squeeze t1 -> t; Add p t -> n; Range p n one -> own;"          \
    "Range zero n one -> all; Unsqueeze own second -> column; Sub column all -> behind;"           \
    "GreaterOrEqual behind zero -> causal;"
#define CONCATENATE                                                                                \
    "Concat past_key_values.0.key k -> keys axis=-2; Concat past_key_values.0.value v -> values "  \
    "axis=2; Transpose keys -> kt perm=[0,1,3,2]; MatMul q kt -> s1; Mul s1 gain -> s;"
#define ATTEND(values)                                                                             \
    "Softmax m -> w; MatMul w " values " -> a; Transpose a -> a1 perm=[0,2,1,3];"                  \
    "Reshape a1 joined -> a2; Mul a2 gain -> a3; Add x a3 -> y;"
#define PRESENTS "Identity keys -> present.0.key; Identity values -> present.0.value;"

#define GIVEN_POSITIONS                                                                            \
    "input position_ids i64[b,t]; Gather places position_ids -> at; Add e at -> x;"
#define OWN_POSITIONS "Gather places own -> at; Add e at -> x;"
#define ADDED_MASK                                                                                 \
    "input attention_mask i64[b,n]; Cast attention_mask -> given to=9;"                            \
    "Unsqueeze given middle -> wide; And causal wide -> seen; Where seen none low -> mask;"        \
    "Add s mask -> m;"
#define HEAD "MatMul y head -> logits"

/* Its parts make x of e, the masked scores m of s, and the logits of y. */
static const char *concatenating(const char *positions, const char *mask, const char *head)
{
    static char text[4096];
    snprintf(text, sizeof text,
             PORTS LENGTHS "%s" PROJECT CONCATENATE "%s" ATTEND("values") PRESENTS "%s", "4", "4",
             positions, mask, head);
    return text;
}

#define MASKED_LENGTHS                                                                             \
    "input attention_mask i64[b,n]; ReduceSum attention_mask second -> sum keepdims=0;"            \
    "Sub sum one -> last; Cast last -> seqlens_k to=6; Shape attention_mask -> total start=1;"     \
    "Cast total -> total_sequence_length to=6;"

/* With packed heads, a window and 20 rows of angles, in the type with ONNX's number `type`. */
static const char *grouped(const char *lengths, int type)
{
    static char text[4096];
    snprintf(text, sizeof text,
             PORTS "%s tensor packed f32[8,16]; tensor c f32[20,2]; tensor s f32[20,2];"
                   "MatMul e packed -> wide; Cast wide -> qkv to=%d; CastLike c qkv -> cos;"
                   "CastLike s qkv -> sin; com.microsoft.GroupQueryAttention qkv _ _ "
                   "past_key_values.0.key past_key_values.0.value seqlens_k total_sequence_length "
                   "cos sin -> a present.0.key present.0.value num_heads=2 kv_num_heads=1 "
                   "do_rotary=1 scale=9.0 local_window_size=6; Cast a -> a2 to=1;"
                   "Mul a2 gain -> a3; Add e a3 -> y;" HEAD,
             "d", "d", lengths, type);
    for (char *at = text; type == 10 && (at = strstr(at, "f32[b,1,"));)
        memcpy(at, "f16", 3);
    return text;
}

/* In f16, with caches that keep their type at the ports, and values that are widened. */
static const char *converted(void)
{
    static char text[4096];
    snprintf(text, sizeof text, PORTS LENGTHS OWN_POSITIONS PROJECT "%s" ATTEND("values") HEAD, "4",
             "4",
             "Cast past_key_values.0.key -> pk to=10; Cast past_key_values.0.value -> pv to=10;"
             "Cast k -> hk to=10; Cast v -> hv to=10; Concat pk hk -> keys axis=2;"
             "Concat pv hv -> held axis=2; Cast keys -> present.0.key to=1;"
             "Cast held -> present.0.value to=1; Cast held -> values to=1; Cast q -> hq to=10;"
             "Transpose keys -> kt perm=[0,1,3,2]; MatMul hq kt -> s1; Cast s1 -> s2 to=1;"
             "Mul s2 gain -> s; Where causal s low -> m;");
    return text;
}

#define CROSS(keys, values)                                                                        \
    "Reshape y split -> c1; Transpose c1 -> c2 perm=[0,2,1,3]; Transpose " keys " -> c3 "          \
    "perm=[0,1,3,2]; MatMul c2 c3 -> c4; Softmax c4 -> c5; MatMul c5 " values " -> c6;"            \
    "Transpose c6 -> c7 perm=[0,2,1,3]; Reshape c7 joined -> c8; Add y c8 -> c9; MatMul c9 head "  \
    "-> z;"

/* As Whisper's was once exported: the branch with a past has no mask. */
static const char *merged(void)
{
    static char text[8192];
    snprintf(text, sizeof text,
             PORTS
             "input encoder_hidden_states f32[b,s,8]; input use_cache_branch bool[1];"
             "input past_key_values.0.encoder.key f32[b,1,s,4]; output present.0.encoder.key "
             "f32[b,1,s,4]; tensor wm f32[8,4];" LENGTHS OWN_POSITIONS PROJECT "%s%s"
             "If use_cache_branch -> logits present.0.key present.0.value present.0.encoder.key "
             "then_branch=then else_branch=else",
             "4", "4",
             "then;" CONCATENATE "Identity s -> m;" ATTEND("values")
                 CROSS("past_key_values.0.encoder.key",
                       "past_key_values.0.encoder.key") "tensor empty f32[0,1,1,4]; yield z keys "
                                                        "values empty;",
             "else; Transpose k -> kt perm=[0,1,3,2]; MatMul q kt -> s1; Mul s1 gain -> s;"
             "Where causal s low -> m;" ATTEND("v") "MatMul encoder_hidden_states wm -> m1;"
                                                    "Unsqueeze m1 second -> memory;" CROSS(
                                                        "memory", "memory") "yield z k v memory;");
    return text;
}

/* ---- The reference -------------------------------------------------------------------------- */

static const float *encoded(size_t sequence)
{
    static float values[2][MEMORIES * WIDTH];
    for (int i = 0; i < 2 * MEMORIES * WIDTH; i++)
        values[i % 2][i / 2] = 3 * sinf((float)(i * i));
    return values[sequence];
}

static void feed_past(tn_session *peer, const tn_onnx_port *port, int64_t past, tn_tensor *tensor)
{
    char present[64];
    snprintf(present, sizeof present, "present%s", strchr(port->name, '.'));
    if (past == 0) {
        assert_ok(tn_session_set(peer, port->name, port->type, TN_SHAPE(1, 1, 0, 4), NULL));
        return;
    }
    assert_ok(tn_session_get_tensor(peer, present, tensor));
    if (tn_shape_elements(tn_tensor_shape(tensor)))
        assert_ok(tn_session_set_tensor(peer, port->name, tensor));
}

/* Gives the logits after the tokens from `past` up to `end`. */
static void run_peer(const session *peer, size_t sequence, const int32_t *tokens, int64_t past,
                     int64_t end, float *logits)
{
    tn_session *running = peer->running;
    tn_tensor *tensor;
    assert_ok(tn_tensor_new(tn_context_device(tn_session_context(running), 0), TN_F32, TN_SCALAR,
                            &tensor));
    int64_t ids[MOST_TOKENS], places[MOST_TOKENS], ones[MOST_TOKENS];
    for (int64_t i = 0; i < end; i++)
        ids[i] = tokens[i], places[i] = i, ones[i] = 1;
    const struct {
        const char *name;
        tn_shape shape;
        const void *data;
    } feeds[] = {{"input_ids", TN_SHAPE(1, end - past), ids + past},
                 {"position_ids", TN_SHAPE(1, end - past), places + past},
                 {"attention_mask", TN_SHAPE(1, end), ones},
                 {"seqlens_k", TN_SHAPE(1), &(int32_t){(int32_t)end - 1}},
                 {"total_sequence_length", TN_SCALAR, &(int32_t){(int32_t)end}},
                 {"use_cache_branch", TN_SHAPE(1), &(bool){past > 0}},
                 {"encoder_hidden_states", TN_SHAPE(1, MEMORIES, WIDTH), encoded(sequence)}};
    tn_onnx_port port = {.size = sizeof port};
    for (size_t i = 0; tn_onnx_input(peer->model, i, &port) == TN_OK; i++) {
        if (!strncmp(port.name, "past", 4))
            feed_past(running, &port, past, tensor);
        for (size_t at = 0; at < COUNT_OF(feeds); at++)
            if (!strcmp(port.name, feeds[at].name))
                assert_ok(
                    tn_session_set(running, port.name, port.type, feeds[at].shape, feeds[at].data));
    }
    assert_ok(tn_session_run(running));
    assert_ok(tn_session_get_tensor(running, "logits", tensor));
    size_t count = (size_t)tn_shape_elements(tn_tensor_shape(tensor));
    assert_ok(
        tn_tensor_read(tensor, (count - WORDS) * sizeof(float), logits, WORDS * sizeof(float)));
    tn_tensor_free(tensor);
}

/* ---- Comparing ------------------------------------------------------------------------------ */

typedef struct trial {
    const char *text;
    uint32_t batch;
    uint32_t flags;   /* that the decoder must have */
    int64_t capacity; /* likewise */
    double bound;     /* default: f32's */
    bool has_no_past;
} trial;

/* The last step reads each cache through one attention, with a length and no mask. */
static void assert_lean_step(tn_decoder *decoder)
{
    tn_plan *plan;
    assert_ok(tn_decoder_plan(decoder, &plan));
    tn_step_info step = {.size = sizeof step};
    int readers = 0, writers = 0;
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++) {
        assert_false(step.flags & (TN_STEP_FALLBACK | TN_STEP_COPY));
        writers += !strcmp(step.op, "scatter");
        readers += !strcmp(step.op, "attention") && strstr(step.shapes, ", 20, 1, 4], i32[");
        assert_null(strstr(step.shapes, "20]"));
        assert_true(strcmp(step.op, "map") != 0 || step.flags & TN_STEP_SETUP ||
                    !strstr(step.shapes, "20, "));
    }
    assert_int_equal(writers, 2);
    assert_int_equal(readers, 1);
}

/* PoCL takes some seven seconds for each plan. */
static bool is_brief(const char *devices)
{
    return !strcmp(devices, "opencl") && !getenv("TENON_TEST_FULL");
}

static void compare(const char *devices, trial with)
{
    static const int32_t prompts[2][7] = {{3, 1, 4, 1, 5, 9, 2}, {7, 22, 0}};
    static const int64_t counts[] = {7, 3};
    tn_context *context = open_or_skip(devices, 0), *reference = open_or_skip("reference", 0);
    session ours, peer;
    assert_ok(session_open(&ours, context, with.text));
    assert_ok(session_open(&peer, reference, with.text));
    assert_ok(tn_onnx_session(peer.model, NULL, &peer.running));
    tn_decoder *decoder;
    tn_decoder_options options = {sizeof options, .batch = with.batch, .capacity = 24};
    options.piece = is_brief(devices); /* so that the step's plan is the only one */
    assert_ok(tn_onnx_decoder(ours.model, &options, &decoder));
    tn_decoder_info info = {.size = sizeof info};
    assert_ok(tn_decoder_get_info(decoder, &info));
    assert_int_equal(info.flags, with.flags);
    assert_int_equal(info.capacity, with.capacity ? with.capacity : 20);

    float logits[STEPS][2 * WORDS], expected[WORDS];
    int32_t chosen[2];
    for (size_t i = 0; i < with.batch; i++)
        assert_ok(tn_decoder_append(decoder, i, prompts[i], (size_t)counts[i]));
    if (strstr(with.text, "encoder")) {
        assert_fails(tn_decoder_next(decoder, 1, chosen), TN_NOT_FOUND,
                     "\"encoder_hidden_states\" has not been set");
        assert_fails(tn_decoder_set_input(decoder, "use_cache_branch", TN_BOOL, TN_SHAPE(1), ""),
                     TN_BAD_ARGUMENT, "fed by the decoder");
        assert_ok(tn_decoder_set_input(decoder, "encoder_hidden_states", TN_F32,
                                       TN_SHAPE(with.batch, MEMORIES, WIDTH), encoded(0)));
    }
    tn_sampling sampling = {sizeof sampling, .temperature = strcmp(devices, "cpu") ? 0 : 2};
    assert_ok(tn_decoder_set_sampling(decoder, &sampling));
    for (int step = 0; step < STEPS; step++) {
        assert_ok(tn_decoder_logits(decoder, logits[step], (size_t)with.batch * WORDS));
        assert_ok(tn_decoder_next(decoder, 1, chosen));
    }
    for (size_t i = 0; i < with.batch; i++)
        for (int step = 0; step < STEPS; step++) {
            const int32_t *tokens;
            assert_ok(tn_decoder_tokens(decoder, i, &tokens, &(size_t){0}));
            int64_t end = counts[i] + step;
            run_peer(&peer, i, tokens, step && !with.has_no_past ? end - 1 : 0, end, expected);
            assert_close(logits[step] + i * WORDS, expected, WORDS, with.bound ? with.bound : 1e-4);
        }
    if (!(with.flags & TN_DECODER_EACH_LENGTH))
        assert_lean_step(decoder);
    tn_decoder_free(decoder);
    session_close(&ours);
    session_close(&peer);
    tn_close(context);
    tn_close(reference);
}

static void the_concatenating_form_gets_a_fixed_cache(void **state)
{
    compare(*state, (trial){concatenating(GIVEN_POSITIONS, ADDED_MASK, HEAD), .batch = 1});
}

static void group_query_attention_writes_the_decoders_cache(void **state)
{
    compare(*state, (trial){grouped(MASKED_LENGTHS, 10), .batch = 1, .bound = 2e-2});
}

static void a_merged_model_attends_to_its_encoder(void **state)
{
    if (is_brief(*state)) {
        print_message("skipped: it runs here only with TENON_TEST_FULL\n");
        skip();
    }
    compare(*state, (trial){merged(), .batch = 2});
}

static void other_spellings_get_a_fixed_cache_too(void **state)
{
    const char *window =
        "Less behind three -> near; And causal near -> seen; Where seen s low -> m;";
    const char *last_only =
        "tensor back i64[] -1; Gather y back -> end axis=1; MatMul end head -> logits";
    compare(*state, (trial){converted(), 1, .bound = 2e-2});
    for (uint32_t batch = 1; batch <= 2; batch++) {
        compare(*state, (trial){concatenating(GIVEN_POSITIONS, window, HEAD), .batch = batch});
        compare(*state, (trial){concatenating(OWN_POSITIONS, ADDED_MASK, HEAD), .batch = batch});
        compare(*state, (trial){concatenating(OWN_POSITIONS, window, last_only), batch,
                                .flags = TN_DECODER_UNPADDED});
        compare(*state, (trial){grouped(MASKED_LENGTHS, 1), .batch = batch});
        compare(*state,
                (trial){grouped("input seqlens_k i32[b]; input total_sequence_length i32[];", 1),
                        .batch = batch});
    }
}

static void what_a_fixed_cache_would_change_takes_a_plan_for_each_length(void **state)
{
    static const char *const parts[][3] = {
        {"Cast n -> f to=1; Sin f -> g; Gather places own -> h; Mul g h -> at; Add e at -> x;",
         ADDED_MASK, HEAD},
        {OWN_POSITIONS, "Identity s -> m;", HEAD},
        {OWN_POSITIONS, "Cast behind -> f to=1; Sub s f -> biased; Where causal biased low -> m;",
         HEAD},
        {OWN_POSITIONS,
         "Mod behind three -> r; Equal r zero -> some; And causal some -> seen; Where seen s low "
         "-> m;",
         HEAD},
        {OWN_POSITIONS, ADDED_MASK,
         "ReduceMean values middle -> mean keepdims=0; ReduceMax mean second -> most;"
         "Unsqueeze most second -> term; Add y term -> z; MatMul z head -> logits"},
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        compare(*state, (trial){concatenating(parts[i][0], parts[i][1], parts[i][2]), 2,
                                .flags = TN_DECODER_EACH_LENGTH});
    compare(
        *state,
        (trial){"input input_ids i64[b,t]; tensor words f32[23,23]; tensor one i64[] 1; opset 18;"
                "Gather words input_ids -> e; CumSum e one -> logits; output logits f32[b,t,23]",
                2, TN_DECODER_EACH_LENGTH, 24, .has_no_past = true});
}

/* ---- The command ---------------------------------------------------------------------------- */

static char *tokens_of(const char *flags)
{
    outcome result = assert_exits(shell("tenon generate m.onnx --device cpu %s", flags), 0);
    assert_contains(result.err, "tokens/s on cpu");
    return strdup(result.out);
}

static void the_command_generates_stops_and_refuses(void **state)
{
    (void)state;
    write_draft("m.onnx", concatenating(GIVEN_POSITIONS, ADDED_MASK, HEAD));
    outcome result = assert_exits(
        shell("tenon generate m.onnx --device cpu --tokens 3,1,4 --steps 9 --json --explain"), 0);
    assert_true(number_field(result.json, "tokens_per_s") > 0);
    assert_true(number_field(result.json, "prompt_tokens_per_s") > 0);
    assert_true(number_field(result.json, "fallback_ops") == 0);
    assert_int_equal(json_array_size(json_object_get(result.json, "plans")), 2);
    const json_t *tokens = json_object_get(result.json, "tokens");
    assert_int_equal(json_array_size(tokens), 9);
    char *greedy = json_dumps(tokens, JSON_COMPACT), flags[99];
    greedy[strlen(greedy) - 1] = '\n';
    long first = strtol(greedy + 1, NULL, 10);
    snprintf(flags, sizeof flags, "--tokens 3,1,4 --steps 99 --stop 99 --stop 98,%ld", first);

    char *texts[] = {tokens_of("--tokens ' [3, 1  4, ] ' --steps 9"),
                     tokens_of("--tokens 3,1,4 --steps 9 --temperature 5 --top-k 1"),
                     tokens_of("--tokens 3,1,4 --tokens 2 --steps 9"),
                     tokens_of("--tokens 3,1,4 --steps 9 --temperature 5 --top-p 0.9 --seed 1"),
                     tokens_of("--tokens 3,1,4 --steps 9 --temperature 5 --top-p 0.9 --seed 1"),
                     tokens_of("--tokens 3,1,4 --steps 9 --temperature 5 --top-p 0.9 --seed 2"),
                     tokens_of(flags)};
    for (int i = 0; i < 3; i++)
        assert_memory_equal(texts[i], greedy + 1, strlen(greedy + 1));
    assert_string_equal(texts[3], texts[4]);
    assert_string_not_equal(texts[3], texts[5]);
    snprintf(flags, sizeof flags, "%ld\n", first);
    assert_string_equal(texts[6], flags);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
    free(greedy);

    write_draft("relu.onnx", "opset 18; input x f32[2]; Relu x -> y; output y f32[2]");
    static const struct {
        const char *arguments;
        int status;
        const char *reason;
    } refusals[] = {{"m.onnx", 2, "--tokens 1,2,3"},
                    {"m.onnx --tokens hello", 2, "no tokeniser"},
                    {"m.onnx --tokens 1,,2", 2, "token numbers"},
                    {"m.onnx --tokens 1,-2", 2, "token numbers"},
                    {"m.onnx --tokens 1 --top-p 90", 2, "up to 1"},
                    {"m.onnx --tokens 1,23 --steps 1", 1, "token 23 is outside the vocabulary"},
                    {"m.onnx --tokens 1,2 --steps 19", 1, "capacity of 20, the positions"},
                    {"m.onnx --tokens 1,2 --steps 19 --stop 99", 1, "the cache is full"},
                    {"relu.onnx --tokens 1", 1, "no decoder"}};
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        assert_contains(assert_exits(shell("tenon generate --device cpu %s", refusals[i].arguments),
                                     refusals[i].status)
                            .err,
                        refusals[i].reason);
}

int main(int argc, char **argv)
{
    char *devices = argc > 1 ? argv[1] : "cpu";
    const struct CMUnitTest on_each[] = {
        cmocka_unit_test_prestate(the_concatenating_form_gets_a_fixed_cache, devices),
        cmocka_unit_test_prestate(group_query_attention_writes_the_decoders_cache, devices),
        cmocka_unit_test_prestate(a_merged_model_attends_to_its_encoder, devices),
    };
    const struct CMUnitTest on_cpu[] = {
        cmocka_unit_test_prestate(other_spellings_get_a_fixed_cache_too, devices),
        cmocka_unit_test_prestate(what_a_fixed_cache_would_change_takes_a_plan_for_each_length,
                                  devices),
        cmocka_unit_test(the_command_generates_stops_and_refuses),
    };
    return cmocka_run_group_tests(on_each, NULL, NULL) +
           (strcmp(devices, "cpu") ? 0 : cmocka_run_group_tests(on_cpu, NULL, NULL));
}
