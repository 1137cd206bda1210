/* A libcuda.so.1 for machines without a GPU. Its device has memory and loads code, but runs none.
 *
 * IDLE_CUDA_ARCHITECTURE is its compute capability, such as 90. It writes the name of each kernel
 * that is loaded to standard error, and complains there of a call outside its context. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters, performance-no-int-to-ptr, readability-non-const-parameter)

static char anything;
static _Thread_local int contexts_entered;

static CUresult in_context(void)
{
    if (contexts_entered == 1)
        return CUDA_SUCCESS;
    fputs("a call outside the context\n", stderr);
    return CUDA_ERROR_INVALID_CONTEXT;
}

#define CALL(name, action, ...)                                                                    \
    CUresult name(__VA_ARGS__)                                                                     \
    {                                                                                              \
        action;                                                                                    \
        return CUDA_SUCCESS;                                                                       \
    }
#define IN_CONTEXT(name, action, ...)                                                              \
    CUresult name(__VA_ARGS__)                                                                     \
    {                                                                                              \
        action;                                                                                    \
        return in_context();                                                                       \
    }
#define GIVES(handle) *(handle) = (void *)&anything
#define NOTHING (void)0

static int attribute(CUdevice_attribute which)
{
    const char *given = getenv("IDLE_CUDA_ARCHITECTURE");
    int architecture = given ? (int)strtol(given, NULL, 10) : 90;
    switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return architecture % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return 132;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
        return 48 << 10;
    default:
        return 0;
    }
}

CALL(cuInit, NOTHING, unsigned flags)
CALL(cuDriverGetVersion, *version = CUDA_VERSION, int *version)
CALL(cuDeviceGetCount, *count = 1, int *count)
CALL(cuDeviceGet, *device = ordinal, CUdevice *device, int ordinal)
CALL(cuDeviceGetAttribute, *pi = attribute(attrib), int *pi, CUdevice_attribute attrib,
     CUdevice dev)
CALL(cuDeviceGetName, snprintf(name, (size_t)len, "idle"), char *name, int len, CUdevice dev)
CALL(cuDeviceGetUuid, NOTHING, CUuuid *uuid, CUdevice dev)
CALL(cuDeviceTotalMem, *bytes = (size_t)8 << 30, size_t *bytes, CUdevice dev)
CALL(cuDevicePrimaryCtxRetain, GIVES(pctx), CUcontext *pctx, CUdevice dev)
CALL(cuDevicePrimaryCtxRelease, NOTHING, CUdevice dev)
CALL(cuCtxPushCurrent, contexts_entered++, CUcontext ctx)
CALL(cuCtxPopCurrent, contexts_entered--, CUcontext *pctx)

IN_CONTEXT(cuStreamCreate, GIVES(phStream), CUstream *phStream, unsigned Flags)
IN_CONTEXT(cuStreamDestroy, NOTHING, CUstream hStream)
IN_CONTEXT(cuStreamSynchronize, NOTHING, CUstream hStream)
IN_CONTEXT(cuStreamBeginCapture, NOTHING, CUstream hStream, CUstreamCaptureMode mode)
IN_CONTEXT(cuStreamEndCapture, GIVES(phGraph), CUstream hStream, CUgraph *phGraph)
IN_CONTEXT(cuEventCreate, GIVES(phEvent), CUevent *phEvent, unsigned Flags)
IN_CONTEXT(cuEventDestroy, NOTHING, CUevent hEvent)
IN_CONTEXT(cuEventRecord, NOTHING, CUevent hEvent, CUstream hStream)
IN_CONTEXT(cuEventQuery, NOTHING, CUevent hEvent)
IN_CONTEXT(cuEventSynchronize, NOTHING, CUevent hEvent)
IN_CONTEXT(cuEventElapsedTime, *pMilliseconds = 0, float *pMilliseconds, CUevent hStart,
           CUevent hEnd)

IN_CONTEXT(cuMemAlloc, *dptr = (CUdeviceptr)malloc(bytesize), CUdeviceptr *dptr, size_t bytesize)
IN_CONTEXT(cuMemFree, free((void *)dptr), CUdeviceptr dptr)
IN_CONTEXT(cuMemHostAlloc, *pp = malloc(bytesize), void **pp, size_t bytesize, unsigned Flags)
IN_CONTEXT(cuMemFreeHost, free(p), void *p)
IN_CONTEXT(cuMemsetD8Async, memset((void *)dstDevice, uc, N), CUdeviceptr dstDevice,
           unsigned char uc, size_t N, CUstream hStream)
IN_CONTEXT(cuMemcpyHtoDAsync, memcpy((void *)dstDevice, srcHost, ByteCount), CUdeviceptr dstDevice,
           const void *srcHost, size_t ByteCount, CUstream hStream)
IN_CONTEXT(cuMemcpyDtoHAsync, memcpy(dstHost, (void *)srcDevice, ByteCount), void *dstHost,
           CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
IN_CONTEXT(cuMemcpyDtoDAsync, memcpy((void *)dstDevice, (void *)srcDevice, ByteCount),
           CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)

IN_CONTEXT(cuModuleLoadData, GIVES(module), CUmodule *module, const void *image)
IN_CONTEXT(cuModuleUnload, NOTHING, CUmodule hmod)
IN_CONTEXT(cuModuleGetFunction, (GIVES(hfunc), fprintf(stderr, "loaded %s\n", name)),
           CUfunction *hfunc, CUmodule hmod, const char *name)
IN_CONTEXT(cuLaunchKernelEx, NOTHING, const CUlaunchConfig *config, CUfunction f,
           void **kernelParams, void **extra)
IN_CONTEXT(cuGraphInstantiateWithFlags, GIVES(phGraphExec), CUgraphExec *phGraphExec,
           CUgraph hGraph, unsigned long long flags)
IN_CONTEXT(cuGraphLaunch, NOTHING, CUgraphExec hGraphExec, CUstream hStream)
IN_CONTEXT(cuGraphDestroy, NOTHING, CUgraph hGraph)
IN_CONTEXT(cuGraphExecDestroy, NOTHING, CUgraphExec hGraphExec)

// NOLINTEND(misc-unused-parameters, performance-no-int-to-ptr, readability-non-const-parameter)
