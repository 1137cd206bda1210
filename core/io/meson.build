# Links libtenon-io from formats/, data/, explain/ and onnx/. Programs that use the build tree find
# it in this folder.
libtenon_io = shared_library(
  'tenon-io',
  io_sources + files('describe.c'),
  c_args: have_onnx ? '-DTENON_HAS_ONNX' : [],
  dependencies: io_deps,
  kwargs: library_options,
  install_rpath: '$ORIGIN',
)
tenon_io_dep = declare_dependency(link_with: libtenon_io, dependencies: tenon_dep)
