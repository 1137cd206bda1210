/* GLSL to SPIR-V, through shaderc. Any thread may call these. */
#pragma once

#include "adapter.h"

/* Whether the shaderc that was loaded knows a GLSL extension. */
bool vk_compiler_knows(const char *extension);

/* The code of the build's source, for free(). A failure's reason goes into the build. */
tn_status vk_translate(const vk_adapter *adapter, tn_gpu_build *build, uint32_t **code,
                       size_t *bytes);
