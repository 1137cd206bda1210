foreach name : ['float_mode', 'fork', 'interrupt', 'thread_limit']
  test(
    'host-' + name,
    executable(
      'test-host-' + name,
      name + '.c',
      dependencies: [test_dep, tenon_io_dep, cc.find_library('dl')],
      export_dynamic: true,
    ),
    env: test_env,
    depends: plugin_targets,
    timeout: 600,
  )
endforeach
