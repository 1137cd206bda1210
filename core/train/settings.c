/* The values of an optimiser that may change between runs: its rate and each weight's settings. */
#include "train/settings.h"

#include "device/parameters.h"
#include "train/initialize.h"

#include <math.h>

#define SETTINGS_NAME "%s.settings"

const char *optimizer_name(const char *given)
{
    return given ? given : "optimizer";
}

tn_node rate_node(const update *self)
{
    float rate = (float)self->optimizer->rate;
    return update_scalar(self, "rate", TN_F32, &rate);
}

tn_status tn_parameters_set_rate(tn_parameters *set, const char *optimizer, double rate)
{
    float value;
    tn_convert(&value, TN_F32, &rate, TN_F64, 1);
    REQUIRE(isfinite(value) && value >= 0, "the rate must be finite and not negative");
    arena pool = {0};
    const char *name = arena_format(&pool, "%s.rate", optimizer_name(optimizer));
    tn_status status =
        name ? tn_parameters_write(set, name, &value, sizeof value) : out_of_memory();
    arena_free(&pool);
    return status;
}

static tn_status pack(const tn_weight_settings *settings, float values[SETTING_COUNT])
{
    bool clamps = settings->clamp_low != 0 || settings->clamp_high != 0;
    values[RATE_SCALE] = settings->rate_scale;
    values[L2] = settings->l2;
    values[WEIGHT_DECAY] = settings->weight_decay;
    values[CLAMP_LOW] = clamps ? settings->clamp_low : -INFINITY;
    values[CLAMP_HIGH] = clamps ? settings->clamp_high : INFINITY;
    for (int i = 0; i < CLAMP_LOW; i++)
        REQUIRE(isfinite(values[i]) && values[i] >= 0,
                "the rate's scale, L2 and the weight decay must be finite and not negative");
    REQUIRE(values[CLAMP_LOW] <= values[CLAMP_HIGH], "clamp_low must not be above clamp_high");
    return TN_OK;
}

tn_status tn_parameters_set_weight_settings(tn_parameters *set, const char *weight,
                                            const tn_weight_settings *settings)
{
    REQUIRE(settings && TN_HAS(settings, clamp_high),
            "the settings are NULL, or the size of their struct is not set");
    if (!parameters_find(set, weight))
        return TN_NOT_FOUND;
    USE_DEFAULT_FLOAT_MODE();
    float values[SETTING_COUNT];
    TN_TRY(pack(settings, values));
    if (settings->rate_scale == 0)
        tn_log_message(TN_LOG_WARNING,
                       "\"%.200s\" has a rate_scale of 0 and will not learn; "
                       "tn_weight_settings_defaults gives the usual 1",
                       weight);
    arena pool = {0};
    const char *name = arena_format(&pool, SETTINGS_NAME, weight);
    tn_status status =
        name ? write_state(set, name, TN_F32, TN_SHAPE(SETTING_COUNT), values) : out_of_memory();
    arena_free(&pool);
    return status;
}

tn_status settings_nodes(const update *self, tn_node weight, tn_node settings[SETTING_COUNT])
{
    const tn_optimizer *optimizer = self->optimizer;
    tn_weight_settings defaults = {.rate_scale = 1,
                                   .l2 = (float)optimizer->l2,
                                   .weight_decay = (float)optimizer->weight_decay,
                                   .clamp_low = (float)optimizer->clamp_low,
                                   .clamp_high = (float)optimizer->clamp_high};
    float values[SETTING_COUNT];
    TN_TRY(pack(&defaults, values));
    tn_graph *graph = self->graph;
    const char *name = graph_format(graph, SETTINGS_NAME, weight->label);
    tn_node tensor = NULL;
    if (!(optimizer->flags & TN_OPTIMIZER_FIXED_SETTINGS))
        tensor = graph_tensor(graph, name, TN_ROLE_STATE, TN_F32, TN_SHAPE(SETTING_COUNT), values);
    else if (parameters_find(graph->set, name))
        TN_TRY(tn_parameters_read(graph->set, name, values, sizeof values));
    for (int i = 0; i < SETTING_COUNT; i++) {
        tn_node setting = tensor ? tn_reshape(tn_slice(tensor, 0, i, 1, 1), TN_SCALAR)
                                 : tn_fill(graph, TN_F32, TN_SCALAR, values[i]);
        settings[i] = tn_cast(setting, tn_type_widen(weight->type));
    }
    return TN_OK;
}
