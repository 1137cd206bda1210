/* A session for a model: checking its inputs, and building it for them. */
#include "base/sized.h"
#include "onnx/builder.h"

#include <stdlib.h>

typedef struct onnx_session {
    const tn_onnx *model;
    arena pool;
    LIST(const char *) outputs; /* none for all of the model's */
} onnx_session;

static tn_status check_input(void *user, const tn_port_info *input)
{
    const onnx_session *self = user;
    return onnx_check_input(self->model, input->name, input->type, input->shape);
}

static void free_session(void *user)
{
    onnx_session *self = user;
    arena_free(&self->pool);
    free(self);
}

static tn_status build_with(const onnx_session *self, tn_session *session, tn_onnx_builder *builder)
{
    const tn_onnx *model = self->model;
    for (size_t i = 0; i < model->input_count; i++) {
        const tn_onnx_port *port = &model->inputs[i];
        tn_port_info given = {.size = sizeof given};
        tn_status status = tn_session_input(session, port->name, &given);
        if (status == TN_NOT_FOUND && (i >= model->required_input_count || self->outputs.count))
            continue;
        TN_TRY(status);
        const void *data = NULL;
        if (port->flags & TN_ONNX_CONSTANT_INPUT)
            TN_TRY(tn_session_value(session, port->name, &data));
        TN_TRY(tn_onnx_bind_input(builder, port->name, given.shape, data));
    }
    for (size_t i = 0; i < self->outputs.count; i++) {
        tn_node node;
        TN_TRY(tn_onnx_node(builder, self->outputs.items[i], &node));
        tn_output(node, self->outputs.items[i]);
    }
    return self->outputs.count ? TN_OK : tn_onnx_build(builder);
}

static tn_status build(void *user, tn_session *session, tn_graph *graph)
{
    const onnx_session *self = user;
    tn_onnx_builder *builder;
    TN_TRY(tn_onnx_builder_new(self->model, graph, &builder));
    tn_status status = build_with(self, session, builder);
    tn_onnx_builder_free(builder);
    return status;
}

static tn_status start(onnx_session *self, const tn_onnx_session_options *options,
                       tn_session **session)
{
    for (size_t i = 0; options->outputs && options->outputs[i]; i++) {
        const onnx_value *value = onnx_find_value(self->model, options->outputs[i]);
        FAIL_UNLESS(value, TN_NOT_FOUND, "the model has no output or tensor called '%.200s'",
                    options->outputs[i]);
        TRY_ALLOC(LIST_PUSH(&self->pool, self->outputs, value->name));
    }
    tn_session_options plain = {sizeof plain,
                                options->flags,
                                options->precision,
                                options->most_plans,
                                .check_input = check_input,
                                .free_user = free_session};
    return tn_session_new(self->model->set, build, self, &plain, session);
}

tn_status tn_onnx_session(const tn_onnx *model, const tn_onnx_session_options *given,
                          tn_session **session)
{
    if (session)
        *session = NULL;
    REQUIRE(model && session, "tn_onnx_session: an argument is NULL");
    REQUIRE(!given || TN_HAS(given, outputs), "the size of the tn_onnx_session_options is not set");
    tn_onnx_session_options options = {.size = sizeof options};
    if (given)
        copy_shared_fields(&options, given);
    onnx_session *self = calloc(1, sizeof *self);
    TRY_ALLOC(self);
    self->model = model;
    tn_status status = start(self, &options, session);
    if (status != TN_OK)
        free_session(self);
    return status;
}
