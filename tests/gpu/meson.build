gpu_test_dep = declare_dependency(
  link_with: static_library('gpu-test-support', 'support.c', dependencies: test_dep),
  include_directories: include_directories('../../backends'),
  dependencies: [command_dep, cc.find_library('dl')],
)

# Each program, and the headers that it needs. The loaders are never linked.
gpu_tests = {
  'cache': [],
  'limits': [],
  'loading': [],
  'lowered': [],
  'products': [],
  'validation': [],
}
if 'vulkan' in plugins
  vulkan_headers = vulkan.partial_dependency(compile_args: true, includes: true)
  gpu_tests += {'barriers': vulkan_headers, 'vulkan_calls': vulkan_headers}
endif
if 'opencl' in plugins
  gpu_tests += {'opencl_calls': opencl.partial_dependency(compile_args: true, includes: true)}
endif

foreach name, headers : gpu_tests
  test(
    'gpu-' + name,
    executable(
      'test-' + name,
      name + '.c',
      dependencies: [gpu_test_dep, headers],
      export_dynamic: true,
    ),
    suite: name in ['limits', 'lowered', 'products', 'validation'] ? ['slow'] : [],
    env: test_env,
    depends: command_needs,
    timeout: 3600,
  )
endforeach
