cpu_tests = {}
foreach name : ['attention', 'chains', 'derived', 'finish', 'large', 'packing', 'quantized', 'subnormal', 'threads']
  cpu_tests += {name: {}}
endforeach
if host_machine.cpu_family() == 'x86_64'
  cpu_tests += {'openblas': {'OPENBLAS_CORETYPE': 'Prescott'}}
endif

foreach name, variables : cpu_tests
  program = executable(
    'test-cpu-' + name,
    name + '.c',
    c_args: [
      '-DINSTRUCTION_SETS="@0@"'.format('","'.join(instruction_sets.keys())),
      '-DSETS_WITH_DOTS="@0@"'.format('","'.join((instruction_sets + dot_extensions).keys())),
    ],
    dependencies: [test_dep, cc.find_library('dl')],
  )
  test('cpu-' + name, program, env: variables, depends: plugin_targets, timeout: 300)
  if name == 'openblas'
    test(
      'cpu-openblas-with-openmp',
      program,
      args: 'openmp',
      env: {'LD_LIBRARY_PATH': '/usr/lib/x86_64-linux-gnu/openblas-openmp', 'OMP_NUM_THREADS': '2'},
      depends: plugin_targets,
    )
  endif
endforeach
