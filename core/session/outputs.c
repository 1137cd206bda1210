/* The outputs of a session's latest run, and waiting for it. */
#include "base/sized.h"
#include "session/session.h"

#include <inttypes.h>

static bool has_name(const void *output, const void *name)
{
    return strcmp(((const session_output *)output)->info.name, name) == 0;
}

tn_status outputs_add(arena *pool, output_list *to, session_output output)
{
    uint64_t hash = hash_text(output.info.name);
    REQUIRE(!table_find(&to->by_name, hash, has_name, output.info.name),
            "there are two outputs \"%.200s\"", output.info.name);
    TRY_ALLOC(output.info.name = arena_text(pool, output.info.name));
    session_output *copy = arena_copy(pool, &output, sizeof output);
    TRY_ALLOC(copy && LIST_PUSH(pool, to->all, copy) && table_add(pool, &to->by_name, hash, copy));
    return TN_OK;
}

tn_status tn_session_set_output(tn_session *session, const char *name, tn_tensor *tensor)
{
    REQUIRE(session && name && tensor,
            "tn_session_set_output needs a session, a name and a tensor");
    REQUIRE(session->stages && session->is_running, "only a `run` callback gives outputs");
    tn_port_info info = {sizeof info, tensor->type, name, tensor->bytes, tensor->shape};
    return outputs_add(&session->given_pool, &session->given,
                       (session_output){info, .tensor = tensor});
}

static tn_status require_outputs(const tn_session *session)
{
    REQUIRE(session, "the session is NULL");
    REQUIRE(session->outputs, "the session has no outputs until a run has succeeded");
    return TN_OK;
}

static tn_status find_output(const tn_session *session, const char *name,
                             const session_output **output)
{
    TN_TRY(require_outputs(session));
    REQUIRE(name, "the name of the output is NULL");
    const output_list *among = session->outputs;
    if ((*output = table_find(&among->by_name, hash_text(name), has_name, name)))
        return TN_OK;
    tn_fail(TN_NOT_FOUND, "the session has no output \"%.200s\"; it has%s", name,
            among->all.count ? "" : " none");
    for (size_t i = 0; i < among->all.count && i < 16; i++)
        tn_fail(TN_NOT_FOUND, "%s%s \"%s\"", tn_last_error(), i ? "," : "",
                among->all.items[i]->info.name);
    return TN_NOT_FOUND;
}

tn_status tn_session_output(tn_session *session, const char *name, tn_port_info *info)
{
    const session_output *output;
    TN_TRY(find_output(session, name, &output));
    return fill_sized(info, &output->info);
}

tn_status tn_session_output_at(tn_session *session, size_t index, tn_port_info *info)
{
    TN_TRY(require_outputs(session));
    FAIL_UNLESS(index < session->outputs->all.count, TN_NOT_FOUND, "there is no output number %zu",
                index);
    return fill_sized(info, &session->outputs->all.items[index]->info);
}

/* Says where an output lies. If that is host memory, it waits until the output is there. */
static tn_status locate(tn_session *session, const session_output *output, tn_device **device,
                        tn_binding *place)
{
    if (output->data) {
        *device = NULL;
        *place = (tn_binding){.buffer = (void *)output->data};
        return TN_OK;
    }
    *device = output->port ? output->port->device : output->tensor->device;
    *place = output->port ? output->port->place : memory_binding(&output->tensor->block, 0);
    return device_space(*device) == HOST_SPACE ? context_finish_host(session->memory.context, NULL)
                                               : TN_OK;
}

/* One report stands for all that the devices have kept. `except` has been waited for already. */
static tn_status finish(tn_session *session, const tn_device *except)
{
    tn_context *context = session->memory.context;
    kept_error *deferred = &(session->stages ? session->stages : session)->deferred;
    for (tn_device *each = context->devices; each < context->devices + context->device_count;
         each++) {
        if (each != except)
            TN_TRY(device_finish(each));
        keep_error(deferred, device_take_error(each));
    }
    return take_error(deferred);
}

tn_status tn_session_wait(tn_session *session)
{
    REQUIRE(session, "the session is NULL");
    return finish(session, NULL);
}

tn_status tn_session_get(tn_session *session, const char *name, void *data, size_t bytes)
{
    const session_output *output;
    TN_TRY(find_output(session, name, &output));
    const tn_port_info *info = &output->info;
    REQUIRE(bytes == info->bytes, "output \"%.200s\" is %s%s: %" PRIu64 " bytes, not %zu", name,
            tn_type_name(info->type), tn_shape_format(info->shape).text, info->bytes, bytes);
    REQUIRE(data || !bytes, "the data of output \"%.200s\" is NULL", name);
    tn_device *device;
    tn_binding place;
    TN_TRY(locate(session, output, &device, &place));
    TN_TRY(memory_read(device, place, data, bytes));
    if (output->data && session->is_stages) /* its owner's caller will wait */
        return TN_OK;
    return finish(session, bytes ? device : NULL);
}

tn_status tn_session_get_tensor(tn_session *session, const char *name, tn_tensor *tensor)
{
    const session_output *output;
    TN_TRY(find_output(session, name, &output));
    TN_TRY(tn_tensor_resize(tensor, output->info.type, output->info.shape));
    if (!tensor->device->buffers)
        TN_TRY(device_finish(tensor->device));
    tn_device *device;
    tn_binding place;
    TN_TRY(locate(session, output, &device, &place));
    return memory_copy(tensor->device, memory_binding(&tensor->block, 0), device, place,
                       tensor->bytes);
}
