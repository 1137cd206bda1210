vulkan = dependency('vulkan', version: '>= 1.3.204', required: get_option('vulkan'))
shaderc = dependency('shaderc', required: get_option('vulkan'))
xxhash = dependency('libxxhash', required: get_option('vulkan'))
if not (vulkan.found() and shaderc.found() and xxhash.found())
  message('Leaving out the Vulkan plugin: it needs libvulkan-dev, libshaderc-dev and libxxhash-dev')
  subdir_done()
endif

if not is_variable('gpu_dep')
  subdir_done()
endif
plugins += {
  'vulkan': {
    'sources': gpu_runtime_sources + files(
      'adapter.c',
      'buffers.c',
      'commands.c',
      'compiler.c',
      'context.c',
      'instance.c',
      'matrices.c',
      'memory.c',
      'pipelines.c',
      'queue.c',
    ),
    'c_args': '-DSHADERC_VERSION="@0@"'.format(shaderc.version()),
    'dependencies': [gpu_dep, vulkan, shaderc, xxhash, libm, threads],
  },
}
