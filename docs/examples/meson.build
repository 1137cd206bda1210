examples = []
foreach name : ['device', 'train', 'infer', 'session', 'generate', 'nnue', 'gpt2']
  examples += executable('example-' + name, name + '.c', dependencies: [tenon_io_dep, libm])
endforeach
if have_onnx
  foreach name : ['classify', 'own_op']
    examples += executable('example-' + name, name + '.c', dependencies: tenon_io_dep)
  endforeach
endif
if mpi.found()
  examples += executable('example-parallel', 'parallel.c', dependencies: tenon_mpi_dep)
endif
example_folder_define = '-DTENON_EXAMPLE_FOLDER="@0@"'.format(meson.current_build_dir())
