core_sources += files(
  'bind.c',
  'build.c',
  'derive.c',
  'describe.c',
  'inner.c',
  'pack.c',
  'ports.c',
  'prepare.c',
  'run.c',
  'share.c',
  'workspace.c',
)
