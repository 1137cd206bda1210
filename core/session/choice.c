/* Choosing a decoder's next token on the device. The model's plan takes the likeliest. A draw is a
 * small plan of its own that then overrules it, with the settings as inputs. */
#include "base/sized.h"
#include "session/decoder.h"

#include <math.h>
#include <stdlib.h>

#define INPUT_REALS "reals"       /* f32 [2]: one over the temperature, and top_p */
#define INPUT_INTEGERS "integers" /* i32 [3]: top_k, and the halves of the seed */

void decoder_assign_choice(const tn_decoder *self, tn_node token, tn_node position)
{
    tn_graph *graph = token->graph;
    tn_node chosen = graph_parameter(graph, self->states[STATE_CHOSEN]);
    tn_node place = tn_mod(tn_reshape(position, TN_SHAPE(-1, 1)), tn_scalar(position, MOST_AHEAD));
    tn_node is_new = tn_equal(tn_range(graph, TN_I32, MOST_AHEAD, 0, 1), place);
    tn_assign(chosen, tn_where(is_new, tn_reshape(token, TN_SHAPE(-1, 1)), chosen));
    tn_assign(graph_parameter(graph, self->states[STATE_TOKEN]), token);
}

static tn_node setting(tn_node all, int64_t index)
{
    return tn_slice(all, 0, index, 1, 1);
}

/* [B, 1], uniform on [0, 1). It has no state, so steps that are taken back change no later draw. */
static tn_node uniform_at(tn_node position, tn_node integers)
{
    BEGIN_OP("random", position, integers);
    tn_node sequence = element_positions(scope.graph, TN_I32, position->shape);
    struct tn_graph_node draft = {.type = TN_I32, .as.instruction.code = TN_CODE_RANDOM};
    tn_node bits = node_add_elementwise(
        draft, NODES(tn_xor(sequence, setting(integers, 2)), position, setting(integers, 1)));
    tn_node whole = tn_cast(tn_and(bits, tn_scalar(bits, 0x1p24 - 1)), TN_F32);
    return tn_reshape(times(whole, 0x1p-24), TN_SHAPE(-1, 1));
}

tn_status decoder_build_draw(void *user, tn_session *session, tn_graph *graph)
{
    const tn_decoder *self = user;
    const int64_t vocabulary = self->model.vocabulary;
    tn_graph_set_label(graph, "draw");
    tn_node reals = tn_session_input_node(session, INPUT_REALS);
    tn_node integers = tn_session_input_node(session, INPUT_INTEGERS);
    tn_node position = graph_parameter(graph, self->states[STATE_START]), tokens;
    tn_node sorted = tn_sort(graph_parameter(graph, self->states[STATE_LOGITS]), 1, true, &tokens);

    tn_node below_best = tn_subtract(sorted, tn_slice(sorted, 1, 0, 1, 1));
    tn_node is_in_k = tn_less(tn_range(graph, TN_I32, vocabulary, 0, 1), setting(integers, 0));
    tn_node weights = zero_unless(is_in_k, tn_exp(tn_multiply(below_best, setting(reals, 0))));
    tn_node sums = tn_cumulative_sum(weights, 1);
    tn_node enough = tn_multiply(tn_slice(sums, 1, vocabulary - 1, 1, 1), setting(reals, 1));
    tn_node is_in_p = tn_less(tn_subtract(sums, weights), enough);
    tn_node total = tn_reduce(zero_unless(is_in_p, sums), TN_METHOD_MAX, TN_SHAPE(1), true);

    tn_node is_past = tn_greater(sums, tn_multiply(total, uniform_at(position, integers)));
    tn_node rank = tn_reduce(tn_cast(is_past, TN_I32), TN_METHOD_ARGMAX, TN_SHAPE(1), true);
    decoder_assign_choice(self, tn_reshape(tn_gather_elements(tokens, rank, 1), TN_SHAPE(-1)),
                          position);
    return TN_OK;
}

tn_status decoder_draw(tn_decoder *self)
{
    const tn_sampling *from = &self->sampling;
    if (from->temperature == 0 || from->top_k == 1)
        return TN_OK;
    tn_session *session;
    TN_TRY(decoder_open_session(self, SESSION_DRAW, &session));
    if (!self->has_set_sampling) {
        /* Within these bounds no product with a difference of logits is NaN. */
        const float reals[] = {(float)fmin(fmax(1 / from->temperature, 1e-30), 1e30),
                               from->top_p == 0 ? 1 : (float)from->top_p};
        const uint32_t integers[] = {from->top_k && from->top_k < INT32_MAX ? (uint32_t)from->top_k
                                                                            : INT32_MAX,
                                     (uint32_t)from->seed, (uint32_t)(from->seed >> 32)};
        TN_TRY(tn_session_set(session, INPUT_REALS, TN_F32, TN_SHAPE(2), reals));
        TN_TRY(tn_session_set(session, INPUT_INTEGERS, TN_I32, TN_SHAPE(3), integers));
        self->has_set_sampling = true;
    }
    return tn_session_run(session);
}

tn_status tn_decoder_set_sampling(tn_decoder *self, const tn_sampling *given)
{
    REQUIRE(self && given && TN_HAS(given, seed),
            "tn_decoder_set_sampling needs a decoder, and a tn_sampling with its size");
    REQUIRE(isfinite(given->temperature) && given->temperature >= 0,
            "the temperature must be finite and not negative, not %g", given->temperature);
    REQUIRE(given->top_k >= 0, "top_k must not be negative");
    REQUIRE(given->top_p >= 0 && given->top_p <= 1, "top_p must be from 0 to 1, not %g",
            given->top_p);
    REQUIRE(given->stop_tokens || !given->stop_count, "the stop tokens are NULL");
    int32_t *stop_tokens = calloc((size_t)given->stop_count + 1, sizeof *stop_tokens);
    TRY_ALLOC(stop_tokens);
    if (given->stop_count)
        memcpy(stop_tokens, given->stop_tokens, given->stop_count * sizeof *stop_tokens);
    free((void *)self->sampling.stop_tokens);
    self->sampling.size = sizeof self->sampling;
    copy_shared_fields(&self->sampling, given);
    self->sampling.stop_tokens = stop_tokens;
    self->has_set_sampling = false;
    self->ahead = 0;
    return TN_OK;
}
