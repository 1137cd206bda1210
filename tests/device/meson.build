subdir('plugins')

foreach name : ['direct', 'lists', 'loading', 'parameters']
  test(
    'device-' + name,
    executable('test-' + name, name + '.c', dependencies: sample_dep),
    env: test_env,
    depends: [plugin_targets, broken_plugins, sample_plugin],
    timeout: 120,
  )
endforeach
