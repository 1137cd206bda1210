tenon_cli_sources = files(
  'bench/bench.c',
  'bench/checks.c',
  'bench/report.c',
  'bench/trial.c',
  'bench/workloads.c',
  'devices.c',
  'flags.c',
  'main.c',
  'networks.c',
  'output.c',
  'plans.c',
)
subdir('check')
tenon_cli_deps = [tenon_io_dep, libm, threads, dependency('jansson')]

tenon_cli = executable(
  'tenon',
  tenon_cli_sources,
  dependencies: tenon_cli_deps,
  install: true,
  install_rpath: '$ORIGIN' / to_prefix['bindir'] / get_option('libdir'),
)
