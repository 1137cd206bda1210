cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

test_dep = declare_dependency(
  include_directories: include_directories('.'),
  dependencies: [cmocka, tenon_dep, libm, threads],
)
test_env = environment({'XDG_CACHE_HOME': meson.current_build_dir() / 'cache'})

subdir('device')
subdir('graph')
subdir('compile')
subdir('train')
subdir('io')
subdir('cpu')
subdir('gpu')
subdir('check')
subdir('cli')
