core_sources += files(
  'context.c',
  'device.c',
  'discover.c',
  'indices.c',
  'memory.c',
  'offer.c',
  'parameters.c',
  'pieces.c',
  'registry.c',
  'request.c',
  'tensor.c',
)
