cpu_tests = {}
foreach name : ['attention', 'chains', 'derived', 'finish', 'large', 'packing', 'quantized', 'threads']
  cpu_tests += {name: {}}
endforeach
if host_machine.cpu_family() == 'x86_64'
  cpu_tests += {'openblas': {'OPENBLAS_CORETYPE': 'Prescott'}}
endif

foreach name, variables : cpu_tests
  test(
    'cpu-' + name,
    executable(
      'test-cpu-' + name,
      name + '.c',
      c_args: [
        '-DINSTRUCTION_SETS="@0@"'.format('","'.join(instruction_sets.keys())),
        '-DSETS_WITH_DOTS="@0@"'.format('","'.join((instruction_sets + dot_extensions).keys())),
      ],
      dependencies: [test_dep, cc.find_library('dl')],
    ),
    env: variables,
    depends: plugin_targets,
    timeout: 300,
  )
endforeach
