core_sources += files(
  'algorithm.c',
  'guard.c',
  'initialize.c',
  'layers.c',
  'minimize.c',
  'optimizer.c',
  'options.c',
  'schedule.c',
  'settings.c',
)
