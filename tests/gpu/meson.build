gpu_test_dep = declare_dependency(
  link_with: static_library('gpu-test-support', 'support.c', dependencies: command_dep),
  include_directories: include_directories('../../backends'),
  dependencies: [command_dep, cc.find_library('dl')],
)

gpu_test_needs = command_needs

# Each program, and what else it needs. The loaders are never linked.
gpu_tests = {
  'attention': [],
  'cache': [],
  'convolutions': [],
  'limits': [],
  'loading': [],
  'lowered': [],
  'matrices': [],
  'miscompiled': [],
  'products': [],
  'validation': [],
}
if gpu_dep.found()
  gpu_tests += {'epilogues': gpu_dep, 'kit': gpu_dep}
endif
if 'vulkan' in plugins
  gpu_tests += {
    'barriers': vulkan_headers,
    'sizes': vulkan_headers,
    'vulkan_adapters': vulkan_headers,
    'vulkan_calls': vulkan_headers,
  }
  gpu_test_needs += shared_module(
    'vulkan11',
    'vulkan11.c',
    dependencies: [vulkan_headers, cc.find_library('dl')],
  )
endif
if 'opencl' in plugins
  gpu_tests += {'opencl_calls': opencl_headers}
  # Oclgrind is preloaded, which AddressSanitizer does not allow.
  if get_option('b_sanitize') == 'none'
    gpu_tests += {'races': []}
  endif
  wide_subgroups = shared_module(
    'wide-subgroups',
    'wide_subgroups.c',
    dependencies: [opencl_headers, cc.find_library('dl')],
  )
  gpu_test_needs += wide_subgroups
endif

if 'cuda' in plugins
  # In a folder of its own, so that no other test finds it.
  subdir('idle')
  gpu_tests += {'cuda': idle_cuda_dep}
  gpu_test_needs += idle_cuda
endif

# A newer SDK may bring its own lavapipe, which has cooperative matrices.
newer_lavapipe = ''
if 'vulkan' in plugins
  sdk = dependency('shaderc').get_variable(pkgconfig: 'prefix', default_value: '/usr')
  manifest = sdk / 'share/vulkan/icd.d/lvp_icd.@0@.json'.format(host_machine.cpu_family())
  newer_lavapipe = sdk != '/usr' and import('fs').is_file(manifest) ? manifest : ''
endif

slow_gpu_tests = ['attention', 'convolutions', 'cuda', 'limits', 'lowered', 'products', 'sizes', 'validation']
foreach name, headers : gpu_tests
  program = executable(
    'test-' + name,
    name + '.c',
    c_args: [
      '-DWIDE_SUBGROUPS="@0@/libwide-subgroups.so"'.format(meson.current_build_dir()),
      '-DVULKAN_1_1="@0@/libvulkan11.so"'.format(meson.current_build_dir()),
    ],
    dependencies: [gpu_test_dep, headers],
    export_dynamic: true,
  )
  test(
    'gpu-' + name,
    program,
    suite: name in slow_gpu_tests ? ['slow'] : [],
    env: test_env,
    depends: gpu_test_needs,
    timeout: 3600,
  )
  if name in ['attention', 'matrices', 'products'] and newer_lavapipe != ''
    test(
      'gpu-@0@-on-newer-lavapipe'.format(name),
      program,
      suite: 'sdk',
      env: {
        'VK_DRIVER_FILES': newer_lavapipe,
        'XDG_CACHE_HOME': meson.current_build_dir() / 'cache',
        # Without this Mesa makes a folder in /tmp, and crashes if another test makes it just then.
        'XDG_RUNTIME_DIR': meson.current_build_dir(),
      },
      depends: gpu_test_needs,
      timeout: 3600,
    )
  endif
endforeach
