/* Following a decoder's caches through its graph. Rows past a sequence's length can do no harm if
 * all that reads a cache is attention: a product with queries, a softmax, and a product with that.
 */
#include "onnx/decoder/decoder.h"

bool decoder_obstacle(onnx_decoder *self, const onnx_step *step, const char *what)
{
    if (!self->obstacle)
        self->obstacle =
            arena_format(&self->pool, "%s node '%.200s' %s", step->op->name, step->name, what);
    self->obstacle = self->obstacle ? self->obstacle : what;
    return false;
}

/* `names` has a space on both sides of each. */
static bool is_one_of(const onnx_step *step, const char *names)
{
    const size_t length = strlen(step->op->name);
    for (const char *at = names; !step->op->is_own && (at = strstr(at, step->op->name)); at++)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

static flow operand_flow(const onnx_decoder *self, const onnx_step *step, size_t index)
{
    if (index >= step->input_count || !step->inputs[index] ||
        (index == 1 && is_one_of(step, " CastLike ")))
        return FLOW_WEIGHTS;
    flow from = flow_of(self, step->inputs[index])->from;
    return from > FLOW_POSITIONS && onnx_has_bit(step->op->unread, index) ? FLOW_POSITIONS : from;
}

/* Whether the step treats each key alike, and leaves it in its place on the last two axes. */
static bool keeps_keys(const decoder_build *build, const onnx_step *step, flow from)
{
    if (is_one_of(step, " CastLike Mul Div "))
        return from != FLOW_PROBABILITIES || !is_one_of(step, " Mul Div ");
    if (is_one_of(step, " Reshape Unsqueeze Squeeze Expand Tile ")) {
        tn_node before = built_node(build, step->inputs[0]),
                after = built_node(build, step->outputs[0]);
        for (int place = 1; place <= 2; place++)
            if (onnx_size(before, onnx_rank(before) - place) !=
                onnx_size(after, onnx_rank(after) - place))
                return false;
        return true;
    }
    if (from == FLOW_MEMORY)
        return is_one_of(step, " Transpose ");
    return is_one_of(step,
                     from == FLOW_SCORES ? " Add Sub Where Max Tanh " : " IsNaN Where Dropout ");
}

static bool only_converts(const onnx_step *step)
{
    return step && is_one_of(step, " Cast Identity ");
}

/* Whether `made` becomes the cache that follows `past`. A model that has been converted to 16 bits
 * may keep both as f32, which changes no value. */
static bool gives_present(const decoder_build *build, const onnx_value *past,
                          const onnx_value *made)
{
    const onnx_decoder *self = build->owner;
    past = past && only_converts(past->step) ? past->step->inputs[0] : past;
    for (const decoder_input *each = self->inputs; each < self->inputs + self->input_count;
         each++) {
        if (each->value != past || each->role != ROLE_PAST || !made)
            continue;
        const onnx_value *present = each->present;
        tn_node rows = built_node(build, made);
        present = only_converts(present->step) ? present->step->inputs[0] : present;
        return each->shape.rank == 4 && each->token_axis == 2 &&
               built_node(build, present) == rows &&
               (past->port->type == tn_node_type(rows) ||
                (past->port->type == TN_F32 && tn_type_widen(tn_node_type(rows)) == TN_F32));
    }
    return false;
}

static bool is_grouped_attention(const decoder_build *build, const onnx_step *step)
{
    onnx_call call = onnx_call_for(step);
    return is_one_of(step, " GroupQueryAttention ") && step->output_count >= 3 &&
           gives_present(build, step->inputs[GROUPED_PAST], step->outputs[1]) &&
           gives_present(build, step->inputs[GROUPED_PAST + 1], step->outputs[2]) &&
           operand_flow(build->owner, step, GROUPED_BIAS) == FLOW_WEIGHTS &&
           onnx_int(&call, "causal", 1);
}

/* Of a step that reads a cache, or what attention makes of one. `most` is its operands' last flow.
 */
static value_flow through_attention(const decoder_build *build, const onnx_step *step,
                                    value_flow most)
{
    onnx_decoder *self = build->owner;
    step_change *change = change_of(self, step);
    const flow first = operand_flow(self, step, 0), second = operand_flow(self, step, 1);
    onnx_call call = onnx_call_for(step);
    if (most.from == FLOW_PAST && is_grouped_attention(build, step))
        return change->kind = CHANGE_GROUPED, (value_flow){.from = FLOW_DATA};
    if (is_one_of(step, " Concat ") && step->input_count == 2 && second == FLOW_DATA &&
        gives_present(build, step->inputs[0], step->outputs[0]) &&
        (onnx_int(&call, "axis", 0) + 4) % 4 == 2)
        return change->kind = CHANGE_CONCAT, (value_flow){.from = FLOW_MEMORY};
    if (is_one_of(step, " MatMul FusedMatMul ") && first == FLOW_DATA && second == FLOW_MEMORY)
        return change->kind = CHANGE_PRODUCT, (value_flow){FLOW_SCORES, step};
    if (is_one_of(step, " MatMul ") && first == FLOW_PROBABILITIES && second == FLOW_MEMORY)
        return (value_flow){.from = FLOW_DATA};
    if (is_one_of(step, " Softmax ") && first == FLOW_SCORES) {
        int64_t axis = onnx_int(&call, "axis", step->opset < 13 ? 1 : -1);
        if (axis == -1 || axis == onnx_rank(built_node(build, step->inputs[0])) - 1)
            return change->kind = CHANGE_SOFTMAX, (value_flow){FLOW_PROBABILITIES, most.product};
    }
    if (only_converts(step))
        return most;
    bool is_alone = most.from >= FLOW_MEMORY && most.from <= FLOW_PROBABILITIES;
    for (size_t i = 0; i < step->input_count; i++)
        is_alone &= operand_flow(self, step, i) < FLOW_DATA ||
                    (operand_flow(self, step, i) == most.from &&
                     flow_of(self, step->inputs[i])->product == most.product);
    if (is_alone && keeps_keys(build, step, most.from))
        return most;
    decoder_obstacle(self, step, "reads a cache other than as attention does");
    return (value_flow){.from = FLOW_DATA};
}

/* An If passes on what its branch gives. A loop has been unrolled, which leaves nothing to follow.
 */
static value_flow through_bodies(const decoder_build *build, const onnx_step *step, size_t output,
                                 value_flow most)
{
    if (onnx_is_loop(step)) {
        if (most.from > FLOW_POSITIONS)
            decoder_obstacle(build->owner, step, "is a loop");
        return (value_flow){.from = most.from < FLOW_DATA ? most.from : FLOW_DATA};
    }
    const onnx_value *sources[2];
    onnx_body_sources(step->outputs[output], sources);
    bool holds = *(const char *)onnx_slot_of(build->builder, step->inputs[0])->known;
    value_flow taken = *flow_of(build->owner, sources[!holds]);
    flow condition = operand_flow(build->owner, step, 0);
    return taken.from > condition ? taken : (value_flow){.from = condition};
}

static tn_status trace_step(const decoder_build *build, const onnx_step *step)
{
    onnx_decoder *self = build->owner;
    step_change *change = change_of(self, step);
    value_flow most = {.from = step->op->is_random ? FLOW_DATA : FLOW_WEIGHTS};
    bool reads_positions = false;
    for (size_t i = 0; i < step->read_count; i++) {
        if (!step->reads[i])
            continue;
        value_flow each = *flow_of(self, step->reads[i]);
        each.from = i < step->operand_count ? operand_flow(self, step, i) : each.from;
        most = each.from > most.from ? each : most;
        reads_positions |= each.from == FLOW_POSITIONS && i < step->operand_count;
    }
    if (reads_positions && most.from > FLOW_POSITIONS)
        TRY_ALLOC(change->stand_ins = ARENA_NEW(&self->pool, stand_in, step->input_count));
    if (most.from > FLOW_DATA && !step->op->bodies[0])
        most = through_attention(build, step, most);
    for (size_t i = 0; i < step->output_count; i++) {
        if (!step->outputs[i])
            continue;
        value_flow *made = flow_of(self, step->outputs[i]);
        *made = step->op->bodies[0] ? through_bodies(build, step, i, most) : most;
        made->from = change->kind == CHANGE_GROUPED && i > 0 ? FLOW_PRESENT : made->from;
    }
    /* One range for all tokens, padding included, decides how they are rounded. */
    if (most.from == FLOW_DATA &&
        !strncmp(step->op->name, "DynamicQuantize", strlen("DynamicQuantize")))
        self->flags |= TN_DECODER_UNPADDED;
    return TN_OK;
}

static bool is_built(const decoder_build *build, const onnx_step *step)
{
    for (size_t i = 0; i < step->output_count; i++)
        if (built_node(build, step->outputs[i]))
            return true;
    return false;
}

tn_status decoder_trace(const decoder_build *build)
{
    static const flow of_role[] = {
        [ROLE_FURTHER] = FLOW_DATA,    [ROLE_TOKENS] = FLOW_DATA,
        [ROLE_MASK] = FLOW_POSITIONS,  [ROLE_POSITIONS] = FLOW_POSITIONS,
        [ROLE_TOTAL] = FLOW_POSITIONS, [ROLE_LAST_POSITION] = FLOW_POSITIONS,
        [ROLE_PAST] = FLOW_PAST,       [ROLE_CROSS] = FLOW_DATA};
    onnx_decoder *self = build->owner;
    const tn_onnx *model = self->model;
    TRY_ALLOC(self->flows = ARENA_NEW(&self->pool, value_flow, model->value_count));
    TRY_ALLOC(self->changes = ARENA_NEW(&self->pool, step_change, model->step_count));
    for (size_t i = 0; i < self->input_count; i++)
        flow_of(self, self->inputs[i].value)->from = of_role[self->inputs[i].role];
    for (size_t position = 0; position < model->step_count; position++)
        if (is_built(build, model->order[position]))
            TN_TRY(trace_step(build, model->order[position]));
    if (flow_of(self, self->logits)->from != FLOW_DATA && !self->obstacle)
        self->obstacle = "its logits are not computed from its tokens by attention";
    return TN_OK;
}
