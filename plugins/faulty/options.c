/* Reads the faulty plugin's device options. */
#include "faulty.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The words that an option takes, in the order of their values or bits. */
typedef struct vocabulary {
    const char *const *words;
    size_t count;
} vocabulary;

#define VOCABULARY(...)                                                                            \
    {                                                                                              \
        (const char *const[]){__VA_ARGS__}, COUNT_OF(((const char *const[]){__VA_ARGS__}))         \
    }

static const vocabulary kinds = VOCABULARY(EACH_OP_KIND(OP_KIND_NAME));
static const vocabulary features = VOCABULARY(
    "strided_inputs", "strided_outputs", "aliasing", "prologues", "epilogues", "checks_indices",
    "thread_safe", "channels_last", "split_precision", "half_precision", "lost_at_fork", "serial",
    "label_smoothing", "wide_loss", "overwrites_logits", "named_ops", "varying_sizes", "unsigned",
    "layouts", "shared_kernels", "int8_precision", "row_prologues");
static const vocabulary moments = VOCABULARY("answering", "preparing", "compiling");

static tn_status read_word(const tn_option *option, const char *word, size_t length,
                           vocabulary known, size_t *position)
{
    char list[512] = "";
    for (size_t i = 0; i < known.count; i++) {
        *position = i;
        if (strlen(known.words[i]) == length && strncasecmp(known.words[i], word, length) == 0)
            return TN_OK;
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s", i ? ", " : "",
                 known.words[i]);
    }
    return host->fail(TN_BAD_ARGUMENT, "option %s does not know \"%.*s\"; it takes %s", option->key,
                      length < 64 ? (int)length : 64, word, list);
}

/* `all`, or words joined by '+'. */
static tn_status read_set(const tn_option *option, vocabulary known, uint64_t *bits)
{
    *bits = strcasecmp(option->value, "all") == 0 ? UINT64_MAX : 0;
    for (const char *word = option->value; *bits != UINT64_MAX; word++) {
        size_t length = strcspn(word, "+"), position = 0;
        TRY(read_word(option, word, length, known, &position));
        *bits |= UINT64_C(1) << position;
        word += length;
        if (!*word)
            break;
    }
    return TN_OK;
}

static tn_status read_number(const tn_option *option, uint64_t most, uint64_t *number)
{
    size_t digits = strspn(option->value, "0123456789");
    *number = strtoull(option->value, NULL, 10);
    if (digits == 0 || option->value[digits] || *number > most)
        return host->fail(TN_BAD_ARGUMENT, "option %s takes a number from 0 to %" PRIu64,
                          option->key, most);
    return TN_OK;
}

static tn_status read_option(const tn_option *option, settings *result)
{
    const char *key = option->key;
    if (strcmp(key, "wrap") == 0) {
        snprintf(result->wrap, sizeof result->wrap, "%s", option->value);
        for (char *letter = result->wrap; *letter; letter++)
            if (*letter >= 'A' && *letter <= 'Z')
                *letter += 'a' - 'A';
        return TN_OK;
    }
    if (strcmp(key, "refuse") == 0 || strcmp(key, "only") == 0) {
        uint64_t listed;
        TRY(read_set(option, kinds, &listed));
        result->refused_kinds |= strcmp(key, "only") == 0 ? ~listed : listed;
        return TN_OK;
    }
    if (strcmp(key, "when") == 0) {
        size_t position = 0;
        TRY(read_word(option, option->value, strlen(option->value), moments, &position));
        result->when = (moment)position;
        return TN_OK;
    }
    if (strcmp(key, "hide") == 0)
        return read_set(option, features, &result->hidden_features);
    if (strcmp(key, "share") == 0)
        return read_number(option, 100, &result->share);
    if (strcmp(key, "late") == 0)
        return read_number(option, 1, &result->late);
    if (strcmp(key, "limit") == 0)
        return read_number(option, INT64_MAX, &result->limit);
    if (strcmp(key, "seed") == 0)
        return read_number(option, INT64_MAX, &result->seed);
    return read_number(option, INT64_MAX,
                       strcmp(key, "fail") == 0 ? &result->failing_call : &result->losing_call);
}

tn_status read_settings(const tn_option *options, size_t count, settings *result)
{
    *result = (settings){.wrap = "cpu"};
    for (size_t i = 0; i < count; i++)
        TRY(read_option(&options[i], result));
    return TN_OK;
}
