project(
  'tenon',
  'c',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>= 0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wvla', language: 'c')
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all', language: 'c')
endif

public_headers = include_directories('include')
# For the few files of core/ that the other libraries, the plugins and the command share.
core_headers = include_directories('core')
libm = cc.find_library('m')
threads = dependency('threads')

# Where things are installed, and the ways back to the prefix. Installed files refer to each other
# through these, so the tree moves. For Python the prefix is the package's folder.
for_python = get_option('python') != ''
if for_python
  python = import('python').find_installation(get_option('python'), modules: ['cffi'])
  package_dir = python.get_install_dir(pure: false) / 'tenon'
  layout = {'bindir': 'bin', 'libdir': 'lib', 'includedir': 'include'}
else
  layout = {}
  foreach name : ['bindir', 'libdir', 'includedir']
    layout += {name: get_option(name)}
  endforeach
endif
install_dirs = {}
to_prefix = {}
foreach name, folder : layout
  path = '.'
  foreach part : folder.split('/')
    path = path / '..'
  endforeach
  install_dirs += {name: for_python ? package_dir / folder : folder}
  to_prefix += {name: folder.startswith('/') ? get_option('prefix') : path.substring(2)}
endforeach
plugin_dir = install_dirs['libdir'] / 'tenon'

# For each of the three libraries. The soname stays whatever the version: see docs/compatibility.md.
library_options = {
  'soversion': 0,
  'gnu_symbol_visibility': 'hidden',
  'install': true,
  'install_dir': install_dirs['libdir'],
}
if not for_python # a wheel holds no links, so there the file has the soname
  library_options += {'version': meson.project_version()}
endif

# A backend that can be built adds its name here, with the arguments of its shared_module().
plugins = {}

subdir('core')
subdir('kernels/gpu')
subdir('backends')
subdir('plugins')
subdir('tools')
if for_python
  subdir('python')
endif
subdir('docs/examples')
subdir('tests')
