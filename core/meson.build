# These call nothing of libtenon, so whatever needs them links a copy.
base_dep = declare_dependency(
  link_with: static_library(
    'tenon-base',
    'base/arena.c',
    'base/types.c',
    include_directories: [public_headers, core_headers],
    gnu_symbol_visibility: 'hidden',
  ),
  include_directories: core_headers,
)

core_sources = files(
  'base/convert.c',
  'base/error.c',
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

libtenon = shared_library(
  'tenon',
  core_sources,
  c_args: '-DTENON_VERSION="@0@"'.format(meson.project_version()),
  include_directories: public_headers,
  dependencies: [base_dep, libm, threads, cc.find_library('dl')],
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  soversion: soversion,
  install: true,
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

# Programs that link against the build tree of 0.1 look for that library in core/io/.
run_command('rm', '-rf', meson.current_build_dir() / 'io', check: true)
run_command('ln', '-s', '.', meson.current_build_dir() / 'io', check: true)

subdir('mpi')
