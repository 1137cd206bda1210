/* Runs a model that has an op of the application's own: own_op MODEL.onnx [DEVICES]
 *
 * The op is example.Polynomial, with the attribute `coefficients` from the highest power down. The
 * model takes x, f32 [4], and gives y, likewise. */
#include <stdio.h>
#include <tenon/onnx.h>
#include <tenon/tenon.h>

/* Made of ordinary nodes, so it fuses with its neighbours, runs on every device and has a gradient.
 */
static tn_status polynomial(void *user, const tn_onnx_call *call)
{
    (void)user;
    tn_onnx_attribute coefficients = {.size = sizeof coefficients};
    tn_status status = tn_onnx_get_attribute(call, "coefficients", &coefficients);
    if (status != TN_OK)
        return status;
    if (call->input_count != 1 || !call->inputs[0] || coefficients.type != TN_F32)
        return tn_fail(TN_BAD_ARGUMENT, "it takes one input, and a list of floats");

    const float *coefficient = coefficients.data;
    tn_node x = call->inputs[0], y = tn_scalar(x, 0);
    for (int64_t i = 0; i < tn_shape_elements(coefficients.shape); i++)
        y = tn_add(tn_multiply(y, x), tn_scalar(x, coefficient[i]));
    call->outputs[0] = y;
    return TN_OK;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fprintf(stderr, "usage: %s MODEL.onnx [DEVICES]\n", argv[0]);
        return 2;
    }
    const tn_onnx_op op = {sizeof op, .domain = "example", .name = "Polynomial",
                           .build = polynomial};
    const tn_onnx_op *ops[] = {&op};
    const tn_onnx_load_options options = {sizeof options, .ops = ops, .op_count = 1};

    tn_context *context = NULL;
    tn_parameters *weights = NULL;
    tn_onnx *model = NULL;
    tn_session *session = NULL;
    float x[] = {0, 1, 2, 3}, y[4];
    bool failed = tn_open(argv[2], &context) || !(weights = tn_parameters_new(context)) ||
                  tn_onnx_load_with(weights, argv[1], &options, &model) ||
                  tn_onnx_session(model, NULL, &session) ||
                  tn_session_set(session, "x", TN_F32, TN_SHAPE(4), x) || tn_session_run(session) ||
                  tn_session_get(session, "y", y, sizeof y);
    if (failed)
        fprintf(stderr, "%s\n", tn_last_error());
    else
        printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);

    tn_session_free(session);
    tn_onnx_free(model);
    tn_parameters_free(weights);
    tn_close(context);
    return failed;
}
