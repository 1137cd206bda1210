if not mpi.found()
  subdir_done()
endif

test(
  'mpi-train',
  executable(
    'test-mpi-train',
    'train.c',
    c_args: example_folder_define,
    dependencies: [command_dep, tenon_io_dep],
  ),
  env: test_env,
  depends: [command_needs, examples, mpirun_module],
  timeout: 900,
)
