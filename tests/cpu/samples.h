/* Single ops on seeded data, run directly on a device. */
#pragma once

#include "support/close.h"

#include <stdio.h>

enum { MOST_INPUTS = 4, INDEX_LIMIT = 50 };

/* An op of f32 operands with one result. A shape of rank 0 is an absent operand. */
typedef struct sample {
    const char *name;
    tn_op op;
    tn_shape inputs[MOST_INPUTS], result;
    uint32_t index_input; /* an i32 input below INDEX_LIMIT, unless it is 0 */
    float planted;        /* unless 0, replaces the middle element of the first input */
} sample;

static inline tn_tensor *seeded_tensor(tn_device *device, const sample *test, uint32_t input)
{
    size_t count = (size_t)tn_shape_elements(test->inputs[input]);
    union {
        float real;
        int32_t index;
    } *data = malloc(count * sizeof *data);
    bool is_index = input > 0 && input == test->index_input;
    uint32_t state = input + 1;
    for (size_t i = 0; data && i < count; i++) {
        state = state * 1664525 + 1013904223;
        if (is_index)
            data[i].index = (int32_t)((state >> 8) % INDEX_LIMIT);
        else /* off center, and positive where it is a variance */
            data[i].real = (float)(state >> 8) * 0x1p-24F - (input == 3 ? -0.5F : 0.4F);
    }
    if (data && input == 0 && test->planted != 0)
        data[count / 2 + 40].real = test->planted;
    tn_tensor *tensor = NULL;
    if (tn_tensor_new(device, is_index ? TN_I32 : TN_F32, test->inputs[input], &tensor) == TN_OK &&
        data)
        tn_tensor_write(tensor, 0, data, count * sizeof *data);
    free(data);
    return tensor;
}

static inline size_t result_bytes(const sample *test)
{
    return (size_t)tn_shape_elements(test->result) * sizeof(float);
}

/* Gives the result, which the caller frees, or NULL. It asserts nothing, so threads may call it. */
static inline float *run_sample(tn_context *context, const sample *test)
{
    tn_device *device = tn_context_device(context, 0);
    tn_tensor *inputs[MOST_INPUTS] = {0}, *outputs[3] = {0};
    tn_op op = test->op;
    op.size = sizeof op;
    for (uint32_t i = 0; i < op.input_count; i++)
        inputs[i] = test->inputs[i].rank ? seeded_tensor(device, test, i) : NULL;
    float *result = malloc(result_bytes(test));
    if (!result || tn_tensor_new(device, TN_F32, test->result, &outputs[0]) != TN_OK ||
        tn_device_run(device, &op, inputs, outputs) != TN_OK ||
        tn_tensor_read(outputs[0], 0, result, result_bytes(test)) != TN_OK) {
        print_error("%s: %s\n", test->name, tn_last_error());
        free(result);
        result = NULL;
    }
    for (uint32_t i = 0; i < op.input_count; i++)
        tn_tensor_free(inputs[i]);
    tn_tensor_free(outputs[0]);
    return result;
}

static inline void assert_right(const sample *test, const float *actual, const float *expected)
{
    assert_close(actual, expected, (size_t)tn_shape_elements(test->result), 1e-5);
}

/* NULL, after saying so, if the processor lacks the instruction set. */
static inline tn_context *open_instruction_set(const char *isa, int threads)
{
    char name[64];
    snprintf(name, sizeof name, "cpu:isa=%s:threads=%d", isa, threads);
    tn_context *context = NULL;
    tn_status status = tn_open(name, &context);
    if (status == TN_NOT_FOUND)
        print_message("skipped: %s\n", tn_last_error());
    else
        assert_ok(status);
    return context;
}

#define SIZES(...)                                                                                 \
    {                                                                                              \
        TN_COUNT_(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0),                                         \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define OP(name, inputs, outputs)                                                                  \
    .kind = TN_OP_##name, .input_count = (inputs), .output_count = (outputs)

/* Long enough to wake the workers, and for OpenBLAS to be asked where it is used. */
static const sample wide_product = {"wide product",
                                    {OP(MATMUL, 2, 1)},
                                    {SIZES(210, 400), SIZES(400, 270)},
                                    .result = SIZES(210, 270)};
