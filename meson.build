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
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all', language: 'c')
endif

public_headers = include_directories('include')
# For the few files of core/ that the other libraries, the plugins and the command share.
core_headers = include_directories('core')
libm = cc.find_library('m')
threads = dependency('threads')
# Whatever the version: see docs/compatibility.md.
soversion = 0
if get_option('python') != ''
  python = import('python').find_installation(get_option('python'), modules: ['cffi'])
endif
plugin_dir = get_option('libdir') / 'tenon'

# The ways back to the prefix. Installed files refer to each other through these, so the tree moves.
to_prefix = {}
foreach name : ['bindir', 'libdir']
  path = '.'
  foreach part : get_option(name).split('/')
    path = path / '..'
  endforeach
  to_prefix += {name: get_option(name).startswith('/') ? get_option('prefix') : path.substring(2)}
endforeach

# A backend that can be built adds its name here, with the arguments of its shared_module().
plugins = {}

subdir('core')
subdir('kernels/gpu')
subdir('backends')
subdir('plugins')
subdir('tools')
if get_option('python') != ''
  subdir('python')
endif
subdir('docs/examples')
subdir('tests')
