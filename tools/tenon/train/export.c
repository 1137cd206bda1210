/* Exporting nnue's weights as integers. */
#include "train.h"

#include <string.h>

typedef struct rounding {
    const char *name;
    tn_type type;
    int32_t scale;
} rounding;

/* The scales that engines commonly use: 255 for the first layer and 64 for the second. */
static const rounding defaults[] = {
    {"l1.weight", TN_I16, 255},
    {"l1.bias", TN_I16, 255},
    {"l2.weight", TN_I16, 64},
    {"l2.bias", TN_I32, 255 * 64},
};

enum { TENSORS = COUNT_OF(defaults) };

static void read_rounding(const char *text, rounding *roundings)
{
    char *name = format_text("%s", text), *type = strchr(name, '=');
    char *scale = type ? strchr(type, ':') : NULL;
    if (!scale)
        wrong_usage("--quantize takes NAME=TYPE:SCALE, such as l2.weight=i8:64, not '%s'", text);
    *type++ = *scale++ = '\0';

    static const tn_type types[] = {TN_I8, TN_I16, TN_I32};
    const char *names[TENSORS], *type_names[COUNT_OF(types)];
    for (size_t i = 0; i < TENSORS; i++)
        names[i] = defaults[i].name;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        type_names[i] = tn_type_name(types[i]);
    rounding *target = &roundings[choose("tensor", name, names, TENSORS)];
    target->type = types[choose("integer type", type, type_names, COUNT_OF(types))];
    int64_t number;
    const char *wanted = read_count(scale, &number);
    if (wanted)
        wrong_usage("the scale in --quantize %s must be %s", text, wanted);
    target->scale = (int32_t)number;
    free(name);
}

static void read_roundings(const text_list *quantize, rounding *roundings)
{
    memcpy(roundings, defaults, sizeof defaults);
    for (size_t i = 0; i < quantize->count; i++)
        read_rounding(quantize->items[i], roundings);
}

void check_quantize_flags(const text_list *quantize)
{
    rounding roundings[TENSORS];
    read_roundings(quantize, roundings);
}

tn_status export_integers(const training *run)
{
    rounding roundings[TENSORS];
    read_roundings(&run->flags.quantize, roundings);
    tn_archive *file;
    TN_TRY(tn_archive_new(&file));
    tn_status status = TN_OK;
    for (size_t i = 0; i < TENSORS && status == TN_OK; i++)
        status = tn_archive_add_quantized(file, run->set, roundings[i].name, roundings[i].type,
                                          roundings[i].scale);
    if (status == TN_OK)
        status = tn_archive_write_safetensors(file, run->flags.export);
    tn_archive_free(file);
    return status;
}
