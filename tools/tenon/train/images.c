/* Training the two classifiers on a folder of MNIST-style IDX files. */
#include "train.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "../networks.h"

enum { SIDE = 28, PIXELS = SIDE * SIDE, CLASSES = 10, TEST_BATCH = 500 };

static const char default_folder[] = "/usr/share/datasets/fashion-mnist";

typedef struct image_set {
    tn_archive *files;
    const uint8_t *pixels;
    int32_t *labels;
    uint64_t count;
} image_set;

typedef struct image_data {
    image_set train, test;
    tn_loader *test_loader; /* made at the first test */
} image_data;

static tn_status take_images(image_set *set, const tn_array *images)
{
    int64_t count = images->shape.sizes[0];
    if (images->type != TN_U8 || !(tn_shape_equal(images->shape, TN_SHAPE(count, SIDE, SIDE)) ||
                                   tn_shape_equal(images->shape, TN_SHAPE(count, PIXELS))))
        return tn_fail(TN_BAD_FILE, "it holds %s%s, not images of %d by %d bytes",
                       tn_type_name(images->type), tn_shape_format(images->shape).text, SIDE, SIDE);
    if (!count)
        return tn_fail(TN_BAD_FILE, "it holds no images");
    set->pixels = images->data;
    set->count = (uint64_t)count;
    return TN_OK;
}

static tn_status take_labels(image_set *set, const tn_array *labels)
{
    if (tn_type_is_float(labels->type) ||
        !tn_shape_equal(labels->shape, TN_SHAPE((int64_t)set->count)))
        return tn_fail(TN_BAD_FILE, "it holds %s%s, not a label for each of %" PRIu64 " images",
                       tn_type_name(labels->type), tn_shape_format(labels->shape).text, set->count);
    set->labels = allocated(calloc(set->count, sizeof *set->labels));
    tn_convert(set->labels, TN_I32, labels->data, labels->type, set->count);
    for (uint64_t i = 0; i < set->count; i++)
        if (set->labels[i] < 0 || set->labels[i] >= CLASSES)
            return tn_fail(TN_BAD_FILE, "label %" PRIu64 " is %d, and the classes are 0 to %d", i,
                           set->labels[i], CLASSES - 1);
    return TN_OK;
}

static tn_status read_file(image_set *set, const char *data, bool is_test, bool is_labels)
{
    const char *name = is_labels ? "labels" : "images";
    char *path;
    tn_array array = {.size = sizeof array};
    tn_status status = find_image_file(data, is_test, is_labels, &path);
    if (status == TN_OK)
        status = tn_archive_read_idx(set->files, name, path);
    if (status == TN_OK)
        status = tn_archive_find(set->files, name, &array);
    if (status == TN_OK && (is_labels ? take_labels : take_images)(set, &array) != TN_OK)
        status = tn_fail(TN_BAD_FILE, "%s: %s", path, tn_last_error());
    free(path);
    return status;
}

static tn_status read_set(image_set *set, const char *data, bool is_test)
{
    TN_TRY(tn_archive_new(&set->files));
    TN_TRY(read_file(set, data, is_test, false));
    return read_file(set, data, is_test, true);
}

/* Says what is wrong with a path at which no training images were found, unless it is a folder. */
static tn_status explain_missing(const char *folder)
{
    struct stat about;
    if (!stat(folder, &about))
        return S_ISDIR(about.st_mode)
                   ? TN_NOT_FOUND
                   : tn_fail(TN_BAD_FILE, "%s is a file; --data takes the folder of the IDX files",
                             folder);
    if (folder == default_folder)
        return tn_fail(TN_NOT_FOUND, "%s: %m; install dataset-fashion-mnist, or give --data FOLDER",
                       folder);
    return tn_fail(TN_NOT_FOUND, "%s: %m", folder);
}

static tn_status check_same_images(const training *run, const char *what, const image_set *set)
{
    TN_TRY(check_same_count(run, what, set->count));
    if (run->team->ranks == 1 || !set->count)
        return TN_OK;
    uint64_t pixels = crc32_z(0, set->pixels, set->count * PIXELS);
    uint64_t labels = crc32_z(0, (const Bytef *)set->labels, set->count * sizeof *set->labels);
    return check_same_content(run, what, pixels << 32 | labels);
}

static tn_status open_images(training *run)
{
    image_data *data = run->data = allocated(calloc(1, sizeof *data));
    const char *folder = run->flags.data ? run->flags.data : default_folder;
    tn_status status = read_set(&data->train, folder, false);
    TN_TRY(status == TN_NOT_FOUND && !data->train.count ? explain_missing(folder) : status);
    run->samples = data->train.count;
    status = read_set(&data->test, folder, true);
    /* A run that only --steps ends reports no accuracy, and can do without the test files. */
    if (status == TN_NOT_FOUND && run->flags.epochs == UNSET) {
        data->test.count = 0;
        status = TN_OK;
    }
    TN_TRY(status);
    TN_TRY(check_same_images(run, "samples", &data->train));
    return check_same_images(run, "test images", &data->test);
}

static void free_set(image_set *set)
{
    tn_archive_free(set->files);
    free(set->labels);
}

static void close_images(training *run)
{
    image_data *data = run->data;
    if (!data)
        return;
    tn_loader_free(data->test_loader);
    free_set(&data->train);
    free_set(&data->test);
    free(data);
}

static tn_status fill_from(const image_set *set, const tn_batch *batch)
{
    uint8_t *pixels = batch->inputs[0];
    int32_t *labels = batch->inputs[1];
    for (size_t row = 0; row < batch->rows; row++) {
        memcpy(pixels + row * PIXELS, set->pixels + batch->samples[row] * PIXELS, PIXELS);
        labels[row] = set->labels[batch->samples[row]];
    }
    return TN_OK;
}

static tn_status fill_training(void *data, const tn_batch *batch)
{
    return fill_from(&((image_data *)data)->train, batch);
}

static tn_status fill_test(void *user, const tn_batch *batch)
{
    const training *run = user;
    return fill_from(&((image_data *)run->data)->test, batch);
}

static tn_node classify(const training *run, tn_node images)
{
    return (run->task == &mlp_task ? mlp_logits : lenet_logits)(images, CLASSES);
}

static tn_node add_network(const training *run, tn_graph *graph, int64_t rows)
{
    return classify(run, tn_input(graph, "x", TN_F32, TN_SHAPE(rows, 1, SIDE, SIDE)));
}

/* Pixels are sent to the device as bytes, which are a quarter of the size of floats. */
static tn_node add_logits(const training *run, tn_graph *graph, int64_t rows, tn_node *labels)
{
    tn_node pixels = tn_input(graph, "pixels", TN_U8, TN_SHAPE(rows, 1, SIDE, SIDE));
    *labels = tn_input(graph, "labels", TN_I32, TN_SHAPE(rows));
    tn_node images = tn_cast(pixels, TN_F32);
    return classify(run, tn_divide(images, tn_scalar(images, 255)));
}

static tn_node add_loss(const training *run, tn_graph *graph, int64_t rows)
{
    tn_node labels, logits = add_logits(run, graph, rows, &labels);
    return classifier_loss(logits, labels);
}

static tn_status compile_test(void *user, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    (void)batch_rows;
    training *run = user;
    tn_graph *graph = start_graph(run);
    tn_node labels, logits = add_logits(run, graph, rows ? rows : 1, &labels);
    tn_node guesses = tn_reduce(logits, TN_METHOD_ARGMAX, TN_SHAPE(1), false);
    tn_node correct = tn_sum(tn_cast(tn_equal(guesses, labels), TN_F32));
    tn_output(rows ? correct : tn_scalar(correct, 0), "total");
    return finish_graph(run, graph, plan);
}

static tn_status test_images(training *run)
{
    image_data *data = run->data;
    if (!data->test.count)
        return TN_OK;
    tn_loader_options options = {.size = sizeof options,
                                 .samples = data->test.count,
                                 .batch_rows = TEST_BATCH,
                                 .compile = compile_test,
                                 .fill = fill_test};
    double correct;
    TN_TRY(sum_over_test(run, options, &data->test_loader, &correct));
    run->accuracy = correct / (double)data->test.count;
    return TN_OK;
}

static const data_kind labelled_images = {
    open_images,   close_images,        add_loss,
    fill_training, .test = test_images, .add_network = add_network};

const task mlp_task = {"mlp",        &labelled_images, tn_sgd,
                       .batch = 128, .rate = 0.1,      .epoch_factor = 0.8};
const task lenet_task = {"lenet",      &labelled_images, tn_adam,
                         .batch = 128, .rate = 0.001,    .epoch_factor = 0.8};
