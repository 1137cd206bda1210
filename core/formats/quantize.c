/* Rounding trained weights to the integers that an engine computes with. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/float_mode.h"
#include "formats/archive.h"
#include "formats/fail.h"

static tn_status round_values(const tn_parameter_info *tensor, const char *values, tn_type type,
                              int32_t scale, char *integers)
{
    double limit = ldexp(1, 8 * (int)tn_type_size(type) - 1);
    for (int64_t index = 0, count = tn_shape_elements(tensor->shape); index < count; index++) {
        double value;
        tn_convert(&value, TN_F64, values + index * tn_type_size(tensor->type), tensor->type, 1);
        double rounded = round(value * scale);
        REQUIRE(rounded >= -limit && rounded < limit,
                "element %" PRId64 " of \"%s\" overflows %s: at scale %" PRId32 " it is %.0f",
                index, tensor->name, tn_type_name(type), scale, rounded);
        tn_convert(integers + index * tn_type_size(type), type, &rounded, TN_F64, 1);
    }
    return TN_OK;
}

static tn_status record_scale(tn_archive *archive, const char *name, int32_t scale)
{
    TN_TRY(tn_archive_set_metadata(archive, "tenon.integers", "1"));
    char *key, text[16];
    TRY_ALLOC(asprintf(&key, "%s.scale", name) >= 0);
    snprintf(text, sizeof text, "%" PRId32, scale);
    tn_status status = tn_archive_set_metadata(archive, key, text);
    free(key);
    return status;
}

static tn_status add_rounded(tn_archive *archive, const tn_parameter_info *tensor,
                             const void *values, tn_type type, int32_t scale)
{
    void *integers;
    TN_TRY(tn_archive_add(archive, tensor->name, type, tensor->shape, &integers));
    TN_TRY(round_values(tensor, values, type, scale, integers));
    return record_scale(archive, tensor->name, scale);
}

tn_status tn_archive_add_quantized(tn_archive *archive, tn_parameters *set, const char *name,
                                   tn_type type, int32_t scale)
{
    REQUIRE(archive && set && name,
            "tn_archive_add_quantized needs an archive, a parameter set and a name");
    REQUIRE(type == TN_I8 || type == TN_I16 || type == TN_I32,
            "\"%s\" can be rounded to i8, i16 or i32 only", name);
    REQUIRE(scale > 0, "the scale of \"%s\" must be positive", name);
    tn_parameter_info tensor = {.size = sizeof tensor};
    TN_TRY(tn_parameters_find(set, name, &tensor));
    void *values = malloc(tensor.bytes + 1);
    TRY_ALLOC(values);
    USE_DEFAULT_FLOAT_MODE();
    size_t count = archive->count;
    tn_status status = tn_parameters_read(set, name, values, tensor.bytes);
    if (status == TN_OK)
        status = add_rounded(archive, &tensor, values, type, scale);
    if (status != TN_OK)
        archive_truncate(archive, count);
    free(values);
    return status;
}
