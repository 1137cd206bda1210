foreach name : ['drawing', 'layers', 'steps']
  test(
    'train-' + name,
    executable('test-train-' + name, name + '.c', dependencies: test_dep),
    env: test_env,
    depends: plugin_targets,
    timeout: 300,
  )
endforeach

train_optimizers = executable('test-train-optimizers', 'optimizers.c', dependencies: test_dep)
foreach device : ['cpu', 'vulkan', 'opencl']
  test(
    'train-optimizers-' + device,
    train_optimizers,
    args: '*' + device,
    env: test_env,
    depends: plugin_targets,
    suite: device == 'cpu' ? [] : 'slow',
    timeout: 600,
  )
endforeach

foreach name : ['autocast', 'accumulation', 'guards']
  program = executable('test-train-' + name, name + '.c', dependencies: [command_dep, tenon_io_dep])
  foreach device : ['cpu', 'vulkan', 'opencl']
    test(
      'train-@0@-@1@'.format(name, device),
      program,
      args: device,
      env: test_env,
      depends: plugin_targets,
      suite: {'cpu': [], 'vulkan': 'slow', 'opencl': 'full'}[device],
      timeout: 600,
    )
  endforeach
endforeach
