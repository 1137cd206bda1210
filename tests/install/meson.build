# The tests build these again as users would. Here they meet the project's warnings and linters.
foreach source : ['../../plugins/template/template.c', '../../docs/tutorial/tutorial.c']
  shared_module(
    import('fs').stem(source),
    source,
    include_directories: public_headers,
    dependencies: libm,
  )
endforeach
if 'opencl' in plugins
  shared_module('gpu', '../../docs/tutorial/gpu.c', dependencies: [gpu_dep, opencl])
endif
executable('custom_op', '../../docs/tutorial/custom_op.c', dependencies: tenon_dep)

install_env = {
  'SOURCE': meson.project_source_root(),
  'BUILD': meson.project_build_root(),
  'PREFIX': get_option('prefix'),
  'LIBDIR': get_option('libdir'),
  'XDG_CACHE_HOME': meson.project_build_root() / 'tests/cache',
}
foreach name : ['installed', 'sources']
  test(
    'install-' + name,
    executable('test-' + name, name + '.c', 'kit.c', dependencies: command_dep),
    env: install_env,
    depends: command_needs,
    suite: 'unsanitized',
    priority: 10,
    timeout: 1800,
  )
endforeach
