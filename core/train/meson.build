core_sources += files(
  'algorithm.c',
  'initialize.c',
  'layers.c',
  'optimizer.c',
  'schedule.c',
  'settings.c',
)
