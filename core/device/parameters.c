/* A parameter set's tensors, and their copies in the memory of each device that uses them. A copy
 * is current while its version is the tensor's. One that no plan pins is freed as soon as another
 * is current, so a weight used on one device exists once. */
#include "device/parameter.h"

#include "base/sized.h"
#include "device/chunks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SMALL_BYTES = 4096 }; /* such tensors are often read by the host, as sizes or settings */

uint64_t fresh_version(void)
{
    static atomic_uint_fast64_t latest;
    return ++latest;
}

tn_parameters *tn_parameters_new(tn_context *context)
{
    arena pool = {0};
    tn_parameters *set = context ? ARENA_NEW(&pool, tn_parameters, 1) : NULL;
    if (set) {
        *set = (tn_parameters){.context = context, .pool = pool};
        mutex_init(&set->lock, false);
    }
    return set;
}

void parameter_free_memory(parameter *tensor)
{
    derived_free_all(&tensor->first_derived);
    for (size_t space = 0; space < space_count(tensor->set); space++)
        memory_free(&tensor->replicas[space].block);
}

uint64_t parameter_bytes(const parameter *tensor)
{
    uint64_t bytes = derived_bytes(tensor->first_derived);
    for (size_t space = 0; space < space_count(tensor->set); space++)
        bytes += tensor->replicas[space].block.bytes;
    return bytes;
}

uint64_t tn_parameters_memory(tn_parameters *set)
{
    if (!set)
        return 0;
    parameters_lock(set);
    uint64_t bytes = derived_bytes(set->sourceless);
    for (size_t i = 0; i < set->tensors.count; i++)
        bytes += parameter_bytes(set->tensors.items[i]);
    parameters_unlock(set);
    return bytes;
}

void tn_parameters_free(tn_parameters *set)
{
    if (!set)
        return;
    for (size_t i = 0; i < set->context->device_count; i++)
        device_settle(&set->context->devices[i]);
    for (size_t i = 0; i < set->tensors.count; i++)
        parameter_free_memory(set->tensors.items[i]);
    derived_free_all(&set->sourceless);
    mutex_destroy(&set->lock);
    arena pool = set->pool;
    arena_free(&pool);
}

tn_context *parameters_context(const tn_parameters *set)
{
    return set->context;
}

void parameters_lock(tn_parameters *set)
{
    mutex_lock(&set->lock);
}

void parameters_unlock(tn_parameters *set)
{
    mutex_unlock(&set->lock);
}

static bool has_name(const void *tensor, const void *name)
{
    return strcmp(((const parameter *)tensor)->info.name, name) == 0;
}

parameter *parameters_find(tn_parameters *set, const char *name)
{
    if (!set || !name) {
        tn_fail(TN_NOT_FOUND, "the parameter set or the name is NULL");
        return NULL;
    }
    parameters_lock(set);
    parameter *tensor = table_find(&set->by_name, hash_text(name), has_name, name);
    parameters_unlock(set);
    if (!tensor)
        tn_fail(TN_NOT_FOUND, "there is no parameter named \"%.200s\"", name);
    return tensor;
}

tn_parameter_info parameter_describe(const parameter *tensor)
{
    parameters_lock(tensor->set);
    tn_parameter_info info = tensor->info;
    parameters_unlock(tensor->set);
    return info;
}

tn_status parameter_allocate(parameter *tensor, size_t space)
{
    replica *copy = &tensor->replicas[space];
    if (copy->block.bytes)
        return TN_OK;
    copy->version = tensor->zeros ? tensor->version : 0;
    tn_device *device = space_device(tensor->set->context, space);
    tn_status status = memory_alloc(device, tensor->info.bytes, &copy->block);
    if (status != TN_OK)
        return FAIL(status, "parameter \"%.200s\": %s", tensor->info.name, tn_last_error());
    return TN_OK;
}

size_t parameter_current_space(const parameter *tensor)
{
    for (size_t space = 0; space < space_count(tensor->set); space++)
        if (tensor->replicas[space].block.bytes &&
            tensor->replicas[space].version == tensor->version)
            return space;
    return HOST_SPACE;
}

static void drop_unpinned(parameter *tensor, size_t kept)
{
    for (size_t space = 0; space < space_count(tensor->set); space++)
        if (space != kept && tensor->replicas[space].pins == 0 &&
            tensor->replicas[space].block.bytes) {
            if (space != HOST_SPACE)
                device_settle(tensor->replicas[space].block.device);
            memory_free(&tensor->replicas[space].block);
        }
}

/* Where new contents go: to a current copy, else to any, else to `otherwise`. */
static size_t space_to_write(const parameter *tensor, size_t otherwise)
{
    if (tensor->replicas[parameter_current_space(tensor)].block.bytes)
        return parameter_current_space(tensor);
    for (size_t space = 0; space < space_count(tensor->set); space++)
        if (tensor->replicas[space].block.bytes)
            return space;
    return otherwise;
}

/* Gives a tensor memory for new contents, on the first device if that has room. */
static tn_status allocate_for_chunks(parameter *tensor, size_t *space)
{
    size_t first = device_space(&tensor->set->context->devices[0]);
    *space = space_to_write(tensor, tensor->info.bytes > SMALL_BYTES ? first : HOST_SPACE);
    tn_status status = parameter_allocate(tensor, *space);
    if (status == TN_OUT_OF_MEMORY && *space != HOST_SPACE)
        status = parameter_allocate(tensor, *space = HOST_SPACE);
    return status;
}

static tn_status fill_copy(parameter *tensor, size_t space, tn_make_chunk_fn *make, void *user)
{
    if (space == HOST_SPACE)
        TN_TRY(context_finish_host(tensor->set->context, NULL));
    return memory_write_chunks(&tensor->replicas[space].block, make, user);
}

static tn_status make_deferred(parameter *tensor, size_t space)
{
    TN_TRY(fill_copy(tensor, space, tensor->deferred.make, tensor->deferred.recipe));
    tensor->deferred.make = NULL;
    tensor->replicas[space].version = tensor->version;
    drop_unpinned(tensor, space);
    return TN_OK;
}

void parameter_defer(parameter *tensor, const deferred_contents *contents)
{
    parameters_lock(tensor->set);
    tensor->deferred = *contents;
    tensor->zeros = false;
    tensor->version = fresh_version();
    parameters_unlock(tensor->set);
}

bool parameter_is_deferred(const parameter *tensor)
{
    if (!is_packed(tensor))
        return tensor->deferred.make;
    const parameter *source = derived_source(tensor);
    return source->derivation ? derived_is_stale(source) : source->deferred.make != NULL;
}

tn_status parameter_pin(parameter *tensor, size_t space, tn_binding *place)
{
    TN_TRY(parameter_allocate(tensor, space));
    tensor->replicas[space].pins++;
    derived_hold(tensor);
    *place = memory_binding(&tensor->replicas[space].block, 0);
    return TN_OK;
}

void parameter_unpin(parameter *tensor, size_t space)
{
    tensor->replicas[space].pins--;
    /* A plan that derived it may have kept another thread from dropping it. */
    if (tensor->derivation && !derived_is_stale(tensor))
        parameter_shrink(tensor);
    derived_release(tensor);
}

tn_status parameter_refresh(parameter *tensor, size_t space, uint64_t *version)
{
    replica *copy = &tensor->replicas[space];
    TN_TRY(is_packed(tensor) ? packed_refresh(tensor) : TN_OK);
    *version = tensor->version;
    if (copy->version == tensor->version)
        return TN_OK;
    if (tensor->deferred.make)
        return make_deferred(tensor, space);
    TN_TRY(parameter_restore(tensor));
    if (copy->version == tensor->version)
        return TN_OK;
    size_t source_space = parameter_current_space(tensor);
    const memory *source = &tensor->replicas[source_space].block;
    if (space == HOST_SPACE || source_space == HOST_SPACE)
        TN_TRY(context_finish_host(tensor->set->context, NULL));
    TN_TRY(memory_copy(copy->block.device, memory_binding(&copy->block, 0), source->device,
                       memory_binding(source, 0), tensor->info.bytes));
    copy->version = tensor->version;
    drop_unpinned(tensor, space);
    return TN_OK;
}

void parameter_written(parameter *tensor, size_t space)
{
    tensor->zeros = false;
    tensor->deferred.make = NULL;
    tensor->replicas[space].version = tensor->version = fresh_version();
    derived_trim(&tensor->first_derived);
}

static parameter *new_tensor(tn_parameters *set, tn_parameter_info info)
{
    parameter *tensor = arena_alloc(&set->pool, 1, parameter_record_size(set));
    if (tensor)
        *tensor = (parameter){.set = set, .info = info, .version = fresh_version(), .zeros = true};
    return tensor;
}

static tn_status write_locked(parameter *tensor, const void *data)
{
    size_t space = space_to_write(tensor, HOST_SPACE);
    const memory *block = &tensor->replicas[space].block;
    TN_TRY(parameter_allocate(tensor, space));
    if (space == HOST_SPACE)
        TN_TRY(context_finish_host(tensor->set->context, NULL));
    TN_TRY(memory_write(block->device, memory_binding(block, 0), data, tensor->info.bytes));
    parameter_written(tensor, space);
    return TN_OK;
}

/* Finds or makes a current copy, and waits if the host is about to read it. */
static tn_status find_readable(parameter *tensor, const memory **block)
{
    TN_TRY(parameter_restore(tensor));
    size_t space = parameter_current_space(tensor);
    if (tensor->deferred.make) {
        TN_TRY(allocate_for_chunks(tensor, &space));
        TN_TRY(make_deferred(tensor, space));
    }
    *block = &tensor->replicas[space].block;
    return space == HOST_SPACE ? context_finish_host(tensor->set->context, NULL) : TN_OK;
}

static tn_status read_locked(parameter *tensor, void *data)
{
    if (tensor->zeros)
        return memory_zero(NULL, (tn_binding){.buffer = data}, tensor->info.bytes);
    const memory *block;
    TN_TRY(find_readable(tensor, &block));
    return memory_read(block->device, memory_binding(block, 0), data, tensor->info.bytes);
}

static tn_status add_locked(tn_parameters *set, tn_parameter_info info, const void *data,
                            const deferred_contents *deferred)
{
    uint64_t hash = hash_text(info.name);
    parameter *tensor = table_find(&set->by_name, hash, has_name, info.name);
    if (tensor) {
        REQUIRE(tensor->info.type == info.type && tn_shape_equal(tensor->info.shape, info.shape),
                "parameter \"%.200s\" exists as %s%s, not %s%s", info.name,
                tn_type_name(tensor->info.type), tn_shape_format(tensor->info.shape).text,
                tn_type_name(info.type), tn_shape_format(info.shape).text);
        return TN_OK;
    }
    TRY_ALLOC(info.name = arena_text(&set->pool, info.name));
    TRY_ALLOC(tensor = new_tensor(set, info));
    TRY_ALLOC(LIST_PUSH(&set->pool, set->tensors, tensor));
    if (deferred) {
        tensor->deferred = *deferred;
        tensor->zeros = false;
    }
    tn_status status = data ? write_locked(tensor, data) : TN_OK;
    if (status == TN_OK && !table_add(&set->pool, &set->by_name, hash, tensor))
        status = out_of_memory();
    if (status != TN_OK) {
        set->tensors.count--;
        memory_free(&tensor->replicas[HOST_SPACE].block);
    }
    return status;
}

static tn_status describe_new(const tn_parameters *set, const char *name, tn_role role,
                              tn_type type, tn_shape shape, tn_parameter_info *info)
{
    REQUIRE(set && name && *name, "a parameter needs a set and a name");
    int64_t count = tn_shape_elements(shape);
    REQUIRE(role <= TN_ROLE_STATE && tn_type_name(type),
            "parameter \"%.200s\" has an unknown role or type", name);
    REQUIRE(count >= 0, "parameter \"%.200s\": the shape %s is invalid or too large", name,
            tn_shape_format(shape).text);
    *info = (tn_parameter_info){.size = sizeof *info,
                                .type = type,
                                .role = role,
                                .name = name,
                                .bytes = (uint64_t)count * tn_type_size(type),
                                .shape = shape};
    return TN_OK;
}

tn_status parameter_new_unlisted(tn_parameters *set, const char *name, tn_type type, tn_shape shape,
                                 parameter **tensor)
{
    tn_parameter_info info;
    TN_TRY(describe_new(set, name, TN_ROLE_STATE, type, shape, &info));
    TRY_ALLOC(*tensor = calloc(1, parameter_record_size(set)));
    **tensor = (parameter){set, info, fresh_version(), .zeros = true, .is_unlisted = true};
    return TN_OK;
}

void parameter_free_unlisted(parameter *tensor)
{
    if (!tensor)
        return;
    for (size_t i = 0; i < tensor->set->context->device_count; i++)
        device_settle(&tensor->set->context->devices[i]);
    parameter_free_memory(tensor);
    free(tensor);
}

bool parameter_is_unlisted(const parameter *tensor)
{
    return tensor->is_unlisted;
}

static tn_status add(tn_parameters *set, const char *name, tn_role role, tn_type type,
                     tn_shape shape, const void *data, const deferred_contents *deferred)
{
    tn_parameter_info info;
    TN_TRY(describe_new(set, name, role, type, shape, &info));
    parameters_lock(set);
    tn_status status = add_locked(set, info, data, deferred);
    parameters_unlock(set);
    return status;
}

tn_status tn_parameters_add(tn_parameters *set, const char *name, tn_role role, tn_type type,
                            tn_shape shape, const void *data)
{
    return add(set, name, role, type, shape, data, NULL);
}

tn_status parameters_add_deferred(tn_parameters *set, const char *name, tn_role role, tn_type type,
                                  tn_shape shape, const deferred_contents *contents)
{
    return add(set, name, role, type, shape, NULL, contents);
}

size_t tn_parameters_count(tn_parameters *set)
{
    if (!set)
        return 0;
    parameters_lock(set);
    size_t count = set->tensors.count;
    parameters_unlock(set);
    return count;
}

tn_status tn_parameters_at(tn_parameters *set, size_t index, tn_parameter_info *info)
{
    if (index >= tn_parameters_count(set))
        return FAIL(TN_NOT_FOUND, "there is no parameter number %zu", index);
    parameters_lock(set);
    tn_parameter_info found = set->tensors.items[index]->info;
    parameters_unlock(set);
    return fill_sized(info, &found);
}

tn_status tn_parameters_find(tn_parameters *set, const char *name, tn_parameter_info *info)
{
    const parameter *tensor = parameters_find(set, name);
    if (!tensor)
        return TN_NOT_FOUND;
    tn_parameter_info found = parameter_describe(tensor);
    return info ? fill_sized(info, &found) : TN_OK;
}

static tn_status find_whole(tn_parameters *set, const char *name, const void *data, size_t bytes,
                            parameter **tensor)
{
    if (!(*tensor = parameters_find(set, name)))
        return TN_NOT_FOUND;
    const tn_parameter_info *info = &(*tensor)->info;
    REQUIRE(bytes == info->bytes, "parameter \"%.200s\" is %s%s: %" PRIu64 " bytes, not %zu", name,
            tn_type_name(info->type), tn_shape_format(info->shape).text, info->bytes, bytes);
    REQUIRE(data || !bytes, "the data of parameter \"%.200s\" is NULL", name);
    return TN_OK;
}

/* Unlocks the set after a read or a write, which may have brought a plain copy back. */
static tn_status end_access(parameter *tensor, tn_status outcome)
{
    if (outcome == TN_OK)
        outcome = parameter_shrink(tensor);
    parameters_unlock(tensor->set);
    return outcome;
}

tn_status parameter_read(parameter *tensor, void *data)
{
    parameters_lock(tensor->set);
    return end_access(tensor, read_locked(tensor, data));
}

tn_status parameter_write(parameter *tensor, const void *data)
{
    parameters_lock(tensor->set);
    return end_access(tensor, write_locked(tensor, data));
}

tn_status tn_parameters_read(tn_parameters *set, const char *name, void *data, size_t bytes)
{
    parameter *tensor;
    TN_TRY(find_whole(set, name, data, bytes, &tensor));
    return parameter_read(tensor, data);
}

tn_status tn_parameters_write(tn_parameters *set, const char *name, const void *data, size_t bytes)
{
    parameter *tensor;
    TN_TRY(find_whole(set, name, data, bytes, &tensor));
    return parameter_write(tensor, data);
}

tn_status tn_parameters_read_chunks(tn_parameters *set, const char *name, tn_take_chunk_fn *take,
                                    void *user)
{
    REQUIRE(take, "tn_parameters_read_chunks needs a callback");
    parameter *tensor = parameters_find(set, name);
    if (!tensor)
        return TN_NOT_FOUND;
    parameters_lock(set);
    const memory *block = &(memory){.bytes = tensor->info.bytes};
    tn_status status = tensor->zeros ? TN_OK : find_readable(tensor, &block);
    if (status == TN_OK)
        status = memory_read_chunks(block, take, user);
    return end_access(tensor, status);
}

tn_status tn_parameters_write_chunks(tn_parameters *set, const char *name, tn_make_chunk_fn *make,
                                     void *user)
{
    REQUIRE(make, "tn_parameters_write_chunks needs a callback");
    parameter *tensor = parameters_find(set, name);
    if (!tensor)
        return TN_NOT_FOUND;
    parameters_lock(set);
    size_t space;
    tn_status status = allocate_for_chunks(tensor, &space);
    if (status == TN_OK) {
        status = fill_copy(tensor, space, make, user);
        /* After a failure, only a copy that was current has lost what its version stands for. */
        if (status == TN_OK || tensor->replicas[space].version == tensor->version)
            parameter_written(tensor, space);
    }
    return end_access(tensor, status);
}

static tn_status discard_locked(parameter *tensor)
{
    size_t users = 0;
    for (size_t space = 0; space < space_count(tensor->set); space++)
        users += tensor->replicas[space].pins;
    for (const parameter *each = tensor->first_derived; each; each = each->derivation->next)
        users += each->derivation->holders;
    REQUIRE(users == 0, "parameter \"%.200s\" is used by a plan", tensor->info.name);
    for (size_t i = 0; i < tensor->set->context->device_count; i++)
        device_settle(&tensor->set->context->devices[i]);
    parameter_free_memory(tensor);
    tensor->deferred.make = NULL;
    tensor->zeros = true;
    tensor->version = fresh_version();
    return TN_OK;
}

tn_status tn_parameters_discard(tn_parameters *set, const char *name)
{
    parameter *tensor = parameters_find(set, name);
    if (!tensor)
        return TN_NOT_FOUND;
    parameters_lock(set);
    tn_status status = discard_locked(tensor);
    parameters_unlock(set);
    return status;
}

tn_status tn_parameters_freeze(tn_parameters *set, const char *name, bool frozen)
{
    parameter *tensor = parameters_find(set, name);
    if (!tensor)
        return TN_NOT_FOUND;
    parameters_lock(set);
    tensor->info.frozen = frozen;
    parameters_unlock(set);
    return TN_OK;
}
