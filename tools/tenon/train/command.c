/* `tenon train`: its flags and its report. */
#include "train.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { DEFAULT_EPOCHS = 5 };

static const task *choose_task(const char *name)
{
    const task *const tasks[] = {&mlp_task, &lenet_task, &nnue_task, &gpt_task};
    const char *names[COUNT_OF(tasks)];
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        names[i] = tasks[i]->name;
    return tasks[choose("network", name, names, COUNT_OF(names))];
}

static const char *read_autocast(const char *text, void *target)
{
    static const char *const names[] = {"bf16", "f16", "off"};
    static const tn_type types[] = {TN_BF16, TN_F16, TN_F32};
    *(int64_t *)target = types[choose("autocast type", text, names, COUNT_OF(names))];
    return NULL;
}

static void read_settings(invocation *call, settings *into)
{
    *into = (settings){.epochs = UNSET,
                       .steps = UNSET,
                       .batch = UNSET,
                       .accumulate = UNSET,
                       .autocast = UNSET,
                       .width = UNSET,
                       .layers = UNSET,
                       .heads = UNSET,
                       .tokens = UNSET,
                       .rate = UNSET};
    const flag flags[] = {
        {"data", "PATH", read_text, &into->data,
         "A folder of IDX files (default: Debian's Fashion-MNIST), for nnue a file of "
         "positions, or for gpt a text file"},
        {"epochs", "N", read_whole, &into->epochs,
         "Stop after epoch N, counting those of a resumed run (default: 5, without --steps)"},
        {"steps", "N", read_whole, &into->steps, "Stop after N more steps"},
        {"batch", "N", read_count, &into->batch,
         "Samples in a batch (default: 128; nnue: 16384; gpt: 32)"},
        {"accumulate", "N", read_count, &into->accumulate, "Batches in a step (default: 1)"},
        {"autocast", "bf16|f16|off", read_autocast, &into->autocast,
         "Make the products in that type, over f32 weights"},
        {"rate", "R", read_real, &into->rate, "The first rate (default: 0.001; mlp: 0.1)"},
        {"seed", "S", read_seed, &into->seed, "Fixes the first weights and the order (default: 0)"},
        {"no-shuffle", NULL, read_switch, &into->no_shuffle, "Take the samples in their order"},
        {"load", "FILE", read_text, &into->load, "Start from these weights"},
        {"partial", NULL, read_switch, &into->partial, "Load only the tensors that match"},
        {"resume", "FILE", read_text, &into->resume, "Go on from where this checkpoint stopped"},
        {"save", "FILE", read_text, &into->save,
         "Save the whole state: after epochs, at the end and on Ctrl-C"},
        {"save-every", "N", read_count, &into->save_every, "Also save after every N steps"},
        {"save-weights", "FILE", read_text, &into->save_weights,
         "Save the weights alone at the end, as a state_dict"},
#ifdef TENON_HAS_ONNX
        {"save-onnx", "FILE", read_text, &into->save_onnx,
         "Save the network at the end, as an ONNX model"},
#endif
        {"width", "N", read_count, &into->width,
         "Of gpt (default: 128), or of nnue's first layer (256); or that of the file loaded"},
        {"layers", "N", read_count, &into->layers, "gpt: its blocks (default: 4)"},
        {"heads", "N", read_count, &into->heads,
         "gpt: of attention (default: one for each 64 of the width)"},
        {"tokens", "N", read_count, &into->tokens, "gpt: bytes in a sample (default: 64)"},
        {"export", "FILE", read_text, &into->export, "nnue: save integer weights at the end"},
        {"quantize", "NAME=TYPE:SCALE", read_text_list, &into->quantize,
         "nnue: export one tensor differently, such as l2.weight=i8:64"},
    };
    parse_flags(call, flags, COUNT_OF(flags));
    if (into->epochs == UNSET && into->steps == UNSET)
        into->epochs = DEFAULT_EPOCHS;
}

/* Refuses an output that would overwrite the data, or a file of another kind that the run uses. */
static void check_outputs_apart(const settings *flags)
{
    const struct {
        const char *output, *other, *flags;
    } pairs[] = {
        {flags->save, flags->data, "--save and --data"},
        {flags->save_weights, flags->data, "--save-weights and --data"},
        {flags->save_weights, flags->save, "--save-weights and --save"},
        {flags->save_weights, flags->resume, "--save-weights and --resume"},
        {flags->save_onnx, flags->data, "--save-onnx and --data"},
        {flags->save_onnx, flags->load, "--save-onnx and --load"},
        {flags->save_onnx, flags->resume, "--save-onnx and --resume"},
        {flags->save_onnx, flags->save, "--save-onnx and --save"},
        {flags->save_onnx, flags->save_weights, "--save-onnx and --save-weights"},
        {flags->save_onnx, flags->export, "--save-onnx and --export"},
        {flags->export, flags->data, "--export and --data"},
        {flags->export, flags->load, "--export and --load"},
        {flags->export, flags->resume, "--export and --resume"},
        {flags->export, flags->save, "--export and --save"},
        {flags->export, flags->save_weights, "--export and --save-weights"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (same_file(pairs[i].output, pairs[i].other))
            wrong_usage("%s name the same file", pairs[i].flags);
}

static void check_settings(const task *chosen, const settings *flags)
{
    if (flags->load && flags->resume)
        wrong_usage("give either --load or --resume");
    if (flags->partial && !flags->load)
        wrong_usage("--partial needs --load");
    if (flags->save_every && !flags->save)
        wrong_usage("--save-every needs --save");
    if (flags->quantize.count && !flags->export)
        wrong_usage("--quantize needs --export");
    if (chosen != &nnue_task && flags->export)
        wrong_usage("--export is for nnue");
    if (!chosen->width && flags->width != UNSET)
        wrong_usage("--width is for nnue and gpt");
    if (chosen != &gpt_task &&
        (flags->layers != UNSET || flags->heads != UNSET || flags->tokens != UNSET))
        wrong_usage("--layers, --heads and --tokens are for gpt");
    if (flags->width > MOST_WIDTH)
        wrong_usage("--width is at most %d", MOST_WIDTH);
    if (flags->layers > MOST_LAYERS)
        wrong_usage("--layers is at most %d", MOST_LAYERS);
    if (flags->tokens > MOST_TOKENS)
        wrong_usage("--tokens is at most %d", MOST_TOKENS);
    if (chosen == &gpt_task && !flags->data)
        wrong_usage("gpt needs --data FILE, a text file");
    if (chosen == &nnue_task && !flags->data)
        wrong_usage("nnue needs --data FILE, a file of 32-byte positions");
    check_quantize_flags(&flags->quantize);
    check_outputs_apart(flags);
}

static void add_training_fields(const training *run, json_t *result)
{
    tn_type autocast = (tn_type)run->flags.autocast;
    json_object_set_new(result, "autocast",
                        autocast == TN_F32 ? json_null() : json_string(tn_type_name(autocast)));
    json_object_set_new(result, "accumulate", json_integer(run->flags.accumulate));
    tn_optimizer_state state = {.size = sizeof state};
    if (autocast == TN_F16 && tn_parameters_get_optimizer_state(run->set, NULL, &state) == TN_OK) {
        json_object_set_new(result, "loss_scale", json_measure(state.loss_scale));
        json_object_set_new(result, "skipped_steps", json_integer(state.skipped_steps));
    }
    if (!isnan(run->accuracy))
        json_object_set_new(result, "test_accuracy", json_real(run->accuracy));
    if (!isnan(run->test_loss))
        json_object_set_new(result, "test_loss", json_measure(run->test_loss));
    if (run->sample)
        json_object_set_new(result, "sample", json_text(run->sample));
}

static void report(const training *run)
{
    const char *device = tn_device_id(tn_context_device(run->context, 0));
    if (run->call->json) {
        json_t *result = allocated(
            json_pack("{s:s, s:o, s:I, s:I, s:o, s:f, s:I}", "network", run->task->name, "device",
                      json_text(device), "steps", (json_int_t)run->steps, "total_steps",
                      (json_int_t)run->earlier_steps + run->steps, "loss", json_measure(run->loss),
                      "seconds", run->seconds, "fallback_ops", (json_int_t)run->fallback_ops));
        json_object_set_new(result, "precision", json_string(tn_precision_name(run->precision)));
        json_object_set_new(result, "ranks", json_integer(run->team->ranks));
        add_training_fields(run, result);
        print_json(run->call, result);
        return;
    }
    printf("%s on %s: %" PRId64 " step%s in %.2f s", run->task->name, device, run->steps,
           run->steps == 1 ? "" : "s", run->seconds);
    if (run->steps)
        printf(", loss %.6g", run->loss);
    if (!isnan(run->accuracy))
        printf(", test accuracy %.4f", run->accuracy);
    if (!isnan(run->test_loss))
        printf(", test loss %.4f", run->test_loss);
    printf(", precision %s, %" PRIu64 " fallback ops\n", tn_precision_name(run->precision),
           run->fallback_ops);
    if (run->sample)
        printf("\n%s\n", run->sample);
}

static tn_status run_training(training *run)
{
    TN_TRY(start_training(run));
    TN_TRY(train(run));
    TN_TRY(save_results(run));
    if (run->team->rank != 0)
        return TN_OK;
    if (run->task->kind->finish && !run->stop_signal)
        TN_TRY(run->task->kind->finish(run));
    report(run);
    return TN_OK;
}

int command_train(invocation *call)
{
    training run = {.call = call, .loss = NAN, .accuracy = NAN, .test_loss = NAN};
    read_settings(call, &run.flags);
    run.task = choose_task(call->arguments.items[0]);
    check_settings(run.task, &run.flags);
    note_ignored_signals();
    run.team = join_job();
    int status = job_exit_status(run.team, run_training(&run));
    free_training(&run);
    status = run.team->finish(status);
    return status == EXIT_SUCCESS && run.stop_signal ? 128 + run.stop_signal : status;
}
