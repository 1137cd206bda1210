# These call nothing of libtenon, so whatever needs them links a copy.
base_dep = declare_dependency(
  link_with: static_library(
    'tenon-base',
    'base/arena.c',
    'base/parallel.c',
    'base/types.c',
    include_directories: [public_headers, core_headers],
    gnu_symbol_visibility: 'hidden',
  ),
  include_directories: core_headers,
)

core_sources = files(
  'base/convert.c',
  'base/error.c',
  'base/interrupt.c',
  'base/mutex.c',
  'base/names.c',
  'base/shape.c',
  'base/table.c',
)
subdir('ops')
subdir('device')
subdir('graph')
subdir('train')
subdir('compile')
subdir('run')
subdir('session')

libtenon = shared_library(
  'tenon',
  core_sources,
  c_args: '-DTENON_VERSION="@0@"'.format(meson.project_version()),
  include_directories: public_headers,
  dependencies: [base_dep, libm, threads, cc.find_library('dl')],
  kwargs: library_options,
)
tenon_dep = declare_dependency(link_with: libtenon, include_directories: public_headers)

# The library looks for plugins in the folder tenon/ beside itself, in the build tree too.
run_command('ln', '-sfn', '../plugins', meson.current_build_dir() / 'tenon', check: true)

io_sources = []
io_deps = [tenon_dep, base_dep, libm, threads, dependency('zlib'), dependency('jansson')]
subdir('formats')
subdir('data')
subdir('explain')
subdir('onnx')
subdir('io')
subdir('mpi')
