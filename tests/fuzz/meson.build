# Each target, with the tests whose files are its seeds, and what else it is built from.
fuzz_targets = {
  'devices': {
    'seeds': ['device-lists'],
    'sources': files('../../backends/gpu/runtime/options.c'),
  },
  'idx': {'seeds': ['io-tensors'], 'dependencies': dependency('zlib')},
  'npy': {'seeds': ['io-tensors']},
  'positions': {'seeds': ['io-positions']},
  'safetensors': {'seeds': ['io-tensors', 'io-checkpoint', 'io-shards']},
}
if have_onnx
  fuzz_targets += {
    'onnx': {
      'seeds': [
        'onnx-ops',
        'onnx-refusals',
        'onnx-composed',
        'onnx-forms',
        'onnx-fused',
        'onnx-signals',
        'onnx-stages',
        'onnx-quantized',
        'onnx-decoder',
      ],
      'sources': files('onnx_mutator.c'),
      'dependencies': onnx_messages_dep,
    },
  }
endif

fuzz_support = static_library(
  'fuzz-support',
  'fuzz.c',
  get_option('fuzz') ? [] : 'replay.c',
  dependencies: command_dep,
)

foreach name, target : fuzz_targets
  program = executable(
    'fuzz-' + name,
    name + '.c',
    target.get('sources', []),
    include_directories: ['../../backends', '../../core'],
    link_whole: fuzz_support,
    link_args: get_option('fuzz') ? '-fsanitize=fuzzer' : [],
    dependencies: [command_dep, tenon_io_dep, target.get('dependencies', [])],
    export_dynamic: true,
  )
  arguments = [program, meson.current_source_dir() / 'inputs' / name]
  foreach seed_test : target['seeds']
    arguments += test_programs[seed_test]
  endforeach
  test(
    'fuzz-' + name,
    find_program('replay.sh'),
    args: arguments,
    env: test_env,
    depends: [command_needs, examples, sample_plugin],
    timeout: 300,
  )
endforeach
