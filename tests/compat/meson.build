# 0.1/ holds what that release made. Its files never change.
released_headers = include_directories('0.1')
compat_env = {
  'SOURCE': meson.project_source_root(),
  'BUILD': meson.project_build_root(),
  'RELEASED': meson.current_source_dir() / '0.1',
  'TENON_PLUGIN_PATH': meson.current_build_dir(),
  'XDG_CACHE_HOME': meson.project_build_root() / 'tests/cache',
}

old_plugin = shared_module(
  'tenon-old',
  'old_plugin.c',
  name_prefix: '',
  include_directories: released_headers,
)
old_core = executable(
  'old-core',
  'old_core.c',
  include_directories: released_headers,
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
    depends: [command_needs, get_variable('libtenon_mpi', [])],
    suite: name == 'abi' ? 'unsanitized' : [],
    timeout: 300,
  )
endforeach

test(
  'compat-plugins',
  executable('test-plugins', 'plugins.c', dependencies: command_dep),
  env: compat_env,
  depends: [command_needs, old_plugin, old_core],
  timeout: 300,
)
