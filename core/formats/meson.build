io_sources += files(
  'archive.c',
  'checkpoint.c',
  'file.c',
  'idx.c',
  'npy.c',
  'positions.c',
  'quantize.c',
  'safetensors.c',
)
