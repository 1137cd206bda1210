subdir('plugins')

foreach name : ['direct', 'lists', 'loading', 'parameters']
  program = executable('test-' + name, name + '.c', dependencies: sample_dep)
  test_programs += {'device-' + name: program}
  test(
    'device-' + name,
    program,
    env: test_env,
    depends: [plugin_targets, broken_plugins, sample_plugin],
    timeout: 120,
  )
endforeach
