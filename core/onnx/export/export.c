/* Exporting a graph, with its shapes as they are or with an open batch size. */
#include "onnx/export/export.h"

#include "base/float_mode.h"
#include "formats/fail.h"

#include <tenon/onnx.h>

static tn_status check_arguments(const char *path, uint32_t flags)
{
    REQUIRE(path, "exporting needs a path");
    REQUIRE(!(flags & ~(uint32_t)TN_ONNX_EXTERNAL_DATA), "the export flags %#x are unknown", flags);
    return TN_OK;
}

tn_status tn_onnx_export(const tn_graph *graph, const char *path, uint32_t flags)
{
    TN_TRY(check_arguments(path, flags));
    USE_DEFAULT_FLOAT_MODE();
    sheet target = {0};
    tn_status status = translate_graph(graph, &target);
    if (status == TN_OK)
        status =
            write_sheet(&target, tn_graph_parameters(graph), path, flags & TN_ONNX_EXTERNAL_DATA);
    arena_free(&target.pool);
    return in_file(path, status);
}

typedef struct batched_export {
    tn_parameters *set;
    tn_onnx_batch_fn *build;
    void *user;
    sheet sheets[SAMPLED_BATCHES];
} batched_export;

static void clear_sheets(batched_export *self)
{
    for (int i = 0; i < SAMPLED_BATCHES; i++) {
        arena_free(&self->sheets[i].pool);
        self->sheets[i] = (sheet){0};
    }
}

static tn_status try_sizes(batched_export *self, const int64_t *sizes)
{
    clear_sheets(self);
    for (int i = 0; i < SAMPLED_BATCHES; i++) {
        tn_graph *graph = tn_graph_new(self->set);
        TRY_ALLOC(graph);
        tn_status status = self->build(self->user, graph, sizes[i]);
        USE_DEFAULT_FLOAT_MODE();
        if (status == TN_OK)
            status = translate_graph(graph, &self->sheets[i]);
        tn_graph_free(graph);
        TN_TRY(status);
    }
    USE_DEFAULT_FLOAT_MODE();
    return open_batch_size(self->sheets, sizes);
}

tn_status tn_onnx_export_batched(tn_parameters *set, tn_onnx_batch_fn *build, void *user,
                                 const char *path, uint32_t flags)
{
    /* A graph may be simpler where the batch size happens to equal another size, so these are rare
     * ones. The second set is for graphs with such sizes, and for those that take no larger batch.
     * Each has odd and even ones, to show what depends on that. */
    static const int64_t sizes[][SAMPLED_BATCHES] = {{23, 37, 43, 58}, {5, 7, 11, 6}};
    TN_TRY(check_arguments(path, flags));
    REQUIRE(set && build, "tn_onnx_export_batched needs a parameter set and a callback");
    batched_export self = {.set = set, .build = build, .user = user};
    tn_status status = try_sizes(&self, sizes[0]);
    if (status == TN_UNSUPPORTED || status == TN_BAD_ARGUMENT)
        status = try_sizes(&self, sizes[1]);
    if (status == TN_OK)
        status = write_sheet(self.sheets, set, path, flags & TN_ONNX_EXTERNAL_DATA);
    clear_sheets(&self);
    return in_file(path, status);
}
