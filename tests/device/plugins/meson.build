broken_plugins = []
foreach name, arguments : {'future': [], 'openless': [], 'entryless': ['-DWITHOUT_ENTRY']}
  broken_plugins += shared_module(
    'tenon-' + name,
    'broken.c',
    name_prefix: '',
    c_args: ['-DNAME="@0@"'.format(name)] + arguments,
    include_directories: public_headers,
  )
endforeach
configure_file(input: 'sample.h', output: 'tenon-text.so', copy: true)

sample_plugin = shared_module(
  'tenon-sample',
  'sample.c',
  name_prefix: '',
  include_directories: public_headers,
  dependencies: libm,
)
sample_dep = declare_dependency(
  compile_args: '-DTEST_PLUGINS="@0@"'.format(meson.current_build_dir()),
  dependencies: test_dep,
)
