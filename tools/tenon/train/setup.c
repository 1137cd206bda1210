/* Setting up a run of `tenon train`: its settings, its plans and its loader. */
#include "train.h"

#include <inttypes.h>

enum { DEFAULT_WIDTH = 256 };

/* Rank 0's settings hold for all, and only it needs the files that are loaded and saved. */
static tn_status complete_settings(training *run)
{
    settings *flags = &run->flags;
    if (run->team->rank == 0)
        TN_TRY(inspect_files(run));
    flags->batch = flags->batch == UNSET ? run->task->batch : flags->batch;
    flags->rate = flags->rate == UNSET ? run->task->rate : flags->rate;
    flags->width = flags->width == UNSET ? DEFAULT_WIDTH : flags->width;
    run->team->share_bytes(&flags->epochs, sizeof flags->epochs);
    run->team->share_bytes(&flags->steps, sizeof flags->steps);
    run->team->share_bytes(&flags->batch, sizeof flags->batch);
    run->team->share_bytes(&flags->rate, sizeof flags->rate);
    run->team->share_bytes(&flags->width, sizeof flags->width);
    run->team->share_bytes(&flags->no_shuffle, sizeof flags->no_shuffle);
    run->team->share_bytes(&run->earlier_steps, sizeof run->earlier_steps);
    return TN_OK;
}

tn_status check_same_count(const training *run, const char *what, uint64_t count)
{
    uint64_t expected = count;
    run->team->share_bytes(&expected, sizeof expected);
    if (count != expected)
        return tn_fail(TN_BAD_FILE, "the data has %" PRIu64 " %s, but %" PRIu64 " on rank 0", count,
                       what, expected);
    return TN_OK;
}

tn_status check_same_content(const training *run, const char *what, uint64_t checksum)
{
    uint64_t expected = checksum;
    run->team->share_bytes(&expected, sizeof expected);
    if (checksum != expected)
        return tn_fail(TN_BAD_FILE,
                       "the data has other %s than on rank 0; every rank needs the same files",
                       what);
    return TN_OK;
}

tn_status finish_graph(training *run, tn_graph *graph, tn_plan **plan)
{
    tn_status status = compile_plan(run->call, graph, plan);
    tn_graph_free(graph);
    TN_TRY(status);
    tn_plan_info info = {.size = sizeof info};
    tn_plan_get_info(*plan, &info);
    run->fallback_ops += info.fallback_ops;
    run->precision = info.precision;
    return TN_OK;
}

static tn_status compile_step(void *user, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    training *run = user;
    tn_graph *graph = allocated(tn_graph_new(run->set));
    /* A rank that gets no rows still builds the network, to take part in its update. */
    tn_node loss = run->task->kind->add_loss(run, graph, rows ? rows : 1);
    tn_optimizer optimizer = run->task->optimizer(run->flags.rate);
    tn_status status =
        run->team->minimize(loss, (double)rows / (double)batch_rows, &optimizer, &loss);
    if (status != TN_OK) {
        tn_graph_free(graph);
        return status;
    }
    tn_output(loss, "loss");
    return finish_graph(run, graph, plan);
}

static tn_status fill_step(void *user, const tn_batch *batch)
{
    const training *run = user;
    return run->task->kind->fill(run->data, batch);
}

static tn_status build(training *run)
{
    const settings *flags = &run->flags;
    run->set = allocated(tn_parameters_new(run->context));
    TN_TRY(tn_parameters_seed(run->set, (uint32_t)(flags->seed ^ flags->seed >> 32)));
    TN_TRY(add_record(run->set));
    tn_loader_options options = {
        .size = sizeof options,
        .flags = flags->no_shuffle ? 0 : TN_LOADER_SHUFFLE,
        .samples = run->samples,
        .batch_rows = (uint64_t)flags->batch,
        .seed = flags->seed,
        .window = run->window,
        .rank = (uint32_t)run->team->rank,
        .ranks = (uint32_t)run->team->ranks,
        .compile = compile_step,
        .fill = fill_step,
        .user = run,
    };
    return tn_loader_new(&options, &run->loader);
}

tn_status start_training(training *run)
{
    TN_TRY(open_job_devices(run->call, run->team, NULL, &run->context));
    TN_TRY(complete_settings(run));
    TN_TRY(run->task->kind->open(run));
    TN_TRY(build(run));
    if (run->team->rank == 0)
        TN_TRY(load_files(run));
    tn_cursor cursor = tn_loader_tell(run->loader);
    run->team->share_bytes(&cursor, sizeof cursor);
    tn_loader_seek(run->loader, cursor);
    return run->team->share_parameters(run->set);
}

void free_training(training *run)
{
    tn_loader_free(run->loader);
    run->task->kind->close(run);
    tn_parameters_free(run->set);
    tn_close(run->context);
    free((void *)run->flags.quantize.items);
}
