sharing_test = executable('test-sharing', 'sharing.c', dependencies: test_dep)

# Host memory with workers; and a queued memory of its own, with fallback to the host's.
foreach name, devices : {'cpu': 'cpu:threads=3', 'faulty': 'faulty:late=1:refuse=softmax+reduce'}
  test(
    'threads-' + name,
    sharing_test,
    args: devices,
    depends: plugin_targets,
    suite: 'threads',
    timeout: 300,
  )
endforeach
