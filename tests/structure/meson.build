test(
  'structure-records',
  executable(
    'test-records',
    'records.c',
    ops_sources,
    '../../core/base/table.c',
    dependencies: [test_dep, base_dep],
  ),
)

test(
  'structure-includes',
  find_program('python3'),
  args: [files('includes.py'), meson.project_source_root()],
)
