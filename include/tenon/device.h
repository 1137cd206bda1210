/* Using one device directly, below the graph. Nothing falls back here: TN_UNSUPPORTED comes back
 * to the caller. Threads may share a device, but not a tensor that one of them writes.
 */
#ifndef TENON_DEVICE_H
#define TENON_DEVICE_H

#include <tenon/context.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Owned by its context, like everything these accessors return. */
typedef struct tn_device tn_device;

TN_API size_t tn_context_device_count(const tn_context *context);
/* In fallback order; NULL past the last. */
TN_API tn_device *tn_context_device(const tn_context *context, size_t index);

TN_API const char *tn_device_id(const tn_device *device); /* such as "vulkan:0" */
TN_API const tn_device_info *tn_device_get_info(const tn_device *device);
TN_API const tn_device_traits *tn_device_get_traits(const tn_device *device);

/* For tools that test a plugin: its tables, padded with NULL slots to this version's sizes, and in
 * `handle`, unless NULL, what its `open` gave. Calls through them bypass the core's checks and
 * locks. */
TN_API const tn_plugin *tn_device_get_plugin(const tn_device *device, void **handle);

/* The most bytes that the core has held on the device at once since the previous call. */
TN_API uint64_t tn_device_take_peak_memory(tn_device *device);

/* Waits for all enqueued work, and reports a deferred error once. */
TN_API tn_status tn_device_synchronize(tn_device *device);

/* A row-major array on one device, zeroed when new. Offsets and counts are in bytes. Free it before
 * the device's context. */
typedef struct tn_tensor tn_tensor;

TN_API tn_status tn_tensor_new(tn_device *device, tn_type type, tn_shape shape, tn_tensor **tensor);
TN_API void tn_tensor_free(tn_tensor *tensor); /* waits for the device */
TN_API tn_type tn_tensor_type(const tn_tensor *tensor);
TN_API tn_shape tn_tensor_shape(const tn_tensor *tensor);
/* Gives it another type and shape. Its bytes stay if there are no more of them than before, and are
 * otherwise not defined. It allocates only to grow beyond what it has been. If memory runs out, it
 * is left empty. */
TN_API tn_status tn_tensor_resize(tn_tensor *tensor, tn_type type, tn_shape shape);
TN_API tn_status tn_tensor_zero(tn_tensor *tensor);
/* Has taken the bytes when it returns. */
TN_API tn_status tn_tensor_write(tn_tensor *tensor, size_t offset, const void *data, size_t bytes);
/* Waits, and reports a deferred error once. */
TN_API tn_status tn_tensor_read(tn_tensor *tensor, size_t offset, void *data, size_t bytes);
/* Between tensors of equal byte size, on any two devices. */
TN_API tn_status tn_tensor_copy(tn_tensor *target, tn_tensor *source);
/* The same for a part of each of two different tensors. */
TN_API tn_status tn_tensor_copy_range(tn_tensor *target, size_t target_offset, tn_tensor *source,
                                      size_t source_offset, size_t bytes);

/* TN_OK if the device runs the op, TN_UNSUPPORTED with the reason if it does not or has not
 * declared a feature that the op uses, TN_BAD_ARGUMENT if the op is malformed. */
TN_API tn_status tn_device_supports(tn_device *device, const tn_op *op);

/* Prepares an op and runs it once, on one tensor for each operand (NULL for one that is absent or
 * has no memory). Where op->inputs or op->outputs is NULL the tensors stand for themselves. A bad
 * index is reported by the next read or synchronize. To repeat an op quickly, use a plan. */
TN_API tn_status tn_device_run(tn_device *device, const tn_op *op, tn_tensor *const *inputs,
                               tn_tensor *const *outputs);

#ifdef __cplusplus
}
#endif

#endif
