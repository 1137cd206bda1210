foreach name : ['tensors', 'positions', 'loader', 'checkpoint', 'shards', 'examples']
  program = executable(
    'test-io-' + name,
    name + '.c',
    c_args: example_folder_define,
    dependencies: [command_dep, tenon_io_dep],
  )
  test_programs += {'io-' + name: program}
  test(
    'io-' + name,
    program,
    env: test_env,
    depends: [plugin_targets, examples],
    timeout: 300,
  )
endforeach
