/* One device used directly, without a graph: allocate, load, run a core op, read back.
 *
 * Usage: device [DEVICE]
 */
#include <stdio.h>
#include <tenon/tenon.h>

enum { ROWS = 2, COLUMNS = 3 };

static tn_status print_softmax(tn_device *device, tn_tensor **x, tn_tensor **y)
{
    float values[ROWS][COLUMNS] = {{1, 2, 3}, {0, 0, 0}};
    TN_TRY(tn_tensor_new(device, TN_F32, TN_SHAPE(ROWS, COLUMNS), x));
    TN_TRY(tn_tensor_new(device, TN_F32, TN_SHAPE(ROWS, COLUMNS), y));
    TN_TRY(tn_tensor_write(*x, 0, values, sizeof values));

    /* Nothing falls back here: a device without softmax answers TN_UNSUPPORTED. */
    tn_op op = {.size = sizeof op, .kind = TN_OP_SOFTMAX, .input_count = 1, .output_count = 1};
    TN_TRY(tn_device_run(device, &op, x, y));

    TN_TRY(tn_tensor_read(*y, 0, values, sizeof values));
    printf("softmax on %s\n", tn_device_id(device));
    for (int row = 0; row < ROWS; row++)
        printf("%.4f %.4f %.4f\n", values[row][0], values[row][1], values[row][2]);
    return TN_OK;
}

int main(int argc, char **argv)
{
    tn_context *context = NULL;
    tn_tensor *x = NULL, *y = NULL;
    tn_status status = tn_open(argc > 1 ? argv[1] : NULL, &context);
    if (status == TN_OK)
        status = print_softmax(tn_context_device(context, 0), &x, &y);
    if (status != TN_OK)
        fprintf(stderr, "%s\n", tn_last_error());
    tn_tensor_free(x);
    tn_tensor_free(y);
    tn_close(context);
    return status != TN_OK;
}
