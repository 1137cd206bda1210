cmocka = dependency(
  'cmocka',
  required: get_option('tests').disable_auto_if(meson.is_subproject()),
)
if not cmocka.found()
  subdir_done()
endif

test_dep = declare_dependency(
  include_directories: include_directories('.'),
  dependencies: [cmocka, tenon_dep, libm, threads],
)
test_env = environment({'XDG_CACHE_HOME': meson.current_build_dir() / 'cache'})

# For tests that run the `tenon` program. Give them `depends: command_needs`.
command_dep = declare_dependency(
  link_with: static_library(
    'test-command',
    'support/command.c',
    c_args: '-DTENON_CLI_FOLDER="@0@"'.format(meson.project_build_root() / 'tools/tenon'),
    dependencies: [test_dep, dependency('jansson')],
  ),
  dependencies: [test_dep, dependency('jansson')],
)
command_needs = [tenon_cli, plugin_targets]

# Without --full, tools/test leaves out the suite `full`, and does not sanitize `slow`. It never
# sanitizes `unsanitized`, and runs `sdk` and `threads` in builds of their own.

# The programs that other tests run too, by name.
test_programs = {}

subdir('structure')
subdir('device')
subdir('graph')
subdir('compile')
subdir('train')
subdir('session')
subdir('io')
subdir('cpu')
subdir('gpu')
subdir('host')
subdir('check')
subdir('random')
subdir('cli')
subdir('mpi')
subdir('install')
subdir('compat')
subdir('onnx')
subdir('export')
subdir('faults')
subdir('fuzz')
subdir('limits')
subdir('threads')
