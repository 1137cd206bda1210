io_sources = files(
  'archive.c',
  'checkpoint.c',
  'explain.c',
  'file.c',
  'idx.c',
  'loader.c',
  'npy.c',
  'positions.c',
  'quantize.c',
  'safetensors.c',
  'shuffle.c',
)
io_deps = [tenon_dep, libm, threads, dependency('zlib'), dependency('jansson')]

subdir('onnx')

libtenon_io = shared_library(
  'tenon-io',
  io_sources,
  dependencies: io_deps,
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  soversion: soversion,
  install: true,
  install_rpath: '$ORIGIN',
)
tenon_io_dep = declare_dependency(link_with: libtenon_io, dependencies: tenon_dep)
