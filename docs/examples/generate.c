/* Generates tokens with a small Llama of random weights: generate [DEVICES] */
#include <stdio.h>
#include <stdlib.h>
#include <tenon/tenon.h>

enum { VOCABULARY = 256, WIDTH = 64, HEADS = 4, KEY_HEADS = 2, HEAD_SIZE = 16, LAYERS = 2 };

static void check(tn_status status)
{
    if (status != TN_OK) {
        fprintf(stderr, "%s\n", tn_last_error());
        exit(EXIT_FAILURE);
    }
}

/* [B, T, WIDTH] -> [B, heads, T, HEAD_SIZE] in f16, turned if `positions` are given. */
static tn_node project(tn_node x, const char *name, int64_t heads, tn_node positions)
{
    tn_shape shape = tn_node_shape(x);
    x = tn_linear_with(x, name, heads * HEAD_SIZE, TN_LAYER_NO_BIAS);
    x = tn_reshape(x, TN_SHAPE(shape.sizes[0], shape.sizes[1], heads, HEAD_SIZE));
    if (positions)
        x = tn_rotary(x, tn_reshape(positions, TN_SHAPE(shape.sizes[0], -1, 1)), 10000, false);
    return tn_transpose(tn_cast(x, TN_F16), 1, 2);
}

static tn_node attend(const tn_piece *piece, tn_node x)
{
    tn_node q = project(x, "q", HEADS, piece->positions);
    tn_node k = tn_piece_cache(piece, "keys", project(x, "k", KEY_HEADS, piece->positions));
    tn_node v = tn_piece_cache(piece, "values", project(x, "v", KEY_HEADS, NULL));
    tn_attention_options options = {sizeof options, TN_ATTENTION_CAUSAL | TN_ATTENTION_ALIGN_END,
                                    .length = piece->length};
    tn_node y = tn_transpose(tn_attention(q, k, v, NULL, &options), 1, 2);
    return tn_linear_with(tn_reshape(tn_cast(y, TN_F32), tn_node_shape(x)), "out", WIDTH,
                          TN_LAYER_NO_BIAS);
}

/* Called for the step, and once for each size of a prompt's pieces. */
static tn_status build(void *user, const tn_piece *piece, tn_node *logits)
{
    (void)user;
    tn_node x = tn_embedding(piece->tokens, "words", TN_F32, VOCABULARY, WIDTH);
    for (int layer = 0; layer < LAYERS; layer++) {
        tn_graph_push_scope(tn_node_graph(x), "layers.%d", layer);
        x = tn_add(x, attend(piece, tn_rms_norm(x, "first_norm", 1e-5)));
        x = tn_add(x, tn_swiglu_feed_forward(tn_rms_norm(x, "second_norm", 1e-5), "mlp", 128));
        tn_graph_pop_scope(tn_node_graph(x));
    }
    *logits = tn_linear_with(tn_rms_norm(x, "norm", 1e-5), "head", VOCABULARY, TN_LAYER_NO_BIAS);
    return TN_OK;
}

static void print_tokens(tn_decoder *decoder, const char *title, int count)
{
    printf("%s:", title);
    for (int32_t token; count > 0; count--) {
        check(tn_decoder_next(decoder, count, &token));
        printf(" %d", token);
    }
    putchar('\n');
}

int main(int argc, char **argv)
{
    tn_context *context;
    tn_decoder *decoder;
    check(tn_open(argc > 1 ? argv[1] : NULL, &context));
    tn_parameters *weights = tn_parameters_new(context);
    tn_decoder_model model = {sizeof model, .vocabulary = VOCABULARY, .build = build};
    tn_decoder_options options = {sizeof options, .capacity = 128};
    check(tn_decoder_new(weights, &model, &options, &decoder));

    check(tn_decoder_append(decoder, 0, (int32_t[]){1, 2, 3}, 3));
    print_tokens(decoder, "likeliest", 8);

    check(tn_decoder_rewind(decoder, 0, 3));
    tn_sampling sampling = {sizeof sampling, .temperature = 0.8, .top_k = 40, .seed = 7};
    check(tn_decoder_set_sampling(decoder, &sampling));
    print_tokens(decoder, "drawn", 8);

    tn_decoder_free(decoder);
    tn_parameters_free(weights);
    tn_close(context);
    return 0;
}
