# Only the toolkit's headers are needed: the libraries are opened while running.
fs = import('fs')
cuda_headers = []
nvcc = find_program('nvcc', required: false, native: true)
foreach toolkit : ['/usr/local/cuda'] + (nvcc.found() ? [fs.parent(fs.parent(nvcc.full_path()))] : [])
  if cuda_headers == [] and not meson.is_cross_build() and fs.is_file(toolkit / 'include/nvrtc.h')
    cuda_headers = ['-isystem', toolkit / 'include']
  endif
endforeach

has_cuda = get_option('cuda').require(
  gpu_dep.found() and cc.has_header_symbol('cuda.h', 'cuLaunchKernelEx', args: cuda_headers)
  and cc.has_header('nvrtc.h', args: cuda_headers)
  and cc.check_header('cublasLt.h', args: cuda_headers),
  error_message: 'it needs libxxhash-dev and the headers of CUDA 12 or later',
).allowed()
if not has_cuda
  message('Leaving out the CUDA plugin: it needs libxxhash-dev and the headers of CUDA 12 or later')
  subdir_done()
endif

cuda_headers_dep = declare_dependency(compile_args: cuda_headers)
plugins += {
  'cuda': {
    'sources': [embed_text.process('prelude.cuh', 'postlude.cuh', 'fragments.cuh')] + files(
      'buffers.c',
      'commands.c',
      'compiler.c',
      'device.c',
      'devices.c',
      'libraries.c',
      'plugin.c',
      'products.c',
    ),
    'include_directories': include_directories('..'),
    'dependencies': [base_dep, gpu_dep, cuda_headers_dep, threads, cc.find_library('dl')],
  },
}
