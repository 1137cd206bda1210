# What the Vulkan and OpenCL plugins share. It is built only if one of them is.

xxhash = dependency('libxxhash', required: false)
gpu_dep = dependency('', required: false)
if not xxhash.found()
  subdir_done()
endif

gpu_library = static_library(
  'tenon-gpu',
  embedded_kernels,
  'access.c',
  'attention.c',
  'attention_cooperative.c',
  'attention_thin.c',
  'attention_tiled.c',
  'builder.c',
  'convolution.c',
  'dialect_glsl.c',
  'dialect_opencl.c',
  'entry.c',
  'entry_c.c',
  'expression.c',
  'fragments.c',
  'lines.c',
  'lookup.c',
  'map.c',
  'matmul.c',
  'memory.c',
  'norm.c',
  'plan.c',
  'pool.c',
  'product.c',
  'product_cooperative.c',
  'product_direct.c',
  'product_thin.c',
  'product_tiled.c',
  'quantized.c',
  'reduce.c',
  'scan.c',
  'scatter.c',
  'sizes.c',
  'softmax.c',
  'sort.c',
  'sparse.c',
  'sweep.c',
  'text.c',
  'tuning.c',
  'view.c',
  'winograd.c',
  include_directories: [public_headers, core_headers],
  dependencies: [xxhash, libm],
  gnu_symbol_visibility: 'hidden',
  build_by_default: false,
)
gpu_dep = declare_dependency(
  link_with: gpu_library,
  include_directories: [public_headers, core_headers, include_directories('..')],
  dependencies: [xxhash, libm],
)
