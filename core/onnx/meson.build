protobuf_c = dependency('libprotobuf-c', required: get_option('onnx'))
protoc_c = find_program('protoc-c', required: get_option('onnx'))

onnx_schema_folder = ''
foreach folder : [get_option('prefix') / get_option('includedir'), '/usr/include']
  if onnx_schema_folder == '' and import('fs').is_file(folder / 'onnx/onnx.proto')
    onnx_schema_folder = folder / 'onnx'
  endif
endforeach

have_onnx = get_option('onnx').require(
  protobuf_c.found() and protoc_c.found() and onnx_schema_folder != '',
  error_message: 'onnx/onnx.proto is not installed (libonnx-dev)',
).allowed()
if not have_onnx
  subdir_done()
endif

onnx_schema = custom_target(
  'onnx-schema',
  input: onnx_schema_folder / 'onnx.proto',
  output: 'onnx.proto',
  command: [import('python').find_installation(), files('complete_schema.py'), '@INPUT@', '@OUTPUT@'],
)
onnx_generated = custom_target(
  'onnx-messages',
  input: onnx_schema,
  output: ['onnx.pb-c.c', 'onnx.pb-c.h'],
  command: [protoc_c, '-I@OUTDIR@', '--c_out=@OUTDIR@', '@INPUT@'],
)
onnx_messages_dep = declare_dependency(
  link_with: static_library(
    'onnx-messages',
    onnx_generated,
    dependencies: protobuf_c,
    gnu_symbol_visibility: 'hidden',
  ),
  sources: onnx_generated[1],
  include_directories: include_directories('.', is_system: true),
  dependencies: protobuf_c,
)

io_deps += onnx_messages_dep
io_sources += files(
  'attributes.c',
  'bind.c',
  'builder.c',
  'call.c',
  'decoder/build.c',
  'decoder/compare.c',
  'decoder/decoder.c',
  'decoder/flow.c',
  'decoder/ports.c',
  'decoder/probe.c',
  'decoder/survey.c',
  'describe.c',
  'export/batch.c',
  'export/elementwise.c',
  'export/emit.c',
  'export/export.c',
  'export/message.c',
  'export/natural.c',
  'export/primitives.c',
  'export/translate.c',
  'export/views.c',
  'export/windows.c',
  'export/write.c',
  'external.c',
  'functions.c',
  'held.c',
  'layout.c',
  'lines.c',
  'link.c',
  'loops.c',
  'model.c',
  'narrow.c',
  'ops/activation.c',
  'ops/attend.c',
  'ops/attention.c',
  'ops/bits.c',
  'ops/control.c',
  'ops/elementwise.c',
  'ops/features.c',
  'ops/flex_attention.c',
  'ops/fourier.c',
  'ops/fused.c',
  'ops/fused_attention.c',
  'ops/fused_gates.c',
  'ops/generator.c',
  'ops/grouped_attention.c',
  'ops/index.c',
  'ops/layout.c',
  'ops/loss.c',
  'ops/matrix.c',
  'ops/named.c',
  'ops/normalize.c',
  'ops/optimizer.c',
  'ops/patches.c',
  'ops/product.c',
  'ops/quantize.c',
  'ops/quantized_blocks.c',
  'ops/quantized_layers.c',
  'ops/quantized_products.c',
  'ops/random.c',
  'ops/recurrent.c',
  'ops/reduce.c',
  'ops/regions.c',
  'ops/resize.c',
  'ops/rounding.c',
  'ops/sample.c',
  'ops/select.c',
  'ops/sequence.c',
  'ops/signal.c',
  'ops/stateful.c',
  'ops/suppress.c',
  'ops/trees.c',
  'ops/window.c',
  'own.c',
  'parse.c',
  'place.c',
  'pool.c',
  'roles.c',
  'runner.c',
  'session.c',
  'sparse.c',
  'stages.c',
  'support.c',
  'tensor.c',
  'unroll.c',
  'usage.c',
  'variation.c',
)
