/* Opening device lists that may name the sample plugin, and reading its counts. */
#pragma once

#include "device/plugins/sample.h"
#include "support/seeds.h"

static inline tn_status try_open(const char *devices, uint32_t flags, tn_context **context)
{
    tn_open_options options = {sizeof options, flags, TEST_PLUGINS};
    if (devices)
        keep_seed(devices, strlen(devices));
    return tn_open_with(devices, &options, context);
}

static inline tn_context *open_list(const char *devices, uint32_t flags)
{
    tn_context *context;
    assert_ok(try_open(devices, flags, &context));
    return context;
}

/* The `open` slot of a test's own plugin that keeps no state. */
static inline tn_status open_nothing(uint32_t index, const tn_option *options, size_t option_count,
                                     tn_device_traits *traits, void **device)
{
    (void)index, (void)options, (void)option_count, (void)traits, (void)device;
    return TN_OK;
}

static inline const sample_counts *counts_of(const tn_context *context, size_t position)
{
    void *handle;
    assert_string_equal(tn_device_get_plugin(tn_context_device(context, position), &handle)->name,
                        "sample");
    return handle;
}
