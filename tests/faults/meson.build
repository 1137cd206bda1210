faults_dep = declare_dependency(
  link_whole: static_library(
    'test-faults',
    'allocator.c',
    'fault.c',
    'turns.c',
    'work.c',
    dependencies: [command_dep, tenon_io_dep],
  ),
  dependencies: [command_dep, tenon_io_dep],
)

# Each program, and what else it needs. The drivers' loaders are never linked.
fault_tests = {'files': [], 'host': []}
if have_onnx
  fault_tests += {'onnx': onnx_draft_dep}
endif
foreach name : ['vulkan', 'opencl']
  if name in plugins
    fault_tests += {name: get_variable(name).partial_dependency(compile_args: true, includes: true)}
  endif
endforeach

foreach name, needs : fault_tests
  test(
    'faults-' + name,
    executable(
      'test-faults-' + name,
      name + '.c',
      name in plugins ? 'gpu.c' : [],
      dependencies: [faults_dep, needs],
      export_dynamic: true,
    ),
    args: name in plugins ? name + ',cpu:threads=1' : [],
    env: test_env,
    depends: plugin_targets,
    suite: name in plugins ? 'slow' : [],
    timeout: 3600,
  )
endforeach
