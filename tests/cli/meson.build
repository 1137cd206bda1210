cli_plugins = []
foreach name : ['crooked', 'tunable']
  cli_plugins += shared_module(
    'tenon-' + name,
    name + '.c',
    name_prefix: '',
    include_directories: public_headers,
  )
endforeach

foreach name : ['usage', 'devices', 'bench', 'explain', 'train', 'tune']
  test(
    'cli-' + name,
    executable('test-' + name, name + '.c', dependencies: [command_dep, tenon_io_dep]),
    env: {
      'CHART': peer_chart.full_path(),
      'SOURCE': meson.project_source_root(),
      'TENON_PLUGIN_PATH': meson.current_build_dir(),
      'XDG_CACHE_HOME': meson.project_build_root() / 'tests/cache',
    },
    suite: name == 'train' ? ['slow'] : [],
    depends: [command_needs, cli_plugins, peer_chart],
    timeout: 300,
  )
endforeach
