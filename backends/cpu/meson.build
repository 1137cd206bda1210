# Only its header: blas.c loads the library when a product needs it.
openblas = dependency('openblas').partial_dependency(compile_args: true, includes: true)
sleef = dependency('sleef')

cpu_arguments = []
chain_sources = ['chain.c', 'assembler_' + host_machine.cpu_family() + '.c']
if host_machine.cpu_family() == 'x86_64'
  avx2_arguments = ['-mavx2', '-mfma', '-mf16c']
  instruction_sets = {
    'sse2': ['-mno-avx'],
    'avx2': avx2_arguments + ['-mno-avx512f'],
    'avx512': avx2_arguments
    + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mprefer-vector-width=512'],
  }
  # Extensions with dot products of integers, which only quantised weights need.
  dot_extensions = {
    'avxvnni': instruction_sets['avx2'] + ['-mavxvnni'],
    'avx512vnni': instruction_sets['avx512'] + ['-mavx512vnni'],
  }
elif host_machine.cpu_family() == 'aarch64'
  instruction_sets = {'neon': []}
  dot_extensions = {'neondot': ['-march=armv8.2-a+dotprod']}
  # The kernels need a known length of vector. With 128 bits, SVE has no more lanes than NEON.
  if cc.has_argument('-msve-vector-bits=256') and cc.has_function('Sleef_sinfx_u35sve', dependencies: sleef)
    foreach bits : ['256', '512']
      instruction_sets += {'sve' + bits: ['-march=armv8.2-a+sve', '-msve-vector-bits=' + bits]}
    endforeach
    cpu_arguments += '-DWITH_SVE'
  endif
elif host_machine.cpu_family() == 'arm' and cc.get_id() == 'gcc' # see kernels/cpu/flush.h
  instruction_sets = {
    'vfp': ['-march=armv7-a', '-mfpu=vfpv3-d16'],
    'neon': ['-march=armv7-a', '-mfpu=neon'],
  }
  dot_extensions = {}
  chain_sources = ['no_chains.c']
else
  error('The CPU plugin has kernels only for x86-64, AArch64 and, with GCC, ARMv7')
endif

# Fuzzing and the search for races need no wide vectors, whose instrumented kernels compile slowly.
if host_machine.cpu_family() == 'x86_64' and (get_option('fuzz') or get_option('b_sanitize') == 'thread')
  instruction_sets = {'sse2': instruction_sets['sse2']}
  dot_extensions = {}
  cpu_arguments = ['-DONLY_SSE2']
endif

kernel_dir = '../../kernels/cpu'
kernel_sources = []
foreach name : ['f32', 'f64', 'i32', 'i64', 'routines']
  kernel_sources += files(kernel_dir / name + '.c')
endforeach
kernel_arguments = [
  '-fopenmp-simd',
  '-fwrapv',
  '-fno-math-errno',
  '-fno-trapping-math',
  '-ffp-contract=fast',
]
if get_option('fuzz')
  # They parse nothing, and clang takes minutes to add more than AddressSanitizer to them.
  kernel_arguments += '-fno-sanitize=fuzzer-no-link,undefined'
endif

cpu_kernels = []
foreach name, arguments : instruction_sets + dot_extensions
  cpu_kernels += static_library(
    'cpu-' + name,
    kernel_dir / 'words.c',
    name in instruction_sets ? kernel_sources : [],
    c_args: kernel_arguments + arguments + '-DSET_NAME=@0@'.format(name),
    include_directories: public_headers,
    dependencies: sleef,
    gnu_symbol_visibility: 'hidden',
    # The variants are chosen by constant folding, also in a debug build.
    override_options: get_option('b_sanitize') == 'none' ? ['optimization=2'] : [],
    pic: true,
  )
endforeach

plugins += {
  'cpu': {
    'sources': files(
      chain_sources,
      'attention.c',
      'attention_backprop.c',
      'attention_scores.c',
      'bands.c',
      'blas.c',
      'combine.c',
      'conv.c',
      'conv_input.c',
      'conv_lines.c',
      'conv_taps.c',
      'cursor.c',
      'depthwise.c',
      'filters.c',
      'finish.c',
      'instruction_sets.c',
      'kernel.c',
      'lookup.c',
      'map.c',
      'matmul.c',
      'matmul_lines.c',
      'matrix.c',
      'norm.c',
      'packed.c',
      'patches.c',
      'plugin.c',
      'pool.c',
      'product.c',
      'product_plan.c',
      'quantized.c',
      'quantized_plan.c',
      'reduce.c',
      'reduction.c',
      'scan.c',
      'softmax.c',
      'sort.c',
      'sparse.c',
      'sparse_backprop.c',
      'stream.c',
      'threads.c',
      'winograd.c',
      'winograd_weights.c',
      'workers.c',
    ),
    'include_directories': [public_headers, include_directories(kernel_dir)],
    'c_args': cpu_arguments,
    'link_with': cpu_kernels,
    'dependencies': [base_dep, openblas, sleef, libm, threads, cc.find_library('dl')],
  },
}
