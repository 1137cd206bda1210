/* A kernel step as the tn_op that a plugin sees, and asking a device about it. */
#include "compile/translate.h"

#include <tenon/plan.h>

#include "base/types.h"
#include "ops/attributes.h"

#include <inttypes.h>

/* After this many attempts in which a device took back a fused op, it gets no more of them. */
enum { MOST_FUSION_FAILURES = 2 };

/* Fusion tries a map on any output, also on one that op_validate would then refuse it for. */
static tn_status check_room(const step *which)
{
    uint32_t operands = 0, exprs = 0;
    for (uint32_t i = 0; i < which->input_count + which->output_count; i++) {
        const formula *port = *step_port(which, i);
        operands += which->primitive != NULL;
        if (port && !formula_is_plain(port)) {
            operands += port->load_count + port->store_count;
            exprs++;
        }
    }
    if (operands > TN_MAX_OPERANDS || exprs > MOST_EXPRS)
        return FAIL(TN_UNSUPPORTED, "an op has at most %d operands and %d expressions",
                    TN_MAX_OPERANDS, MOST_EXPRS);
    return TN_OK;
}

/* graph/unsigned.c has seen to it that no op but a custom one depends on the sign. */
static tn_type offered_type(const op_image *image, tn_type type)
{
    return image->op.kind == TN_OP_CUSTOM ? type : signed_twin(type);
}

static tn_operand *add_operand(op_image *image, bool is_output, const formula *port,
                               const view *place)
{
    tn_operand *operand = &image->operands[image->operand_count];
    storage *memory_used = place && place->storage ? storage_owner(place->storage) : NULL;
    image->storages[image->operand_count++] = memory_used;
    *operand =
        operand_row_major(offered_type(image, place ? place->type : port->type), port->shape);
    if (!place)
        return operand;
    operand->offset = place->offset;
    for (int axis = 0; axis < port->shape.rank; axis++)
        if (port->shape.sizes[axis] > 1)
            operand->strides[axis] = place->strides[axis];
    if (!memory_used && !is_output)
        operand->flags = TN_OPERAND_INDEX;
    while (memory_used && image->storages[operand->storage++] != memory_used)
        continue;
    return operand;
}

static void set_operand(op_image *image, bool is_output, uint32_t slot, const tn_operand *operand)
{
    (is_output ? image->outputs : image->inputs)[slot] = operand;
    (is_output ? image->output_storages : image->input_storages)[slot] =
        operand ? image->storages[operand - image->operands] : NULL;
}

/* Appends what the formula loads and stores to the op's operands. */
static const tn_expr *add_expr(op_image *image, const formula *port)
{
    tn_op *op = &image->op;
    tn_instruction *code = image->code[image->expr_count];
    tn_expr *expr = &image->exprs[image->expr_count++];
    *expr = (tn_expr){sizeof *expr, port->length + port->store_count, code};
    for (uint32_t i = 0; i < port->length; i++) {
        code[i] = port->code[i];
        code[i].type = (uint8_t)signed_twin(code[i].type);
        if (code[i].code == TN_CODE_NARROW)
            code[i].immediate.integer = signed_twin((tn_type)code[i].immediate.integer);
        if (code[i].code == TN_CODE_LOAD || code[i].code == TN_CODE_INDEX)
            code[i].immediate.integer += op->input_count;
    }
    for (uint32_t i = 0; i < port->load_count; i++)
        set_operand(image, false, op->input_count++,
                    add_operand(image, false, port, &port->loads[i]));
    for (uint32_t i = 0; i < port->store_count; i++) {
        code[port->length + i] = (tn_instruction){.code = TN_CODE_STORE,
                                                  .type = code[port->stored[i]].type,
                                                  .a = port->stored[i],
                                                  .immediate.integer = op->output_count};
        set_operand(image, true, op->output_count++,
                    add_operand(image, true, port, &port->stores[i]));
    }
    return expr;
}

/* A constant's new version makes the plan record again, so only likely weights are flagged. */
static bool is_worth_packing(const step *which, const view *input)
{
    return !which->setup && input->storage->fixed && step_record(which)->packs_constants;
}

static const tn_operand *add_port(op_image *image, const step *which, const formula *port,
                                  bool is_output)
{
    if (!port)
        return NULL;
    if (!formula_is_plain(port)) {
        tn_operand *operand = add_operand(image, is_output, port, NULL);
        operand->expr = add_expr(image, port);
        return operand;
    }
    tn_operand *operand =
        add_operand(image, is_output, port, is_output ? port->stores : port->loads);
    if (is_output || !is_worth_packing(which, port->loads))
        return operand;
    operand->flags |= TN_OPERAND_CONSTANT;
    if (port->loads->storage->is_packable && device_has(which->device, TN_FEATURE_LAYOUTS))
        operand->flags |= TN_OPERAND_PACKABLE;
    return operand;
}

tn_status step_translate(const compiler *self, const step *which, const tn_device *device,
                         op_image *image)
{
    TN_TRY(check_room(which));
    tn_op *op = &image->op;
    *op = which->primitive ? which->primitive->attributes : (tn_op){.kind = TN_OP_MAP};
    op->size = sizeof *op;
    op->inputs = image->inputs;
    op->outputs = image->outputs;
    if (step_record(which)->has_precision &&
        device_precision(device, op->precision) == TN_PRECISION_FULL)
        op->precision = self->precision; /* unless the device has one that the node asks for */
    op->hints = self->flags & TN_PLAN_VARYING_SIZES ? TN_HINT_VARYING_SIZES : 0;
    device_adapt(device, op);
    image->operand_count = image->expr_count = 0;
    if (!which->primitive) {
        op->expr = add_expr(image, which->outputs[0]);
        return TN_OK;
    }
    op->input_count = which->input_count;
    op->output_count = which->output_count;
    for (uint32_t i = 0; i < which->input_count; i++)
        set_operand(image, false, i, add_port(image, which, which->inputs[i], false));
    for (uint32_t i = 0; i < which->output_count; i++)
        set_operand(image, true, i, add_port(image, which, which->outputs[i], true));
    return TN_OK;
}

static uint64_t hash_expr(uint64_t hash, const tn_expr *expr)
{
    return expr ? hash_bytes(hash, expr->code, expr->length * sizeof *expr->code) : hash;
}

static uint64_t hash_operands(uint64_t hash, const tn_operand *const *operands, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        const tn_operand *operand = operands[i];
        hash = hash_word(hash, operand ? operand->type + 1 : 0);
        if (!operand)
            continue;
        hash = hash_bytes(hash, operand->shape, operand->rank * sizeof *operand->shape);
        hash = hash_bytes(hash, operand->strides, operand->rank * sizeof *operand->strides);
        hash = hash_word(hash_word(hash, (uint64_t)operand->offset), operand->storage);
        hash = hash_expr(hash, operand->expr);
    }
    return hash;
}

uint64_t hash_offer(const tn_device *device, const tn_op *op)
{
    tn_op unnamed = *op; /* a primitive gets its name only when it is prepared */
    unnamed.name = op->kind == TN_OP_CUSTOM ? op->name : NULL;
    uint64_t hash = attributes_hash(hash_word(device->position, op->kind), &unnamed);
    hash = hash_operands(hash_expr(hash, op->expr), op->inputs, op->input_count);
    return hash_operands(hash, op->outputs, op->output_count);
}

static tn_status check_sizes(const op_image *image, const tn_device *device)
{
    uint64_t limit = device->traits.max_allocation;
    for (uint32_t i = 0; limit && i < image->operand_count; i++)
        if (image->storages[i] && image->storages[i]->bytes > limit)
            return FAIL(TN_UNSUPPORTED,
                        "a tensor of %" PRIu64 " bytes is above its largest allocation, %" PRIu64,
                        image->storages[i]->bytes, limit);
    return TN_OK;
}

tn_status step_offer(compiler *self, const step *which, tn_device *device)
{
    op_image image;
    TN_TRY(step_translate(self, which, device, &image));
    /* Fusion relies on this to reject a step that would read an element after it has updated it. */
    if (op_validate(&image.op) != TN_OK)
        return which->fused ? TN_UNSUPPORTED : TN_BAD_ARGUMENT;
    TN_TRY(check_sizes(&image, device));
    uint64_t hash = hash_offer(device, &image.op);
    const char *reason = table_find(&self->refused, hash, NULL, NULL);
    if (reason)
        return FAIL(TN_UNSUPPORTED, "%s", reason);
    /* Each layer of a model asks the same questions, and a GPU plans the op to answer one. */
    if (table_find(&self->accepted, hash, NULL, NULL))
        return TN_OK;
    TN_TRY(device_offer(device, &image.op, NULL));
    TRY_ALLOC(table_add(&self->graph.pool, &self->accepted, hash, device));
    return TN_OK;
}

bool device_may_fuse(const compiler *self, const tn_device *device)
{
    return self->fusion_failures[device->position] < MOST_FUSION_FAILURES;
}

tn_status note_refusal(compiler *self, const step *which, const tn_op *op)
{
    char *reason = arena_text(&self->graph.pool, tn_last_error());
    TRY_ALLOC(reason &&
              table_add(&self->graph.pool, &self->refused, hash_offer(which->device, op), reason));
    if (which->fused && !self->program.fusion_failed)
        self->fusion_failures[which->device->position]++;
    self->program.fusion_failed |= which->fused;
    return TN_OK;
}
