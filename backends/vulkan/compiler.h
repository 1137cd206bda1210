/* GLSL to SPIR-V, through shaderc. Any thread may call these. */
#pragma once

#include "adapter.h"

/* Whether the shaderc that was loaded knows a GLSL extension. */
bool vk_compiler_knows(const char *extension);

/* Tells one shaderc from another, for the cache. */
gpu_hash vk_compiler_identity(gpu_hash before);

/* The code of `build`'s dispatch, for free(). Or NULL, with the build's status and problem set. */
uint32_t *vk_compile(const vk_adapter *adapter, const char *prelude, gpu_build *build,
                     size_t *bytes);
