foreach name : ['train', 'usage']
  test(
    'cli-' + name,
    executable('test-' + name, name + '.c', dependencies: [command_dep, tenon_io_dep]),
    env: test_env,
    depends: command_needs,
    timeout: 300,
  )
endforeach
