# A project of its own, built against an installed Tenon.
project('tenon-template', 'c', default_options: ['warning_level=2', 'buildtype=debugoptimized'])

tenon = dependency('tenon')

shared_module(
  'tenon-template',
  'template.c',
  name_prefix: '',
  # A plugin needs Tenon's header and never links its library.
  dependencies: [
    tenon.partial_dependency(compile_args: true, includes: true),
    meson.get_compiler('c').find_library('m'),
  ],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: tenon.get_variable('plugindir'),
)
