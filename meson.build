project(
  'tenon',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wvla', language: 'c')

public_headers = include_directories('include')
libm = cc.find_library('m')
threads = dependency('threads')
plugin_dir = get_option('libdir') / 'tenon'

# A backend that can be built adds its name here, with the arguments of its shared_module().
plugins = {}

subdir('core')
subdir('kernels/gpu')
subdir('backends')
subdir('plugins')
subdir('tools')
subdir('tests')

install_subdir('include/tenon', install_dir: get_option('includedir'))
