# The extension modules lie beside the package, not in it, so that Python finds them in a build tree
# through PYTHONPATH=python:BUILD/python.
if not have_onnx
  error('The Python package needs libonnx-dev, libprotobuf-c-dev and protobuf-c-compiler')
endif

# MPI has a module of its own, so that only those who use it load it.
extensions = {'_tenon': tenon_io_dep}
if mpi.found()
  extensions += {'_tenon_mpi': tenon_mpi_dep}
endif

python_extensions = []
foreach name, library : extensions
  python_extensions += shared_module(
    name,
    custom_target(
      output: name + '.c',
      depfile: name + '.d',
      command: [python, files('generate_binding.py'), name, '@OUTPUT@', '@DEPFILE@']
      + [meson.project_source_root() / 'include', cc.cmd_array()],
    ),
    name_prefix: '',
    name_suffix: 'abi3.so',
    c_args: ['-DPy_LIMITED_API=0x030A0000', '-w'],
    dependencies: [library, python.dependency()],
    # These are hundreds of wrappers that only convert arguments; more would compile for longer.
    override_options: ['optimization=1', 'debug=false'],
    install: true,
    install_dir: python.get_install_dir(pure: false),
    install_rpath: '$ORIGIN/tenon/lib',
  )
endforeach
alias_target('python-package', python_extensions, plugin_targets)

install_subdir('tenon', install_dir: python.get_install_dir(pure: false))
python.install_sources('_tenon_command.py', pure: false)
