/* `tenon generate`: continues sequences of tokens with an exported language model. */
#include "input_files.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    USUAL_STEPS = 64,
    CAPACITY_UNIT = 256, /* so that most prompts find their kernels in the cache */
};

typedef struct token_list {
    int32_t *items;
    size_t count;
} token_list;

typedef struct prompt_list {
    token_list *items;
    size_t count;
} prompt_list;

typedef struct job {
    invocation *call;
    prompt_list prompts;
    token_list stops;
    text_list input_flags;
    int64_t steps, capacity;
    tn_sampling sampling;

    tn_context *context;
    tn_parameters *set;
    tn_onnx *model;
    tn_archive *inputs;
    tn_decoder *decoder;
    int32_t *chosen;   /* one for each sequence */
    json_t *sequences; /* of the new tokens */
    double tokens_per_second, prompt_tokens_per_second;
} job;

/* ---- Flags ---------------------------------------------------------------------------------- */

static const char *skip_spaces(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* Appends to a token_list. It also takes a list as Python or NumPy prints one. */
static const char *read_tokens(const char *text, void *target)
{
    static const char wanted[] = "token numbers such as 1,2,3; Tenon has no tokeniser";
    token_list *list = target;
    text = skip_spaces(text);
    bool is_bracketed = *text == '[';
    text = skip_spaces(text + is_bracketed);
    do {
        char *end;
        long long token = strtoll(text, &end, 10);
        if (!isdigit((unsigned char)*text) || token > INT32_MAX)
            return wanted;
        list->items = allocated(reallocarray(list->items, list->count + 1, sizeof *list->items));
        list->items[list->count++] = (int32_t)token;
        text = skip_spaces(end);
        text = skip_spaces(text + (*text == ','));
    } while (*text && *text != ']');
    return (*text == ']') == is_bracketed && !*skip_spaces(text + is_bracketed) ? NULL : wanted;
}

static const char *read_prompt(const char *text, void *target)
{
    prompt_list *list = target;
    list->items = allocated(reallocarray(list->items, list->count + 1, sizeof *list->items));
    list->items[list->count] = (token_list){0};
    return read_tokens(text, &list->items[list->count++]);
}

static const char *read_share(const char *text, void *target)
{
    const double *share = target;
    return read_real(text, target) || *share == 0 || *share > 1
               ? "a number above 0 and up to 1, such as 0.9"
               : NULL;
}

/* ---- Generating ----------------------------------------------------------------------------- */

static tn_decoder_info info_of(const job *work)
{
    tn_decoder_info info = {.size = sizeof info};
    tn_decoder_get_info(work->decoder, &info);
    return info;
}

static tn_status prepare(job *work)
{
    int64_t longest = 0;
    for (size_t i = 0; i < work->prompts.count; i++)
        if ((int64_t)work->prompts.items[i].count > longest)
            longest = (int64_t)work->prompts.items[i].count;
    int64_t ample = (longest + work->steps + CAPACITY_UNIT - 1) / CAPACITY_UNIT * CAPACITY_UNIT;
    tn_plan_options plans = plan_options(work->call);
    tn_decoder_options options = {sizeof options, plans.flags, plans.precision,
                                  (uint32_t)work->prompts.count,
                                  .capacity = work->capacity ? work->capacity : ample};
    TN_TRY(open_devices(work->call, NULL, &work->context));
    work->set = allocated(tn_parameters_new(work->context));
    TN_TRY(load_model(work->call, work->set, work->call->arguments.items[0], &work->model));
    TN_TRY(tn_onnx_decoder(work->model, &options, &work->decoder));
    /* A stop token may come in time. */
    REQUIRE(longest + (work->stops.count ? 0 : work->steps) <= info_of(work).capacity,
            "the cache would be full: %" PRId64 " tokens and %" PRId64
            " steps exceed its capacity of %" PRId64 "%s",
            longest, work->steps, info_of(work).capacity,
            info_of(work).capacity < options.capacity ? ", the positions that the model has" : "");

    TN_TRY(tn_archive_new(&work->inputs));
    TN_TRY(read_input_files(work->set, work->model, work->input_flags, work->inputs));
    tn_array input = {.size = sizeof input};
    for (size_t i = 0; tn_archive_at(work->inputs, i, &input) == TN_OK; i++)
        TN_TRY(
            tn_decoder_set_input(work->decoder, input.name, input.type, input.shape, input.data));
    work->sampling.stop_tokens = work->stops.items;
    work->sampling.stop_count = (uint32_t)work->stops.count;
    return tn_decoder_set_sampling(work->decoder, &work->sampling);
}

/* Empties the sequences, and gives each at most so many tokens of its prompt. */
static tn_status start_over(job *work, size_t most)
{
    for (size_t i = 0; i < work->prompts.count; i++) {
        token_list prompt = work->prompts.items[i];
        TN_TRY(tn_decoder_rewind(work->decoder, i, 0));
        TN_TRY(tn_decoder_append(work->decoder, i, prompt.items,
                                 prompt.count < most ? prompt.count : most));
    }
    return TN_OK;
}

/* From the start of the sequences to their first new token, in tokens of the prompts a second. */
static tn_status time_reading(job *work, size_t most, double *rate)
{
    TN_TRY(start_over(work, most));
    double count = 0, start = seconds_now();
    for (size_t i = 0; i < work->prompts.count; i++)
        count += fmin((double)work->prompts.items[i].count, (double)most);
    TN_TRY(tn_decoder_next(work->decoder, 1, work->chosen));
    *rate = count / (seconds_now() - start);
    return TN_OK;
}

/* Keeps the tokens that have been chosen, and shows one sequence's as they come. */
static size_t keep_chosen(job *work)
{
    size_t count = 0;
    for (size_t i = 0; i < work->prompts.count; i++) {
        json_t *sequence = json_array_get(work->sequences, i);
        if (work->chosen[i] < 0)
            continue;
        if (work->prompts.count == 1 && !work->call->json) {
            printf("%s%" PRId32, json_array_size(sequence) ? "," : "", work->chosen[i]);
            fflush(stdout);
        }
        json_array_append_new(sequence, allocated(json_integer(work->chosen[i])));
        count++;
    }
    return count;
}

static tn_status generate(job *work)
{
    double start = 0, timed = 0;
    TN_TRY(start_over(work, SIZE_MAX));
    for (int64_t step = 0; step < work->steps && !ferror(stdout); step++) {
        TN_TRY(tn_decoder_next(work->decoder, work->steps - step, work->chosen));
        size_t count = keep_chosen(work);
        if (count == 0)
            break;
        if (step == 0)
            start = seconds_now();
        else
            work->tokens_per_second = (timed += (double)count) / (seconds_now() - start);
    }
    return TN_OK;
}

/* ---- Results -------------------------------------------------------------------------------- */

static void finish_lines(const job *work)
{
    for (size_t i = 0; i < work->prompts.count; i++) {
        size_t index;
        json_t *token;
        json_array_foreach (json_array_get(work->sequences, i), index, token)
            if (work->prompts.count > 1)
                printf("%s%" JSON_INTEGER_FORMAT, index ? "," : "", json_integer_value(token));
        putchar('\n');
    }
}

static void report(job *work)
{
    const char *device = tn_device_id(tn_context_device(work->context, 0));
    tn_decoder_info info = info_of(work);
    if (!work->call->json) {
        say("%.4g tokens/s on %s", work->tokens_per_second, device);
        if (info.fallback_ops)
            say("%" PRIu64 " ops did not run on %s; --explain says why", info.fallback_ops, device);
        return;
    }
    print_json(work->call,
               json_pack("{s:s, s:O, s:O, s:o, s:o, s:I, s:I, s:b}", "device", device, "tokens",
                         json_array_get(work->sequences, 0), "sequences", work->sequences,
                         "prompt_tokens_per_s", json_measure(work->prompt_tokens_per_second),
                         "tokens_per_s", json_measure(work->tokens_per_second), "fallback_ops",
                         (json_int_t)info.fallback_ops, "capacity", (json_int_t)info.capacity,
                         "fixed_cache", !(info.flags & TN_DECODER_EACH_LENGTH)));
}

static tn_status run_job(job *work)
{
    TN_TRY(prepare(work));
    TN_TRY(start_over(work, SIZE_MAX)); /* so that a bad token is refused before any work */
    /* The first of these compiles the step. The second gives its rate, should no other follow. */
    tn_status status = time_reading(work, 1, &work->tokens_per_second);
    FAIL_UNLESS(status != TN_NOT_FOUND, status, "%s: give --input NAME=FILE.npy", tn_last_error());
    TN_TRY(status);
    TN_TRY(time_reading(work, 1, &work->tokens_per_second));
    status = generate(work);
    if (!work->call->json)
        finish_lines(work);
    TN_TRY(status);
    TN_TRY(explain_decoder(work->call, work->decoder, "step"));
    if (work->call->json && work->steps > 0)
        TN_TRY(time_reading(work, SIZE_MAX, &work->prompt_tokens_per_second));
    TN_TRY(start_over(work, SIZE_MAX));
    TN_TRY(explain_decoder(work->call, work->decoder, "prompt"));
    report(work);
    return TN_OK;
}

int command_generate(invocation *call)
{
    /* Wrong usage exits while it holds memory. */
    static job work = {.steps = USUAL_STEPS,
                       .sampling.size = sizeof(tn_sampling),
                       .prompt_tokens_per_second = NAN};
    const flag flags[] = {
        {"tokens", "1,2,3", read_prompt, &work.prompts, "The prompt; repeat it for a batch"},
        {"steps", "N", read_whole, &work.steps, "The most tokens to generate (default: 64)"},
        {"temperature", "T", read_real, &work.sampling.temperature,
         "Draw tokens at this temperature (default: 0, which takes the likeliest)"},
        {"top-k", "K", read_whole, &work.sampling.top_k,
         "Draw from the K likeliest (default: 0, all)"},
        {"top-p", "P", read_share, &work.sampling.top_p,
         "Draw from the fewest that have this probability (default: 1)"},
        {"seed", "S", read_seed, &work.sampling.seed, "Of the draws (default: 0)"},
        {"stop", "ID", read_tokens, &work.stops, "End with this token; may be a list, or repeated"},
        {"input", "[NAME=]FILE", read_text_list, &work.input_flags,
         "Further inputs, such as an encoder's output, as for `tenon run`"},
        {"capacity", "N", read_count, &work.capacity,
         "Tokens that the cache holds (default: enough for the steps)"},
        QUANTIZE_FLAG(call),
    };
    parse_flags(call, flags, COUNT_OF(flags));
    if (!work.prompts.count)
        wrong_usage("give the prompt's token numbers, as in --tokens 1,2,3");
    if (work.sampling.temperature == 0 &&
        (work.sampling.top_k > 1 || fmod(work.sampling.top_p, 1) > 0))
        say("warning: without a --temperature, the likeliest token is taken");
    work.call = call;
    work.chosen = allocated(calloc(work.prompts.count, sizeof *work.chosen));
    work.sequences = allocated(json_array());
    for (size_t i = 0; i < work.prompts.count; i++)
        json_array_append_new(work.sequences, allocated(json_array()));

    int status = exit_status(run_job(&work));
    tn_decoder_free(work.decoder);
    tn_onnx_free(work.model);
    tn_parameters_free(work.set);
    tn_close(work.context);
    tn_archive_free(work.inputs);
    json_decref(work.sequences);
    for (size_t i = 0; i < work.prompts.count; i++)
        free(work.prompts.items[i].items);
    free(work.prompts.items);
    free(work.stops.items);
    free(work.input_flags.items);
    free(work.chosen);
    return status;
}
