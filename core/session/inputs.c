/* A session's inputs. Each lies in blocks of the workspace, where every plan reads it in place. */
#include "base/sized.h"
#include "session/session.h"

/* An input of up to so many bytes goes to a device only when a plan wants it there, as it may be
 * one that decides shapes, and reading it back would wait for the device. */
enum { MOST_HELD_BACK = 4 << 10 };

static bool has_name(const void *input, const void *name)
{
    return strcmp(((const session_input *)input)->info.name, name) == 0;
}

static session_input *look_up(const tn_session *session, const char *name)
{
    return table_find(&session->inputs_by_name, hash_text(name), has_name, name);
}

tn_status session_find_input(tn_session *session, const char *name, session_input **input)
{
    REQUIRE(session && name, "the session or the input's name is NULL");
    *input = look_up(session, name);
    FAIL_UNLESS(*input && (*input)->is_set, TN_NOT_FOUND, "input \"%.200s\" has not been set",
                name);
    return TN_OK;
}

/* Readies the input's copy in a space for being written. */
static tn_status open_copy(tn_session *session, session_input *input, size_t space)
{
    shared_block **copy = &input->copies[space];
    if (!*copy)
        TN_TRY(workspace_take(&session->memory, BLOCK_INPUT, hash_text(input->info.name), space,
                              copy));
    tn_status status = workspace_reserve(&session->memory, *copy, input->info.bytes);
    if (status != TN_OK)
        return FAIL(status, "input \"%.200s\": %s", input->info.name, tn_last_error());
    return space == HOST_SPACE ? context_finish_host(session->memory.context, NULL) : TN_OK;
}

static tn_status fill_copy(tn_session *session, session_input *input, size_t space,
                           const memory *source)
{
    TN_TRY(open_copy(session, input, space));
    shared_block *copy = input->copies[space];
    TN_TRY(memory_copy(copy->held.device, memory_binding(&copy->held, 0), source->device,
                       memory_binding(source, 0), input->info.bytes));
    copy->contents = input->value;
    return TN_OK;
}

tn_status session_place_input(tn_session *session, session_input *input, size_t space)
{
    if (input->copies[space] && input->copies[space]->contents == input->value)
        return TN_OK;
    return fill_copy(session, input, space, &input->original->held);
}

static tn_status find_or_add(tn_session *session, const char *name, session_input **result)
{
    if ((*result = look_up(session, name)))
        return TN_OK;
    session_input *input = *result = ARENA_NEW(&session->pool, session_input, 1);
    TRY_ALLOC(input && (input->info.name = arena_text(&session->pool, name)) &&
              LIST_PUSH(&session->pool, session->inputs, input) &&
              table_add(&session->pool, &session->inputs_by_name, hash_text(name), input));
    return TN_OK;
}

static tn_status set_input(tn_session *session, tn_port_info given, size_t space,
                           const memory *source)
{
    REQUIRE(!session->is_running, "an input cannot be set from within its session's run");
    if (session->options.check_input)
        TN_TRY(session->options.check_input(session->user, &given));
    session_input *input;
    TN_TRY(find_or_add(session, given.name, &input));
    given.name = input->info.name;
    input->info = given;
    input->is_set = false;
    input->value = fresh_version();
    TN_TRY(fill_copy(session, input, space, source));
    input->original = input->copies[space];
    input->is_set = true;
    return TN_OK;
}

static size_t first_space(const tn_session *session)
{
    return device_space(session->memory.context->devices);
}

tn_status tn_session_set(tn_session *session, const char *name, tn_type type, tn_shape shape,
                         const void *data)
{
    REQUIRE(session && name && *name, "tn_session_set needs a session and a name");
    int64_t count = tn_shape_elements(shape);
    REQUIRE(tn_type_name(type), "input \"%.200s\": %d is no type", name, type);
    REQUIRE(count >= 0, "input \"%.200s\": the shape %s is invalid or too large", name,
            tn_shape_format(shape).text);
    REQUIRE(data || !count, "the data of input \"%.200s\" is NULL", name);
    tn_port_info given = {sizeof given, type, name, (uint64_t)count * tn_type_size(type), shape};
    return set_input(session, given,
                     given.bytes <= MOST_HELD_BACK ? HOST_SPACE : first_space(session),
                     &(memory){.buffer = (void *)data});
}

tn_status tn_session_set_tensor(tn_session *session, const char *name, tn_tensor *tensor)
{
    REQUIRE(session && name && *name && tensor,
            "tn_session_set_tensor needs a session, a name and a tensor");
    if (!tensor->device->buffers)
        TN_TRY(device_finish(tensor->device));
    tn_port_info given = {sizeof given, tensor->type, name, tensor->bytes, tensor->shape};
    return set_input(session, given, first_space(session), &tensor->block);
}

void tn_session_unset(tn_session *session, const char *name)
{
    if (!session || session->is_running)
        return;
    session_input *named = name ? look_up(session, name) : NULL;
    if (named)
        named->is_set = false;
    for (size_t i = 0; !name && i < session->inputs.count; i++)
        session->inputs.items[i]->is_set = false;
}

tn_status tn_session_input(tn_session *session, const char *name, tn_port_info *info)
{
    session_input *input;
    TN_TRY(session_find_input(session, name, &input));
    return fill_sized(info, &input->info);
}

tn_node tn_session_input_node(tn_session *session, const char *name)
{
    tn_graph *graph = session ? session->graph : NULL;
    session_input *input;
    tn_status status = session_find_input(session, name, &input);
    if (status != TN_OK)
        return tn_graph_fail(graph, status, "%s", tn_last_error());
    return tn_input(graph, name, input->info.type, input->info.shape);
}

tn_status tn_session_input_value(tn_session *session, const char *name, const void **data)
{
    session_input *input;
    TN_TRY(session_find_input(session, name, &input));
    REQUIRE(data, "tn_session_input_value needs a place for the address");
    TN_TRY(session_place_input(session, input, HOST_SPACE));
    *data = input->info.bytes ? input->copies[HOST_SPACE]->held.buffer : (const void *)"";
    kept_plan *built = session->building;
    if (!built)
        return TN_OK;
    input_state read = {.input = input, .data = arena_copy(&built->pool, *data, input->info.bytes)};
    TRY_ALLOC(read.data && LIST_PUSH(&built->pool, built->values, read));
    return TN_OK;
}

tn_status tn_session_input_tensor(tn_session *session, const char *name, tn_tensor **tensor)
{
    session_input *input;
    TN_TRY(session_find_input(session, name, &input));
    REQUIRE(tensor, "tn_session_input_tensor needs a place for the tensor");
    TN_TRY(session_place_input(session, input, first_space(session)));
    input->on_device =
        (tn_tensor){session->memory.context->devices, input->info.type, input->info.shape,
                    input->info.bytes, input->copies[first_space(session)]->held};
    *tensor = &input->on_device;
    return TN_OK;
}
