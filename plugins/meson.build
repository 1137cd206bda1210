subdir('reference')
subdir('faulty')

# Every plugin is linked here, so that the build tree holds them in one folder.
plugin_targets = []
foreach name, arguments : plugins
  plugin_targets += shared_module(
    'tenon-' + name,
    name_prefix: '',
    gnu_symbol_visibility: 'hidden',
    link_args: get_option('b_lundef') ? '-Wl,--no-undefined' : [],
    install: true,
    install_dir: plugin_dir,
    kwargs: arguments,
  )
endforeach
