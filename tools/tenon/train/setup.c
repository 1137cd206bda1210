/* Setting up a run of `tenon train`: its settings, its plans and its loader. */
#include "train.h"

#include <inttypes.h>

/* Rank 0's settings hold for all, and only it needs the files that are loaded and saved. */
static tn_status complete_settings(training *run)
{
    settings *flags = &run->flags;
    if (run->team->rank == 0)
        TN_TRY(inspect_files(run));
    flags->batch = flags->batch == UNSET ? run->task->batch : flags->batch;
    flags->rate = flags->rate == UNSET ? run->task->rate : flags->rate;
    flags->width = flags->width == UNSET ? run->task->width : flags->width;
    flags->accumulate = flags->accumulate == UNSET ? 1 : flags->accumulate;
    flags->autocast = flags->autocast == UNSET ? TN_F32 : flags->autocast;
    if (run->task == &gpt_task)
        complete_gpt_sizes(flags);
    int64_t *const counts[] = {
        &flags->epochs, &flags->steps,  &flags->batch, &flags->accumulate, &flags->autocast,
        &flags->width,  &flags->layers, &flags->heads, &flags->tokens,     &run->earlier_steps};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        run->team->share_bytes(counts[i], sizeof *counts[i]);
    run->team->share_bytes(&flags->rate, sizeof flags->rate);
    run->team->share_bytes(&flags->no_shuffle, sizeof flags->no_shuffle);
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

tn_graph *start_graph(const training *run)
{
    tn_graph *graph = allocated(tn_graph_new(run->set));
    tn_graph_set_autocast(graph, (tn_type)run->flags.autocast);
    return graph;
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

tn_status sum_over_test(training *run, tn_loader_options options, tn_loader **loader, double *total)
{
    options.rank = (uint32_t)run->team->rank;
    options.ranks = (uint32_t)run->team->ranks;
    options.user = run;
    bool explain = !*loader && run->team->rank == 0;
    if (!*loader)
        TN_TRY(tn_loader_new(&options, loader));
    double own = 0;
    do {
        tn_plan *plan;
        float part;
        TN_TRY(tn_loader_next(*loader, &plan));
        TN_TRY(explain ? run_explained(run->call, plan, "test batch") : tn_plan_run(plan));
        TN_TRY(tn_plan_get(plan, "total", &part, sizeof part));
        own += part;
        explain = false;
    } while (tn_loader_tell(*loader).sample);
    *total = run->team->sum(own);
    return TN_OK;
}

static tn_status compile_step(void *user, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    training *run = user;
    tn_graph *graph = start_graph(run);
    /* A rank that gets no rows still builds the network, to take part in its update. */
    tn_node loss = run->task->kind->add_loss(run, graph, rows ? rows : 1);
    tn_optimizer optimizer = run->task->optimizer(run->flags.rate);
    optimizer.accumulate = run->flags.accumulate;
    /* Ranks that accumulate each give their part of the loss, and meet only once in a step. */
    double share = (double)rows / (double)batch_rows;
    bool accumulates = optimizer.accumulate > 1;
    tn_status status = run->team->minimize(loss, share, &optimizer, accumulates ? NULL : &loss);
    if (accumulates)
        loss = rows ? tn_multiply(loss, tn_scalar(loss, share)) : tn_scalar(loss, 0);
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
    TN_TRY(add_step_record(run));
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
    free(run->sample);
    free((void *)run->flags.quantize.items);
}
