/* Sequences and optionals. They exist only between a session's stages, so each op is an action. */
#include "onnx/runner.h"

enum { LONGEST = 1 << 16 }; /* as each insertion copies the list */

static tn_status check_length(size_t count)
{
    FAIL_UNLESS(count <= LONGEST, TN_UNSUPPORTED, "not supported: a sequence of over %d tensors",
                LONGEST);
    return TN_OK;
}

static tn_status yield(onnx_runner *runner, const onnx_action *action, onnx_held *result)
{
    onnx_put(runner, action->outputs[0], result);
    return TN_OK;
}

static tn_status yield_number(onnx_runner *runner, const onnx_action *action, tn_type type,
                              int64_t number)
{
    onnx_held *result;
    TN_TRY(onnx_hold_number(&runner->store, type, number, &result));
    return yield(runner, action, result);
}

static tn_status first_sequence(onnx_runner *runner, const onnx_action *action,
                                const onnx_held **sequence)
{
    *sequence = onnx_operand(runner, action, 0);
    return onnx_require_kind(*sequence, HELD_SEQUENCE, "its input");
}

/* The sequence has room for it. */
static tn_status append(onnx_held *sequence, onnx_held *item)
{
    TN_TRY(onnx_require_kind(item, HELD_TENSOR, "an element of a sequence"));
    REQUIRE(!sequence->count || item->type == sequence->type, "a sequence of %s cannot hold %s",
            tn_type_name(sequence->type), tn_type_name(item->type));
    sequence->type = item->type;
    sequence->items[sequence->count++] = onnx_retain(item);
    return TN_OK;
}

/* Also SequenceEmpty. */
static tn_status construct(onnx_runner *runner, const onnx_action *action)
{
    onnx_held *result;
    TN_TRY(onnx_hold_sequence(&runner->store, TN_F32, action->step->operand_count, &result));
    for (size_t i = 0; i < action->step->operand_count; i++)
        TN_TRY(append(result, onnx_operand(runner, action, i)));
    return yield(runner, action, result);
}

static tn_status length(onnx_runner *runner, const onnx_action *action)
{
    const onnx_held *sequence;
    TN_TRY(first_sequence(runner, action, &sequence));
    return yield_number(runner, action, TN_I64, (int64_t)sequence->count);
}

/* A position among `count` items, or also behind them. By default it is the last that is allowed.
 */
static tn_status read_position(onnx_held *operand, size_t count, bool may_be_end, size_t *position)
{
    int64_t given = may_be_end ? (int64_t)count : -1;
    if (operand)
        TN_TRY(onnx_held_number(operand, "the position", &given));
    FAIL_UNLESS(given >= -(int64_t)count && given < (int64_t)count + may_be_end, TN_BAD_INDEX,
                "position %" PRId64 " is out of range for a sequence of %zu", given, count);
    *position = (size_t)(given < 0 ? given + (int64_t)count : given);
    return TN_OK;
}

static tn_status item_at(onnx_runner *runner, const onnx_action *action)
{
    const onnx_held *sequence;
    size_t position;
    TN_TRY(first_sequence(runner, action, &sequence));
    TN_TRY(read_position(onnx_operand(runner, action, 1), sequence->count, false, &position));
    return yield(runner, action, onnx_retain(sequence->items[position]));
}

/* The variant says whether it inserts its second operand, or erases. */
static tn_status edit(onnx_runner *runner, const onnx_action *action)
{
    bool inserts = action->step->op->variant;
    const onnx_held *from;
    onnx_held *result;
    size_t position;
    TN_TRY(first_sequence(runner, action, &from));
    TN_TRY(
        read_position(onnx_operand(runner, action, 1 + inserts), from->count, inserts, &position));
    TN_TRY(check_length(from->count + inserts));
    TN_TRY(onnx_hold_sequence(&runner->store, from->type, from->count + 1, &result));
    for (size_t i = 0; i < position; i++)
        result->items[result->count++] = onnx_retain(from->items[i]);
    if (inserts)
        TN_TRY(append(result, onnx_operand(runner, action, 1)));
    for (size_t i = position + !inserts; i < from->count; i++)
        TN_TRY(append(result, from->items[i]));
    return yield(runner, action, result);
}

static tn_status build_concat(onnx_runner *runner, onnx_call *call, int64_t variant)
{
    (void)variant;
    bool stacks = onnx_int(call, "new_axis", 0);
    int64_t axis;
    REQUIRE(onnx_attribute(call, "axis"), "it has no axis");
    TN_TRY(onnx_axis(onnx_int(call, "axis", 0), onnx_rank(call->inputs[0]) + stacks, &axis));
    for (size_t i = 0; stacks && i < call->input_count; i++) {
        REQUIRE(onnx_rank(call->inputs[i]) >= axis, "the tensors differ in rank");
        call->inputs[i] = onnx_insert_axis(call->inputs[i], axis);
    }
    return onnx_helper_output(runner, tn_concat(call->inputs, call->input_count, (int)axis));
}

static tn_status concat(onnx_runner *runner, const onnx_action *action)
{
    const onnx_held *sequence;
    onnx_held *result;
    TN_TRY(first_sequence(runner, action, &sequence));
    REQUIRE(sequence->count, "the sequence is empty");
    TN_TRY(onnx_run_helper(runner, action, build_concat, 0, sequence->items, sequence->count));
    TN_TRY(onnx_take_result(runner, 0, &result));
    return yield(runner, action, result);
}

/* The second input is a list of lengths, or one length for all parts but the last. */
static tn_status build_split(onnx_runner *runner, onnx_call *call, int64_t variant)
{
    (void)variant;
    tn_node x = call->inputs[0];
    onnx_list lengths = {&(int64_t){1}, 1};
    int64_t axis;
    TN_TRY(onnx_axis(onnx_int(call, "axis", 0), onnx_rank(x), &axis));
    bool is_given = call->input_count > 1, is_list = is_given && onnx_rank(call->inputs[1]) > 0;
    if (is_given) {
        TN_TRY(onnx_helper_value(runner, call, 1));
        TN_TRY(onnx_input_ints(call, 1, &lengths));
    }
    int64_t whole = onnx_size(x, axis), start = 0;
    for (int64_t i = 0; is_list ? i < lengths.count : start < whole; i++) {
        int64_t size = lengths.items[is_list ? i : 0];
        REQUIRE(is_list ? size >= 0 && size <= whole - start : size > 0,
                "a part of %" PRId64 " does not fit the size %" PRId64, size, whole);
        TN_TRY(check_length((size_t)i + 1));
        size = size < whole - start ? size : whole - start;
        tn_node part = tn_slice(x, (int)axis, size ? start : 0, size, 1);
        bool drops_axis = !is_given && !onnx_int(call, "keepdims", 1);
        TN_TRY(onnx_helper_output(runner, drops_axis ? onnx_remove_axis(part, axis) : part));
        start += size;
    }
    REQUIRE(start == whole, "the parts add up to %" PRId64 ", not %" PRId64, start, whole);
    return TN_OK;
}

static tn_status split(onnx_runner *runner, const onnx_action *action)
{
    onnx_held *operands[] = {onnx_operand(runner, action, 0), onnx_operand(runner, action, 1)};
    size_t count = operands[1] ? 2 : 1, parts = 0;
    for (size_t i = 0; i < count; i++)
        TN_TRY(onnx_require_kind(operands[i], HELD_TENSOR, "its input"));
    TN_TRY(onnx_run_helper(runner, action, build_split, 0, operands, count));
    tn_port_info part = {.size = sizeof part};
    while (tn_session_output_at(runner->stages, parts, &part) == TN_OK)
        parts++;
    onnx_held *result;
    TN_TRY(onnx_hold_sequence(&runner->store, operands[0]->type, parts, &result));
    for (; result->count < parts; result->count++)
        TN_TRY(onnx_take_result(runner, result->count, &result->items[result->count]));
    return yield(runner, action, result);
}

/* A sequence among the further inputs is gone through too; a tensor is the same each time. */
static tn_status map(onnx_runner *runner, const onnx_action *action)
{
    const onnx_loop *loop = &action->step->loop;
    const onnx_held *first;
    TN_TRY(first_sequence(runner, action, &first));
    for (size_t i = 0; i < loop->stacked; i++) {
        onnx_held *result;
        TN_TRY(onnx_hold_sequence(&runner->store, TN_F32, first->count, &result));
        onnx_put(runner, action->outputs[i], result);
    }
    for (size_t at = 0; at < first->count; at++) {
        for (size_t i = 0; i < loop->scanned; i++) {
            onnx_held *given = onnx_operand(runner, action, i);
            bool is_sequence = given->kind == HELD_SEQUENCE;
            REQUIRE(!is_sequence || given->count == first->count, "the sequences differ in length");
            onnx_put(runner, onnx_argument(runner, action, i),
                     onnx_retain(is_sequence ? given->items[at] : given));
        }
        TN_TRY(onnx_run_routine(runner, action->bodies));
        for (size_t i = 0; i < loop->stacked; i++)
            TN_TRY(append(runner->registers[action->outputs[i]],
                          runner->registers[action->bodies->results[i]]));
    }
    return TN_OK;
}

static tn_status make_optional(onnx_runner *runner, const onnx_action *action)
{
    onnx_held *value = onnx_operand(runner, action, 0);
    if (value)
        return yield(runner, action, onnx_retain(value));
    TN_TRY(onnx_hold_nothing(&runner->store, &value));
    return yield(runner, action, value);
}

static tn_status has_element(onnx_runner *runner, const onnx_action *action)
{
    const onnx_held *value = onnx_operand(runner, action, 0);
    return yield_number(runner, action, TN_BOOL, value && value->kind != HELD_NOTHING);
}

static tn_status get_element(onnx_runner *runner, const onnx_action *action)
{
    onnx_held *value = onnx_operand(runner, action, 0);
    REQUIRE(value->kind != HELD_NOTHING, "the optional is empty");
    return yield(runner, action, onnx_retain(value));
}

const onnx_op onnx_sequence_ops[] = {
    {"ConcatFromSequence", 11, 1, 1, .run = concat},
    {"Optional", 15, 0, 1, .run = make_optional, .gives_container = true},
    {"OptionalGetElement", 15, 1, 1, .run = get_element, .gives_container = true},
    {"OptionalHasElement", 15, 0, 1, .run = has_element},
    {"SequenceAt", 11, 2, 2, .known = INPUT(1), .run = item_at},
    {"SequenceConstruct", 11, 1, ONNX_MANY, .run = construct, .gives_container = true},
    {"SequenceEmpty", 11, 0, 0, .run = construct, .gives_container = true},
    {"SequenceErase", 11, 1, 2, .known = INPUT(1), .run = edit, .gives_container = true},
    {"SequenceInsert", 11, 2, 3, .known = INPUT(2), .variant = true, .run = edit,
     .gives_container = true},
    {"SequenceLength", 11, 1, 1, .run = length},
    {"SequenceMap", 17, 1, ONNX_MANY, .extra_outputs = ONNX_MANY, .variant = ONNX_MAP,
     .bodies = {"body"}, .run = map, .gives_container = true},
    {"SplitToSequence", 11, 1, 2, .known = INPUT(1), .run = split, .gives_container = true},
    {0},
};
