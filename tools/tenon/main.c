/* The `tenon` program: finds the command and runs it. */
#include "cli.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static const command commands[] = {
    /* name, function, traits, arguments with their least and greatest number, summary */
    {"devices", command_devices, 0, NULL, 0, 0, "List the devices, and say why others are missing"},
    {"ops", command_ops, COMMAND_MANY_DEVICES, NULL, 0, 0, "Show which ops each device runs"},
    {"check", command_check, 0, "[PLUGIN.so]", 0, 1, "Test a plugin against the reference"},
    {"bench", command_bench, COMMAND_RUNS_PLANS | COMMAND_MANY_DEVICES, "[WORKLOAD|MODEL.onnx]...",
     0, SIZE_MAX, "Check and time workloads on each device"},
    {"tune", command_tune, 0, "[WORKLOAD|MODEL.onnx]...", 0, SIZE_MAX,
     "Time a GPU's kernel variants, and keep the fastest"},
    {"cache", command_cache, 0, NULL, 0, 0, "Show or empty the cache of compiled kernels"},
    {"train", command_train, COMMAND_RUNS_PLANS, "mlp|lenet|nnue|gpt", 1, 1, "Train a network"},
    {"info", command_info, 0, "FILE", 1, 1, "Describe a model or a tensor file without loading it"},
#ifdef TENON_HAS_ONNX
    {"run", command_run, COMMAND_RUNS_PLANS, "MODEL.onnx", 1, 1, "Run an ONNX model"},
    {"generate", command_generate, COMMAND_RUNS_PLANS, "MODEL.onnx", 1, 1,
     "Generate tokens with a language model"},
#endif
};

static void show_log(void *user, tn_log_level level, const char *message)
{
    const invocation *call = user;
    if (level == TN_LOG_WARNING)
        say("warning: %s", message);
    else if (call->verbose)
        say("%s", message);
}

int main(int argc, char **argv)
{
    static invocation call;
    tn_set_log(show_log, &call);
    parse_command(&call, argc, argv, commands, COUNT_OF(commands));
    int status = call.command->run(&call);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        say("cannot write the output: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
