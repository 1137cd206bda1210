/* Judges a device's image against the reference's.
 *
 * An inexact output must meet its tolerance as a whole, in the 2-norm, and ELEMENT_SLACK times
 * that in each element, so that one wrong element among millions is found. NaN and infinity must
 * match exactly. An error below the smallest normal number (in f16, the smallest step) is none.
 */
#include "case.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#define ELEMENT_SLACK 16

typedef struct images {
    uint8_t *actual;
    const uint8_t *expected;
} images;

static double real_at(const uint8_t *image, const walk *w)
{
    double real;
    tn_convert(&real, TN_F64, image + w->byte, w->operand->view.type, 1);
    return real;
}

static short_text element_format(const uint8_t *image, const walk *w)
{
    short_text out;
    tn_type type = w->operand->view.type;
    int64_t integer;
    tn_convert(&integer, TN_I64, image + w->byte, type == TN_BOOL ? TN_U8 : type, 1);
    if (tn_type_is_float(type))
        snprintf(out.text, sizeof out.text, "%.*g", type == TN_F64 ? 17 : 9, real_at(image, w));
    else
        snprintf(out.text, sizeof out.text, "%" PRId64, integer);
    return out;
}

/* For an op of few inputs that all have the output's shape, such as " from 2, -0.5". */
static void format_arguments(const check_case *c, const uint8_t *image, const walk *at, char *text,
                             size_t size)
{
    size_t length = 0;
    for (const operand *x = c->operands; x < c->operands + c->operand_count; x++) {
        if (x->data.filling != FILL_SWEEP || !x->holder || length >= size)
            continue;
        walk w = {.operand = x};
        while (w.count < at->count)
            walk_on(&w);
        length += (size_t)snprintf(text + length, size - length, "%s %s", length ? "," : " from",
                                   element_format(image, &w).text);
    }
}

static tn_status report_element(const check_case *c, images both, const walk *first, int64_t wrong)
{
    const operand *y = first->operand;
    tn_shape place = {.rank = y->view.rank};
    memcpy(place.sizes, first->coordinates, sizeof place.sizes);
    char arguments[128] = "";
    format_arguments(c, both.expected, first, arguments, sizeof arguments);
    static const uint8_t poison[8] = {POISON, POISON, POISON, POISON,
                                      POISON, POISON, POISON, POISON};
    bool unwritten = memcmp(both.actual + first->byte, poison, tn_type_size(y->view.type)) == 0;
    return tn_fail(
        TN_LAUNCH_FAILED,
        "output %u at %s is %s%s, expected %s%s; %" PRId64 " of %" PRId64 " elements are wrong",
        y->slot, tn_shape_format(place).text, element_format(both.actual, first).text,
        unwritten ? " (poison: not written, or read from outside an input)" : "",
        element_format(both.expected, first).text, arguments, wrong, tn_operand_elements(&y->view));
}

static double error_of(tn_type type, double actual, double expected)
{
    if (!isfinite(actual) || !isfinite(expected))
        return actual == expected || (isnan(actual) && isnan(expected)) ? 0 : INFINITY;
    double negligible = type == TN_F16 ? 0x1p-24 : type == TN_F64 ? DBL_MIN : FLT_MIN;
    return fmax(0, fabs(actual - expected) - negligible);
}

static bool is_identical(const check_case *c, images both, const walk *w)
{
    tn_type type = w->operand->view.type;
    if (memcmp(both.actual + w->byte, both.expected + w->byte, tn_type_size(type)) == 0)
        return true;
    if (!tn_type_is_float(type))
        return false;
    double actual = real_at(both.actual, w), expected = real_at(both.expected, w);
    return (actual == expected && !c->signed_zeros) || (isnan(actual) && isnan(expected));
}

static double norm_of(const operand *y, const uint8_t *image)
{
    double squares = 0;
    for (walk w = {.operand = y}; walk_on(&w);) {
        double real = real_at(image, &w);
        squares += isfinite(real) ? real * real : 0;
    }
    return sqrt(squares);
}

/* With `each_alone`, the elements are of unlike magnitudes and no norm means anything. */
static tn_status compare_output(const check_case *c, const operand *y, images both, bool each_alone)
{
    tn_type type = y->view.type;
    double root = sqrt((double)tn_operand_elements(&y->view));
    double norm = y->exact || each_alone ? 0 : norm_of(y, both.expected);
    double typical = fmax(norm / root, y->scale), squared_errors = 0;
    walk first_wrong = {0};
    int64_t wrong = 0;
    for (walk w = {.operand = y}; walk_on(&w);) {
        if (is_identical(c, both, &w))
            continue;
        if (!y->exact) {
            double expected = real_at(both.expected, &w);
            double error = error_of(type, real_at(both.actual, &w), expected);
            double allowed = accuracy_of(type) * fabs(expected) +
                             ELEMENT_SLACK * c->accuracy * fmax(fabs(expected), typical);
            squared_errors += error * error;
            if (isfinite(error) && error <= allowed)
                continue;
        }
        if (wrong++ == 0)
            first_wrong = w;
    }
    if (wrong)
        return report_element(c, both, &first_wrong, wrong);

    /* The error of a few elements varies more than that of many. */
    double allowed =
        fmax(accuracy_of(type) * norm, c->accuracy * fmax(norm, y->scale * (root + 3)));
    if (!each_alone && sqrt(squared_errors) > allowed)
        return tn_fail(TN_LAUNCH_FAILED, "output %u has a relative error of %.3g, above %.3g",
                       y->slot, sqrt(squared_errors) / norm, allowed / norm);
    return TN_OK;
}

static tn_status report_stray_write(const check_case *c, int64_t byte)
{
    const operand *nearest = c->operands;
    int64_t least = INT64_MAX;
    for (const operand *x = c->operands; x < c->operands + c->operand_count; x++) {
        int64_t end = x->start + x->extent * (int64_t)tn_type_size(x->view.type);
        int64_t distance = byte < x->start ? x->start - byte : byte < end ? 0 : byte - end;
        if (x->holder == x && distance < least) {
            least = distance;
            nearest = x;
        }
    }
    return tn_fail(TN_LAUNCH_FAILED,
                   "wrote outside its outputs, at byte %" PRId64
                   " from the binding of %s %u, which spans %" PRId64 " bytes",
                   byte - nearest->start, nearest->is_output ? "output" : "input", nearest->slot,
                   nearest->extent * (int64_t)tn_type_size(nearest->view.type));
}

tn_status compare_images(const check_case *c, int round, uint8_t *actual, const uint8_t *expected)
{
    bool each_alone = round == 0 && c->operands[0].data.filling == FILL_SWEEP;
    for (const operand *y = c->operands; y < c->operands + c->operand_count; y++) {
        if (!y->is_output || !y->holder)
            continue;
        TN_TRY(compare_output(c, y, (images){actual, expected}, each_alone));
        for (walk w = {.operand = y}; walk_on(&w);)
            memcpy(actual + w.byte, expected + w.byte, tn_type_size(y->view.type));
    }
    if (memcmp(actual, expected, c->bytes) == 0)
        return TN_OK;
    int64_t byte = 0;
    while (actual[byte] == expected[byte])
        byte++;
    return report_stray_write(c, byte);
}
