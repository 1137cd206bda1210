/* libtenon-io: tensor files, chess positions, the data loader and checkpoints.
 *
 * A file that is wrong gives TN_BAD_FILE, one that is missing TN_NOT_FOUND, and one that the system
 * cannot read or write TN_IO_ERROR. The reason names the file. Files are written atomically: after
 * a failure or a kill, the path still holds what it held before.
 */
#ifndef TENON_IO_H
#define TENON_IO_H

#include <tenon/plan.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Gives a file this content, atomically like all the others. Any thread may call it. */
TN_API tn_status tn_file_write(const char *path, const void *data, size_t bytes);

/* Describes an ONNX model, a safetensors file or index, or an npy file without loading its weights,
 * also if Tenon cannot run or hold them. The UTF-8 `json` has the fields that docs/cli.md lists for
 * `tenon info`, and the caller frees it with free(). */
TN_API tn_status tn_file_describe(const char *path, char **json);

/* ---- Tensor files ---------------------------------------------------------------------------- */

/* Named row-major arrays in host memory, with metadata. Names and metadata are UTF-8 and are
 * copied. Threads may share an archive that none of them changes. */
typedef struct tn_archive tn_archive;

/* The caller sets `size`. The archive owns `name` and `data`, which stay where they are until it is
 * freed. */
typedef struct tn_array {
    uint32_t size;
    tn_type type;
    const char *name;
    void *data; /* aligned for the type; NULL only for an array that is listed and not fetched */
    uint64_t bytes;
    tn_shape shape;
} tn_array;

TN_API tn_status tn_archive_new(tn_archive **archive);
TN_API void tn_archive_free(tn_archive *archive);
/* From now on, a file's u16, u32 and u64 keep their types. */
TN_API void tn_archive_keep_unsigned(tn_archive *archive);

/* Adds an array of zeros under a new name, and gives its memory, the archive's, to fill. */
TN_API tn_status tn_archive_add(tn_archive *archive, const char *name, tn_type type, tn_shape shape,
                                void **data);

/* Adds round(scale * value) of a tensor of the set to an archive, as i8, i16 or i32, and the scale
 * to its metadata. A value that does not fit is TN_BAD_ARGUMENT, and nothing is added. */
TN_API tn_status tn_archive_add_quantized(tn_archive *archive, tn_parameters *set, const char *name,
                                          tn_type type, int32_t scale);

/* Makes the weights and scales that tn_dequantize and tn_matmul_quantized take without zeros, from
 * `blocks` times `block_size` floats. `weights` receives `bits` bits for each, which is 2, 4 or 8,
 * and `scales` one f32, f16 or bf16 for each block. A block is whole bytes. One that holds a NaN or
 * an infinity gets a scale of NaN. */
TN_API tn_status tn_quantize(const void *values, tn_type type, size_t blocks, size_t block_size,
                             int bits, uint8_t *weights, void *scales, tn_type scale_type);

/* Arrays are numbered in the order they were added. Both lookups may answer TN_NOT_FOUND. */
TN_API size_t tn_archive_count(const tn_archive *archive);
TN_API tn_status tn_archive_at(const tn_archive *archive, size_t index, tn_array *array);
TN_API tn_status tn_archive_find(const tn_archive *archive, const char *name, tn_array *array);

/* The value is NULL for a key that is not set, and valid until the key is set or read from a file
 * again. */
TN_API tn_status tn_archive_set_metadata(tn_archive *archive, const char *key, const char *value);
TN_API const char *tn_archive_metadata(const tn_archive *archive, const char *key);

/* Each adds a file's arrays, in the file's types, or nothing if it fails. An npy file may have
 * either byte order and either axis order; an IDX file may be gzipped.
 *
 * In place of a safetensors file, here and in checkpoints, may stand the index of several shards,
 * such as model.safetensors.index.json.
 *
 * By default u16 becomes i32, and u32 and u64 become i64. A safetensors tensor that Tenon cannot
 * hold, for its type, its rank or a value, is not among the arrays. Finding it by name is
 * TN_UNSUPPORTED, and so is writing the archive as safetensors, which would lose it. */
TN_API tn_status tn_archive_read_safetensors(tn_archive *archive, const char *path);
TN_API tn_status tn_archive_read_npy(tn_archive *archive, const char *name, const char *path);
TN_API tn_status tn_archive_read_idx(tn_archive *archive, const char *name, const char *path);

/* Listing adds the arrays without their data, and keeps the files open until the archive is freed.
 * Fetching is tn_archive_find, which also reads the data if that is missing. */
TN_API tn_status tn_archive_list_safetensors(tn_archive *archive, const char *path);
TN_API tn_status tn_archive_fetch(tn_archive *archive, const char *name, tn_array *array);

TN_API tn_status tn_archive_write_safetensors(const tn_archive *archive, const char *path);
/* npy has no bf16, which is written as f32. */
TN_API tn_status tn_archive_write_npy(const tn_archive *archive, const char *name,
                                      const char *path);

/* ---- Chess positions ------------------------------------------------------------------------- */

/* A file of 32-byte positions (bulletformat). It serves one thread at a time. */
typedef struct tn_positions tn_positions;

enum {
    TN_POSITION_PIECES = 32,
    TN_POSITION_FEATURES = 768,
    /* The file is read in windows of this many positions, and one window is kept in memory. */
    TN_POSITIONS_WINDOW = 1 << 19,
};

/* Index 0 is the view of the side to move, and 1 its opponent's, with the ranks flipped. */
typedef struct tn_position {
    /* 384 * (the piece is the other side's) + 64 * (0 to 5 for PNBRQK) + square; then -1s */
    int32_t features[2][TN_POSITION_PIECES];
    int32_t kings[2]; /* the square of the view's own king; 0 is a1 */
    int32_t pieces;   /* 2 to 32 */
    int32_t score;    /* in centipawns, for the side to move */
    int32_t result;   /* for the side to move: 0 loss, 1 draw, 2 win */
} tn_position;

TN_API tn_status tn_positions_open(const char *path, tn_positions **positions);
TN_API void tn_positions_close(tn_positions *positions);
TN_API uint64_t tn_positions_count(const tn_positions *positions);
/* Checks the record, and names its number if it is no position. */
TN_API tn_status tn_positions_read(tn_positions *positions, uint64_t index, tn_position *position);

/* ---- The data loader ------------------------------------------------------------------------- */

/* Cuts numbered samples into batches, epoch after epoch, and has a thread of its own prepare the
 * next ones while the device computes. It serves one thread at a time, as its plans do. */
typedef struct tn_loader tn_loader;

/* What to prepare. Valid during the callback only. */
typedef struct tn_batch {
    uint32_t size;
    uint32_t rows;
    uint64_t epoch;
    const uint64_t *samples; /* the sample of each row */
    void *const *inputs;     /* memory to fill for each of the plan's inputs, in their order */
} tn_batch;

/* Compiles a plan for `rows` samples, which are this process's share of a batch of `batch_rows`.
 * tn_loader_new calls it for a full batch, and again if the last one is short. The loader owns the
 * plans. */
typedef tn_status tn_loader_compile_fn(void *user, int64_t rows, int64_t batch_rows,
                                       tn_plan **plan);
/* Called on the loader's thread, some batches ahead of their use, or by tn_loader_next if the
 * system starts no thread. It fails through tn_fail. */
typedef tn_status tn_loader_fill_fn(void *user, const tn_batch *batch);

enum {
    TN_LOADER_SHUFFLE = 1 << 0,   /* a new order in each epoch, fixed by the seed */
    TN_LOADER_DROP_LAST = 1 << 1, /* leave out a last short batch */
};

typedef struct tn_loader_options {
    uint32_t size;
    uint32_t flags;
    uint64_t samples;    /* in an epoch */
    uint64_t batch_rows; /* at most 2^24 */
    uint64_t seed;
    /* For data that is slow to read out of order: shuffling finishes one window of this many
     * neighbouring samples before it goes to another. 0 is one window of all. */
    uint64_t window;
    /* Each batch is cut into `ranks` nearly equal shares, and this loader takes number `rank`. */
    uint32_t rank, ranks; /* 0 ranks is 1 */
    tn_loader_compile_fn *compile;
    tn_loader_fill_fn *fill;
    void *user;
} tn_loader_options;

/* The options are copied; what `user` points to must outlive the loader. */
TN_API tn_status tn_loader_new(const tn_loader_options *options, tn_loader **loader);
/* Ends its thread and frees its plans, so it comes before their parameter set is freed. */
TN_API void tn_loader_free(tn_loader *loader);

/* Sets the inputs of the plan that fits the next batch, and gives that plan to run. If preparing
 * the batch failed, so does this, and the next call prepares it again. */
TN_API tn_status tn_loader_next(tn_loader *loader, tn_plan **plan);

/* Where the next batch starts. With the options, it fixes every later batch. */
typedef struct tn_cursor {
    uint64_t seed, epoch;
    uint64_t sample; /* how many the epoch has used */
} tn_cursor;

TN_API tn_cursor tn_loader_tell(const tn_loader *loader);
/* Goes to the start of the batch that holds the sample, or past the last to the next epoch. */
TN_API void tn_loader_seek(tn_loader *loader, tn_cursor cursor);

/* The order of a loader that shuffles, for an application that makes its batches itself: the
 * samples at `count` places from `at` on, in an epoch of `total`. `window` is as in the options.
 * Any thread may call it. */
TN_API tn_status tn_shuffle(tn_cursor at, uint64_t total, uint64_t window, uint64_t *samples,
                            size_t count);

/* ---- Checkpoints ----------------------------------------------------------------------------- */

enum {
    /* Weights and statistics only: a PyTorch state_dict. */
    TN_CHECKPOINT_WEIGHTS = 1 << 0,
    /* Load the tensors whose name, shape and kind of type match, and pass over the others. It is
     * still an error if none matches. */
    TN_CHECKPOINT_MATCHING = 1 << 1,
};

typedef enum tn_mismatch {
    TN_MISMATCH_MISSING = 0,    /* the set has the tensor, and the file does not */
    TN_MISMATCH_UNEXPECTED = 1, /* the other way round */
    TN_MISMATCH_DIFFERENT = 2,  /* both have it, with another shape or kind of type */
} tn_mismatch;

/* `name` is as the file has it or would have it, and is valid during the call only. */
typedef void tn_mismatch_fn(void *user, tn_mismatch kind, const char *name);

typedef struct tn_checkpoint_options {
    uint32_t size;
    uint32_t flags;
    tn_loader *loader; /* its cursor is part of the training state; may be NULL */
    size_t *loaded;    /* receives the number of tensors loaded; may be NULL */
    /* Loading calls it for every tensor that does not match, before it changes anything and also
     * if it then refuses the file. May be NULL. */
    tn_mismatch_fn *mismatch;
    void *user;
} tn_checkpoint_options;

/* A set's tensors as a safetensors file. Loading fills the tensors that the set already has, so
 * build the graph first. It converts between float types, sees through the "module." or
 * "_orig_mod." that PyTorch's wrappers put before every name, and a refused file changes nothing.
 * Tensors pass between the file and their device in chunks, so a load that the disk or the device
 * fails may leave some changed. Call them from any thread, or with a loader from the one it serves.
 * A plan that trains meanwhile leaves a mix of two steps. `options` may be NULL. */
TN_API tn_status tn_checkpoint_save(tn_parameters *set, const char *path,
                                    const tn_checkpoint_options *options);
TN_API tn_status tn_checkpoint_load(tn_parameters *set, const char *path,
                                    const tn_checkpoint_options *options);

#ifdef __cplusplus
}
#endif

#endif
