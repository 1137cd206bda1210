opencl = dependency('OpenCL', required: get_option('opencl'))
xxhash = dependency('libxxhash', required: get_option('opencl'))
if not (opencl.found() and xxhash.found())
  message('Leaving out the OpenCL plugin: it needs ocl-icd-opencl-dev and libxxhash-dev')
  subdir_done()
endif

plugins += {
  'opencl': {
    'sources': gpu_runtime_sources + files(
      'buffers.c',
      'commands.c',
      'context.c',
      'platforms.c',
      'programs.c',
    ),
    'dependencies': [base_dep, gpu_dep, opencl, xxhash, libm, threads],
  },
}
