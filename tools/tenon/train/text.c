/* Training a GPT on the bytes of a file, whose last tenth is kept for the test. */
#include "train.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "../networks.h"

enum { DEFAULT_LAYERS = 4, DEFAULT_TOKENS = 64, TEST_SHARE = 10, NO_LABEL = -1 };
enum { INPUT_TEXT, INPUT_LABELS };

static const uint64_t most_bytes = UINT64_C(1) << (SIZE_MAX > UINT32_MAX ? 32 : 30);
/* No weight's shape tells the number of heads, so it is saved beside them. */
static const char heads_name[] = "n_head";

typedef struct text_data {
    uint8_t *bytes;
    size_t size, training_size, tokens;
    tn_loader *test_loader; /* made at the first test */
} text_data;

/* ---- The network's sizes -------------------------------------------------------------------- */

static bool has_block(const tn_archive *file, int64_t index)
{
    tn_array array = {.size = sizeof array};
    char *name = format_text("h.%" PRId64 ".ln_1.weight", index);
    bool found = tn_archive_find(file, name, &array) == TN_OK;
    free(name);
    return found;
}

tn_status take_gpt_sizes(settings *flags, tn_archive *file, const char *path)
{
    tn_array array = {.size = sizeof array};
    if (tn_archive_find(file, "wpe.weight", &array) == TN_OK && array.shape.rank == 2 &&
        array.bytes && array.shape.sizes[0] <= MOST_TOKENS && array.shape.sizes[1] <= MOST_WIDTH) {
        flags->tokens = flags->tokens == UNSET ? array.shape.sizes[0] : flags->tokens;
        flags->width = flags->width == UNSET ? array.shape.sizes[1] : flags->width;
    }
    if (flags->layers == UNSET && has_block(file, 0))
        for (flags->layers = 1; flags->layers < MOST_LAYERS && has_block(file, flags->layers);)
            flags->layers++;
    if (tn_archive_fetch(file, heads_name, &array) != TN_OK)
        return TN_OK;
    float stored = array.type == TN_F32 && array.shape.rank == 0 ? *(const float *)array.data : 0;
    int heads = stored >= 1 && stored <= MOST_WIDTH ? (int)stored : 0;
    if (heads == 0)
        return tn_fail(TN_BAD_FILE, "%s: tensor \"%s\" is damaged", path, heads_name);
    if (flags->heads != UNSET && flags->heads != heads)
        return tn_fail(TN_BAD_FILE, "%s: it was trained with --heads %d", path, heads);
    flags->heads = heads;
    return TN_OK;
}

void complete_gpt_sizes(settings *flags)
{
    flags->layers = flags->layers == UNSET ? DEFAULT_LAYERS : flags->layers;
    flags->tokens = flags->tokens == UNSET ? DEFAULT_TOKENS : flags->tokens;
    flags->heads = flags->heads == UNSET ? usual_heads(flags->width) : flags->heads;
    if (flags->width % flags->heads != 0)
        wrong_usage("a --width of %" PRId64 " does not divide into %" PRId64 " --heads",
                    flags->width, flags->heads);
}

/* First values are drawn on the host, where Linux would end the process instead of refusing. */
static tn_status check_weights_fit(const settings *flags)
{
    uint64_t bytes =
        sizeof(float) * flags->width * (12 * flags->width * flags->layers + flags->tokens);
    uint64_t installed = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    if (bytes <= installed)
        return TN_OK;
    return tn_fail(TN_OUT_OF_MEMORY, "the weights would take %s, and the host has %s",
                   bytes_format(bytes).text, bytes_format(installed).text);
}

/* ---- The file ------------------------------------------------------------------------------- */

/* A pipe has no size, and a gzipped file not that of its text, so the buffer grows until the end is
 * met. */
static tn_status read_bytes(gzFile file, const char *path, text_data *text)
{
    struct stat about;
    uint64_t capacity = stat(path, &about) == 0 && S_ISREG(about.st_mode) ? about.st_size : 0;
    while (capacity <= most_bytes && text->size <= most_bytes) {
        text->bytes = allocated(realloc(text->bytes, capacity + 1));
        text->size += gzfread(text->bytes + text->size, 1, capacity + 1 - text->size, file);
        int code;
        gzerror(file, &code);
        if (code == Z_ERRNO)
            return tn_fail(TN_IO_ERROR, "%s: cannot read: %m", path);
        if (code != Z_OK)
            return tn_fail(TN_BAD_FILE, "%s: the gzipped data is damaged or cut short", path);
        if (text->size <= capacity)
            return TN_OK;
        capacity = text->size < most_bytes / 2 ? 2 * text->size : most_bytes;
    }
    return tn_fail(TN_BAD_FILE, "%s: a text has at most %s", path, bytes_format(most_bytes).text);
}

static size_t training_size_of(size_t size)
{
    return size - size / TEST_SHARE;
}

static tn_status check_length(const text_data *text, const char *path)
{
    size_t least = TEST_SHARE;
    while (training_size_of(least) <= text->tokens)
        least++;
    if (text->size >= least)
        return TN_OK;
    return tn_fail(TN_BAD_FILE,
                   "%s is too short: it has %zu bytes, and --tokens %zu needs at least %zu, as the "
                   "last tenth is kept for the test",
                   path, text->size, text->tokens, least);
}

static tn_status open_text(training *run)
{
    const char *path = run->flags.data;
    text_data *text = run->data = allocated(calloc(1, sizeof *text));
    TN_TRY(check_weights_fit(&run->flags));
    gzFile file = gzopen(path, "rbe");
    if (!file)
        return tn_fail(TN_IO_ERROR, "%s: cannot open: %m", path);
    tn_status status = read_bytes(file, path, text);
    gzclose(file);
    TN_TRY(status);
    text->tokens = (size_t)run->flags.tokens;
    text->training_size = training_size_of(text->size);
    TN_TRY(check_length(text, path));
    run->samples = (text->training_size - 1) / text->tokens;
    TN_TRY(check_same_count(run, "bytes", text->size));
    return check_same_content(run, "bytes",
                              run->team->ranks > 1 ? crc32_z(0, text->bytes, text->size) : 0);
}

static void close_text(training *run)
{
    text_data *text = run->data;
    if (!text)
        return;
    tn_loader_free(text->test_loader);
    free(text->bytes);
    free(text);
}

/* ---- Samples -------------------------------------------------------------------------------- */

/* Each byte's label is the one after it, until the file ends. */
static void fill_row(const text_data *text, const tn_batch *batch, size_t row, size_t start)
{
    uint8_t *bytes = (uint8_t *)batch->inputs[INPUT_TEXT] + row * text->tokens;
    int32_t *labels = (int32_t *)batch->inputs[INPUT_LABELS] + row * text->tokens;
    for (size_t i = 0; i < text->tokens; i++) {
        bool has_next = start + i + 1 < text->size;
        bytes[i] = has_next ? text->bytes[start + i] : 0;
        labels[i] = has_next ? text->bytes[start + i + 1] : NO_LABEL;
    }
}

/* Each epoch cuts the text at other places, so that a byte is not always at one position. */
static tn_status fill_training(void *data, const tn_batch *batch)
{
    const text_data *text = data;
    size_t shift = batch->epoch * UINT64_C(2654435761) % text->tokens; /* a large prime */
    for (size_t row = 0; row < batch->rows; row++)
        fill_row(text, batch, row,
                 (batch->samples[row] * text->tokens + shift) %
                     (text->training_size - text->tokens));
    return TN_OK;
}

static tn_status fill_test(void *user, const tn_batch *batch)
{
    const text_data *text = ((const training *)user)->data;
    for (size_t row = 0; row < batch->rows; row++)
        fill_row(text, batch, row, text->training_size - 1 + batch->samples[row] * text->tokens);
    return TN_OK;
}

/* ---- Graphs --------------------------------------------------------------------------------- */

static tn_node predict(const settings *flags, tn_node tokens)
{
    gpt_sizes sizes = {flags->layers, flags->width, flags->heads, .vocabulary = BYTE_VALUES};
    return gpt_logits(tokens, &sizes);
}

static tn_node add_network(const training *run, tn_graph *graph, int64_t rows)
{
    return predict(&run->flags, tn_input(graph, "x", TN_I64, TN_SHAPE(rows, run->flags.tokens)));
}

static tn_node add_logits(const training *run, tn_graph *graph, int64_t rows)
{
    const settings *flags = &run->flags;
    if (tn_parameters_add(run->set, heads_name, TN_ROLE_STATISTIC, TN_F32, TN_SCALAR,
                          &(float){(float)flags->heads}) != TN_OK)
        tn_graph_fail(graph, TN_OUT_OF_MEMORY, "%s", tn_last_error());
    tn_node bytes = tn_input(graph, "text", TN_U8, TN_SHAPE(rows, flags->tokens));
    return predict(flags, tn_cast(bytes, TN_I32));
}

static tn_node add_labels(const training *run, tn_graph *graph, int64_t rows)
{
    return tn_input(graph, "labels", TN_I32, TN_SHAPE(rows, run->flags.tokens));
}

static tn_node add_loss(const training *run, tn_graph *graph, int64_t rows)
{
    tn_node logits = add_logits(run, graph, rows);
    return classifier_loss(logits, add_labels(run, graph, rows));
}

static tn_status compile_test(void *user, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    (void)batch_rows;
    training *run = user;
    tn_graph *graph = start_graph(run);
    tn_node logits = add_logits(run, graph, rows ? rows : 1);
    tn_node labels = add_labels(run, graph, rows ? rows : 1);
    tn_node total = tn_softmax_crossentropy_with(logits, labels, NO_LABEL, 0, TN_LOSS_SUM);
    tn_output(rows ? total : tn_scalar(total, 0), "total");
    return finish_graph(run, graph, plan);
}

static tn_status test_text(training *run)
{
    text_data *text = run->data;
    size_t size = text->size - text->training_size;
    tn_loader_options options = {.size = sizeof options,
                                 .samples = (size + text->tokens - 1) / text->tokens,
                                 .batch_rows = (uint64_t)run->flags.batch,
                                 .compile = compile_test,
                                 .fill = fill_test};
    double total;
    TN_TRY(sum_over_test(run, options, &text->test_loader, &total));
    run->test_loss = total / (double)size;
    return TN_OK;
}

static tn_status finish_text(training *run)
{
    tn_graph *graph = start_graph(run);
    tn_plan *plan;
    tn_output(tn_cast(add_logits(run, graph, 1), TN_F32), "logits");
    TN_TRY(finish_graph(run, graph, &plan));
    tn_status status = write_sample(run, plan, ((const text_data *)run->data)->bytes[0]);
    tn_plan_free(plan);
    return status;
}

static const data_kind bytes_of_text = {open_text, close_text,  add_loss,   fill_training,
                                        test_text, finish_text, add_network};

const task gpt_task = {"gpt",        &bytes_of_text, tn_adamw,         .batch = 32,
                       .width = 128, .rate = 0.001,  .epoch_factor = 1};
