/* The files that `tenon train` loads and saves. */
#include "train.h"

#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <tenon/onnx.h>
#include <unistd.h>

/* What a checkpoint keeps of the command, as one f64 state tensor. */
static const char record_name[] = "train.record";
enum { RECORD_STEPS, RECORD_BATCH, RECORD_RATE, RECORD_SHUFFLED, RECORD_LENGTH };
/* The same, as i64, for a run whose steps are not plain. */
static const char step_record_name[] = "train.step_record";
enum { RECORD_ACCUMULATE, RECORD_AUTOCAST, STEP_RECORD_LENGTH };

/* Finds out now, not after hours of training, that a file cannot be written. */
static tn_status check_writable(const char *path)
{
    if (!path)
        return TN_OK;
    struct stat about;
    bool exists = !stat(path, &about);
    if ((exists && S_ISDIR(about.st_mode)) || path[strlen(path) - 1] == '/')
        return tn_fail(TN_IO_ERROR, "%s: this is a folder, not a file", path);
    char *copy = format_text("%s", path);
    bool replaced = !exists || S_ISREG(about.st_mode);
    int error = (exists && access(path, W_OK)) || (replaced && access(dirname(copy), W_OK | X_OK))
                    ? errno
                    : 0;
    free(copy);
    return error ? tn_fail(TN_IO_ERROR, "%s: cannot write: %s", path, strerror(error)) : TN_OK;
}

static bool is_count(double value, double least, double most)
{
    return value >= least && value <= most && value == floor(value);
}

static tn_status find_state(tn_archive *file, const char *name, tn_array *array)
{
    char *file_name = format_text("state/%s", name);
    tn_status status = tn_archive_fetch(file, file_name, array);
    free(file_name);
    return status;
}

static tn_status take_step_record(settings *flags, tn_archive *file)
{
    tn_array array = {.size = sizeof array};
    if (find_state(file, step_record_name, &array) != TN_OK)
        return TN_OK;
    const int64_t *record = array.data;
    if (array.type != TN_I64 || !tn_shape_equal(array.shape, TN_SHAPE(STEP_RECORD_LENGTH)) ||
        !is_count((double)record[RECORD_ACCUMULATE], 1, INT32_MAX) ||
        (record[RECORD_AUTOCAST] != TN_F32 && record[RECORD_AUTOCAST] != TN_F16 &&
         record[RECORD_AUTOCAST] != TN_BF16))
        return tn_fail(TN_BAD_FILE, "%s: tensor \"%s\" is damaged", flags->resume, array.name);
    flags->accumulate = flags->accumulate == UNSET ? record[RECORD_ACCUMULATE] : flags->accumulate;
    flags->autocast = flags->autocast == UNSET ? record[RECORD_AUTOCAST] : flags->autocast;
    return TN_OK;
}

static tn_status take_record(training *run, tn_archive *file)
{
    settings *flags = &run->flags;
    tn_array array = {.size = sizeof array};
    if (find_state(file, record_name, &array) != TN_OK)
        return tn_fail(TN_BAD_FILE,
                       "%s: it has no state of `tenon train` to resume; --load takes "
                       "weights alone",
                       flags->resume);
    const double *record = array.data;
    if (array.type != TN_F64 || !tn_shape_equal(array.shape, TN_SHAPE(RECORD_LENGTH)) ||
        !is_count(record[RECORD_STEPS], 0, 0x1p53) ||
        !is_count(record[RECORD_BATCH], 1, INT32_MAX) || !(record[RECORD_RATE] >= 0))
        return tn_fail(TN_BAD_FILE, "%s: tensor \"%s\" is damaged", flags->resume, array.name);
    run->earlier_steps = (int64_t)record[RECORD_STEPS];
    flags->batch = flags->batch == UNSET ? (int64_t)record[RECORD_BATCH] : flags->batch;
    flags->rate = flags->rate == UNSET ? record[RECORD_RATE] : flags->rate;
    flags->no_shuffle |= record[RECORD_SHUFFLED] == 0;
    return take_step_record(flags, file);
}

/* The length of nnue's first bias, whatever prefix a PyTorch wrapper has given it, or UNSET. */
static int64_t width_in(const tn_archive *file)
{
    tn_array array = {.size = sizeof array};
    for (size_t i = 0; tn_archive_at(file, i, &array) == TN_OK; i++)
        if ((!strcmp(array.name, "l1.bias") || !fnmatch("*.l1.bias", array.name, 0)) &&
            array.bytes && tn_shape_elements(array.shape) <= MOST_WIDTH)
            return tn_shape_elements(array.shape);
    return UNSET;
}

/* The graph depends on these, so they are read before the tensors can be loaded. */
static tn_status take_settings_from_file(training *run)
{
    const char *path = run->flags.resume ? run->flags.resume : run->flags.load;
    if (!path)
        return TN_OK;
    tn_archive *file;
    TN_TRY(tn_archive_new(&file));
    tn_status status = tn_archive_list_safetensors(file, path);
    if (status == TN_OK && run->task == &gpt_task)
        status = take_gpt_sizes(&run->flags, file, path);
    else if (status == TN_OK && run->flags.width == UNSET)
        run->flags.width = width_in(file);
    if (status == TN_OK && run->flags.resume)
        status = take_record(run, file);
    tn_archive_free(file);
    return status;
}

tn_status inspect_files(training *run)
{
    TN_TRY(check_writable(run->flags.save));
    TN_TRY(check_writable(run->flags.save_weights));
    TN_TRY(check_writable(run->flags.save_onnx));
    TN_TRY(check_writable(run->flags.export));
    return take_settings_from_file(run);
}

tn_status add_record(tn_parameters *set)
{
    return tn_parameters_add(set, record_name, TN_ROLE_STATE, TN_F64, TN_SHAPE(RECORD_LENGTH),
                             NULL);
}

static void say_mismatch(void *user, tn_mismatch kind, const char *name)
{
    static const char *const kinds[] = {"missing", "unexpected", "of another shape or type"};
    (void)user;
    say("%s: %s", kinds[kind], name);
}

tn_status add_step_record(const training *run)
{
    const int64_t record[STEP_RECORD_LENGTH] = {
        [RECORD_ACCUMULATE] = run->flags.accumulate, [RECORD_AUTOCAST] = run->flags.autocast};
    if (run->flags.accumulate == 1 && run->flags.autocast == TN_F32)
        return TN_OK;
    return tn_parameters_add(run->set, step_record_name, TN_ROLE_STATE, TN_I64,
                             TN_SHAPE(STEP_RECORD_LENGTH), record);
}

tn_status load_files(training *run)
{
    const settings *flags = &run->flags;
    size_t loaded = 0;
    tn_checkpoint_options options = {
        .size = sizeof options, .loader = run->loader, .loaded = &loaded};
    if (flags->resume)
        return tn_checkpoint_load(run->set, flags->resume, &options);
    if (!flags->load)
        return TN_OK;
    options.flags = TN_CHECKPOINT_WEIGHTS | (flags->partial ? TN_CHECKPOINT_MATCHING : 0);
    options.mismatch = flags->partial ? say_mismatch : NULL;
    TN_TRY(tn_checkpoint_load(run->set, flags->load, &options));
    if (flags->partial)
        say("loaded %zu matching tensor%s of %s", loaded, loaded == 1 ? "" : "s", flags->load);
    return TN_OK;
}

tn_status save_checkpoint(training *run)
{
    if (run->team->rank != 0 || !run->flags.save)
        return TN_OK;
    const double record[RECORD_LENGTH] = {
        [RECORD_STEPS] = (double)(run->earlier_steps + run->steps),
        [RECORD_BATCH] = (double)run->flags.batch,
        [RECORD_RATE] = run->flags.rate,
        [RECORD_SHUFFLED] = !run->flags.no_shuffle,
    };
    TN_TRY(tn_parameters_write(run->set, record_name, record, sizeof record));
    tn_checkpoint_options options = {.size = sizeof options, .loader = run->loader};
    return tn_checkpoint_save(run->set, run->flags.save, &options);
}

#ifdef TENON_HAS_ONNX
/* Without autocast, since the weights are f32 either way. */
static tn_status build_network(void *user, tn_graph *graph, int64_t rows)
{
    const training *run = user;
    tn_output(run->task->kind->add_network(run, graph, rows), "y");
    return TN_OK;
}
#endif

/* The export comes last, so that the other files are saved even if a weight overflows in it. */
tn_status save_results(training *run)
{
    if (run->team->rank != 0)
        return TN_OK;
    TN_TRY(save_checkpoint(run));
    if (run->stop_signal && run->flags.save)
        say("interrupted: --resume %s goes on from here", run->flags.save);
    tn_checkpoint_options weights = {.size = sizeof weights, .flags = TN_CHECKPOINT_WEIGHTS};
    if (run->flags.save_weights)
        TN_TRY(tn_checkpoint_save(run->set, run->flags.save_weights, &weights));
#ifdef TENON_HAS_ONNX
    if (run->flags.save_onnx)
        TN_TRY(tn_onnx_export_batched(run->set, build_network, run, run->flags.save_onnx, 0));
#endif
    return run->flags.export ? export_integers(run) : TN_OK;
}
