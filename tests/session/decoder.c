/* A decoder of a model that is built in C, held against that model without any cache, which reads
 * the whole sequence in f64 on `reference`. */
#include "support/close.h"

enum { WORDS = 37, WIDTH = 16, HEADS = 4, KEY_HEADS = 2, HEAD_SIZE = 8, MOST_BATCH = 3 };

typedef struct fixture {
    tn_context *context, *reference;
    tn_parameters *set, *reference_set;
    tn_decoder *decoder;
    size_t batch;
    int64_t window;  /* if there is one, attention is spelled out */
    float shift;     /* of the embeddings, which the decoder has as an input */
    bool is_failing; /* when it is built */
} fixture;

static tn_node product(tn_node x, const char *name, int64_t features)
{
    tn_shape from = tn_node_shape(x), shape = TN_SHAPE(from.sizes[from.rank - 1], features);
    tn_node weight = tn_weight(tn_node_graph(x), name, TN_F32, shape, TN_NORMAL, 0, 0.3);
    return tn_matmul(x, tn_cast(weight, tn_node_type(x)));
}

static tn_node heads_of(tn_node x, const char *name, int64_t heads, tn_node positions)
{
    tn_shape shape = tn_node_shape(x);
    x = tn_reshape(product(x, name, heads * HEAD_SIZE),
                   TN_SHAPE(shape.sizes[0], shape.sizes[1], heads, HEAD_SIZE));
    if (positions)
        x = tn_rotary(x, tn_reshape(positions, TN_SHAPE(shape.sizes[0], -1, 1)), 100, false);
    return tn_transpose(x, 1, 2);
}

static tn_node spell_out(tn_node q, tn_node k, tn_node v, tn_node mask)
{
    tn_shape shape = tn_node_shape(k), wide = shape;
    wide.sizes[1] = HEADS;
    tn_node memory[] = {k, v};
    for (int i = 0; i < 2; i++) {
        tn_shape once = TN_SHAPE(shape.sizes[0], KEY_HEADS, 1, shape.sizes[2], HEAD_SIZE);
        memory[i] = tn_reshape(memory[i], once);
        once.sizes[2] = HEADS / KEY_HEADS;
        memory[i] = tn_reshape(tn_broadcast(memory[i], once), wide);
    }
    tn_node scores = tn_matmul(q, tn_transpose(memory[0], 2, 3));
    return tn_matmul(tn_softmax(tn_where(mask, scores, tn_scalar(scores, -INFINITY)), 3),
                     memory[1]);
}

/* `piece` is NULL for the model without a cache. */
static tn_node model(const fixture *self, const tn_piece *piece, tn_node tokens, tn_node positions,
                     tn_node shift)
{
    tn_graph *graph = tn_node_graph(tokens);
    tn_node x = tn_embedding(tokens, "words", TN_F32, WORDS, WIDTH);
    x = tn_add(tn_cast(x, tn_node_type(shift)), shift);
    for (int layer = 0; layer < 2; layer++) {
        tn_graph_push_scope(graph, "%d", layer);
        tn_node q = heads_of(x, "q", HEADS, positions), k = heads_of(x, "k", KEY_HEADS, positions);
        tn_node v = heads_of(x, "v", KEY_HEADS, NULL);
        tn_attention_options options = {sizeof options,
                                        TN_ATTENTION_CAUSAL | TN_ATTENTION_ALIGN_END, .scale = 1,
                                        .window = self->window};
        if (piece) {
            k = tn_piece_cache(piece, "keys", k);
            v = tn_piece_cache(piece, "values", v);
            options.length = piece->length;
        }
        tn_node y = piece && self->window ? spell_out(q, k, v, tn_piece_mask(piece, self->window))
                                          : tn_attention(q, k, v, NULL, &options);
        tn_shape joined = tn_node_shape(x);
        joined.sizes[2] = -1;
        x = tn_add(x, tn_tanh(product(tn_reshape(tn_transpose(y, 1, 2), joined), "out", WIDTH)));
        tn_graph_pop_scope(graph);
    }
    tn_node bias = tn_weight(graph, "bias", TN_F32, TN_SHAPE(WORDS), TN_NORMAL, 0, 0.3);
    return tn_add(product(x, "head", WORDS), tn_cast(bias, tn_node_type(x)));
}

static tn_status build(void *user, const tn_piece *piece, tn_node *logits)
{
    const fixture *self = user;
    if (self->is_failing)
        return tn_fail(TN_UNSUPPORTED, "not now");
    tn_node shift = tn_piece_input(piece, "shift");
    shift = shift ? tn_sum(shift) : tn_fill(tn_node_graph(piece->tokens), TN_F32, TN_SCALAR, 0);
    *logits = model(self, piece, piece->tokens, piece->positions, shift);
    return TN_OK;
}

static void open_fixture(fixture *self, const char *devices, uint32_t flags,
                         tn_decoder_options options)
{
    *self = (fixture){open_or_skip(devices, 0), open_or_skip("reference", 0),
                      .batch = options.batch ? options.batch : 1};
    self->set = tn_parameters_new(self->context);
    self->reference_set = tn_parameters_new(self->reference);
    options.size = sizeof options;
    tn_decoder_model described = {sizeof described, flags, WORDS, build, .user = self};
    assert_ok(tn_decoder_new(self->set, &described, &options, &self->decoder));
}

static void close_fixture(fixture *self)
{
    tn_decoder_free(self->decoder);
    tn_parameters_free(self->set);
    tn_parameters_free(self->reference_set);
    tn_close(self->context);
    tn_close(self->reference);
}

static size_t length_of(const fixture *self, size_t sequence)
{
    const int32_t *tokens;
    size_t count;
    assert_ok(tn_decoder_tokens(self->decoder, sequence, &tokens, &count));
    return count;
}

static tn_decoder_info info_of(const fixture *self)
{
    tn_decoder_info info = {.size = sizeof info};
    assert_ok(tn_decoder_get_info(self->decoder, &info));
    return info;
}

static void expect_logits(const fixture *self, size_t sequence, float *logits)
{
    const int32_t *tokens;
    size_t count;
    assert_ok(tn_decoder_tokens(self->decoder, sequence, &tokens, &count));
    tn_graph *graph = tn_graph_new(self->reference_set);
    tn_node all = model(self, NULL, tn_constant(graph, TN_I32, TN_SHAPE(1, (int64_t)count), tokens),
                        tn_range(graph, TN_I32, (int64_t)count, 0, 1),
                        tn_fill(graph, TN_F64, TN_SCALAR, self->shift));
    tn_output(tn_cast(tn_slice(all, 1, (int64_t)count - 1, 1, 1), TN_F32), "logits");
    tn_plan *plan;
    assert_ok(tn_compile(graph, NULL, &plan));
    assert_ok(tn_plan_run(plan));
    assert_ok(tn_plan_get(plan, "logits", logits, WORDS * sizeof *logits));
    tn_plan_free(plan);
    tn_graph_free(graph);
}

static void assert_right_logits(const fixture *self)
{
    float actual[MOST_BATCH][WORDS], expected[WORDS];
    assert_ok(tn_decoder_logits(self->decoder, *actual, self->batch * WORDS));
    for (size_t i = 0; i < self->batch; i++)
        if (length_of(self, i)) {
            expect_logits(self, i, expected);
            assert_close(actual[i], expected, WORDS, 1e-4);
        }
}

static int32_t likeliest(const float *logits)
{
    int32_t best = 0;
    for (int32_t i = 1; i < WORDS; i++)
        best = logits[i] > logits[best] ? i : best;
    return best;
}

/* `idle` has a bit for each sequence that must get no token. */
static void assert_greedy(const fixture *self, int steps, unsigned idle)
{
    for (; steps > 0; steps--) {
        int32_t actual[MOST_BATCH], expected[MOST_BATCH] = {-1, -1, -1};
        float logits[WORDS];
        for (size_t i = 0; i < self->batch; i++)
            if (!(idle >> i & 1)) {
                expect_logits(self, i, logits);
                expected[i] = likeliest(logits);
            }
        assert_ok(tn_decoder_next(self->decoder, steps, actual));
        assert_memory_equal(actual, expected, self->batch * sizeof *actual);
    }
}

static void append_some(const fixture *self, size_t sequence, size_t count)
{
    int32_t tokens[64];
    for (size_t i = 0; i < count; i++)
        tokens[i] = (int32_t)((i * i + 5 * count + sequence) % WORDS);
    assert_ok(tn_decoder_append(self->decoder, sequence, tokens, count));
}

/* How many steps of the latest plan have that op, and that text among their shapes. */
static int count_steps(const fixture *self, const char *op, const char *shape)
{
    tn_plan *plan;
    assert_ok(tn_decoder_plan(self->decoder, &plan));
    tn_step_info step = {.size = sizeof step};
    int count = 0;
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++)
        count += !strcmp(step.op, op) && strstr(step.shapes, shape);
    return count;
}

static void turns_go_on_without_being_read_again(void **state)
{
    fixture self;
    open_fixture(&self, *state, 0, (tn_decoder_options){.capacity = 80, .piece = 8});
    append_some(&self, 0, 21);
    assert_right_logits(&self);
    assert_int_equal(count_steps(&self, "matmul", "-> f32[1, 37]"), 1);
    assert_int_equal(count_steps(&self, "matmul", "f32[8, 37]"), 0);
    assert_greedy(&self, 24, 0);
    assert_int_equal(info_of(&self).rows_read, 24 + 23);

    int32_t turn[64] = {0};
    const int32_t *so_far;
    size_t count;
    assert_ok(tn_decoder_tokens(self.decoder, 0, &so_far, &count));
    memcpy(turn, so_far, count * sizeof *turn);
    assert_ok(tn_decoder_set_tokens(self.decoder, 0, turn, count + 6));
    assert_right_logits(&self);
    assert_int_equal(info_of(&self).rows_read, 24 + 23 + 8);

    turn[4]++;
    assert_ok(tn_decoder_set_tokens(self.decoder, 0, turn, 10));
    assert_greedy(&self, 3, 0);
    assert_ok(tn_decoder_rewind(self.decoder, 0, 7));
    append_some(&self, 0, 1); /* the application's own choice */
    assert_ok(tn_decoder_profile(self.decoder));
    assert_right_logits(&self);
    assert_int_equal(info_of(&self).plans_made, 2);
    assert_int_equal(tn_parameters_count(self.set), tn_parameters_count(self.reference_set));
    close_fixture(&self);
}

static void run_ragged_batch(const char *devices, uint32_t flags)
{
    fixture self;
    open_fixture(&self, devices, flags,
                 (tn_decoder_options){.batch = 3, .capacity = 24, .piece = 8});
    append_some(&self, 0, 19);
    append_some(&self, 1, 3);
    assert_right_logits(&self);
    assert_greedy(&self, 2, 4);

    float logits[WORDS];
    expect_logits(&self, 0, logits);
    tn_sampling sampling = {sizeof sampling, 1, .stop_tokens = &(int32_t){likeliest(logits)}};
    assert_ok(tn_decoder_set_sampling(self.decoder, &sampling));
    assert_greedy(&self, 1, 4);
    sampling.stop_count = 0;
    assert_ok(tn_decoder_set_sampling(self.decoder, &sampling));
    append_some(&self, 2, 5);
    assert_greedy(&self, flags ? 2 : 9, 1); /* more steps than the first sequence has room for */
    append_some(&self, 0, 2);
    assert_right_logits(&self);
    close_fixture(&self);
}

static void sequences_differ_in_length_and_stop_alone(void **state)
{
    run_ragged_batch(*state, 0);
}

static void a_model_may_refuse_padding_or_a_fixed_cache(void **state)
{
    run_ragged_batch(*state, TN_DECODER_UNPADDED);
    run_ragged_batch(*state, TN_DECODER_EACH_LENGTH);
}

static void spelled_out_attention_reads_up_to_the_length(void **state)
{
    fixture self;
    open_fixture(&self, *state, 0, (tn_decoder_options){.capacity = 41});
    self.window = 5;
    append_some(&self, 0, 7);
    assert_greedy(&self, 6, 0);
    assert_right_logits(&self);
    assert_int_equal(count_steps(&self, "attention", "f32[1, 41, 2, 8], i32[1]"), 2);
    assert_int_equal(count_steps(&self, "attention", "bool"), 0);
    close_fixture(&self);
}

static void failures_lose_nothing(void **state)
{
    fixture self;
    int32_t tokens[9] = {0};
    open_fixture(&self, *state, 0, (tn_decoder_options){.capacity = 12});
    assert_fails(tn_decoder_next(self.decoder, 1, tokens), TN_BAD_ARGUMENT, "give it a prompt");
    append_some(&self, 0, 4);
    assert_fails(tn_decoder_append(self.decoder, 0, tokens, 9), TN_BAD_ARGUMENT, "cache is full");
    assert_fails(tn_decoder_set_tokens(self.decoder, 0, (int32_t[]){1, WORDS}, 2), TN_BAD_ARGUMENT,
                 "token 37 is outside");
    assert_fails(tn_decoder_rewind(self.decoder, 0, 5), TN_BAD_ARGUMENT, "has 4 tokens");
    assert_fails(tn_decoder_append(self.decoder, 1, tokens, 1), TN_BAD_ARGUMENT, "no sequence 1");
    tn_sampling sampling = {sizeof sampling, .temperature = NAN};
    assert_fails(tn_decoder_set_sampling(self.decoder, &sampling), TN_BAD_ARGUMENT, "temperature");
    self.is_failing = true;
    assert_fails(tn_decoder_next(self.decoder, 1, tokens), TN_UNSUPPORTED, "not now");
    self.is_failing = false;

    assert_greedy(&self, 8, 0);
    assert_fails(tn_decoder_next(self.decoder, 1, tokens), TN_BAD_ARGUMENT, "capacity of 12");
    assert_int_equal(length_of(&self, 0), 12);
    assert_right_logits(&self);
    assert_ok(tn_decoder_rewind(self.decoder, 0, 10));
    assert_greedy(&self, 2, 0);
    close_fixture(&self);
}

static void a_new_input_has_the_sequence_read_again(void **state)
{
    fixture self;
    open_fixture(&self, *state, 0, (tn_decoder_options){.capacity = 12});
    append_some(&self, 0, 4);
    const float parts[] = {0.5F, -1, 2};
    for (int round = 0; round < 3; round++) {
        self.shift = round < 2 ? parts[round] : parts[1] + parts[2];
        assert_ok(tn_decoder_set_input(self.decoder, "shift", TN_F32, TN_SHAPE(1 + round / 2),
                                       parts + (round > 0)));
        assert_greedy(&self, 1, 0);
        assert_right_logits(&self);
    }
    close_fixture(&self);
}

/* The probabilities of a draw, by the definition. */
static void expect_shares(const float *logits, tn_sampling by, double *shares)
{
    float left[WORDS];
    int32_t order[WORDS];
    memcpy(left, logits, sizeof left);
    double total = 0, kept = 0;
    for (int rank = 0; rank < WORDS; rank++) {
        int32_t token = order[rank] = likeliest(left);
        total += shares[token] =
            by.top_k && rank >= by.top_k ? 0 : exp(left[token] / by.temperature);
        left[token] = -INFINITY;
    }
    for (int rank = 0; rank < WORDS; rank++)
        kept += shares[order[rank]] *= by.top_p == 0 || kept < by.top_p * total;
    for (int token = 0; token < WORDS; token++)
        shares[token] /= kept;
}

static void draws_follow_the_settings_and_the_seed(void **state)
{
    enum { DRAWS = 2000 };
    fixture self;
    open_fixture(&self, *state, 0, (tn_decoder_options){.batch = DRAWS / 8, .capacity = 2});
    float logits[WORDS];
    int32_t tokens[DRAWS / 8];
    const tn_sampling settings[] = {
        {sizeof(tn_sampling), .temperature = 2},
        {sizeof(tn_sampling), .temperature = 3, .top_k = 4},
        {sizeof(tn_sampling), .temperature = 1.5, .top_p = 0.6},
        {sizeof(tn_sampling), .temperature = 9, .top_k = 8, .top_p = 0.5},
        {sizeof(tn_sampling), .temperature = 0.02, .top_k = 99}};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        tn_sampling sampling = settings[i];
        double shares[WORDS], counts[WORDS] = {0};
        for (uint64_t round = 0; round < 8; round++) {
            sampling.seed = round % 2 + (round / 2 << 40);
            assert_ok(tn_decoder_set_sampling(self.decoder, &sampling));
            for (size_t each = 0; each < self.batch; each++)
                assert_ok(tn_decoder_set_tokens(self.decoder, each, &(int32_t){3}, 1));
            expect_logits(&self, 0, logits);
            assert_ok(tn_decoder_next(self.decoder, 1, tokens));
            for (size_t each = 0; each < self.batch; each++)
                counts[tokens[each]]++;
        }
        expect_shares(logits, sampling, shares);
        for (int token = 0; token < WORDS; token++) {
            double mean = DRAWS * shares[token];
            assert_true(fabs(counts[token] - mean) <= (mean > 0) + 4 * sqrt(mean));
        }
    }
    assert_int_equal(info_of(&self).plans_made, 1);
    close_fixture(&self);
}

static void draws_do_not_depend_on_steps_taken_ahead(void **state)
{
    fixture self;
    int32_t tokens[3][30];
    open_fixture(&self, *state, 0, (tn_decoder_options){.capacity = 41});
    for (int round = 0; round < 3; round++) {
        tn_sampling sampling = {sizeof sampling, .temperature = 2, .seed = round / 2};
        assert_ok(tn_decoder_set_sampling(self.decoder, &sampling));
        assert_ok(tn_decoder_set_tokens(self.decoder, 0, &(int32_t){3}, 1));
        for (int i = 0; i < 30; i++)
            assert_ok(tn_decoder_next(self.decoder, round ? 1000 : 1, &tokens[round][i]));
        assert_right_logits(&self);
    }
    assert_memory_equal(tokens[0], tokens[1], sizeof *tokens);
    assert_memory_not_equal(tokens[0], tokens[2], sizeof *tokens);
    close_fixture(&self);
}

int main(int argc, char **argv)
{
    char *devices = argc > 1 ? argv[1] : "cpu";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(turns_go_on_without_being_read_again, devices),
        cmocka_unit_test_prestate(sequences_differ_in_length_and_stop_alone, devices),
        cmocka_unit_test_prestate(a_model_may_refuse_padding_or_a_fixed_cache, devices),
        cmocka_unit_test_prestate(spelled_out_attention_reads_up_to_the_length, devices),
        cmocka_unit_test_prestate(failures_lose_nothing, devices),
        cmocka_unit_test_prestate(a_new_input_has_the_sequence_read_again, devices),
        cmocka_unit_test_prestate(draws_follow_the_settings_and_the_seed, devices),
        cmocka_unit_test_prestate(draws_do_not_depend_on_steps_taken_ahead, devices),
    };
    if (strcmp(devices, "cpu") != 0 && !getenv("TENON_TEST_FULL")) {
        print_message("skipped: all but the draws, unless TENON_TEST_FULL is set\n");
        cmocka_set_test_filter("draws_follow*");
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
