/* Loading and saving hold one copy of the weights, wherever a file keeps them. The second device
 * has memory of its own, which is resident here too, so the host must add next to nothing. */
#include "onnx.pb-c.h"
#include "onnx/draft.h"
#include "support/files.h"
#include "support/process.h"

#include <malloc.h>

enum { BYTES = 128 << 20, SMALL_PRIME = 2039 };

static const char *const devices[] = {"cpu", "faulty"};

static float value_at(uint64_t index)
{
    return (float)(index % SMALL_PRIME); /* which f16 holds too */
}

static tn_status make_values(void *user, uint64_t offset, void *data, size_t bytes)
{
    const tn_type type = *(const tn_type *)user;
    const size_t size = tn_type_size(type);
    float values[SMALL_PRIME];
    for (size_t i = 0; i < SMALL_PRIME; i++)
        values[i] = value_at(offset / size + i);
    for (size_t done = 0, count = bytes / size; done < count; done += SMALL_PRIME)
        tn_convert((char *)data + done * size, type, values, TN_F32,
                   count - done < SMALL_PRIME ? count - done : SMALL_PRIME);
    return TN_OK;
}

static tn_status compare_values(void *user, uint64_t offset, const void *data, size_t bytes)
{
    void *expected = test_malloc(bytes);
    make_values(user, offset, expected, bytes);
    assert_int_equal(memcmp(data, expected, bytes), 0);
    test_free(expected);
    return TN_OK;
}

static long start_measuring(void)
{
    malloc_trim(0);
    FILE *control = fopen("/proc/self/clear_refs", "w"); /* forgets the peak so far */
    if (!control || fputs("5", control) < 0 || fclose(control)) {
        print_message("skipped: this system cannot reset the peak of resident memory\n");
        skip();
    }
    return resident_bytes();
}

static void assert_grown_by_less(long start, double copies)
{
    const char *line = shell("grep VmHWM /proc/%d/status", getpid()).out;
    assert_in_range(1024 * strtol(line + strlen("VmHWM:"), NULL, 10), 1, start + copies * BYTES);
}

static tn_status load_model(tn_parameters *set, tn_type type)
{
    (void)type;
    tn_onnx *model;
    tn_status status = tn_onnx_load(set, "model.onnx", &model);
    tn_onnx_free(model);
    return status;
}

static tn_status load_checkpoint(tn_parameters *set, tn_type type)
{
    tn_graph *graph = tn_graph_new(set);
    tn_weight(graph, "w", type, TN_SHAPE(BYTES / tn_type_size(type)), TN_NORMAL, 0, 1);
    tn_graph_free(graph);
    return tn_checkpoint_load(set, "file", NULL);
}

static void check_loading(tn_status (*load)(tn_parameters *, tn_type), tn_type type)
{
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        tn_context *context = open_or_skip(devices[i], 0);
        tn_parameters *set = tn_parameters_new(context);
        long start = start_measuring();
        assert_ok(load(set, type));
        assert_grown_by_less(start, 1.2);
        assert_int_equal(tn_device_take_peak_memory(tn_context_device(context, 0)), BYTES);
        assert_ok(tn_parameters_read_chunks(set, "w", compare_values, &type));
        tn_parameters_free(set);
        tn_close(context);
    }
}

typedef enum storage { RAW, CONSTANT, EXTERNAL, FLOATS, VARINTS } storage;

static void write_model(storage kind, tn_type type, void *data)
{
    const size_t count = BYTES / tn_type_size(type);
    char text[200];
    snprintf(text, sizeof text,
             "opset 13; external w %s[%zu] location=w.bin; Neg w -> y; output y %s[%zu]",
             tn_type_name(type), count, tn_type_name(type), count);
    FILE *file = fopen(write_draft("model.onnx", text), "r");
    assert_non_null(file);
    uint8_t outline[1000];
    Onnx__ModelProto *model =
        onnx__model_proto__unpack(NULL, fread(outline, 1, sizeof outline, file), outline);
    fclose(file);
    Onnx__GraphProto graph = *model->graph;
    Onnx__TensorProto tensor = *graph.initializer[0];
    Onnx__AttributeProto value = ONNX__ATTRIBUTE_PROTO__INIT;
    Onnx__NodeProto constant = ONNX__NODE_PROTO__INIT, *nodes[] = {graph.node[0], &constant};
    tensor.has_data_location = kind == EXTERNAL;
    tensor.has_raw_data = kind == RAW || kind == CONSTANT;
    tensor.raw_data = (ProtobufCBinaryData){BYTES, data};
    tensor.float_data = data;
    tensor.n_float_data = kind == FLOATS ? count : 0;
    tensor.n_int32_data = kind == VARINTS ? count : 0;
    tensor.int32_data = test_calloc(tensor.n_int32_data + 1, sizeof(int32_t));
    tn_convert(tensor.int32_data, TN_I32, data, TN_U16, tensor.n_int32_data);
    value.name = "value";
    value.t = &tensor;
    constant.op_type = "Constant";
    constant.output = &tensor.name;
    constant.attribute = (Onnx__AttributeProto *[]){&value};
    constant.n_output = constant.n_attribute = 1;
    graph.node = nodes;
    graph.n_node = kind == CONSTANT ? 2 : 1;
    graph.initializer = (Onnx__TensorProto *[]){&tensor};
    graph.n_initializer = kind != CONSTANT;
    Onnx__ModelProto whole = *model;
    whole.graph = &graph;
    uint8_t *packed = malloc(onnx__model_proto__get_packed_size(&whole));
    put_bytes("model.onnx", "w", packed, onnx__model_proto__pack(&whole, packed));
    if (kind == EXTERNAL)
        put_bytes("w.bin", "w", data, BYTES);
    free(packed);
    test_free(tensor.int32_data);
    onnx__model_proto__free_unpacked(model, NULL);
}

static void a_model_is_held_once(void **state)
{
    (void)state;
    for (storage kind = RAW; kind <= VARINTS; kind++) {
        tn_type type = kind == VARINTS ? TN_F16 : TN_F32;
        void *data = malloc(BYTES);
        make_values(&type, 0, data, BYTES);
        write_model(kind, type, data);
        free(data);
        check_loading(load_model, type);
    }
}

static void a_checkpoint_is_held_once(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        tn_type type = i == 0 ? TN_F32 : TN_F16; /* the second is converted when it is loaded */
        tn_context *context = open_or_skip(devices[i], 0);
        tn_parameters *set = tn_parameters_new(context);
        assert_ok(tn_parameters_add(set, "w", TN_ROLE_WEIGHT, type, TN_SHAPE(BYTES / 4), NULL));
        assert_ok(tn_parameters_write_chunks(set, "w", make_values, &type));
        long start = start_measuring();
        assert_ok(tn_checkpoint_save(set, "file", NULL));
        assert_grown_by_less(start, 0.2);
        tn_parameters_free(set);
        tn_close(context);
        check_loading(load_checkpoint, TN_F32);
    }
}

/* The worst case, as one weight is the whole model. */
static void packing_adds_no_second_copy(void **state)
{
    (void)state;
    enum { SIDE = 8192 };
    static char row[SIDE * sizeof(float)];
    for (int i = 0; i < 2; i++) {
        tn_type type = i ? TN_F16 : TN_F32;
        const int64_t other = BYTES / tn_type_size(type) / SIDE;
        tn_context *context = open_or_skip("cpu", 0);
        tn_parameters *set = tn_parameters_new(context);
        long start = start_measuring();
        assert_ok(tn_parameters_add(set, "w", TN_ROLE_WEIGHT, type, TN_SHAPE(other, SIDE), NULL));
        assert_ok(tn_parameters_write_chunks(set, "w", make_values, &type));
        tn_graph *graph = tn_graph_new(set);
        tn_node w = tn_parameter(graph, "w");
        tn_node x = tn_input(graph, "x", type, TN_SHAPE(1, other));
        tn_output(tn_matmul(x, i ? tn_transpose(w, 0, 1) : w), "y");
        tn_plan *plan;
        assert_ok(tn_compile(graph, NULL, &plan));
        assert_ok(tn_plan_set(plan, "x", row, other * tn_type_size(type)));
        assert_ok(tn_plan_run(plan));
        assert_grown_by_less(start, 1.2);
        assert_int_equal(tn_parameters_memory(set), BYTES);
        tn_plan_free(plan);
        tn_graph_free(graph);
        tn_parameters_free(set);
        tn_close(context);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_is_held_once),
        cmocka_unit_test(a_checkpoint_is_held_once),
        cmocka_unit_test(packing_adds_no_second_copy),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, NULL);
}
