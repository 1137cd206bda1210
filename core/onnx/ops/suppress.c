/* NonMaxSuppression. The device makes the boxes' corners and sorts the scores. Each choice depends
 * on all earlier ones, so the host makes them. */
#include "onnx/op.h"

#include <string.h>

enum { BLOCK = 32 }; /* chosen boxes that are tested at once, in a loop that is vectorised */

/* The operands of the host's function. */
enum { SIZES, LOWS, HIGHS, SCORES, ORDER, IOU_THRESHOLD, SCORE_THRESHOLD, INPUT_COUNT };
enum { CHOSEN, COUNT, SCRATCH, OUTPUT_COUNT };

typedef struct sizes {
    int64_t batches, classes, boxes, most, has_score_threshold;
} sizes;

typedef struct box_block {
    float low[2][BLOCK], high[2][BLOCK];
} box_block;

static bool touches_any(const box_block *block, const float *low, const float *high)
{
    int touches = 0;
    for (int i = 0; i < BLOCK; i++)
        touches |= (block->low[0][i] < high[0]) & (low[0] < block->high[0][i]) &
                   (block->low[1][i] < high[1]) & (low[1] < block->high[1][i]);
    return touches;
}

static bool overlaps(const box_block *block, int i, const float *low, const float *high,
                     float threshold)
{
    float shared = 1, area = 1, other_area = 1;
    for (int axis = 0; axis < 2; axis++) {
        float other_low = block->low[axis][i], other_high = block->high[axis][i];
        float side = (high[axis] < other_high ? high[axis] : other_high) -
                     (low[axis] > other_low ? low[axis] : other_low);
        if (!(side > 0))
            return false;
        shared *= side;
        area *= high[axis] - low[axis];
        other_area *= other_high - other_low;
    }
    return shared / (area + other_area - shared) > threshold;
}

/* Adds a box to the `count` that are chosen, unless one of them suppresses it. */
static bool choose(box_block *chosen, int64_t count, const float *low, const float *high,
                   float threshold)
{
    for (int64_t first = 0; first < count; first += BLOCK) {
        const box_block *block = &chosen[first / BLOCK];
        if (!touches_any(block, low, high))
            continue;
        for (int i = 0; i < BLOCK && first + i < count; i++)
            if (overlaps(block, i, low, high, threshold))
                return false;
    }
    box_block *last = &chosen[count / BLOCK];
    if (count % BLOCK == 0)
        memset(last, 0, sizeof *last);
    for (int axis = 0; axis < 2; axis++) {
        last->low[axis][count % BLOCK] = low[axis];
        last->high[axis][count % BLOCK] = high[axis];
    }
    return true;
}

static tn_status choose_boxes(void *user, const void *const *inputs, void *const *outputs)
{
    (void)user;
    const sizes *size = inputs[SIZES];
    const float *lows = inputs[LOWS], *highs = inputs[HIGHS], *scores = inputs[SCORES];
    const int32_t *order = inputs[ORDER];
    float iou = *(const float *)inputs[IOU_THRESHOLD],
          least = *(const float *)inputs[SCORE_THRESHOLD];
    REQUIRE(iou >= 0 && iou <= 1, "NonMaxSuppression: its iou_threshold is not between 0 and 1");
    int64_t(*rows)[3] = outputs[CHOSEN], total = 0, lists = size->batches * size->classes;
    for (int64_t list = 0; list < lists; list++) {
        int64_t batch = list / size->classes, count = 0;
        for (int64_t at = list * size->boxes; at < (list + 1) * size->boxes && count < size->most;
             at++) {
            int64_t corner = 2 * (batch * size->boxes + order[at]);
            if ((size->has_score_threshold && !(scores[at] > least)) ||
                !choose(outputs[SCRATCH], count, lows + corner, highs + corner, iou))
                continue;
            memcpy(rows[total++], (int64_t[]){batch, list % size->classes, order[at]},
                   sizeof *rows);
            count++;
        }
    }
    memset(rows + total, 0, (size_t)(lists * size->most - total) * sizeof *rows);
    *(int64_t *)outputs[COUNT] = total;
    return TN_OK;
}

static void find_corners(onnx_call *call, tn_node *operands)
{
    tn_node halves[2];
    tn_split(tn_cast(call->inputs[0], TN_F32), 2, NULL, 2, halves);
    if (onnx_int(call, "center_point_box", 0)) {
        operands[LOWS] = tn_subtract(halves[0], onnx_times(halves[1], 0.5));
        operands[HIGHS] = tn_add(halves[0], onnx_times(halves[1], 0.5));
    } else {
        operands[LOWS] = tn_minimum(halves[0], halves[1]);
        operands[HIGHS] = tn_maximum(halves[0], halves[1]);
    }
}

static tn_node threshold(const onnx_call *call, size_t index)
{
    tn_node given = onnx_optional(call, index);
    return given ? tn_reshape(tn_cast(given, TN_F32), TN_SCALAR)
                 : tn_fill(call->graph, TN_F32, TN_SCALAR, 0);
}

tn_status onnx_suppress_overlaps(onnx_call *call)
{
    tn_node scores = call->inputs[1], operands[INPUT_COUNT], results[OUTPUT_COUNT];
    sizes size = {onnx_size(scores, 0), onnx_size(scores, 1), onnx_size(scores, 2), 0,
                  onnx_optional(call, 4) != NULL};
    tn_shape boxes = tn_node_shape(call->inputs[0]);
    REQUIRE(onnx_rank(scores) == 3 && size.boxes <= INT32_MAX &&
                tn_shape_equal(boxes, TN_SHAPE(size.batches, size.boxes, 4)),
            "boxes %s do not fit scores %s", tn_shape_format(boxes).text,
            tn_shape_format(tn_node_shape(scores)).text);
    TN_TRY(onnx_input_int(call, 2, &size.most));
    size.most = size.most < size.boxes ? size.most : size.boxes;
    if (size.most <= 0 || !onnx_count(scores)) {
        call->count = tn_fill(call->graph, TN_I64, TN_SCALAR, 0);
        return onnx_yield(call, tn_fill(call->graph, TN_I64, TN_SHAPE(0, 3), 0));
    }
    operands[SIZES] =
        tn_constant(call->graph, TN_I64, TN_SHAPE(sizeof size / sizeof size.most), &size);
    find_corners(call, operands);
    operands[SCORES] = tn_sort(tn_cast(scores, TN_F32), 2, true, &operands[ORDER]);
    operands[IOU_THRESHOLD] = threshold(call, 3);
    operands[SCORE_THRESHOLD] = threshold(call, 4);
    const tn_custom_op op = {
        sizeof op,
        OUTPUT_COUNT,
        "non_max_suppression",
        .output_types = (const tn_type[]){TN_I64, TN_I64, TN_F32},
        .output_shapes =
            (const tn_shape[]){TN_SHAPE(size.batches * size.classes * size.most, 3), TN_SCALAR,
                               TN_SHAPE(size.most / BLOCK + 1, sizeof(box_block) / sizeof(float))},
    };
    tn_call_host(call->graph, &op, choose_boxes, operands, INPUT_COUNT, results);
    call->count = results[COUNT];
    return onnx_yield(call, results[CHOSEN]);
}
