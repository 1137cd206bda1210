core_sources = files(
  'base/arena.c',
  'base/convert.c',
  'base/error.c',
  'base/mutex.c',
  'base/names.c',
  'base/shape.c',
  'base/table.c',
)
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
  dependencies: [libm, threads, cc.find_library('dl')],
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  soversion: soversion,
  install: true,
)
tenon_dep = declare_dependency(link_with: libtenon, include_directories: public_headers)

# The library looks for plugins in the folder tenon/ beside itself, in the build tree too.
run_command('ln', '-sfn', '../plugins', meson.current_build_dir() / 'tenon', check: true)

subdir('io')
subdir('mpi')
