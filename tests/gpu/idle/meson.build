idle_cuda = shared_library('cuda', 'idle_cuda.c', soversion: 1, dependencies: cuda_headers_dep)
idle_cuda_dep = declare_dependency(
  compile_args: '-DIDLE_CUDA="@0@"'.format(meson.current_build_dir()),
)
