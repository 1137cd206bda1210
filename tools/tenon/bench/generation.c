/* The workloads that generate text: a Llama with random weights in a tn_decoder. */
#include "checks.h"
#include "workloads.h"

#include <inttypes.h>
#include <math.h>
#include <tenon/layers.h>

enum {
    BLOCK = 32, /* quantised weights that share a scale */
    /* Tokens are generated from this far before the position to as far after it, over and over. */
    REACH = 64,
    LONGEST_ON_REFERENCE = 64, /* of the prompt before a checked token */
};

static int weight_bits(const trial *run)
{
    unsigned traits = run->workload->traits;
    return traits & WORKLOAD_Q4 ? 4 : traits & WORKLOAD_Q8 ? 8 : 16;
}

/* ---- The model ------------------------------------------------------------------------------ */

typedef struct matrix {
    tn_node values, scales; /* no scales in f16 */
} matrix;

static tn_status draw_levels(void *user, uint64_t offset, void *data, size_t bytes)
{
    fill_random(data, TN_U8, bytes, *(const uint32_t *)user, offset, 0, 256);
    return TN_OK;
}

/* Its products keep the mean square of their inputs. After a failure it has no values. */
static matrix add_matrix(trial *run, tn_graph *graph, const char *name, int layer, int64_t rows,
                         int64_t depth)
{
    char weights[32], scales[32];
    snprintf(weights, sizeof weights, "%d.%s.weight", layer, name);
    snprintf(scales, sizeof scales, "%d.%s.scales", layer, name);
    int bits = weight_bits(run);
    double spread = sqrt(3 / (double)depth);
    if (bits == 16)
        return (matrix){
            tn_weight(graph, weights, TN_F16, TN_SHAPE(rows, depth), TN_UNIFORM, 0, spread), NULL};
    uint32_t stream = (uint32_t)tn_parameters_count(run->set);
    if (tn_parameters_find(run->set, weights, NULL) != TN_OK &&
        (tn_parameters_add(run->set, weights, TN_ROLE_WEIGHT, TN_U8,
                           TN_SHAPE(rows, depth * bits / 8), NULL) != TN_OK ||
         tn_parameters_write_chunks(run->set, weights, draw_levels, &stream) != TN_OK))
        return (matrix){tn_graph_fail(graph, TN_OUT_OF_MEMORY, "%s", tn_last_error()), NULL};
    /* The scales have either sign, as the levels lean to one side of their middle. */
    return (matrix){tn_parameter(graph, weights),
                    tn_weight(graph, scales, TN_F16, TN_SHAPE(rows, depth / BLOCK), TN_UNIFORM, 0,
                              sqrt(3) * spread / (1 << (bits - 1)))};
}

static tn_node multiply(tn_node x, matrix by)
{
    return by.scales ? tn_matmul_quantized(x, by.values, by.scales, NULL)
                     : tn_matmul(x, tn_transpose(by.values, 0, 1));
}

static tn_node project(trial *run, tn_node x, const char *name, int layer, int64_t features)
{
    tn_shape shape = tn_node_shape(x);
    return multiply(x, add_matrix(run, tn_node_graph(x), name, layer, features, shape.sizes[2]));
}

/* [B, heads, T, D] */
static tn_node project_heads(trial *run, tn_node x, const char *name, int layer, int64_t heads)
{
    int64_t size = run->shape.width / run->shape.heads;
    tn_node flat = project(run, x, name, layer, heads * size);
    return tn_transpose(tn_reshape(flat, TN_SHAPE(run->shape.batch, -1, heads, size)), 1, 2);
}

static tn_node attend(trial *run, const tn_piece *piece, tn_node x, int layer)
{
    const double base = 5e5;
    const extents *shape = &run->shape;
    tn_node positions = tn_reshape(piece->positions, TN_SHAPE(shape->batch, 1, -1));
    tn_node q = tn_rotary(project_heads(run, x, "q", layer, shape->heads), positions, base, false);
    tn_node k =
        tn_rotary(project_heads(run, x, "k", layer, shape->key_heads), positions, base, false);
    tn_node v = project_heads(run, x, "v", layer, shape->key_heads);
    tn_attention_options options = {sizeof options, TN_ATTENTION_CAUSAL | TN_ATTENTION_ALIGN_END,
                                    .length = piece->length};
    tn_node keys = tn_piece_cache(piece, "keys", k), values = tn_piece_cache(piece, "values", v);
    tn_node y = tn_transpose(tn_attention(q, keys, values, NULL, &options), 1, 2);
    return project(run, tn_reshape(y, tn_node_shape(x)), "o", layer, shape->width);
}

static tn_node feed_forward(trial *run, tn_node x, int layer)
{
    tn_node gate = project(run, x, "gate", layer, run->shape.hidden);
    tn_node hidden = tn_swiglu(gate, project(run, x, "up", layer, run->shape.hidden));
    return project(run, hidden, "down", layer, run->shape.width);
}

static tn_status build_llama(void *user, const tn_piece *piece, tn_node *logits)
{
    const double epsilon = 1e-5;
    trial *run = user;
    tn_graph *graph = tn_node_graph(piece->tokens);
    matrix table = add_matrix(run, graph, "table", 0, run->shape.vocabulary, run->shape.width);
    tn_node x = tn_gather(table.values, piece->tokens, 0);
    if (table.scales)
        x = tn_dequantize(x, tn_gather(table.scales, piece->tokens, 0), NULL, weight_bits(run));
    for (int layer = 0; layer < run->shape.layers; layer++) {
        tn_graph_push_scope(graph, "%d", layer);
        x = tn_add(x, attend(run, piece, tn_rms_norm(x, "attention_norm", epsilon), layer));
        x = tn_add(x, feed_forward(run, tn_rms_norm(x, "feed_forward_norm", epsilon), layer));
        tn_graph_pop_scope(graph);
    }
    *logits = multiply(tn_rms_norm(x, "norm", epsilon), table);
    return TN_OK;
}

/* ---- The steps ------------------------------------------------------------------------------ */

static bool is_prefill(const trial *run)
{
    return run->workload->step == prefill_step;
}

static int64_t prompt_length(const trial *run)
{
    int64_t tokens = run->shape.tokens;
    return is_prefill(run) ? tokens : tokens > REACH ? tokens - REACH : 1;
}

/* The sequences start afresh, with as many tokens. */
static tn_status give_prompts(trial *run, int64_t length)
{
    int32_t *tokens = allocated(calloc((size_t)length, sizeof *tokens));
    tn_status status = TN_OK;
    for (uint32_t i = 0; status == TN_OK && i < run->shape.batch; i++) {
        fill_random(tokens, TN_I32, (size_t)length, i, 0, 0, (double)run->shape.vocabulary);
        if ((status = tn_decoder_rewind(run->decoder, i, 0)) == TN_OK)
            status = tn_decoder_append(run->decoder, i, tokens, (size_t)length);
    }
    free(tokens);
    return status;
}

tn_status prefill_step(trial *run)
{
    TN_TRY(give_prompts(run, prompt_length(run)));
    return tn_decoder_next(run->decoder, 1, run->host_memory);
}

tn_status decode_step(trial *run)
{
    const int32_t *tokens;
    size_t length, first = (size_t)prompt_length(run), last = 2 * run->shape.tokens - first + 1;
    TN_TRY(tn_decoder_tokens(run->decoder, 0, &tokens, &length));
    if (length == 0) {
        TN_TRY(give_prompts(run, (int64_t)first));
        length = first;
    }
    for (size_t i = 0; length == last && i < (size_t)run->shape.batch; i++)
        TN_TRY(tn_decoder_rewind(run->decoder, i, first));
    int64_t room = (int64_t)(last - (length == last ? first : length));
    return tn_decoder_next(run->decoder, run->steps_left < room ? run->steps_left : room,
                           run->host_memory);
}

tn_status explain_generation(trial *run, const char *title)
{
    TN_TRY(is_prefill(run) ? give_prompts(run, prompt_length(run)) : TN_OK);
    return explain_decoder(run->call, run->decoder, title);
}

static tn_status check_shape(const trial *run)
{
    const extents *shape = &run->shape;
    if (shape->width % (2 * shape->heads) != 0 || shape->heads % shape->key_heads != 0)
        return tn_fail(TN_BAD_ARGUMENT,
                       "a width of %" PRId64 " does not divide into %" PRId64
                       " heads of even size that share %" PRId64 " key heads",
                       shape->width, shape->heads, shape->key_heads);
    if (weight_bits(run) < 16 && (shape->width % BLOCK != 0 || shape->hidden % BLOCK != 0))
        return tn_fail(TN_BAD_ARGUMENT, "quantised widths must be multiples of %d", BLOCK);
    if (shape->batch > UINT16_MAX || shape->tokens > INT32_MAX / 2)
        return tn_fail(TN_BAD_ARGUMENT, "that is too many tokens for a decoder");
    return TN_OK;
}

static void count_work(trial *run)
{
    const extents *shape = &run->shape;
    double width = (double)shape->width, tokens = (double)shape->tokens;
    double keys = width * (double)shape->key_heads / (double)shape->heads;
    double layers = (double)shape->layers, head = width * (double)shape->vocabulary;
    double layer = width * (2 * width + 2 * keys + 3 * (double)shape->hidden);
    int bits = weight_bits(run);
    if (is_prefill(run))
        run->flops = 2 * (double)shape->batch * (layers * tokens * (layer + tokens * width) + head);
    else
        run->bytes = (layers * layer + head) * (bits / 8.0 + (bits < 16 ? 2.0 / BLOCK : 0)) +
                     (double)shape->batch * layers * tokens * 4 * keys;
}

tn_status build_generation(trial *run)
{
    TN_TRY(check_shape(run));
    count_work(run);
    tn_decoder_model model = {sizeof model, .vocabulary = run->shape.vocabulary,
                              .build = build_llama, .user = run};
    int64_t needed = run->shape.tokens + REACH + 1;
    tn_decoder_options options = {sizeof options, .precision = run->precision,
                                  .batch = (uint32_t)run->shape.batch,
                                  .capacity = needed > TN_DECODER_CAPACITY ? needed : 0};
    run->host_memory = allocated(calloc((size_t)run->shape.batch, sizeof(int32_t)));
    return tn_decoder_new(run->set, &model, &options, &run->decoder);
}

/* ---- The check ------------------------------------------------------------------------------ */

/* The logits of a trial's step. Its tokens are given, as a choice between near ties may differ. */
static tn_status find_logits(trial *run, int64_t length, array *logits)
{
    TN_TRY(trial_prepare(run));
    *logits = (array){TN_F32, (size_t)(run->shape.batch * run->shape.vocabulary), NULL};
    logits->data = allocated(calloc(logits->count, sizeof(float)));
    TN_TRY(give_prompts(run, length));
    TN_TRY(tn_decoder_logits(run->decoder, logits->data, logits->count));
    for (size_t i = 0; !is_prefill(run) && i < (size_t)run->shape.batch; i++)
        TN_TRY(tn_decoder_append(run->decoder, i, (const int32_t[]){0}, 1));
    return tn_decoder_logits(run->decoder, logits->data, logits->count);
}

static tn_status check_one_layer(trial *run)
{
    trial shorter = {run->call,  run->workload, run->name,
                     run->shape, run->context,  .precision = run->precision};
    shorter.shape.layers = 1;
    trial baseline = shorter;
    baseline.precision = TN_PRECISION_FULL;
    TN_TRY(open_baseline(run, &baseline.context));
    int64_t length = run->shape.tokens;
    if (!is_prefill(run) && length > LONGEST_ON_REFERENCE &&
        strcmp(run->checked_against, "reference") == 0)
        length = LONGEST_ON_REFERENCE;
    array actual = {0}, expected = {0};
    tn_status status = find_logits(&shorter, length, &actual);
    if (status == TN_OK && (status = find_logits(&baseline, length, &expected)) == TN_OK)
        keep_worst(&run->error, compare_arrays(actual, expected, (array){0}, (array){0}));
    free(actual.data);
    free(expected.data);
    trial_free(&shorter);
    return close_baseline(&baseline, status);
}

tn_status start_generation(trial *run)
{
    TN_TRY(trial_start(run));
    return run->workload->step(run); /* the first token after a prompt has a plan of its own */
}

tn_status check_generation(trial *run)
{
    TN_TRY(check_one_layer(run));
    /* The shorter model is no part of this one's memory. */
    tn_device_take_peak_memory(tn_context_device(run->context, 0));
    return start_generation(run);
}
