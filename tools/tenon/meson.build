tenon_cli_sources = files(
  '../../backends/gpu/runtime/cache_folder.c',
  'bench/bench.c',
  'bench/chart.c',
  'bench/check_attention.c',
  'bench/check_on_device.c',
  'bench/check_on_host.c',
  'bench/checks.c',
  'bench/generation.c',
  'bench/large_models.c',
  'bench/parallel.c',
  'bench/report.c',
  'bench/resident.c',
  'bench/selection.c',
  'bench/trial.c',
  'bench/tune.c',
  'bench/workloads.c',
  'cache.c',
  'devices.c',
  'flags.c',
  'info.c',
  'job.c',
  'main.c',
  'networks.c',
  'output.c',
  'plans.c',
  'train/chess.c',
  'train/command.c',
  'train/export.c',
  'train/files.c',
  'train/image_files.c',
  'train/images.c',
  'train/loop.c',
  'train/progress.c',
  'train/sample.c',
  'train/setup.c',
  'train/text.c',
)
subdir('check')
tenon_cli_deps = [tenon_io_dep, base_dep, libm, threads, cc.find_library('dl')]
tenon_cli_deps += [dependency('jansson'), dependency('zlib')]
if have_onnx
  tenon_cli_sources += files('bench/lengths.c', 'bench/model.c')
  tenon_cli_sources += files('generate.c', 'input_files.c', 'output_files.c', 'run.c')
endif

tenon_cli = executable(
  'tenon',
  tenon_cli_sources,
  c_args: have_onnx ? '-DTENON_HAS_ONNX' : [],
  dependencies: tenon_cli_deps,
  install: true,
  install_dir: install_dirs['bindir'],
  install_rpath: '$ORIGIN' / to_prefix['bindir'] / layout['libdir'],
)

# Loaded only under mpirun, from the folder of the plugins.
if mpi.found()
  mpirun_module = shared_module(
    'mpirun',
    'mpirun.c',
    name_prefix: '',
    include_directories: core_headers,
    dependencies: tenon_mpi_dep,
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: plugin_dir,
    install_rpath: '$ORIGIN/..',
  )
  link = meson.project_build_root() / 'plugins/mpirun.so'
  run_command('ln', '-sfn', '../tools/tenon/mpirun.so', link, check: true)
endif
