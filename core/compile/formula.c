/* Expressions as the compiler holds them, and putting new ones together from old ones. */
#include "compile/formula.h"

#include "base/error.h"
#include "base/table.h"

#include <string.h>

bool formula_is_plain(const formula *port)
{
    if (port->length != 1)
        return false;
    if (port->store_count == 0)
        return port->code[0].code == TN_CODE_LOAD && port->loads[0].type == port->type;
    return port->code[0].code == TN_CODE_RESULT && port->store_count == 1 &&
           port->stores[0].type == port->type;
}

void draft_start(draft *self, const tn_shape *shape, tn_type type)
{
    self->shape = *shape;
    self->type = type;
    self->overflowed = false;
    self->length = self->load_count = self->store_count = self->result = 0;
    memset(self->slots, 0, sizeof self->slots);
}

static value_id overflow(draft *self)
{
    self->overflowed = true;
    return 0;
}

value_id draft_add(draft *self, tn_instruction instruction)
{
    if (instruction.code == TN_CODE_RESULT && self->result)
        return self->result - 1;
    uint64_t words[2];
    memcpy(words, &instruction, sizeof words);
    for (uint64_t probe = hash_word(hash_word(0, words[0]), words[1]);; probe++) {
        value_id *slot = &self->slots[probe % COUNT_OF(self->slots)];
        if (*slot == 0) {
            if (self->length == DRAFT_LENGTH)
                return overflow(self);
            self->code[self->length] = instruction;
            *slot = (value_id)++self->length;
        }
        if (memcmp((const void *)&self->code[*slot - 1], words, sizeof words) == 0)
            return *slot - 1;
    }
}

value_id draft_load(draft *self, const view *source)
{
    uint32_t slot = 0;
    while (slot < self->load_count && !view_equal(&self->loads[slot], source))
        slot++;
    if (slot == DRAFT_VIEWS)
        return overflow(self);
    if (slot == self->load_count)
        self->loads[self->load_count++] = *source;
    return draft_add(self, (tn_instruction){.code = source->storage ? TN_CODE_LOAD : TN_CODE_INDEX,
                                            .type = (uint8_t)tn_type_widen(source->type),
                                            .immediate.integer = slot});
}

value_id draft_narrow(draft *self, value_id value, tn_type type)
{
    const tn_instruction *made = &self->code[value];
    if (tn_type_widen(type) == type ||
        (made->code == TN_CODE_NARROW && made->immediate.integer == type) ||
        (made->code == TN_CODE_LOAD && self->loads[made->immediate.integer].type == type))
        return value;
    return draft_add(self, (tn_instruction){.code = TN_CODE_NARROW,
                                            .type = made->type,
                                            .a = value,
                                            .immediate.integer = type});
}

value_id draft_forward(draft *self, value_id value, tn_type type)
{
    return tn_type_is_float(type) ? value : draft_narrow(self, value, type);
}

void draft_replace_result(draft *self, value_id value)
{
    self->result = value + 1;
}

void draft_store(draft *self, const view *target, value_id value)
{
    if (self->store_count == DRAFT_VIEWS) {
        overflow(self);
        return;
    }
    self->stores[self->store_count] = *target;
    self->stored[self->store_count++] = value;
}

static bool is_load(const tn_instruction *instruction)
{
    return instruction->code == TN_CODE_LOAD || instruction->code == TN_CODE_INDEX;
}

static tn_instruction renumber(tn_instruction instruction, const value_id *values)
{
    uint32_t arity = tn_code_arity(instruction.code);
    instruction.a = arity > 0 ? values[instruction.a] : 0;
    instruction.b = arity > 1 ? values[instruction.b] : 0;
    instruction.c = arity > 2 ? values[instruction.c] : 0;
    return instruction;
}

void draft_splice(draft *self, const formula *source, const value_id *loaded, value_id *values)
{
    for (uint32_t i = 0; i < source->length; i++) {
        const tn_instruction *at = &source->code[i];
        values[i] =
            is_load(at) ? loaded[at->immediate.integer] : draft_add(self, renumber(*at, values));
    }
}

/* Marks what is needed, and counts it in `counts`. */
static void find_needed(const draft *self, value_id value, bool *needed, formula *counts)
{
    needed[value] = self->store_count == 0;
    for (uint32_t i = 0; i < self->store_count; i++)
        needed[self->stored[i]] = true;
    for (uint32_t i = self->length; i-- > 0;) {
        const tn_instruction *at = &self->code[i];
        if (!needed[i])
            continue;
        uint32_t arity = tn_code_arity(at->code);
        needed[at->a] |= arity > 0;
        needed[at->b] |= arity > 1;
        needed[at->c] |= arity > 2;
        counts->length++;
        counts->load_count += is_load(at);
    }
}

tn_status draft_finish(draft *self, arena *pool, value_id value, formula **result)
{
    bool needed[DRAFT_LENGTH];
    memset(needed, false, self->length);
    formula made = {.shape = self->shape, .type = self->type, .store_count = self->store_count};
    find_needed(self, value, needed, &made);
    if (self->overflowed || made.length + made.store_count > TN_MAX_INSTRUCTIONS ||
        made.load_count + made.store_count > TN_MAX_OPERANDS)
        return TN_UNSUPPORTED;
    TRY_ALLOC(made.code = ARENA_NEW(pool, tn_instruction, made.length));
    TRY_ALLOC(made.loads = ARENA_NEW(pool, view, made.load_count + made.store_count));
    TRY_ALLOC(made.stored = ARENA_NEW(pool, value_id, made.store_count));
    made.stores = made.loads + made.load_count;

    value_id values[DRAFT_LENGTH], length = 0, loads = 0;
    memset(values, 0, self->length * sizeof *values);
    for (uint32_t i = 0; i < self->length; i++) {
        if (!needed[i])
            continue;
        tn_instruction *at = &made.code[values[i] = length++];
        *at = renumber(self->code[i], values);
        if (is_load(at)) {
            made.loads[loads] = self->loads[at->immediate.integer];
            at->immediate.integer = loads++;
        }
    }
    for (uint32_t i = 0; i < made.store_count; i++) {
        made.stores[i] = self->stores[i];
        made.stored[i] = values[self->stored[i]];
    }
    TRY_ALLOC(*result = arena_copy(pool, &made, sizeof made));
    return TN_OK;
}
