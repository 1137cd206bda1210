/* The sample of text that a trained GPT writes. */
#include "train.h"

#include <math.h>

enum { SAMPLE_BYTES = 200, LONGEST_CHARACTER = 4 };

static const double temperature = 0.8;

/* The largest of the logits, each with Gumbel noise, is a draw from their softmax. */
static uint8_t draw_byte(const float *logits, unsigned short state[3])
{
    int best = 0;
    double highest = -INFINITY;
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        double score = logits[byte] / temperature - log(-log(erand48(state)));
        if (score > highest) {
            highest = score;
            best = byte;
        }
    }
    return (uint8_t)best;
}

/* The length of the UTF-8 character that the bytes start with, or 0. */
static size_t character_length(const char *bytes, size_t count)
{
    for (size_t length = 1; length <= LONGEST_CHARACTER && length <= count && *bytes; length++) {
        json_t *valid = json_stringn(bytes, length);
        bool is_valid = valid != NULL;
        json_decref(valid);
        if (is_valid)
            return length;
    }
    return 0;
}

/* A network may write any bytes. Those that are no text, or could steer a terminal, become question
 * marks. */
static char *as_text(char *bytes, size_t count)
{
    for (size_t at = 0, length; at < count; at += length ? length : 1) {
        if (bytes[at] == '\t' || bytes[at] == '\r')
            bytes[at] = ' ';
        if (!(length = character_length(bytes + at, count - at)))
            bytes[at] = '?';
    }
    bytes[count] = '\0';
    return printable_text(bytes);
}

/* The window holds the latest bytes. What follows them in it changes no logit that is read. */
static tn_status extend(const training *run, tn_plan *plan, uint8_t *bytes, float *logits)
{
    size_t tokens = (size_t)run->flags.tokens;
    uint64_t seed = tn_loader_tell(run->loader).seed;
    unsigned short state[3] = {1, (unsigned short)seed, (unsigned short)(seed >> 16)};
    for (size_t count = 1; count < SAMPLE_BYTES; count++) {
        size_t first = count > tokens ? count - tokens : 0;
        TN_TRY(tn_plan_set(plan, "text", bytes + first, tokens));
        TN_TRY(tn_plan_run(plan));
        TN_TRY(tn_plan_get(plan, "logits", logits, tokens * BYTE_VALUES * sizeof *logits));
        bytes[count] = draw_byte(logits + (count - 1 - first) * BYTE_VALUES, state);
    }
    return TN_OK;
}

tn_status write_sample(training *run, tn_plan *plan, uint8_t first)
{
    uint8_t *bytes = allocated(calloc(SAMPLE_BYTES + (size_t)run->flags.tokens, 1));
    float *logits = allocated(calloc((size_t)run->flags.tokens, BYTE_VALUES * sizeof *logits));
    bytes[0] = first;
    tn_status status = extend(run, plan, bytes, logits);
    if (status == TN_OK)
        run->sample = as_text((char *)bytes, SAMPLE_BYTES);
    free(logits);
    free(bytes);
    return status;
}
