# A release's folder holds what it made. Those files never change.
compat_env = {
  'SOURCE': meson.project_source_root(),
  'BUILD': meson.project_build_root(),
  'RELEASES': meson.current_source_dir(),
  'TENON_PLUGIN_PATH': meson.current_build_dir(),
  'XDG_CACHE_HOME': meson.project_build_root() / 'tests/cache',
}

released_programs = []
foreach minor : ['1', '2']
  released_programs += shared_module(
    'tenon-old' + minor,
    'old_plugin.c',
    name_prefix: '',
    c_args: ['-DMINOR=' + minor, '-DNAME="old@0@"'.format(minor)],
    include_directories: '0.' + minor,
  )
endforeach
released_programs += executable(
  'old-core',
  'old_core.c',
  include_directories: '0.1',
  dependencies: [libm, cc.find_library('dl')],
)

foreach name : ['abi', 'checkpoint', 'command', 'structs']
  test(
    'compat-' + name,
    executable(
      'test-' + name,
      name + '.c',
      c_args: have_onnx ? '-DTENON_HAS_ONNX' : [],
      dependencies: [command_dep, tenon_io_dep],
    ),
    env: compat_env,
    depends: [command_needs, cli_plugins, get_variable('libtenon_mpi', [])],
    suite: name == 'abi' ? 'unsanitized' : [],
    timeout: 300,
  )
endforeach

test(
  'compat-plugins',
  executable('test-plugins', 'plugins.c', dependencies: command_dep),
  env: compat_env,
  depends: [command_needs, released_programs],
  timeout: 300,
)
