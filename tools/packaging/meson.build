# What applications and plugins build against: headers, pkg-config files, and the dependencies that
# a parent project gets when Tenon is its subproject.
libraries = [
  ['tenon', tenon_dep, '', 'Runs and trains tensor graphs on any device'],
  ['tenon-io', tenon_io_dep, 'tenon', 'Files, data loaders and plan explanations for Tenon'],
]
absent_headers = get_variable('have_onnx', false) ? [] : ['onnx.h']
if is_variable('tenon_mpi_dep')
  libraries += [['tenon-mpi', tenon_mpi_dep, 'tenon ompi-c', 'Data-parallel training for Tenon']]
else
  absent_headers += 'mpi.h'
endif

if gpu_dep.found()
  libraries += [['tenon-gpu', gpu_dep, '', 'The kit for writing GPU plugins for Tenon']]
else
  absent_headers += 'gpu.h'
endif

foreach library : libraries
  file = for_python ? ':lib@0@.so.0'.format(library[0]) : library[0]
  configure_file(
    input: 'tenon.pc.in',
    output: library[0] + '.pc',
    configuration: {
      'NAME': library[0],
      'LIBRARY': library[0] == 'tenon-gpu' ? 'tenon-gpu -lm -pthread' : file,
      'REQUIRES': library[2],
      'DESCRIPTION': library[3],
      'VERSION': meson.project_version(),
      'PREFIX': '${pcfiledir}/..' / to_prefix['libdir'],
      'LIBDIR': '${prefix}' / layout['libdir'],
      'INCLUDEDIR': '${prefix}' / layout['includedir'],
    },
    install_dir: install_dirs['libdir'] / 'pkgconfig',
  )
  meson.override_dependency(
    library[0],
    declare_dependency(
      dependencies: library[1],
      version: meson.project_version(),
      variables: {'plugindir': get_option('prefix') / plugin_dir},
    ),
  )
endforeach

install_subdir(
  '../../include/tenon',
  install_dir: install_dirs['includedir'],
  exclude_files: absent_headers,
)
if not for_python # a wheel has its licence among its metadata, and no place for a manual page
  install_data('../../LICENSE', install_dir: get_option('datadir') / 'doc/tenon')
  install_man('../../docs/tenon.1')
endif
