peer_chart = executable(
  'chart',
  'chart.c',
  objects: tenon_cli.extract_objects('bench/chart.c', 'bench/report.c', 'devices.c', 'flags.c', 'output.c'),
  dependencies: tenon_cli_deps,
)
