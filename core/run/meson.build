core_sources += files(
  'bind.c',
  'build.c',
  'describe.c',
  'inner.c',
  'ports.c',
  'prepare.c',
  'run.c',
  'share.c',
  'workspace.c',
)
