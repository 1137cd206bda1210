if not have_onnx
  subdir_done()
endif

onnx_test_deps = [command_dep, tenon_io_dep, onnx_messages_dep]
onnx_draft_dep = declare_dependency(
  link_with: static_library(
    'test-onnx-draft',
    'draft.c',
    'evaluate.c',
    '../../core/onnx/narrow.c',
    include_directories: include_directories('../../core'),
    dependencies: onnx_test_deps,
  ),
  include_directories: include_directories('../../core'),
  dependencies: onnx_test_deps,
)
# tools/test writes the cases.
suite_defines = [
  '-DCASES_FOLDER="@0@"'.format(meson.project_source_root() / 'build-onnx-cases'),
  '-DREFUSED_LIST="@0@"'.format(meson.current_source_dir() / 'backend_refused.txt'),
]

# Each test, with the devices that it puts first. PoCL takes about a second for each plan.
foreach name, devices : {
  'backend': ['cpu', 'vulkan', 'opencl'],
  'ops': ['cpu', 'vulkan'],
  'composed': ['cpu'],
  'forms': ['cpu'],
  'fused': ['cpu'],
  'quantized': ['cpu', 'vulkan'],
  'signals': ['cpu'],
  'edges': ['cpu', 'faulty:hide=all'],
  'training': ['cpu', 'vulkan'],
  'stages': ['cpu', 'faulty:late=1', 'vulkan'],
  'decoder': ['cpu', 'vulkan', 'opencl'],
  'sharing': ['cpu'],
  'refusals': ['cpu'],
  'command': ['cpu'],
  'info': ['cpu'],
}
  program = executable(
    'test-onnx-' + name,
    name + '.c',
    c_args: [example_folder_define, suite_defines],
    include_directories: include_directories('../../tools/tenon'),
    dependencies: onnx_draft_dep,
  )
  test_programs += {'onnx-' + name: program}
  foreach device : devices
    test(
      'onnx-@0@-@1@'.format(name, device.split(':')[0]),
      program,
      args: device,
      env: test_env,
      depends: [command_needs, examples],
      suite: device == 'cpu' ? [] : 'slow',
      timeout: 3000,
    )
  endforeach
endforeach
