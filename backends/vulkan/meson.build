vulkan = dependency('vulkan', version: '>= 1.3.204', required: get_option('vulkan'))
shaderc = dependency('shaderc', required: get_option('vulkan'))
xxhash = dependency('libxxhash', required: get_option('vulkan'))
if not (vulkan.found() and shaderc.found() and xxhash.found())
  message('Leaving out the Vulkan plugin: it needs libvulkan-dev, libshaderc-dev and libxxhash-dev')
  subdir_done()
endif

# Debian 12's shared shaderc lacks the parts of glslang that it calls, so there the static
# libraries are linked instead.
shaderc_version = shaderc.version()
shaderc_user = '''
  #include <shaderc/shaderc.h>
  int main(void) { return !shaderc_compiler_initialize(); }
'''
if not cc.links(shaderc_user, dependencies: shaderc, name: 'shared shaderc')
  parts = []
  foreach name : ['shaderc_combined', 'spirv', 'glslang', 'SPIRV-Tools']
    parts += dependency(name, required: get_option('vulkan'), disabler: true)
  endforeach
  shaderc = declare_dependency(
    dependencies: parts,
    link_args: ['-lstdc++', '-Wl,--exclude-libs,ALL'],
  )
  if is_disabler(shaderc)
    message('Leaving out the Vulkan plugin: this shaderc needs glslang-dev and spirv-tools')
    subdir_done()
  endif
endif

# The loader is opened while running: see calls.c.
vulkan_headers = vulkan.partial_dependency(compile_args: true, includes: true)

plugins += {
  'vulkan': {
    'sources': [embed_text.process('maths.glsl', 'prelude.glsl')] + files(
      'adapter.c',
      'buffers.c',
      'calls.c',
      'commands.c',
      'compiler.c',
      'context.c',
      'dialect.c',
      'instance.c',
      'matrices.c',
      'memory.c',
      'pipelines.c',
      'plugin.c',
      'queue.c',
      'statistics.c',
      'vulkan11.c',
    ),
    'c_args': '-DSHADERC_VERSION="@0@"'.format(shaderc_version),
    'dependencies': [driver_dep, vulkan_headers, shaderc],
  },
}
