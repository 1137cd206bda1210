random_includes = include_directories('../../tools/tenon')
random_library = static_library(
  'test-random',
  'devices.c',
  'edge_steps.c',
    'elementwise_steps.c',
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
  include_directories: random_includes,
  dependencies: test_dep,
)
random_dep = declare_dependency(
  link_with: random_library,
  include_directories: random_includes,
  dependencies: test_dep,
)

random_graphs = executable('test-random-graphs', 'graphs.c', dependencies: random_dep)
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

test(
  'random-planted',
  executable(
    'test-random-planted',
    'planted.c',
    c_args: '-DPLANTED_PLUGIN="@0@"'.format(checked_plugins[0].full_path()),
    dependencies: random_dep,
  ),
  depends: [plugin_targets, checked_plugins],
  timeout: 300,
)
