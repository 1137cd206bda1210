/* Fine-tunes GPT-2 from Hugging Face's own file, and prints the loss of each step:
 * gpt2 model.safetensors TOKENS.npy f32|bf16|f16 [DEVICES [TUNED.safetensors]]
 *
 * The tokens are integers [steps, batch, length]. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/io.h>
#include <tenon/tenon.h>

enum { HEAD_SIZE = 64 }; /* in every size of GPT-2 */

typedef struct config {
    bool has_prefix; /* save_pretrained puts "transformer." before each name */
    int64_t layers, width, vocabulary, positions;
} config;

static void check(tn_status status)
{
    if (status != TN_OK) {
        fprintf(stderr, "%s\n", tn_last_error());
        exit(EXIT_FAILURE);
    }
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* The tensors' names and shapes tell all that config.json would. */
static config read_config(const char *path)
{
    config model = {0};
    tn_archive *file;
    tn_array array = {.size = sizeof array};
    check(tn_archive_new(&file));
    check(tn_archive_list_safetensors(file, path));
    for (size_t i = 0; tn_archive_at(file, i, &array) == TN_OK; i++) {
        model.layers += ends_with(array.name, ".ln_1.weight");
        if (ends_with(array.name, "wpe.weight"))
            model.positions = array.shape.sizes[0];
        if (ends_with(array.name, "wte.weight")) {
            model.has_prefix = strcmp(array.name, "wte.weight") != 0;
            model.vocabulary = array.shape.sizes[0];
            model.width = array.shape.sizes[1];
        }
    }
    tn_archive_free(file);
    if (model.width == 0 || model.width % HEAD_SIZE != 0)
        check(tn_fail(TN_BAD_FILE, "%s holds no GPT-2", path));
    return model;
}

/* Its values come from the file. */
static tn_node weight(tn_graph *graph, const char *name, tn_shape shape)
{
    return tn_weight(graph, name, TN_F32, shape, TN_UNIFORM, 0, 0);
}

/* Hugging Face's Conv1D is a linear layer that stores its weight the other way round. */
static tn_node conv1d(tn_node x, const char *name, int64_t features)
{
    tn_graph *graph = tn_node_graph(x);
    tn_graph_push_scope(graph, "%s", name);
    tn_node weights = weight(graph, "weight", TN_SHAPE(tn_node_shape(x).sizes[2], features));
    tn_node y = tn_gemm(x, weights, weight(graph, "bias", TN_SHAPE(features)), 1, 1, 0);
    tn_graph_pop_scope(graph);
    return y;
}

static tn_node attend(tn_node x)
{
    tn_shape shape = tn_node_shape(x);
    int64_t batch = shape.sizes[0], length = shape.sizes[1], width = shape.sizes[2];
    tn_node heads = conv1d(x, "attn.c_attn", 3 * width), qkv[3];
    heads = tn_transpose(tn_reshape(heads, TN_SHAPE(batch, length, -1, HEAD_SIZE)), 1, 2);
    tn_split(heads, 1, NULL, 3, qkv);
    tn_attention_options causal = {.size = sizeof causal, .flags = TN_ATTENTION_CAUSAL};
    tn_node y = tn_attention(qkv[0], qkv[1], qkv[2], NULL, &causal);
    return conv1d(tn_reshape(tn_transpose(y, 1, 2), shape), "attn.c_proj", width);
}

static tn_node gpt2_logits(const config *model, tn_node tokens)
{
    tn_graph *graph = tn_node_graph(tokens);
    tn_node words = weight(graph, "wte.weight", TN_SHAPE(model->vocabulary, model->width));
    tn_node places = weight(graph, "wpe.weight", TN_SHAPE(model->positions, model->width));
    places = tn_slice(places, 0, 0, tn_node_shape(tokens).sizes[1], 1);
    tn_node x = tn_add(tn_gather(words, tokens, 0), places);
    for (int layer = 0; layer < model->layers; layer++) {
        tn_graph_push_scope(graph, "h.%d", layer);
        x = tn_add(x, attend(tn_layer_norm(x, "ln_1", 1e-5)));
        tn_node hidden = conv1d(tn_layer_norm(x, "ln_2", 1e-5), "mlp.c_fc", 4 * model->width);
        x = tn_add(x, conv1d(tn_gelu_tanh(hidden), "mlp.c_proj", model->width));
        tn_graph_pop_scope(graph);
    }
    return tn_matmul(tn_layer_norm(x, "ln_f", 1e-5), tn_transpose(words, 0, 1));
}

/* Each token but the last learns the one after it. */
static tn_plan *compile_step(tn_parameters *weights, const config *model, const tn_array *data,
                             tn_type autocast)
{
    int64_t batch = data->shape.sizes[1], length = data->shape.sizes[2];
    tn_graph *graph = tn_graph_new(weights);
    tn_graph_set_autocast(graph, autocast);
    tn_node tokens =
        tn_cast(tn_input(graph, "tokens", data->type, TN_SHAPE(batch, length)), TN_I32);
    if (model->has_prefix)
        tn_graph_push_scope(graph, "transformer");
    tn_node logits = gpt2_logits(model, tn_slice(tokens, 1, 0, length - 1, 1));
    if (model->has_prefix)
        tn_graph_pop_scope(graph);
    tn_node loss = tn_mean(tn_softmax_crossentropy(logits, tn_slice(tokens, 1, 1, length - 1, 1)));
    tn_optimizer optimizer = tn_adamw(5e-5);
    tn_minimize(loss, &optimizer);
    tn_output(loss, "loss");

    tn_plan *plan;
    check(tn_compile(graph, NULL, &plan));
    tn_graph_free(graph);
    return plan;
}

/* A file may also hold causal masks and a copy of the tied head, which the model has no use for. */
static void refuse_missing(void *path, tn_mismatch kind, const char *name)
{
    if (kind != TN_MISMATCH_UNEXPECTED)
        check(tn_fail(TN_BAD_FILE, "%s: %s is missing or has another shape", (char *)path, name));
}

static bool find_type(const char *name, tn_type *type)
{
    *type = strcmp(name, "bf16") == 0 ? TN_BF16 : strcmp(name, "f16") == 0 ? TN_F16 : TN_F32;
    return strcmp(name, tn_type_name(*type)) == 0;
}

int main(int argc, char **argv)
{
    tn_type autocast;
    if (argc < 4 || !find_type(argv[3], &autocast)) {
        fprintf(stderr, "usage: %s MODEL.safetensors TOKENS.npy f32|bf16|f16 [DEVICES [TUNED]]\n",
                argv[0]);
        return 2;
    }
    tn_archive *files;
    tn_array data = {.size = sizeof data};
    check(tn_archive_new(&files));
    check(tn_archive_read_npy(files, "tokens", argv[2]));
    check(tn_archive_find(files, "tokens", &data));
    if (data.shape.rank != 3 || data.shape.sizes[2] < 2)
        check(tn_fail(TN_BAD_FILE, "%s is not [steps, batch, length]", argv[2]));
    config model = read_config(argv[1]);

    tn_context *context;
    check(tn_open(argv[4], &context));
    tn_parameters *weights = tn_parameters_new(context);
    tn_plan *plan = compile_step(weights, &model, &data, autocast);
    tn_checkpoint_options options = {.size = sizeof options,
                                     .flags = TN_CHECKPOINT_WEIGHTS | TN_CHECKPOINT_MATCHING,
                                     .mismatch = refuse_missing,
                                     .user = argv[1]};
    check(tn_checkpoint_load(weights, argv[1], &options));

    for (int step = 0; step < data.shape.sizes[0]; step++) {
        size_t bytes = data.bytes / data.shape.sizes[0];
        float loss;
        check(tn_plan_set(plan, "tokens", (char *)data.data + step * bytes, bytes));
        check(tn_plan_run(plan));
        check(tn_plan_get(plan, "loss", &loss, sizeof loss));
        printf("step %d: loss %.6f\n", step + 1, loss);
    }
    options.flags = TN_CHECKPOINT_WEIGHTS;
    if (argc > 5)
        check(tn_checkpoint_save(weights, argv[5], &options));

    tn_plan_free(plan);
    tn_parameters_free(weights);
    tn_close(context);
    tn_archive_free(files);
    return 0;
}
