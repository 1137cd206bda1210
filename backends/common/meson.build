# What the GPU plugins of this tree share beyond the kit.
driver_dep = declare_dependency(
  sources: files('loader.c'),
  include_directories: include_directories('..'),
  dependencies: [gpu_dep, threads, cc.find_library('dl')],
)
