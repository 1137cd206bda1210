if not have_onnx
  subdir_done()
endif

export_deps = [command_dep, tenon_io_dep]
round_trip = static_library('test-round-trip', 'round_trip.c', dependencies: export_deps)

foreach name, needs : {
  'ops': {'dependencies': probes_dep},
  'random': {'dependencies': random_dep, 'args': ['0', '150']},
  'models': {'sources': files('../../tools/tenon/networks.c')},
}
  program = executable(
    'test-export-' + name,
    name + '.c',
    needs.get('sources', []),
    include_directories: include_directories('../../tools/tenon'),
    link_with: round_trip,
    dependencies: [export_deps, needs.get('dependencies', [])],
  )
  test(
    'export-' + name,
    program,
    args: needs.get('args', []),
    env: test_env,
    depends: command_needs,
    timeout: 600,
  )
endforeach
