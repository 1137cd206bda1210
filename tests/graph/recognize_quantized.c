/* Products, convolutions and lookups of dequantised values. Each is built twice in one graph: as
 * users write it, and behind a step that hides the pattern. Values and gradients must agree. */
#include "../../tools/tenon/check/dice.h"
#include "graph/session.h"

#include <stdio.h>

enum { RANDOM_CASES = 150 };

static tn_node drawn(session *s, dice *d, tn_type type, tn_shape shape)
{
    size_t count = (size_t)tn_shape_elements(shape), size = tn_type_size(type);
    char name[24], *values = calloc(count, size);
    assert_non_null(values);
    for (size_t i = 0; i < count; i++) {
        double value = tn_type_is_float(type) ? roll_real(d) - 0.4 : (double)roll(d, 0, 255);
        tn_convert(values + i * size, type, &value, TN_F64, 1);
    }
    snprintf(name, sizeof name, "%zu", tn_parameters_count(s->set));
    tn_role role = tn_type_is_float(type) ? TN_ROLE_WEIGHT : TN_ROLE_STATISTIC;
    assert_ok(tn_parameters_add(s->set, name, role, type, shape, values));
    free(values);
    return tn_parameter(s->graph, name);
}

static tn_node hidden(tn_node x)
{
    return tn_negate(tn_negate(x));
}

/* Bytes of that shape, with scales and perhaps zeros of another, spelled in one of several ways. */
static tn_node dequantized(session *s, dice *d, tn_shape shape, tn_node scales)
{
    tn_type type = PICK(d, TN_U8, TN_I8), in = PICK(d, TN_F32, TN_I32);
    tn_node x = tn_cast(drawn(s, d, type, shape), in);
    if (chance(d, 70))
        x = tn_subtract(x, chance(d, 30) ? tn_scalar(x, 3)
                                         : tn_cast(drawn(s, d, type, tn_node_shape(scales)), in));
    x = tn_cast(x, TN_F32);
    return chance(d, 50) ? tn_multiply(x, scales) : tn_multiply(scales, x);
}

static size_t count_steps(tn_plan *plan, const char *op)
{
    size_t count = 0;
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++)
        count += strcmp(step.op, op) == 0;
    return count;
}

static tn_node relative_error(tn_node actual, tn_node expected)
{
    tn_node size = tn_add(tn_sum(tn_square(expected)), tn_scalar(expected, 1e-20));
    return tn_sqrt(tn_divide(tn_sum(tn_squared_difference(actual, expected)), size));
}

/* Compares the two and their gradients by `asked`, if given. Gives the quantised products' count.
 */
static size_t check_pair(session *s, dice *d, tn_node y, tn_node spelled, tn_node asked)
{
    tn_node error = relative_error(y, spelled), weights = drawn(s, d, TN_F32, tn_node_shape(y));
    if (asked) {
        tn_node ours, theirs;
        tn_gradients(tn_multiply(y, weights), &asked, 1, &ours);
        tn_gradients(tn_multiply(spelled, weights), &asked, 1, &theirs);
        error = tn_add(error, relative_error(ours, theirs));
    }
    tn_output(error, "error");
    session_compile(s);
    assert_ok(tn_plan_run(s->plan));
    float found;
    assert_ok(tn_plan_get(s->plan, "error", &found, sizeof found));
    assert_near(found, 0, 1e-4);
    size_t count = count_steps(s->plan, "matmul_quantized");
    session_close(s);
    return count;
}

static tn_node shuffled(dice *d, tn_node x)
{
    int64_t last = tn_node_shape(x).rank - 1;
    return tn_transpose(x, (int)roll(d, 0, last), (int)roll(d, 0, last));
}

/* Whatever views lie between, the result stays; and where the blocks survive them, so does a match.
 */
static void views_keep_the_result(void **state)
{
    size_t matches = 0;
    for (uint64_t seed = 0; seed < RANDOM_CASES; seed++) {
        session s = session_open(*state);
        dice d = {seed};
        tn_shape shape = TN_SHAPE(PICK(&d, 2, 6), PICK(&d, 1, 3, 4), PICK(&d, 8, 12)),
                 blocks = shape;
        for (int axis = 0; axis < 3; axis++)
            blocks.sizes[axis] = chance(&d, axis == 2 ? 85 : 40) ? 1 : shape.sizes[axis];
        tn_node source = drawn(&s, &d, TN_F32, blocks), scales = tn_exp(source), w;
        if (blocks.sizes[2] == 1 && chance(&d, 40))
            w = tn_dequantize(drawn(&s, &d, TN_U8, shape), scales, NULL, (int)PICK(&d, 2, 4));
        else
            w = dequantized(&s, &d, shape, scales);
        for (int views = (int)roll(&d, 0, 2); views > 0; views--)
            w = chance(&d, 50) ? shuffled(&d, w) : tn_reshape(w, TN_SHAPE(2, -1, PICK(&d, 2, 4)));
        w = tn_reshape(w, TN_SHAPE(PICK(&d, 2, shape.sizes[0]), -1));
        w = chance(&d, 80) ? tn_transpose(w, 0, 1) : w;
        tn_shape rows = TN_SHAPE(2, 3, tn_node_shape(w).sizes[0]);
        tn_node x = chance(&d, 50)
                        ? drawn(&s, &d, TN_F32, rows)
                        : dequantized(&s, &d, rows, drawn(&s, &d, TN_F32, TN_SHAPE(3, 1)));
        tn_node asked = (tn_node[]){NULL, x, w, source}[seed % 4];
        matches += check_pair(&s, &d, tn_matmul(x, w), tn_matmul(x, hidden(w)), asked);
    }
    assert_true(matches > RANDOM_CASES / 2);
}

static void convolutions_multiply_bytes(void **state)
{
    for (uint64_t seed = 0; seed < RANDOM_CASES / 3; seed++) {
        session s = session_open(*state);
        dice d = {seed};
        tn_shape image = {roll(&d, 3, 5), {roll(&d, 1, 2), roll(&d, 1, 5)}};
        tn_shape filters = {image.rank, {4, image.sizes[1]}}, each = {image.rank, {4, 1, 1, 1, 1}};
        tn_window_options window = {.size = sizeof window};
        for (int axis = 0; axis < image.rank - 2; axis++) {
            image.sizes[2 + axis] = roll(&d, 5, 7);
            filters.sizes[2 + axis] = roll(&d, 1, 3);
            window.stride[axis] = roll(&d, 1, 2);
            window.dilation[axis] = roll(&d, 1, 2);
            window.pad_before[axis] = roll(&d, 0, 2) / 2;
            window.pad_after[axis] = roll(&d, 0, 2);
        }
        tn_node scales = drawn(&s, &d, TN_F32, each), bias = drawn(&s, &d, TN_F32, TN_SHAPE(4));
        tn_node x = dequantized(&s, &d, image, drawn(&s, &d, TN_F32, TN_SCALAR));
        tn_node w = dequantized(&s, &d, filters, scales);
        assert_int_equal(check_pair(&s, &d, tn_conv(x, w, bias, &window),
                                    tn_conv(hidden(x), w, bias, &window), scales),
                         1);
    }
}

/* The integers pass no gradient on, and must not stand in the way of the others. */
static void gradients_pass_a_quantized_branch(void **state)
{
    session s = session_open(*state);
    dice d = {0};
    tn_node x = drawn(&s, &d, TN_F32, TN_SHAPE(3, 8)), step = tn_scalar(x, 1 / 64.0);
    tn_node rounded = tn_multiply(tn_cast(tn_cast(tn_divide(x, step), TN_I8), TN_F32), step);
    tn_node w = dequantized(&s, &d, TN_SHAPE(8, 8), step);
    assert_int_equal(check_pair(&s, &d, tn_multiply(x, tn_matmul(rounded, w)),
                                tn_multiply(x, tn_matmul(rounded, hidden(w))), x),
                     1);
}

/* A lookup, a product and a convolution of 4-bit weights derive no floats from them. */
static void weights_stay_quantized(void **state)
{
    enum { ROWS = 600, WIDTH = 256 };
    for (int is_checked = 0; is_checked < 2; is_checked++) {
        session s = session_open(*state);
        dice d = {0};
        tn_node scales = drawn(&s, &d, TN_F32, TN_SHAPE(ROWS, WIDTH / 32)), results[2];
        tn_node table =
            tn_dequantize(drawn(&s, &d, TN_U8, TN_SHAPE(ROWS, WIDTH / 2)), scales, NULL, 4);
        tn_node index = tn_cast(drawn(&s, &d, TN_U8, TN_SHAPE(2)), TN_I32);
        tn_node one = tn_exp(tn_input(s.graph, "zero", TN_F32, TN_SCALAR));
        for (int is_hidden = 0; is_hidden <= is_checked; is_hidden++) {
            tn_node w = is_hidden ? hidden(table) : table;
            tn_node x = tn_multiply(tn_gather(w, index, 0), is_checked ? tn_scalar(w, 1) : one);
            tn_node y = tn_conv(tn_reshape(x, TN_SHAPE(2, WIDTH, 1)),
                                tn_reshape(w, TN_SHAPE(ROWS, WIDTH, 1)), NULL, NULL);
            results[is_hidden] =
                tn_gemm(x, w, tn_reshape(y, TN_SHAPE(2, ROWS)), 1, 1, TN_GEMM_TRANSPOSE_B);
        }
        if (!is_checked)
            tn_output(results[0], "y");
        else
            tn_output(relative_error(results[0], results[1]), "y");
        session_compile(&s);
        set_floats(&s, "zero", 0);
        assert_ok(run_and_wait(&s));
        float error;
        if (is_checked) {
            assert_ok(tn_plan_get(s.plan, "y", &error, sizeof error));
            assert_near(error, 0, 1e-5);
        } else {
            assert_true(tn_parameters_memory(s.set) < ROWS * WIDTH);
        }
        session_close(&s);
    }
}

/* The second layer is quantised too, so the adapter's gradient has to pass through it. */
static void an_adapter_trains_over_quantized_layers(void **state)
{
    session s = session_open(*state);
    dice d = {0};
    tn_node x = drawn(&s, &d, TN_F32, TN_SHAPE(8, 32)), y[2];
    tn_node bytes = drawn(&s, &d, TN_U8, TN_SHAPE(32, 16)), scale = tn_scalar(x, 0.04);
    assert_ok(tn_parameters_freeze(s.set, "0", true));
    tn_node changes[] = {tn_linear(tn_linear(x, "down", 4), "up", 32),
                         tn_broadcast(tn_slice(x, 1, 0, 1, 1), TN_SHAPE(8, 32))};
    for (size_t i = 0; i < 2; i++) {
        tn_node inner = tn_add(tn_matmul_quantized(x, bytes, scale, NULL), changes[i]);
        y[i] = tn_matmul_quantized(tn_tanh(inner), bytes, scale, NULL);
    }
    tn_node loss = tn_mean(tn_squared_difference(y[0], y[1]));
    tn_optimizer adam = tn_adam(0.02);
    tn_minimize(loss, &adam);
    tn_output(loss, "loss");
    session_compile(&s);
    float first = 0, last;
    for (int step = 0; step < 200; step++) {
        assert_ok(tn_plan_run(s.plan));
        assert_ok(tn_plan_get(s.plan, "loss", step ? &last : &first, sizeof last));
    }
    assert_true(last < first / 100);
    session_close(&s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_keep_the_result),
        cmocka_unit_test(convolutions_multiply_bytes),
        cmocka_unit_test(gradients_pass_a_quantized_branch),
        cmocka_unit_test(weights_stay_quantized),
        cmocka_unit_test(an_adapter_trains_over_quantized_layers),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_context);
}
