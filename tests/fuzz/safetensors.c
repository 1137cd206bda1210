/* Fuzzes the reading of safetensors files and indexes, as arrays and as checkpoints. */
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/ops.h>

enum { SAMPLES = 10, TENSORS = 3 };

/* The model that tests/io/checkpoint.c saves. */
static const struct {
    const char *name;
    tn_role role;
    tn_shape shape;
} tensors[TENSORS] = {{"moment", TN_ROLE_STATE, {1, {1}}},
                      {"mean", TN_ROLE_STATISTIC, {0, {0}}},
                      {"weight", TN_ROLE_WEIGHT, {1, {1}}}};
static tn_parameters *set;
static tn_loader *loader;

static tn_status compile(void *user, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    (void)user, (void)batch_rows;
    tn_graph *graph = tn_graph_new(set);
    tn_output(tn_input(graph, "x", TN_F32, TN_SHAPE(rows)), "y");
    tn_status status = tn_compile(graph, NULL, plan);
    tn_graph_free(graph);
    return status;
}

static tn_status fill(void *user, const tn_batch *batch)
{
    (void)user, (void)batch;
    return TN_OK;
}

void set_up_target(void)
{
    tn_context *context;
    MUST(tn_open("cpu:threads=1", &context) == TN_OK);
    set = tn_parameters_new(context);
    static const char shard[] =
        "\x34\0\0\0\0\0\0\0{\"a\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1]}}1";
    put_file("one.safetensors", shard, sizeof shard - 1); /* as tests/io/shards.c names it */
    for (int i = 0; i < TENSORS; i++)
        MUST(!tn_parameters_add(set, tensors[i].name, tensors[i].role, TN_F32, tensors[i].shape,
                                NULL));
    tn_loader_options options = {.size = sizeof options,
                                 .samples = SAMPLES,
                                 .batch_rows = 4,
                                 .compile = compile,
                                 .fill = fill};
    MUST(tn_loader_new(&options, &loader) == TN_OK);
}

static tn_status read_safetensors(tn_archive *archive, const char *name, const char *path)
{
    (void)name;
    return tn_archive_read_safetensors(archive, path);
}

static void read_model(uint32_t bits[TENSORS])
{
    for (int i = 0; i < TENSORS; i++)
        MUST(tn_parameters_read(set, tensors[i].name, &bits[i], sizeof *bits) == TN_OK);
}

static void load(const char *path, uint32_t flags, tn_loader *with_cursor)
{
    uint32_t before[TENSORS], after[TENSORS];
    tn_checkpoint_options options = {.size = sizeof options, .flags = flags, .loader = with_cursor};
    read_model(before);
    bool is_loaded = succeeds(tn_checkpoint_load(set, path, &options));
    read_model(after);
    MUST(is_loaded || memcmp(before, after, sizeof before) == 0);
    MUST(tn_loader_tell(loader).sample < SAMPLES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = put_file("input", data, size);
    char *description;
    succeeds(tn_file_describe(path, &description));
    free(description);
    if (!read_tensors(read_safetensors, path, 2 * size))
        return 0;
    load(path, 0, loader);
    load(path, TN_CHECKPOINT_WEIGHTS, NULL);
    load(path, TN_CHECKPOINT_MATCHING, loader);
    return 0;
}
