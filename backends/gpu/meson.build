# The GPU kit: see include/tenon/gpu.h.

xxhash = dependency('libxxhash', required: false)
gpu_dep = dependency('', required: false)
if not xxhash.found()
  subdir_done()
endif

# xxHash is compiled in, so that a plugin links nothing more.
gpu_parts = static_library(
  'gpu-parts',
  embedded_kernels,
  '../../core/base/parallel.c',
  'access.c',
  'attention.c',
  'attention_cooperative.c',
  'attention_thin.c',
  'attention_tiled.c',
  'builder.c',
  'convolution.c',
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
  'runtime/build.c',
  'runtime/cache.c',
  'runtime/cache_folder.c',
  'runtime/codes.c',
  'runtime/copier.c',
  'runtime/device.c',
  'runtime/driver.c',
  'runtime/epilogue.c',
  'runtime/kernels.c',
  'runtime/launch.c',
  'runtime/options.c',
  'runtime/plugin.c',
  'runtime/probe.c',
  'runtime/reports.c',
  'runtime/transfer.c',
  'runtime/tuned.c',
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
  c_args: '-DXXH_INLINE_ALL',
  dependencies: xxhash.partial_dependency(compile_args: true, includes: true),
  gnu_symbol_visibility: 'hidden',
  override_options: 'b_lto=false',
  pic: true,
)

# As one object in which only the header's functions are global, it clashes with no plugin's names.
joined = custom_target(
  input: gpu_parts,
  output: 'joined.o',
  command: [cc.cmd_array(), '-r', '-nostdlib', '-Wl,--whole-archive', '@INPUT@', '-o', '@OUTPUT@'],
)
objcopy = run_command(cc.cmd_array(), '-print-prog-name=objcopy', check: true).stdout().strip()
sealed = custom_target(
  input: joined,
  output: 'kit.o',
  command: [objcopy, '--wildcard', '--keep-global-symbol=tn_gpu_*', '@INPUT@', '@OUTPUT@'],
)
gpu_dep = declare_dependency(
  link_with: static_library(
    'tenon-gpu',
    sealed,
    link_language: 'c',
    pic: true,
    install: true,
    install_dir: install_dirs['libdir'],
  ),
  include_directories: public_headers,
  dependencies: [libm, threads],
)
