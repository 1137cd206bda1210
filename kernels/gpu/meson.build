kernel_files = files(
  'integers.kernel',
  'map.kernel',
  'maths.glsl',
  'numbers.kernel',
  'prelude.cl',
  'prelude.glsl',
)

embedded_kernels = custom_target(
  input: kernel_files,
  output: 'embedded_kernels.c',
  command: [import('python').find_installation(), files('embed.py'), '@OUTPUT@', '@INPUT@'],
)
