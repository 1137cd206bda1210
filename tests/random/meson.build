random_graphs = executable(
  'test-random-graphs',
  'graphs.c',
  'layer_steps.c',
  'maker.c',
  'steps.c',
  include_directories: include_directories('../../tools/tenon'),
  dependencies: test_dep,
)
foreach devices, count : {'host': '400', 'drivers': '8'}
  test(
    'random-' + devices,
    random_graphs,
    args: [devices, '0', count],
    suite: devices == 'drivers' ? 'slow' : [],
    env: test_env,
    depends: plugin_targets,
    timeout: 900,
  )
endforeach
