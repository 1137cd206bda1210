thread_tests = {'threads-': executable('test-sharing', 'sharing.c', dependencies: test_dep)}
if have_onnx
  thread_tests += {
    'threads-sessions-': executable('test-sessions', 'sessions.c', dependencies: onnx_draft_dep),
  }
endif

# Host memory with workers; and a queued memory of its own, with fallback to the host's.
foreach name, devices : {'cpu': 'cpu:threads=3', 'faulty': 'faulty:late=1:refuse=softmax+reduce'}
  foreach prefix, program : thread_tests
    test(
      prefix + name,
      program,
      args: devices,
      depends: plugin_targets,
      suite: 'threads',
      timeout: 300,
    )
  endforeach
endforeach
