foreach name : ['tensors', 'positions']
  test(
    'io-' + name,
    executable('test-io-' + name, name + '.c', dependencies: [command_dep, tenon_io_dep]),
    env: test_env,
    depends: plugin_targets,
    timeout: 300,
  )
endforeach
