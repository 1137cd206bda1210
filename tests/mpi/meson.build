if not mpi.found()
  subdir_done()
endif

frozen = executable('frozen', 'frozen.c', dependencies: tenon_mpi_dep)
accumulate = executable(
  'accumulate',
  'accumulate.c',
  dependencies: [tenon_mpi_dep, tenon_io_dep],
  export_dynamic: true,
)
serialized = executable(
  'serialized',
  'serialized.c',
  dependencies: tenon_mpi_dep,
  export_dynamic: true,
)
test(
  'mpi-train',
  executable(
    'test-mpi-train',
    'train.c',
    c_args: [
      example_folder_define,
      '-DFROZEN="@0@"'.format(frozen.full_path()),
      '-DACCUMULATE="@0@"'.format(accumulate.full_path()),
      '-DSERIALIZED="@0@"'.format(serialized.full_path()),
    ],
    dependencies: [command_dep, tenon_io_dep],
  ),
  env: test_env,
  depends: [command_needs, examples, frozen, accumulate, serialized, mpirun_module],
  suite: 'slow',
  timeout: 900,
)
