if not mpi.found()
  subdir_done()
endif

frozen = executable('frozen', 'frozen.c', dependencies: tenon_mpi_dep)
test(
  'mpi-train',
  executable(
    'test-mpi-train',
    'train.c',
    c_args: [example_folder_define, '-DFROZEN="@0@"'.format(frozen.full_path())],
    dependencies: [command_dep, tenon_io_dep],
  ),
  env: test_env,
  depends: [command_needs, examples, frozen, mpirun_module],
  timeout: 900,
)
