/* Adding values, nodes and attributes to an ONNX graph in the making. */
#include "onnx/export/emit.h"

#include "base/types.h"

#include <string.h>

void *sheet_copy(sheet *self, const void *data, size_t bytes)
{
    void *copy = self->is_out_of_memory ? NULL : arena_copy(&self->pool, data, bytes);
    self->is_out_of_memory |= !copy;
    return copy;
}

void sheet_prune(sheet *self)
{
    sheet_node **nodes = self->nodes.items;
    size_t first_kept = self->nodes.count;
    for (size_t i = 0; i < self->outputs.count; i++)
        self->outputs.items[i]->is_read = true;
    for (size_t at = self->nodes.count; at-- > 0;) {
        sheet_node *node = nodes[at];
        if (!node->outputs[0]->is_read && !(node->outputs[1] && node->outputs[1]->is_read))
            continue;
        for (size_t i = 0; i < node->input_count; i++)
            node->inputs[i]->is_read = true;
        nodes[--first_kept] = node;
    }
    self->nodes.count -= first_kept;
    for (size_t at = 0; at < self->nodes.count; at++)
        nodes[at] = nodes[first_kept + at];
}

static value placeholder(sheet *self)
{
    self->is_out_of_memory = true;
    self->placeholder = (struct sheet_value){.owner = self};
    return &self->placeholder;
}

value new_value(sheet *self, struct sheet_value model)
{
    model.owner = self;
    value made = sheet_copy(self, &model, sizeof model);
    return made ? made : placeholder(self);
}

value constant(sheet *self, tn_type type, tn_shape shape, const void *data)
{
    data = sheet_copy(self, data, (size_t)tn_shape_elements(shape) * tn_type_size(type));
    return new_value(self, (struct sheet_value){.type = type, .shape = shape, .data = data});
}

value scalar(value like, double number)
{
    uint64_t element;
    tn_convert(&element, like->type, &number, TN_F64, 1);
    return constant(like->owner, like->type, TN_SCALAR, &element);
}

value integer_list(sheet *self, tn_shape items)
{
    return constant(self, TN_I64, TN_SHAPE(items.rank), items.sizes);
}

value emit_node(sheet *self, const char *op, tn_type type, const value *inputs, size_t count)
{
    sheet_node model = {op, self->label, sheet_copy(self, inputs, count * sizeof(value)),
                        .input_count = count};
    sheet_node *node = sheet_copy(self, &model, sizeof model);
    value output = new_value(self, (struct sheet_value){.type = type, .producer = node});
    if (!node || self->is_out_of_memory || !LIST_PUSH(&self->pool, self->nodes, node))
        return placeholder(self);
    return node->outputs[0] = output;
}

value emit_like(const char *op, const value *inputs, size_t count)
{
    return emit_node(inputs[0]->owner, op, inputs[0]->type, inputs, count);
}

static value with_attribute(value x, sheet_attribute attribute)
{
    bool is_added = x->producer && LIST_PUSH(&x->owner->pool, x->producer->attributes, attribute);
    return is_added ? x : placeholder(x->owner);
}

value emit_again(value x, const value *inputs, size_t count)
{
    const sheet_node *first = x->producer;
    value y = emit_node(x->owner, first->op, x->type, inputs, count);
    for (size_t i = 0; i < first->attributes.count; i++)
        y = with_attribute(y, first->attributes.items[i]);
    return y;
}

value second_output(value x)
{
    value y = new_value(x->owner, (struct sheet_value){.type = TN_I64, .producer = x->producer});
    if (x->producer)
        x->producer->outputs[1] = y;
    return y;
}

bool is_given_by(value x, const char *op)
{
    return x->producer && !strcmp(x->producer->op, op);
}

value with_text(value x, const char *name, const char *text)
{
    return with_attribute(x, (sheet_attribute){name, TEXT, .text = text});
}

value with_real(value x, const char *name, double real)
{
    return with_attribute(x, (sheet_attribute){name, REAL, .real = (float)real});
}

value with_integer(value x, const char *name, int64_t integer)
{
    return with_attribute(x, (sheet_attribute){name, INTEGER, .integers = TN_SHAPE(integer)});
}

value with_integers(value x, const char *name, tn_shape integers)
{
    return with_attribute(x, (sheet_attribute){name, INTEGERS, .integers = integers});
}

value cast(value x, tn_type type)
{
    if (x->type == type)
        return x;
    if (x->data && x->shape.rank == 0) {
        uint64_t element;
        tn_convert(&element, type, x->data, x->type, 1);
        return constant(x->owner, type, TN_SCALAR, &element);
    }
    return with_integer(emit_node(x->owner, "Cast", type, &x, 1), "to", type_records[type].onnx);
}

value compare(const char *op, value a, value b)
{
    return emit_node(a->owner, op, TN_BOOL, VALUES(a, b));
}

value where(value condition, value if_true, value if_false)
{
    return emit_node(condition->owner, "Where", if_true->type,
                     VALUES(condition, if_true, if_false));
}

value reshape(value x, tn_shape shape)
{
    return EMIT("Reshape", x, integer_list(x->owner, shape));
}

value expand(value x, tn_shape shape)
{
    return EMIT("Expand", x, integer_list(x->owner, shape));
}

value transpose(value x, tn_shape order)
{
    return with_integers(EMIT("Transpose", x), "perm", order);
}

value slice(value x, tn_shape starts, tn_shape ends, tn_shape axes, tn_shape steps)
{
    sheet *self = x->owner;
    return EMIT("Slice", x, integer_list(self, starts), integer_list(self, ends),
                integer_list(self, axes), integer_list(self, steps));
}
