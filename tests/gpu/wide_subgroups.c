/* A library to preload that gives PoCL subgroups of any size, such as the 64 and 128 of AMD and
 * mobile GPUs, which no software driver has. It poses as NVIDIA's driver with warps of WARP_SIZE,
 * and turns the shuffle instruction into an exchange through shared memory. That is exact, as the
 * kernels shuffle only where all threads of a group do. */
#include "intercept.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const replacements[][2] = {
    {"#define CONTEXT ", "#define CONTEXT local uint *lanes, "},
    {"#define PASS ", "#define PASS lanes, "},
    {"    global uchar *buffer0 =", "local uint lanes[1024]; global uchar *buffer0 ="},
    {"subgroup_xor(type x,", "subgroup_xor(local uint *lanes, type x,"},
    {"subgroup_xor(cell", "subgroup_xor(lanes, cell"},
    {"asm volatile(\"shfl.sync.bfly.b32 %0, %1, %2, 31, -1;\"",
     "lanes[thread_index()] = as_uint(x); group_barrier();"
     "other = lanes[thread_index() ^ mask % SUBGROUP_SIZE]; group_barrier(); (void)(0"},
    {": \"=r\"(other)", ""},
    {": \"r\"(as_uint(x)), \"r\"(mask)", ""},
};

static void write_replaced(FILE *stream, const char *text)
{
    const size_t count = sizeof replacements / sizeof *replacements;
    while (*text) {
        size_t i = 0;
        while (i < count && strncmp(text, replacements[i][0], strlen(replacements[i][0])) != 0)
            i++;
        if (i < count) {
            fputs(replacements[i][1], stream);
            text += strlen(replacements[i][0]);
        } else {
            fputc(*text++, stream);
        }
    }
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts,
                                     const size_t *lengths, cl_int *error)
{
    char *source;
    size_t length;
    FILE *stream = open_memstream(&source, &length);
    if (!stream || lengths)
        abort();
    for (cl_uint i = 0; i < count; i++)
        write_replaced(stream, texts[i]);
    fclose(stream);
    cl_program program =
        REAL_OPENCL(clCreateProgramWithSource)(context, 1, (const char **)&source, NULL, error);
    free(source);
    return program;
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info property, size_t size, void *value,
                       size_t *written)
{
    static const char extensions[] = "cl_nv_compiler_options";
    const char *warp = getenv("WARP_SIZE");
    if (property == CL_DEVICE_VENDOR_ID) {
        *(cl_uint *)value = 0x10de;
    } else if (property == CL_DEVICE_WARP_SIZE_NV && warp) {
        *(cl_uint *)value = (cl_uint)strtoul(warp, NULL, 10);
    } else if (property == CL_DEVICE_EXTENSIONS) {
        snprintf(value, size, "%s", extensions);
        if (written)
            *written = sizeof extensions;
    } else {
        return REAL_OPENCL(clGetDeviceInfo)(device, property, size, value, written);
    }
    return CL_SUCCESS;
}
