# Compiled into each GPU plugin, against that plugin's own definitions of driver.h.
gpu_runtime_sources = files(
  'cache.c',
  'codes.c',
  'copier.c',
  'device.c',
  'kernels.c',
  'launch.c',
  'loader.c',
  'options.c',
  'probe.c',
  'reports.c',
  'transfer.c',
)
