/* Lets a test stand between a plugin and its loader. A function that the program defines and
 * exports hides the loader's from the plugin, and can pass the call on. */
#pragma once

#include <dlfcn.h>

#define LOADER_FUNCTION(library, function)                                                         \
    ((__typeof__(&(function)))dlsym(dlopen(library, RTLD_NOW), #function))
#define REAL_VULKAN(function) LOADER_FUNCTION("libvulkan.so.1", function)
#define REAL_OPENCL(function) LOADER_FUNCTION("libOpenCL.so.1", function)
