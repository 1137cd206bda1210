/* Learns to tell words from numbers, one text of any length at a time: session [DEVICES] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/tenon.h>

static void check(tn_status status)
{
    if (status != TN_OK) {
        fprintf(stderr, "%s\n", tn_last_error());
        exit(EXIT_FAILURE);
    }
}

/* Called once for each length, and again without a label. */
static tn_status build(void *user, tn_session *session, tn_graph *graph)
{
    (void)user, (void)graph;
    tn_node bytes = tn_cast(tn_session_input_node(session, "text"), TN_I32);
    tn_node vectors = tn_embedding(bytes, "bytes", TN_F32, 256, 16);
    tn_node logits = tn_linear(tn_reduce(vectors, TN_METHOD_MEAN, TN_SHAPE(0), true), "head", 2);
    tn_output(tn_reduce(logits, TN_METHOD_ARGMAX, TN_SHAPE(1), false), "class");
    tn_port_info label = {.size = sizeof label};
    if (tn_session_input(session, "label", &label) == TN_OK) {
        tn_optimizer adam = tn_adam(0.05);
        tn_minimize(tn_softmax_crossentropy(logits, tn_session_input_node(session, "label")),
                    &adam);
    }
    return TN_OK;
}

static void run(tn_session *session, const char *text)
{
    check(tn_session_set(session, "text", TN_U8, TN_SHAPE((int64_t)strlen(text)), text));
    check(tn_session_run(session));
}

int main(int argc, char **argv)
{
    tn_context *context;
    tn_session *session;
    check(tn_open(argc > 1 ? argv[1] : NULL, &context));
    tn_parameters *weights = tn_parameters_new(context);
    check(tn_session_new(weights, build, NULL, NULL, &session));

    const char *samples[] = {"tenon", "2048", "mortise", "31", "oak", "1975631"};
    for (int32_t step = 0; step < 120; step++) {
        check(tn_session_set(session, "label", TN_I32, TN_SHAPE(1), &(int32_t){step % 2}));
        run(session, samples[step % 6]);
    }

    tn_session_unset(session, "label");
    const char *questions[] = {"stone", "86"};
    for (int i = 0; i < 2; i++) {
        int32_t answer;
        run(session, questions[i]);
        check(tn_session_get(session, "class", &answer, sizeof answer));
        printf("%s: %s\n", questions[i], answer ? "a number" : "a word");
    }

    tn_session_free(session);
    tn_parameters_free(weights);
    tn_close(context);
    return 0;
}
