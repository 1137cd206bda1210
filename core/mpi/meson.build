mpi = dependency('ompi-c', required: get_option('mpi'), include_type: 'system')
if not mpi.found()
  message('Open MPI is missing or turned off: building without libtenon-mpi')
  subdir_done()
endif

libtenon_mpi = shared_library(
  'tenon-mpi',
  'group.c',
  'sum.c',
  'train.c',
  include_directories: core_headers,
  dependencies: [tenon_dep, mpi, threads],
  kwargs: library_options,
  install_rpath: '$ORIGIN',
)
tenon_mpi_dep = declare_dependency(link_with: libtenon_mpi, dependencies: [tenon_dep, mpi])
