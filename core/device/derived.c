/* The derived weights of a set: finding and adding them, and how long they live. */
#include "device/parameter.h"

#include <stdlib.h>
#include <string.h>

/* Of one source. A session whose every length derives something else must not grow for ever. */
enum { MOST_IDLE = 4 };

static uint64_t latest_source_version(const derivation *from)
{
    uint64_t latest = 1; /* versions only rise, so this changes with any source */
    for (size_t i = 0; i < from->source_count; i++)
        latest = from->sources[i]->version > latest ? from->sources[i]->version : latest;
    return latest;
}

bool derived_is_stale(const parameter *derived)
{
    return derived->derivation->source_version != latest_source_version(derived->derivation);
}

void derived_mark_current(parameter *derived)
{
    derived->derivation->source_version = latest_source_version(derived->derivation);
}

const void *derived_recipe(const parameter *derived)
{
    return derived->derivation->recipe;
}

parameter *derived_source(const parameter *derived)
{
    return derived->derivation->source_count ? derived->derivation->sources[0] : NULL;
}

parameter *derived_to_compute(parameter *tensor)
{
    tensor = is_packed(tensor) ? derived_source(tensor) : tensor;
    return tensor->derivation ? tensor : NULL;
}

static parameter **list_of(tn_parameters *set, parameter *source)
{
    return source ? &source->first_derived : &set->sourceless;
}

static void free_first(parameter **list)
{
    parameter *unused = *list;
    *list = unused->derivation->next;
    parameter_free_memory(unused);
    arena_free(&unused->derivation->pool);
    free(unused->derivation);
    free(unused);
}

void derived_free_all(parameter **list)
{
    while (*list)
        free_first(list);
}

void derived_trim(parameter **list)
{
    for (size_t idle = 0; *list;) {
        const parameter *each = *list;
        if (each->derivation->holders == 0 &&
            (derived_is_stale(each) || (++idle > MOST_IDLE && !packed_stands_in(each))))
            free_first(list);
        else
            list = &each->derivation->next;
    }
}

void derived_hold(parameter *tensor)
{
    for (; tensor && tensor->derivation; tensor = derived_source(tensor))
        tensor->derivation->holders++;
}

void derived_release(parameter *derived)
{
    while (derived && derived->derivation) {
        parameter *source = derived_source(derived);
        if (--derived->derivation->holders == 0)
            derived_trim(list_of(derived->set, source));
        derived = source;
    }
}

uint64_t derived_bytes(const parameter *list)
{
    uint64_t bytes = 0;
    for (; list; list = list->derivation->next)
        bytes += parameter_bytes(list);
    return bytes;
}

static void put_first(parameter **list, parameter *derived)
{
    derived->derivation->next = *list;
    *list = derived;
    derived_hold(derived);
}

/* The list stays in the order of the latest use. */
static parameter *find_locked(tn_parameters *set, const derived_request *request)
{
    parameter **list = list_of(set, request->source_count ? request->sources[0] : NULL);
    parameter **link = list;
    while (*link && (*link)->derivation->key != request->key)
        link = &(*link)->derivation->next;
    parameter *found = *link;
    if (found) {
        *link = found->derivation->next;
        put_first(list, found);
    }
    return found;
}

parameter *derived_find(tn_parameters *set, const derived_request *request)
{
    parameters_lock(set);
    parameter *found = find_locked(set, request);
    parameters_unlock(set);
    return found;
}

static tn_status add_locked(tn_parameters *set, const derived_request *request,
                            const derivation *model, parameter **result)
{
    if ((*result = find_locked(set, request)))
        return TN_OK;
    const size_t name_bytes = model->layout.data_size;
    const size_t sources_at = name_bytes + -name_bytes % sizeof(parameter *);
    parameter *made = calloc(1, parameter_record_size(set));
    derivation *from =
        malloc(sizeof *from + sources_at + request->source_count * sizeof(parameter *));
    if (!made || !from) {
        free(made);
        free(from);
        return out_of_memory();
    }
    *from = *model;
    from->key = request->key;
    from->recipe = request->recipe;
    from->layout.data = name_bytes ? memcpy(from->room, model->layout.data, name_bytes) : NULL;
    from->sources = (parameter **)(from->room + sources_at);
    for (; from->source_count < request->source_count; from->source_count++)
        from->sources[from->source_count] = request->sources[from->source_count];
    if (request->pool) {
        from->pool = *request->pool;
        *request->pool = (arena){0};
    }
    parameter *source = request->source_count ? request->sources[0] : NULL;
    tn_parameter_info info = {.size = sizeof info,
                              .type = request->type,
                              .name = source ? source->info.name : "constant",
                              .bytes = (uint64_t)tn_shape_elements(request->shape) *
                                       tn_type_size(request->type),
                              .shape = request->shape};
    *made = (parameter){
        .set = set, .info = info, .version = fresh_version(), .zeros = true, .derivation = from};
    put_first(list_of(set, source), *result = made);
    return TN_OK;
}

tn_status derived_add(tn_parameters *set, const derived_request *request, parameter **result)
{
    parameters_lock(set);
    tn_status status = add_locked(set, request, &(derivation){0}, result);
    parameters_unlock(set);
    return status;
}

tn_status derived_add_packed(parameter *source, tn_device *device, const tn_layout *layout,
                             bool covers, parameter **result)
{
    const derivation model = {
        .packer = device,
        .layout = {sizeof *layout, layout->flags, layout->bytes, layout->data, layout->data_size},
        .replaces_source = covers && layout->flags & TN_LAYOUT_LOSSLESS};
    const derived_request request = {.key = hash_bytes(hash_word((uintptr_t)device, layout->bytes),
                                                       layout->data, layout->data_size),
                                     .type = TN_U8,
                                     .shape = TN_SHAPE((int64_t)layout->bytes),
                                     .sources = &source,
                                     .source_count = 1};
    parameters_lock(source->set);
    tn_status status = add_locked(source->set, &request, &model, result);
    parameters_unlock(source->set);
    return status;
}
