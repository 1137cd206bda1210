tenon_cli_sources = files(
  'devices.c',
  'flags.c',
  'main.c',
  'output.c',
)
subdir('check')
tenon_cli_deps = [tenon_dep, libm, threads, dependency('jansson')]

tenon_cli = executable(
  'tenon',
  tenon_cli_sources,
  dependencies: tenon_cli_deps,
  install: true,
  install_rpath: '$ORIGIN' / to_prefix['bindir'] / get_option('libdir'),
)
