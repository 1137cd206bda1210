foreach name : [
  'attention',
  'bad_indices',
  'check_finite',
  'executor',
  'fallback',
  'fusion',
  'memory',
  'queued_host',
  'recompute',
  'rows',
  'serial',
  'threads',
  'updates',
]
  test(
    'compile-' + name,
    executable('test-' + name, name + '.c', dependencies: sample_dep),
    env: test_env,
    depends: [plugin_targets, sample_plugin],
    timeout: 300,
  )
endforeach

test(
  'compile-views',
  executable(
    'test-views',
    'views.c',
    '../../core/compile/view.c',
    include_directories: '../../core',
    dependencies: test_dep,
  ),
)
