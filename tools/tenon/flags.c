/* Reads the command line with argp, from tables of flags. */
#include "cli.h"

#include <argp.h>
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    EXIT_WRONG_USAGE = 2,
    FIRST_KEY = 0x100, /* above every character, so that argp makes no short flags */
};

_Noreturn void wrong_usage(const char *format, ...)
{
    va_list arguments;
    char message[4096];
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    say("%s\nTry 'tenon --help' or 'tenon COMMAND --help'.", message);
    exit(EXIT_WRONG_USAGE);
}

size_t choose(const char *what, const char *text, const char *const *names, size_t count)
{
    char known[1024] = "";
    for (size_t i = 0; i < count; i++) {
        if (strcasecmp(text, names[i]) == 0)
            return i;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", names[i]);
    }
    wrong_usage("unknown %s '%s'; choose from %s", what, text, known);
}

const char *read_switch(const char *text, void *target)
{
    (void)text;
    *(bool *)target = true;
    return NULL;
}

const char *read_text(const char *text, void *target)
{
    *(const char **)target = text;
    return *text ? NULL : "a value that is not empty";
}

/* Such a name is usually an argument that the flag has swallowed, as in `bench --svg model.onnx`.
 */
const char *read_report(const char *text, void *target)
{
    if (has_extension(text, ".onnx") || has_extension(text, ".safetensors") ||
        has_extension(text, ".npy"))
        return "a file to write that is no model or tensor file";
    return read_text(text, target);
}

const char *read_text_list(const char *text, void *target)
{
    text_list *list = target;
    list->items = allocated(reallocarray(list->items, list->count + 1, sizeof *list->items));
    list->items[list->count++] = text;
    return NULL;
}

static bool is_blank(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return *text == '\0';
}

static bool parse_unsigned(const char *text, uint64_t least, uint64_t most, uint64_t *value)
{
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    bool whole = end != text && is_blank(end) && !strchr(text, '-');
    return whole && errno == 0 && *value >= least && *value <= most;
}

const char *read_count(const char *text, void *target)
{
    return parse_unsigned(text, 1, INT32_MAX, target) ? NULL : "plain digits from 1 to 2147483647";
}

const char *read_whole(const char *text, void *target)
{
    return parse_unsigned(text, 0, INT32_MAX, target) ? NULL : "plain digits from 0 to 2147483647";
}

const char *read_seed(const char *text, void *target)
{
    return parse_unsigned(text, 0, UINT64_MAX, target) ? NULL : "plain digits from 0 to 2^64 - 1";
}

const char *read_real(const char *text, void *target)
{
    char *end;
    double value = strtod(text, &end);
    if (*end == ',')
        return "a number with a decimal point and no comma";
    if (end == text || !is_blank(end) || !isfinite(value) || value < 0)
        return "a number that is 0 or more, such as 0.001 or 1e-3";
    *(double *)target = value;
    return NULL;
}

const char *read_weight_bits(const char *text, void *target)
{
    int64_t bits;
    if (read_count(text, &bits) || (bits != 8 && bits != 4))
        return "8 or 4";
    *(int32_t *)target = (int32_t)bits;
    return NULL;
}

static const char *read_precision(const char *text, void *target)
{
    const char *names[TN_PRECISION_INT8 + 1];
    for (size_t i = 0; i < COUNT_OF(names); i++)
        names[i] = tn_precision_name((tn_precision)i);
    *(tn_precision *)target = (tn_precision)choose("precision", text, names, COUNT_OF(names));
    return NULL;
}

/* The input of one argp_parse. */
typedef struct parsing {
    invocation *call;
    flag *flags;
    size_t flag_count;
} parsing;

const char *expand_home(invocation *call, const char *text)
{
    const char *home = getenv("HOME");
    if (!home || strncmp(text, "~/", strlen("~/")) != 0)
        return text;
    char *path = format_text("%s%s", home, text + 1);
    read_text_list(path, &call->home_paths);
    return path;
}

static void take_flag(invocation *call, const flag *given, const char *text)
{
    if (text && strncmp(text, "--", strlen("--")) == 0)
        wrong_usage("--%s needs %s before %s", given->name, given->value, text);
    const char *wanted = given->read(text ? expand_home(call, text) : NULL, given->target);
    if (wanted)
        wrong_usage("--%s takes %s, not '%s'", given->name, wanted, text);
}

static error_t take_word(int key, char *text, struct argp_state *state)
{
    parsing *input = state->input;
    invocation *call = input->call;
    if (key == ARGP_KEY_ARG && call->command) {
        read_text_list(text, &call->arguments);
    } else if (key == ARGP_KEY_ARG) {
        call->argv = state->argv + state->next - 1;
        call->argc = state->argc - state->next + 1;
        state->next = state->argc;
    } else if (key >= FIRST_KEY && key < FIRST_KEY + (int)input->flag_count) {
        take_flag(call, &input->flags[key - FIRST_KEY], text);
    } else if (key == 'h') {
        argp_state_help(state, stdout, ARGP_HELP_STD_HELP);
    } else {
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static void print_version(FILE *stream, struct argp_state *state)
{
    (void)state;
    fprintf(stream, "tenon %s\n", tn_version());
}

/* Parses call->argv by `own` and the common flags. */
static void parse(invocation *call, const flag *own, size_t own_count, const char *usage,
                  const char *description)
{
    const flag common[] = {
        {"device", "LIST", read_text_list, &call->devices,
         "Devices in fallback order, such as vulkan:1,cpu:threads=4 (default: TENON_DEVICE)"},
        {"strict", NULL, read_switch, &call->strict, "Do not end the list of devices with cpu"},
        {"precision", "full|split|half|int8", read_precision, &call->precision,
         "The least precision of matrix products (default: full)"},
        {"check-finite", NULL, read_switch, &call->check_finite,
         "Stop at the first NaN or infinity, and name the op that gave it"},
        {"explain", NULL, read_switch, &call->explain,
         "Show each kernel, its device and time, and why it fell back"},
        {"trace", "FILE", read_report, &call->trace, "Write one run as a Chrome trace"},
        {"graphviz", "FILE", read_report, &call->graphviz, "Write the plan as a Graphviz graph"},
        {"json", NULL, read_switch, &call->json, "Print the result as one JSON value"},
        {"verbose", NULL, read_switch, &call->verbose, "Show the library's and plugins' log"},
    };
    parsing input = {call, NULL, own_count + COUNT_OF(common)};
    input.flags = allocated(calloc(input.flag_count, sizeof *input.flags));
    struct argp_option *options = allocated(calloc(input.flag_count + 3, sizeof *options));
    for (size_t i = 0; i < input.flag_count; i++) {
        flag next = input.flags[i] = i < own_count ? own[i] : common[i - own_count];
        int group = i < own_count ? 1 : 2;
        options[i] =
            (struct argp_option){next.name, FIRST_KEY + (int)i, next.value, 0, next.help, group};
    }
    options[input.flag_count] = (struct argp_option){.doc = "Common flags:", .group = 2};
    options[input.flag_count + 1] = (struct argp_option){.key = 'h', .flags = OPTION_HIDDEN};

    struct argp parser = {options, take_word, usage, description, NULL, NULL, NULL};
    argp_err_exit_status = EXIT_WRONG_USAGE;
    argp_program_version_hook = print_version;
    error_t error = argp_parse(&parser, call->argc, call->argv, ARGP_IN_ORDER, NULL, &input);
    free(options);
    free(input.flags);
    if (error)
        wrong_usage("%s", strerror(error));
}

void parse_command(invocation *call, int argc, char **argv, const command *commands, size_t count)
{
    const char **names = allocated(calloc(count + 1, sizeof *names));
    char *description = format_text("Runs and trains tensor graphs on any device.\n\nCommands:");
    for (size_t i = 0; i < count; i++) {
        names[i] = commands[i].name;
        description = append_text(description, "\n  %-9s%s", names[i], commands[i].summary);
    }
    if (argc > 1 && strcasecmp(argv[1], "help") == 0) {
        memmove(argv + 1, argv + 2, (size_t)(argc - 2) * sizeof *argv);
        argv[argc - 1] = "--help";
    }
    call->argc = argc;
    call->argv = argv;
    argv[0] = "tenon";
    parse(call, NULL, 0, "COMMAND [ARGUMENT...]", description);
    free(description);
    if (call->argv == argv)
        wrong_usage("a command is missing");
    call->command = &commands[choose("command", call->argv[0], names, count)];
    free(names);
}

void parse_flags(invocation *call, const flag *flags, size_t count)
{
    const command *chosen = call->command;
    static char program[32]; /* argp keeps this for its messages */
    snprintf(program, sizeof program, "tenon %s", chosen->name);
    call->argv[0] = program;
    parse(call, flags, count, chosen->arguments, chosen->summary);

    if (call->arguments.count < chosen->least_arguments)
        wrong_usage("%s needs %s", chosen->name, chosen->arguments);
    if (call->arguments.count > chosen->most_arguments)
        wrong_usage("%s does not expect '%s'", chosen->name,
                    call->arguments.items[chosen->most_arguments]);
    if (call->devices.count > 1 && !(chosen->traits & COMMAND_MANY_DEVICES))
        wrong_usage("%s takes one --device; separate a fallback order with commas", chosen->name);
    if ((call->explain || call->trace || call->graphviz) && !(chosen->traits & COMMAND_RUNS_PLANS))
        say("%s has no plan to explain, trace or draw", chosen->name);
    call->output_is_data = call->json;
}
