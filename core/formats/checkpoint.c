/* Checkpoints: a parameter set as a safetensors file, with the training state under "state/". */
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/float_mode.h"
#include "base/sized.h"
#include "formats/archive.h"
#include "formats/fail.h"

static const char version_key[] = "tenon.checkpoint", version[] = "1";
static const char state_prefix[] = "state/";
static const char cursor_name[] = "state/loader.cursor";

enum { CURSOR_WORDS = sizeof(tn_cursor) / sizeof(int64_t) };

/* One save or load. */
typedef struct transfer {
    tn_parameters *set;
    tn_checkpoint_options options;
    tn_archive *file;
    const char
        *wrapper; /* the first `wrapper_length` bytes stand before each of the model's names */
    int wrapper_length;
    json_t *used;      /* the names in the file that a tensor of the set has matched */
    json_t *different; /* the names in the file that the set has in another form */
    size_t mismatches;
    char *first_mismatch; /* its reason */
} transfer;

typedef tn_status tensor_visitor(transfer *work, const tn_parameter_info *tensor,
                                 const char *file_name);

static bool with_state(const transfer *work)
{
    return !(work->options.flags & TN_CHECKPOINT_WEIGHTS);
}

static bool only_matching(const transfer *work)
{
    return work->options.flags & TN_CHECKPOINT_MATCHING;
}

static bool is_state(const char *file_name)
{
    return !strncmp(file_name, state_prefix, strlen(state_prefix));
}

/* Visits the model's tensors and then the state's, so that a refusal names a weight first. */
static tn_status visit_tensors(transfer *work, tensor_visitor *visit)
{
    size_t count = tn_parameters_count(work->set);
    for (int state = 0; state <= with_state(work); state++)
        for (size_t index = 0; index < count; index++) {
            tn_parameter_info tensor = {.size = sizeof tensor};
            TN_TRY(tn_parameters_at(work->set, index, &tensor));
            if ((tensor.role == TN_ROLE_STATE) != state)
                continue;
            char *file_name;
            TRY_ALLOC(asprintf(&file_name, "%s%.*s%s", state ? state_prefix : "",
                               state ? 0 : work->wrapper_length, work->wrapper, tensor.name) >= 0);
            tn_status status = visit(work, &tensor, file_name);
            free(file_name);
            TN_TRY(status);
        }
    return TN_OK;
}

static tn_status save_tensor(transfer *work, const tn_parameter_info *tensor, const char *file_name)
{
    archive_entry *entry;
    TN_TRY(archive_add_entry(work->file, file_name, tensor->type, tensor->shape, &entry));
    entry->set = work->set;
    entry->parameter = tensor->name;
    return TN_OK;
}

static tn_status save(transfer *work, const char *path)
{
    /* Hugging Face's loaders refuse metadata that does not name a framework's layouts. */
    TN_TRY(tn_archive_set_metadata(work->file, "format", "pt"));
    TN_TRY(tn_archive_set_metadata(work->file, version_key, version));
    TN_TRY(visit_tensors(work, save_tensor));
    if (with_state(work) && work->options.loader) {
        void *data;
        TN_TRY(tn_archive_add(work->file, cursor_name, TN_I64, TN_SHAPE(CURSOR_WORDS), &data));
        *(tn_cursor *)data = tn_loader_tell(work->options.loader);
    }
    return tn_archive_write_safetensors(work->file, path);
}

static tn_status find_match(const transfer *work, const char *file_name, tn_type type,
                            tn_shape shape, tn_array *array)
{
    tn_status found = tn_archive_find(work->file, file_name, array);
    FILE_REQUIRE(found != TN_UNSUPPORTED, "%s", tn_last_error());
    FILE_REQUIRE(found == TN_OK, "it has no tensor \"%.200s\"%s", file_name,
                 is_state(file_name) ? ", which is needed to resume this training" : "");
    bool convertible = (tn_type_is_float(type) && tn_type_is_float(array->type)) ||
                       (array->type != TN_U64 && archive_signed_type(array->type) == type);
    FILE_REQUIRE((array->type == type || convertible) && tn_shape_equal(array->shape, shape),
                 "tensor \"%.200s\" is %s%s in the file, but %s%s is needed", file_name,
                 tn_type_name(array->type), tn_shape_format(array->shape).text, tn_type_name(type),
                 tn_shape_format(shape).text);
    return TN_OK;
}

static bool ends_in(const char *name, const char *last_part)
{
    const char *dot = strrchr(name, '.');
    return !strcmp(dot ? dot + 1 : name, last_part);
}

/* State that only some optimisers and imported models have. Where a file lacks it the set keeps
 * what it has, but gradients that were accumulated for other weights are dropped. */
typedef struct optional_state {
    const char *last_part;
    bool is_zeroed;
} optional_state;

static const optional_state *find_absent_state(const transfer *work, const char *file_name)
{
    static const optional_state optional[] = {
        {"settings", false},      {"loss_scale", false},      {"finite_steps", false},
        {"skipped_steps", false}, {"gradient_norm", false},   {"batch_loss", false},
        {"gradient_sum", true},   {"accumulated_runs", true}, {"body_constant", false},
    };
    if (!is_state(file_name) || json_object_get(work->file->indexes, file_name))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(optional); i++)
        if (ends_in(file_name, optional[i].last_part))
            return &optional[i];
    return NULL;
}

/* Goes on past a tensor that does not match, for this thread's reason, so that all are listed. */
static tn_status note_mismatch(transfer *work, tn_mismatch kind, const char *file_name)
{
    if (work->mismatches++ == 0)
        TRY_ALLOC(work->first_mismatch = strdup(tn_last_error()));
    if (work->options.mismatch)
        work->options.mismatch(work->options.user, kind, file_name);
    return TN_OK;
}

static tn_status note_unmatched(transfer *work, const char *file_name)
{
    bool is_in_file = json_object_get(work->file->indexes, file_name) ||
                      json_object_get(work->file->foreign, file_name);
    if (is_in_file)
        TRY_ALLOC(!json_object_set_new(work->different, file_name, json_true()));
    return note_mismatch(work, is_in_file ? TN_MISMATCH_DIFFERENT : TN_MISMATCH_MISSING, file_name);
}

static tn_status check_tensor(transfer *work, const tn_parameter_info *tensor,
                              const char *file_name)
{
    tn_array array = {.size = sizeof array};
    tn_status status = find_match(work, file_name, tensor->type, tensor->shape, &array);
    const optional_state *absent = find_absent_state(work, file_name);
    if (status != TN_OK)
        return absent ? TN_OK : note_unmatched(work, file_name);
    TRY_ALLOC(!json_object_set_new(work->used, file_name, json_true()));
    return TN_OK;
}

/* PyTorch's batch norm saves a counter that takes no part in its results. A tensor of a type that
 * no parameter has cannot be a weight that the model lacks. */
static tn_status note_unexpected(transfer *work)
{
    for (size_t index = 0; index < work->file->count; index++) {
        const char *name = work->file->entries[index].array.name;
        if (json_object_get(work->used, name) || json_object_get(work->different, name) ||
            is_state(name) || ends_in(name, "num_batches_tracked") ||
            json_object_get(work->file->foreign, name))
            continue;
        tn_fail(TN_BAD_FILE, "its tensor \"%.200s\" is not part of this model", name);
        TN_TRY(note_mismatch(work, TN_MISMATCH_UNEXPECTED, name));
    }
    return TN_OK;
}

/* The length of a prefix that one of PyTorch's wrappers gives, if all the model's names in the file
 * go on with it after their first `skipped` bytes, and none is the set's as it stands. Otherwise 0.
 */
static int next_wrapper(transfer *work, int skipped)
{
    static const char *const wrappers[] = {"module.", "_orig_mod."};
    const char *shared = NULL;
    for (size_t index = 0; index < work->file->count; index++) {
        const char *name = work->file->entries[index].array.name;
        if (is_state(name) || json_object_get(work->file->foreign, name))
            continue;
        for (size_t i = 0; !shared && i < COUNT_OF(wrappers); i++)
            if (!strncmp(name + skipped, wrappers[i], strlen(wrappers[i])))
                shared = wrappers[i];
        if (!shared || strncmp(name + skipped, shared, strlen(shared)) != 0 ||
            tn_parameters_find(work->set, name + skipped, NULL) == TN_OK)
            return 0;
        work->wrapper = name;
    }
    return shared ? (int)strlen(shared) : 0;
}

static void find_wrappers(transfer *work)
{
    enum { MOST_WRAPPERS = 4 };
    for (int count = 0; count < MOST_WRAPPERS; count++)
        work->wrapper_length += next_wrapper(work, work->wrapper_length);
}

static tn_status judge_mismatches(const transfer *work)
{
    if (only_matching(work)) {
        FILE_REQUIRE(json_object_size(work->used), "none of its tensors matches by name and shape");
        return TN_OK;
    }
    FILE_REQUIRE(work->mismatches < 2, "%s (the first of %zu mismatches)", work->first_mismatch,
                 work->mismatches);
    FILE_REQUIRE(work->mismatches == 0, "%s", work->first_mismatch);
    return TN_OK;
}

/* Everything that can refuse a file, before anything changes. */
static tn_status check_file(transfer *work, const tn_cursor **cursor)
{
    const char *found = tn_archive_metadata(work->file, version_key);
    FILE_REQUIRE(!found || !strcmp(found, version),
                 "it is a checkpoint of version %s, and this Tenon reads version %s", found,
                 version);
    TRY_ALLOC((work->used = json_object()) && (work->different = json_object()));
    find_wrappers(work);
    TN_TRY(visit_tensors(work, check_tensor));
    TN_TRY(note_unexpected(work));
    if (with_state(work) && work->options.loader) {
        tn_array array = {.size = sizeof array};
        if (find_match(work, cursor_name, TN_I64, TN_SHAPE(CURSOR_WORDS), &array) == TN_OK)
            TN_TRY(tn_archive_fetch(work->file, cursor_name, &array));
        else
            TN_TRY(note_unmatched(work, cursor_name));
        *cursor = array.data;
    }
    return judge_mismatches(work);
}

/* One tensor on its way from the file, a chunk for each thread. */
typedef struct loading {
    const archive_entry *source;
    tn_type type;
    _Atomic double overflow; /* a finite value that became infinite, or 0 */
} loading;

/* Infinities are rare, so only their sources are read again. */
static tn_status find_overflow(loading *self, uint64_t first, const char *converted, size_t count)
{
    enum { CHUNK = 1024 };
    for (size_t done = 0; done < count && self->overflow == 0; done += CHUNK) {
        size_t part = count - done < CHUNK ? count - done : CHUNK, infinite = 0;
        float after[CHUNK];
        double before[CHUNK];
        tn_convert(after, TN_F32, converted + done * tn_type_size(self->type), self->type, part);
        for (size_t i = 0; i < part; i++)
            infinite += fabsf(after[i]) == INFINITY;
        if (infinite)
            TN_TRY(archive_read_elements(self->source, first + done, part, TN_F64, before));
        for (size_t i = 0; infinite && i < part && self->overflow == 0; i++)
            if (isinf(after[i]) && isfinite(before[i]))
                self->overflow = before[i];
    }
    return TN_OK;
}

static tn_status load_chunk(void *user, uint64_t offset, void *data, size_t bytes)
{
    loading *self = user;
    const tn_type stored = self->source->stored_type;
    const size_t size = tn_type_size(self->type);
    TN_TRY(archive_read_elements(self->source, offset / size, bytes / size, self->type, data));
    bool narrows = tn_type_is_float(stored) && stored != self->type && size <= tn_type_size(stored);
    return narrows ? find_overflow(self, offset / size, data, bytes / size) : TN_OK;
}

static tn_status zero_chunk(void *user, uint64_t offset, void *data, size_t bytes)
{
    (void)user, (void)offset;
    memset(data, 0, bytes);
    return TN_OK;
}

static tn_status load_tensor(transfer *work, const tn_parameter_info *tensor, const char *file_name)
{
    const optional_state *absent = find_absent_state(work, file_name);
    if (absent && absent->is_zeroed)
        return tn_parameters_write_chunks(work->set, tensor->name, zero_chunk, NULL);
    if (!json_object_get(work->used, file_name))
        return TN_OK;
    loading next = {archive_find_entry(work->file, file_name), tensor->type, 0};
    TN_TRY(tn_parameters_write_chunks(work->set, tensor->name, load_chunk, &next));
    if (next.overflow != 0)
        tn_log_message(TN_LOG_WARNING,
                       "tensor \"%.200s\" is loaded as %s, in which its value %g is infinite",
                       file_name, tn_type_name(tensor->type), next.overflow);
    return TN_OK;
}

static tn_status load(transfer *work, const char *path)
{
    const tn_cursor *cursor = NULL;
    TN_TRY(tn_archive_list_safetensors(work->file, path));
    TN_TRY(in_file(path, check_file(work, &cursor)));
    TN_TRY(visit_tensors(work, load_tensor));
    if (cursor)
        tn_loader_seek(work->options.loader, *cursor);
    if (work->options.loaded)
        *work->options.loaded = json_object_size(work->used);
    return TN_OK;
}

static tn_status run_transfer(tn_status (*direction)(transfer *, const char *), tn_parameters *set,
                              const char *path, const tn_checkpoint_options *options)
{
    REQUIRE(set && path, "a checkpoint needs a parameter set and a path");
    REQUIRE(!options || TN_HAS(options, loaded), "the checkpoint options' size is not set");
    USE_DEFAULT_FLOAT_MODE();
    transfer work = {.set = set, .wrapper = "", .options.size = sizeof work.options};
    if (options)
        copy_shared_fields(&work.options, options);
    REQUIRE(!(work.options.flags & ~(uint32_t)(TN_CHECKPOINT_WEIGHTS | TN_CHECKPOINT_MATCHING)),
            "the checkpoint flags %#x are unknown", work.options.flags);
    TN_TRY(tn_archive_new(&work.file));
    tn_archive_keep_unsigned(work.file);
    tn_status status = direction(&work, path);
    tn_archive_free(work.file);
    json_decref(work.used);
    json_decref(work.different);
    free(work.first_mismatch);
    return status;
}

tn_status tn_checkpoint_save(tn_parameters *set, const char *path,
                             const tn_checkpoint_options *options)
{
    return run_transfer(save, set, path, options);
}

tn_status tn_checkpoint_load(tn_parameters *set, const char *path,
                             const tn_checkpoint_options *options)
{
    return run_transfer(load, set, path, options);
}
