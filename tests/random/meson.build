random_graphs = executable(
  'test-random-graphs',
  'devices.c',
  'elementwise_steps.c',
  'graphs.c',
  'kinks.c',
  'large.c',
  'layer_steps.c',
  'maker.c',
  'record.c',
  'reverser.c',
  'steps.c',
  'tally.c',
  'updates.c',
  'verdict.c',
  include_directories: include_directories('../../tools/tenon'),
  dependencies: test_dep,
)
foreach devices, count : {'host': '300', 'vulkan': '8', 'opencl': '2'}
  test(
    'random-' + devices,
    random_graphs,
    args: [devices, '0', count],
    suite: devices == 'host' ? [] : 'slow',
    env: test_env,
    depends: plugin_targets,
    timeout: 900,
  )
endforeach
