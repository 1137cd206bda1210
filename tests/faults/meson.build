test(
  'faults-in-turn',
  executable('test-in-turn', 'allocator.c', 'in_turn.c', dependencies: [test_dep, tenon_io_dep]),
  env: test_env,
  depends: plugin_targets,
  timeout: 600,
)
