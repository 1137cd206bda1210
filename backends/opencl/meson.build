opencl = dependency('OpenCL', required: get_option('opencl'))
xxhash = dependency('libxxhash', required: get_option('opencl'))
if not (opencl.found() and xxhash.found())
  message('Leaving out the OpenCL plugin: it needs ocl-icd-opencl-dev and libxxhash-dev')
  subdir_done()
endif

# The loader is opened while running: see calls.c.
opencl_headers = opencl.partial_dependency(compile_args: true, includes: true)

plugins += {
  'opencl': {
    'sources': [embed_text.process('prelude.cl')] + files(
      'buffers.c',
      'calls.c',
      'commands.c',
      'context.c',
      'platforms.c',
      'plugin.c',
      'programs.c',
    ),
    'dependencies': [driver_dep, opencl_headers],
  },
}
