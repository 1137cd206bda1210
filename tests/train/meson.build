foreach name : ['layers', 'optimizers', 'steps']
  test(
    'train-' + name,
    executable('test-train-' + name, name + '.c', dependencies: test_dep),
    env: test_env,
    depends: plugin_targets,
    timeout: 600,
  )
endforeach
