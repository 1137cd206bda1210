/* Replacing each call of a model's local functions by a copy of the function's nodes. This is done
 * in the message, so the rest of the importer never sees a function. An op that is split into
 * parts is replaced in the same way. */
#include "onnx/parts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_LEVELS = 64, /* of calls and bodies within each other */
    MOST_CALLS = 1 << 18,
    MOST_COPIED_NODES = 1 << 18,
    MOST_COPIED_BYTES = 64 << 20,
};
#define MOST_REPEATED_DATA INT32_MAX /* bytes that the copies' tensors will read from the file */

typedef struct inliner {
    const tn_onnx *model;
    bool splits_ops; /* in place of looking for the model's functions */
    size_t calls, nodes;
    uint64_t bytes, data_bytes;
} inliner;

/* One of a function's inputs or outputs, and the caller's name for it. */
typedef struct argument {
    const char *formal, *actual;
} argument;

typedef struct call_site {
    inliner *work;
    const Onnx__NodeProto *caller;
    const Onnx__FunctionProto *function;
    size_t number;
    int64_t opset;
    argument *arguments; /* sorted */
    size_t argument_count;
} call_site;

/* ---- Messages, which own their parts through malloc ----------------------------------------- */

static void free_message(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

static tn_status count_bytes(inliner *work, size_t bytes)
{
    work->bytes += bytes;
    FILE_REQUIRE(work->bytes <= MOST_COPIED_BYTES, "its functions expand to over %d MiB",
                 MOST_COPIED_BYTES >> 20);
    return TN_OK;
}

/* `copy` points to a pointer to a message of the original's kind. */
static tn_status copy_message(inliner *work, const ProtobufCMessage *original, void *copy)
{
    size_t size = protobuf_c_message_get_packed_size(original);
    TN_TRY(count_bytes(work, size));
    uint8_t *bytes = malloc(size + 1);
    TRY_ALLOC(bytes);
    protobuf_c_message_pack(original, bytes);
    void *made = protobuf_c_message_unpack(original->descriptor, NULL, size, bytes);
    free(bytes);
    memcpy(copy, &made, sizeof made);
    TRY_ALLOC(made);
    return TN_OK;
}

static tn_status set_text(inliner *work, char **text, const char *value)
{
    TN_TRY(count_bytes(work, strlen(value)));
    char *copy = strdup(value);
    TRY_ALLOC(copy);
    free(*text);
    *text = copy;
    return TN_OK;
}

/* Moves a node to the end of a list, whose memory doubles, or frees it. */
static tn_status append_node(Onnx__GraphProto *list, Onnx__NodeProto *node)
{
    if (!(list->n_node & (list->n_node - 1))) {
        Onnx__NodeProto **longer = reallocarray(list->node, 2 * list->n_node + 1, sizeof(void *));
        if (!longer) {
            free_message(node);
            return out_of_memory();
        }
        list->node = longer;
    }
    list->node[list->n_node++] = node;
    return TN_OK;
}

static void free_nodes(Onnx__GraphProto *list)
{
    for (size_t i = 0; i < list->n_node; i++)
        free_message(list->node[i]);
    free(list->node);
}

/* ---- One call ------------------------------------------------------------------------------- */

static int compare_arguments(const void *first, const void *second)
{
    return strcmp(((const argument *)first)->formal, ((const argument *)second)->formal);
}

/* A name that is not an argument's gets the number of the call. */
static tn_status localize(const call_site *site, char **name)
{
    if (!*onnx_text(*name))
        return TN_OK;
    const argument *found = bsearch(&(argument){*name, NULL}, site->arguments, site->argument_count,
                                    sizeof *found, compare_arguments);
    if (found)
        return set_text(site->work, name, found->actual);
    char *local;
    TRY_ALLOC(asprintf(&local, "%.100s#%zu/%s", onnx_text(site->function->name), site->number,
                       *name) >= 0);
    tn_status status = set_text(site->work, name, local);
    free(local);
    return status;
}

static tn_status count_data(inliner *work, const Onnx__TensorProto *tensor)
{
    if (tensor && tensor->segment)
        work->data_bytes += (uint64_t)(tensor->segment->end - tensor->segment->begin);
    FILE_REQUIRE(work->data_bytes <= MOST_REPEATED_DATA,
                 "its functions expand to over 2 GiB of data");
    return TN_OK;
}

static tn_status adapt_node(const call_site *site, Onnx__NodeProto *node);

static tn_status adapt_body(const call_site *site, Onnx__GraphProto *body)
{
    for (size_t i = 0; i < body->n_input; i++)
        TN_TRY(localize(site, &body->input[i]->name));
    for (size_t i = 0; i < body->n_output; i++)
        TN_TRY(localize(site, &body->output[i]->name));
    for (size_t i = 0; i < body->n_initializer; i++) {
        TN_TRY(localize(site, &body->initializer[i]->name));
        TN_TRY(count_data(site->work, body->initializer[i]));
    }
    for (size_t i = 0; i < body->n_sparse_initializer; i++)
        if (body->sparse_initializer[i]->values)
            TN_TRY(localize(site, &body->sparse_initializer[i]->values->name));
    for (size_t i = 0; i < body->n_node; i++)
        TN_TRY(adapt_node(site, body->node[i]));
    return TN_OK;
}

/* Puts the caller's attribute, or the function's default, or nothing in place of a reference. */
static tn_status resolve_reference(const call_site *site, Onnx__AttributeProto **attribute)
{
    const Onnx__NodeProto defaults = {.n_attribute = site->function->n_attribute_proto,
                                      .attribute = site->function->attribute_proto};
    const char *name = (*attribute)->ref_attr_name;
    const Onnx__AttributeProto *given = onnx_node_attribute(site->caller, name);
    given = given ? given : onnx_node_attribute(&defaults, name);
    Onnx__AttributeProto *copy = NULL;
    if (given) {
        Onnx__AttributeProto renamed = *given;
        renamed.name = (*attribute)->name;
        TN_TRY(copy_message(site->work, &renamed.base, &copy));
    }
    free_message(*attribute);
    *attribute = copy;
    return TN_OK;
}

static tn_status note_opset(const call_site *site, Onnx__NodeProto *node)
{
    if (!site->opset || site->opset == site->work->model->opset)
        return TN_OK;
    Onnx__AttributeProto opset = ONNX__ATTRIBUTE_PROTO__INIT;
    opset.name = ONNX_OPSET_ATTRIBUTE;
    opset.has_i = true;
    opset.i = site->opset;
    void *longer = reallocarray(node->attribute, node->n_attribute + 1, sizeof(void *));
    TRY_ALLOC(longer);
    node->attribute = longer;
    TN_TRY(copy_message(site->work, &opset.base, &node->attribute[node->n_attribute]));
    node->n_attribute++;
    return TN_OK;
}

/* Makes a copy of one of the function's nodes fit the place of the call. */
static tn_status adapt_node(const call_site *site, Onnx__NodeProto *node)
{
    FILE_REQUIRE(++site->work->nodes <= MOST_COPIED_NODES, "its functions expand to over %d nodes",
                 MOST_COPIED_NODES);
    TN_TRY(localize(site, &node->name));
    for (size_t i = 0; i < node->n_input; i++)
        TN_TRY(localize(site, &node->input[i]));
    for (size_t i = 0; i < node->n_output; i++)
        TN_TRY(localize(site, &node->output[i]));
    for (size_t i = node->n_attribute; i-- > 0;) {
        Onnx__AttributeProto **attribute = &node->attribute[i];
        if (*onnx_text((*attribute)->ref_attr_name))
            TN_TRY(resolve_reference(site, attribute));
        else if ((*attribute)->g)
            TN_TRY(adapt_body(site, (*attribute)->g));
        if (*attribute)
            TN_TRY(count_data(site->work, (*attribute)->t));
        else
            *attribute = node->attribute[--node->n_attribute];
    }
    return note_opset(site, node);
}

/* An output is passed out by an Identity, as it may also be an input or another output. */
static tn_status pass_out(const call_site *site, size_t index, Onnx__GraphProto *nodes)
{
    Onnx__NodeProto identity = ONNX__NODE_PROTO__INIT, *copy;
    identity.op_type = "Identity";
    identity.name = index ? NULL : site->caller->name;
    identity.n_input = identity.n_output = 1;
    identity.input = &site->function->output[index];
    identity.output = &site->caller->output[index];
    TN_TRY(copy_message(site->work, &identity.base, &copy));
    TN_TRY(append_node(nodes, copy));
    return localize(site, &copy->input[0]);
}

static tn_status copy_nodes(call_site *site, Onnx__GraphProto *nodes)
{
    const Onnx__FunctionProto *function = site->function;
    const Onnx__NodeProto *caller = site->caller;
    FILE_REQUIRE(caller->n_input <= function->n_input && caller->n_output <= function->n_output,
                 "a call of function '%.200s' has too many inputs or outputs", caller->op_type);
    TN_TRY(count_bytes(site->work, function->n_input + function->n_opset_import));
    site->opset = onnx_imported_version(function->opset_import, function->n_opset_import, "");
    for (size_t i = 0; i < function->n_input; i++)
        site->arguments[i] =
            (argument){function->input[i], i < caller->n_input ? caller->input[i] : ""};
    qsort(site->arguments, site->argument_count, sizeof(argument), compare_arguments);
    for (size_t i = 0; i < function->n_node; i++) {
        Onnx__NodeProto *copy;
        TN_TRY(copy_message(site->work, &function->node[i]->base, &copy));
        TN_TRY(append_node(nodes, copy));
        TN_TRY(adapt_node(site, copy));
    }
    for (size_t i = 0; i < caller->n_output; i++)
        if (*caller->output[i])
            TN_TRY(pass_out(site, i, nodes));
    return TN_OK;
}

/* ---- All calls ------------------------------------------------------------------------------ */

static int compare_functions(const void *first, const void *second)
{
    const Onnx__FunctionProto *a = *(void *const *)first, *b = *(void *const *)second;
    int order = strcmp(onnx_text(a->name), onnx_text(b->name));
    order = order ? order : strcmp(onnx_domain(a->domain), onnx_domain(b->domain));
    return order ? order : strcmp(onnx_text(a->overload), onnx_text(b->overload));
}

/* An op of that name comes first, as in other runtimes. */
static const Onnx__FunctionProto *find_function(const tn_onnx *model, const Onnx__NodeProto *node)
{
    const Onnx__FunctionProto *key = &(Onnx__FunctionProto){
        .name = node->op_type, .domain = node->domain, .overload = node->overload};
    Onnx__FunctionProto **found = bsearch(&key, model->proto->functions, model->proto->n_functions,
                                          sizeof(void *), compare_functions);
    return found && node->op_type && !onnx_model_op(model, node) ? *found : NULL;
}

static tn_status move_nodes(inliner *work, Onnx__GraphProto *from, Onnx__GraphProto *to, int level);

static tn_status expand_call(inliner *work, const Onnx__NodeProto *caller,
                             const Onnx__FunctionProto *function, Onnx__GraphProto *to, int level)
{
    call_site site = {work, caller, function, ++work->calls, .argument_count = function->n_input};
    FILE_REQUIRE(work->calls <= MOST_CALLS, "it makes over %d calls of functions", MOST_CALLS);
    FILE_REQUIRE(level < MOST_LEVELS, "function '%.200s' calls itself, or is over %d calls deep",
                 caller->op_type, MOST_LEVELS);
    TRY_ALLOC(site.arguments = calloc(site.argument_count + 1, sizeof(argument)));
    Onnx__GraphProto nodes = ONNX__GRAPH_PROTO__INIT;
    tn_status status = copy_nodes(&site, &nodes);
    free(site.arguments);
    if (status == TN_OK)
        status = move_nodes(work, &nodes, to, level + 1);
    free_nodes(&nodes);
    return status;
}

struct onnx_replacement {
    inliner *work;
    const Onnx__NodeProto *node;
    Onnx__GraphProto *to;
    int level;
};

/* The function takes the node's name, so that messages about the parts lead back to it. */
tn_status onnx_replace_by(onnx_replacement *place, Onnx__FunctionProto *function)
{
    const Onnx__NodeProto *node = place->node;
    function->name = *onnx_text(node->name) || !node->n_output ? node->name : node->output[0];
    return expand_call(place->work, node, function, place->to, place->level);
}

static tn_status expand_graph(inliner *work, Onnx__GraphProto *graph, int level)
{
    FILE_REQUIRE(level < MOST_LEVELS, "its functions nest bodies over %d deep", MOST_LEVELS);
    Onnx__GraphProto nodes = *graph;
    graph->node = NULL;
    graph->n_node = 0;
    tn_status status = move_nodes(work, &nodes, graph, level);
    free_nodes(&nodes);
    return status;
}

/* Leaves the calls behind, and NULL for what it has moved. */
static tn_status move_nodes(inliner *work, Onnx__GraphProto *from, Onnx__GraphProto *to, int level)
{
    for (size_t i = 0; i < from->n_node; i++) {
        Onnx__NodeProto *node = from->node[i];
        const onnx_op *op = work->splits_ops ? onnx_model_op(work->model, node) : NULL;
        if (op && op->split) {
            TN_TRY(op->split(node, &(onnx_replacement){work, node, to, level}));
            continue;
        }
        const Onnx__FunctionProto *function =
            work->splits_ops ? NULL : find_function(work->model, node);
        if (function) {
            TN_TRY(expand_call(work, node, function, to, level));
            continue;
        }
        from->node[i] = NULL;
        TN_TRY(append_node(to, node));
        for (size_t k = 0; k < node->n_attribute; k++)
            if (node->attribute[k]->g)
                TN_TRY(expand_graph(work, node->attribute[k]->g, level + 1));
    }
    return TN_OK;
}

tn_status onnx_inline_functions(tn_onnx *model)
{
    Onnx__ModelProto *proto = model->proto;
    if (!proto->n_functions)
        return TN_OK;
    qsort(proto->functions, proto->n_functions, sizeof(void *), compare_functions);
    return expand_graph(&(inliner){.model = model}, proto->graph, 0);
}

tn_status onnx_split_ops(tn_onnx *model)
{
    return expand_graph(&(inliner){.model = model, .splits_ops = true}, model->proto->graph, 0);
}

int64_t onnx_node_opset(const tn_onnx *model, const Onnx__NodeProto *node)
{
    const Onnx__AttributeProto *own = onnx_node_attribute(node, ONNX_OPSET_ATTRIBUTE);
    return own ? own->i : model->opset;
}
