io_sources += files(
  'archive.c',
  'checkpoint.c',
  'file.c',
  'idx.c',
  'json.c',
  'listed.c',
  'npy.c',
  'positions.c',
  'quantize.c',
  'safetensors.c',
  'safetensors_write.c',
  'shards.c',
)
