/* Loading a model, handing its weights to the parameter set, and listing its ports. */
#include "onnx/model.h"

#include "base/sized.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

static tn_status check_name(const tn_onnx *model, const char *name)
{
    REQUIRE(tn_parameters_find(model->set, name, NULL),
            "the parameter set already has a tensor called '%.200s'", name);
    return TN_OK;
}

/* What a body stores goes into the set too if it is large, as each graph would otherwise hold a
 * copy. It is no part of the trained model, and its name need not be unique. */
static tn_status name_weight(tn_onnx *model, onnx_value *value)
{
    value->parameter = value->name;
    if (value->scope && value->source == SOURCE_CONSTANT &&
        tn_shape_elements(value->stored.shape) > ONNX_SMALL &&
        onnx_may_show(model, value->stored.type)) {
        value->source = SOURCE_WEIGHT;
        value->role = TN_ROLE_STATE;
        TRY_ALLOC(value->parameter = arena_format(&model->memory, "%s.%td.body_constant",
                                                  value->name, value - model->values));
    }
    return value->source == SOURCE_WEIGHT ? check_name(model, value->parameter) : TN_OK;
}

static tn_status name_scales(tn_onnx *model, onnx_value *weight)
{
    const char **name = &weight->layout.scales;
    TRY_ALLOC(*name = arena_format(&model->memory, "%s.block_scales", weight->parameter));
    REQUIRE(!onnx_find_value(model, *name), "it has a tensor called '%.200s' already", *name);
    return check_name(model, *name);
}

static bool keeps_data(const onnx_value *value)
{
    return value->source != SOURCE_WEIGHT || onnx_doubles_as_statistic(value);
}

/* Nothing can refuse the file any more, and the set changes last. */
static tn_status read_tensors(tn_onnx *model, const onnx_origin *from)
{
    onnx_value *end = model->values + model->value_count;
    for (onnx_value *value = model->values; value < end; value++)
        if (keeps_data(value))
            TN_TRY(onnx_blame_tensor(value, onnx_fetch(from, &value->place, &value->stored)));
    for (onnx_value *value = model->values; value < end; value++) {
        if (value->source == SOURCE_WEIGHT)
            TN_TRY(onnx_blame_tensor(value, onnx_add_weight(model->set, from, value)));
        if (keeps_data(value))
            continue;
        free(value->stored.data);
        value->stored.data = NULL;
    }
    return TN_OK;
}

/* A model that is supported as a whole keeps its unread parts, which tn_onnx_node can build. */
tn_status onnx_admit(tn_onnx *model, onnx_origin *from)
{
    TN_TRY(onnx_resolve(model));
    tn_status status = onnx_check_support(model, &from->usage, from->missing);
    if (status != TN_UNSUPPORTED || !model->proto->graph->n_output)
        return status;
    TN_TRY(onnx_find_usage(model->proto->graph, &from->usage));
    return onnx_check_support(model, &from->usage, from->missing);
}

/* The parts have names of their own, which are read too. */
static tn_status split_ops(tn_onnx *model, onnx_usage *usage)
{
    bool has_unread_parts = usage->entries;
    free(usage->entries);
    *usage = (onnx_usage){0};
    TN_TRY(onnx_split_ops(model));
    return has_unread_parts ? onnx_find_usage(model->proto->graph, usage) : TN_OK;
}

static tn_status load_from(tn_onnx *model, onnx_origin *from)
{
    TN_TRY(onnx_parse(&from->file, &model->proto));
    TN_TRY(onnx_admit(model, from));
    TN_TRY(split_ops(model, &from->usage));
    TN_TRY(onnx_link(model, from));
    for (size_t i = 0; i < model->value_count; i++)
        TN_TRY(name_weight(model, &model->values[i]));
    TN_TRY(onnx_choose_layouts(model, from));
    for (size_t i = 0; i < model->value_count; i++)
        TN_TRY(model->values[i].layout.block ? name_scales(model, &model->values[i]) : TN_OK);
    if (model->opset > ONNX_NEWEST_OPSET)
        tn_log_message(TN_LOG_WARNING,
                       "%s: its opset %" PRId64 " is newer than Tenon, so its ops are taken to "
                       "mean what they do in opset %d",
                       from->path, model->opset, ONNX_NEWEST_OPSET);
    return read_tensors(model, from);
}

static tn_status load(tn_onnx *model, const char *path)
{
    onnx_external external = {0};
    onnx_origin from = {.path = path, .external = &external};
    TN_TRY(file_open(path, &from.file));
    tn_status status = load_from(model, &from);
    close(from.file.descriptor);
    tdestroy(external.files, free);
    free(from.usage.entries);
    return status;
}

static tn_status take_options(tn_onnx *model, const tn_onnx_load_options *given)
{
    tn_onnx_load_options options = {.size = sizeof options};
    REQUIRE(!given || TN_HAS(given, flags), "the size of the options is not set");
    if (given)
        copy_shared_fields(&options, given);
    model->flags = options.flags;
    model->quantize_bits = options.quantize_bits;
    REQUIRE(!model->quantize_bits || model->quantize_bits == 8 || model->quantize_bits == 4,
            "weights are quantised to 8 or 4 bits, not %d", model->quantize_bits);
    return onnx_add_own_ops(model, &options);
}

tn_status tn_onnx_load(tn_parameters *set, const char *path, tn_onnx **model)
{
    return tn_onnx_load_with(set, path, NULL, model);
}

tn_status tn_onnx_load_with(tn_parameters *set, const char *path,
                            const tn_onnx_load_options *options, tn_onnx **model)
{
    if (model)
        *model = NULL;
    REQUIRE(set && path && model, "tn_onnx_load: an argument is NULL");
    tn_onnx *loaded = calloc(1, sizeof *loaded);
    TRY_ALLOC(loaded);
    loaded->set = set;
    tn_status status = take_options(loaded, options);
    if (status == TN_OK)
        status = in_file(path, load(loaded, path));
    if (status) {
        tn_onnx_free(loaded);
        return status;
    }
    *model = loaded;
    return TN_OK;
}

void tn_onnx_free(tn_onnx *model)
{
    if (!model)
        return;
    for (size_t i = 0; i < model->value_count; i++) {
        free(model->values[i].stored.data);
        free(model->values[i].place.marks);
    }
    for (size_t i = 0; i < model->step_count; i++)
        for (size_t k = 0; model->steps[i].stored && k < model->steps[i].proto->n_attribute; k++)
            free(model->steps[i].stored[k].data);
    arena_free(&model->memory);
    free(model->values);
    free(model->steps);
    free(model->order);
    free(model->inputs);
    free(model->outputs);
    onnx__model_proto__free_unpacked(model->proto, NULL);
    free(model);
}

static tn_status copy_port(const tn_onnx_port *ports, size_t count, size_t index,
                           tn_onnx_port *port)
{
    REQUIRE(ports, "the model is NULL");
    FAIL_UNLESS(index < count, TN_NOT_FOUND, "there is no port %zu among %zu", index, count);
    return fill_sized(port, &ports[index]);
}

tn_status tn_onnx_input(const tn_onnx *model, size_t index, tn_onnx_port *port)
{
    return copy_port(model ? model->inputs : NULL, model ? model->required_input_count : 0, index,
                     port);
}

tn_status tn_onnx_optional_input(const tn_onnx *model, size_t index, tn_onnx_port *port)
{
    size_t first = model ? model->required_input_count : 0;
    return copy_port(model ? model->inputs + first : NULL, model ? model->input_count - first : 0,
                     index, port);
}

tn_status tn_onnx_output(const tn_onnx *model, size_t index, tn_onnx_port *port)
{
    return copy_port(model ? model->outputs : NULL, model ? model->output_count : 0, index, port);
}
