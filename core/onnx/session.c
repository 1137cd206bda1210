/* A session for a model: checking its inputs, and having it built as one graph or run in stages. */
#include "base/sized.h"
#include "onnx/runner.h"

#include <stdlib.h>

typedef struct onnx_session {
    onnx_runner runner;
    bool needs_all_inputs;
} onnx_session;

static tn_status check_input(void *user, const tn_port_info *input)
{
    const onnx_session *self = user;
    return onnx_check_input(self->runner.request.model, input->name, input->type, input->shape);
}

static void free_session(void *user)
{
    onnx_runner *runner = &((onnx_session *)user)->runner;
    onnx_store_free(&runner->store);
    arena_free(&runner->partition.pool);
    arena_free(&runner->pool);
    free(user);
}

/* Leaves *value NULL if the input is not set, and need not be. Gives its elements if building needs
 * them, and otherwise NULL. */
static tn_status find_given(const onnx_session *self, tn_session *session, size_t index,
                            const onnx_value **value, tn_port_info *given, const void **data)
{
    const tn_onnx *model = self->runner.request.model;
    const onnx_value *input = onnx_find_value(model, model->inputs[index].name);
    const onnx_mark *mark = &self->runner.partition.marks[input - model->values];
    *value = NULL;
    *data = NULL;
    *given = (tn_port_info){.size = sizeof *given};
    tn_status status = tn_session_input(session, input->name, given);
    if (status != TN_OK) {
        bool is_needed =
            input->source == SOURCE_INPUT && (self->needs_all_inputs || mark->is_wanted);
        return is_needed ? status : TN_OK;
    }
    *value = input;
    return mark->is_known ? tn_session_input_value(session, input->name, data) : TN_OK;
}

static tn_status check_output(const tn_onnx *model, const onnx_value *output, tn_type type)
{
    for (size_t i = 0; i < model->output_count; i++)
        if (model->outputs[i].type != type && !strcmp(model->outputs[i].name, output->name))
            return onnx_check_declared(&model->outputs[i], type);
    FAIL_UNLESS(onnx_may_show(model, type), TN_UNSUPPORTED,
                "not supported: the unsigned tensor '%.200s' without TN_ONNX_KEEP_UNSIGNED",
                output->name);
    return TN_OK;
}

/* ---- As one graph --------------------------------------------------------------------------- */

static tn_status build_whole_with(const onnx_session *self, tn_session *session,
                                  tn_onnx_builder *builder)
{
    const onnx_request *request = &self->runner.request;
    for (size_t i = 0; i < request->model->input_count; i++) {
        const onnx_value *input;
        tn_port_info given;
        const void *data;
        TN_TRY(find_given(self, session, i, &input, &given, &data));
        if (input)
            TN_TRY(tn_onnx_bind_input(builder, input->name, given.shape, data));
    }
    for (size_t i = 0; i < request->outputs.count; i++) {
        tn_node node;
        TN_TRY(onnx_build_node(builder, request->outputs.items[i], &node));
        TN_TRY(check_output(request->model, request->outputs.items[i], tn_node_type(node)));
        tn_output(node, request->outputs.items[i]->name);
    }
    return TN_OK;
}

static tn_status build_whole(void *user, tn_session *session, tn_graph *graph)
{
    const onnx_session *self = user;
    tn_onnx_builder *builder;
    TN_TRY(tn_onnx_builder_new(self->runner.request.model, graph, &builder));
    builder->marks = self->runner.partition.marks;
    tn_status status = build_whole_with(self, session, builder);
    tn_onnx_builder_free(builder);
    return status;
}

/* ---- In stages ------------------------------------------------------------------------------ */

static tn_status build_stage(void *user, tn_session *stages, tn_graph *graph)
{
    (void)stages;
    return onnx_build_stage(&((onnx_session *)user)->runner, graph);
}

static tn_status cut_anew(onnx_runner *runner)
{
    onnx_partition made;
    onnx_held **registers = NULL;
    tn_status status = onnx_cut(&runner->request, &made);
    if (status == TN_OK && !(registers = ARENA_NEW(&made.pool, onnx_held *, made.register_count)))
        status = out_of_memory();
    arena_free(status == TN_OK ? &runner->partition.pool : &made.pool);
    TN_TRY(status);
    runner->partition = made;
    runner->registers = registers;
    return TN_OK;
}

static tn_status load_input(onnx_session *self, tn_session *session, size_t index)
{
    onnx_runner *runner = &self->runner;
    const onnx_value *input;
    tn_port_info given;
    const void *data;
    TN_TRY(find_given(self, session, index, &input, &given, &data));
    if (!input)
        return TN_OK;
    onnx_held **held = &runner->registers[input - runner->request.model->values];
    if (data) {
        TN_TRY(onnx_hold_on_host(&runner->store, given.type, given.shape, held));
        memcpy((*held)->data, data, given.bytes);
        return TN_OK;
    }
    tn_tensor *tensor;
    TN_TRY(tn_session_input_tensor(session, input->name, &tensor));
    return onnx_hold_borrowed(&runner->store, tensor, held);
}

static tn_status run_from_start(onnx_session *self, tn_session *session)
{
    onnx_runner *runner = &self->runner;
    onnx_store_reset(&runner->store);
    memset(runner->registers, 0, runner->partition.register_count * sizeof(onnx_held *));
    runner->iterations = 0;
    runner->long_loop = NULL;
    for (size_t i = 0; i < runner->request.model->input_count; i++)
        TN_TRY(load_input(self, session, i));
    return onnx_run_routine(runner, &runner->partition.main);
}

static tn_status run_in_stages(void *user, tn_session *session, tn_session *stages)
{
    onnx_runner *runner = &((onnx_session *)user)->runner;
    const onnx_request *request = &runner->request;
    runner->stages = stages;
    runner->store.device = tn_context_device(tn_session_context(session), 0);
    tn_status status;
    /* How long a loop is shows only when it is built. It then stays an action for good. */
    while ((status = run_from_start(user, session)) != TN_OK && runner->long_loop) {
        request->is_staged[runner->long_loop - request->model->steps] = true;
        TN_TRY(cut_anew(runner));
    }
    TN_TRY(status);
    for (size_t i = 0; i < request->outputs.count; i++) {
        const onnx_value *output = request->outputs.items[i];
        onnx_held *held = runner->registers[runner->partition.main.results[i]];
        TN_TRY(onnx_require_kind(held, HELD_TENSOR, output->name));
        TN_TRY(check_output(request->model, output, held->type));
        TN_TRY(onnx_bring_to_device(&runner->store, held));
        TN_TRY(tn_session_set_output(session, output->name, held->tensor));
    }
    return TN_OK;
}

/* ---- Making one ----------------------------------------------------------------------------- */

static tn_status choose_outputs(onnx_runner *runner, const char *const *names)
{
    onnx_request *request = &runner->request;
    const tn_onnx *model = request->model;
    bool *is_listed = ARENA_NEW(&runner->pool, bool, model->value_count);
    TRY_ALLOC(is_listed);
    for (size_t i = 0; names ? names[i] != NULL : i < model->output_count; i++) {
        const char *name = names ? names[i] : model->outputs[i].name;
        const onnx_value *value = onnx_find_value(model, name);
        FAIL_UNLESS(value, TN_NOT_FOUND, "the model has no output or tensor called '%.200s'", name);
        if (!is_listed[value - model->values])
            TRY_ALLOC(LIST_PUSH(&runner->pool, request->outputs, value));
        is_listed[value - model->values] = true;
    }
    return TN_OK;
}

static tn_status start(onnx_session *self, const tn_onnx_session_options *options,
                       tn_session **session)
{
    onnx_runner *runner = &self->runner;
    const tn_onnx *model = runner->request.model;
    REQUIRE(options->loop_limit >= 0, "the limit of loops must not be negative");
    runner->loop_limit = options->loop_limit ? options->loop_limit : TN_ONNX_LOOP_LIMIT;
    const char *const *names = options->outputs && *options->outputs ? options->outputs : NULL;
    self->needs_all_inputs = !names;
    TN_TRY(choose_outputs(runner, names));
    TRY_ALLOC(runner->request.is_staged = ARENA_NEW(&runner->pool, bool, model->step_count));
    TN_TRY(cut_anew(runner));
    /* With fewer plans than stages, each would be dropped just before it is needed again. */
    uint32_t plan_limit =
        options->plan_limit
            ? options->plan_limit
            : TN_SESSION_PLAN_LIMIT + 2 * (uint32_t)(runner->request.numbers_given - 1);
    bool is_whole = runner->partition.is_one_graph;
    tn_session_options plain = {sizeof plain,
                                options->flags,
                                options->precision,
                                plan_limit,
                                is_whole ? NULL : run_in_stages,
                                check_input,
                                free_session};
    return tn_session_new(model->set, is_whole ? build_whole : build_stage, self, &plain, session);
}

tn_status tn_onnx_session(const tn_onnx *model, const tn_onnx_session_options *given,
                          tn_session **session)
{
    if (session)
        *session = NULL;
    REQUIRE(model && session, "tn_onnx_session: an argument is NULL");
    REQUIRE(!given || TN_HAS(given, loop_limit),
            "the size of the tn_onnx_session_options is not set");
    tn_onnx_session_options options = {.size = sizeof options};
    if (given)
        copy_shared_fields(&options, given);
    onnx_session *self = calloc(1, sizeof *self);
    TRY_ALLOC(self);
    self->runner.request.model = model;
    tn_status status = start(self, &options, session);
    if (status != TN_OK)
        free_session(self);
    return status;
}
