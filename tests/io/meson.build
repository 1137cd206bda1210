foreach name : ['tensors', 'positions', 'loader', 'checkpoint', 'examples']
  test(
    'io-' + name,
    executable(
      'test-io-' + name,
      name + '.c',
      c_args: example_folder_define,
      dependencies: [command_dep, tenon_io_dep],
    ),
    env: test_env,
    depends: [plugin_targets, examples],
    timeout: 300,
  )
endforeach
