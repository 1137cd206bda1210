# Each test, with the lists of devices that it runs on.
foreach name, lists : {
  'decoder': {'cpu': 'cpu', 'vulkan': 'vulkan'},
  'memory': {'cpu': 'cpu'},
  'shapes': {
    'cpu': 'cpu',
    'faulty': 'faulty:late=1:refuse=softmax+reduce',
    'vulkan': 'vulkan',
  },
}
  program = executable('test-session-' + name, name + '.c', dependencies: test_dep)
  foreach label, devices : lists
    test(
      'session-@0@-@1@'.format(name, label),
      program,
      args: devices,
      env: test_env,
      depends: plugin_targets,
      suite: label == 'vulkan' ? 'slow' : [],
      timeout: 600,
    )
  endforeach
endforeach
