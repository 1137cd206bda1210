checked_plugins = []
foreach name, arguments : {
  'planted': ['planted.c', []],
  'shorter': ['versioned.c', '-DVERSION=SHORTER'],
  'longer': ['versioned.c', '-DVERSION=LONGER'],
  'next_major': ['versioned.c', '-DVERSION=NEXT_MAJOR'],
}
  checked_plugins += shared_module(
    'tenon-' + name,
    arguments[0],
    c_args: arguments[1],
    name_prefix: '',
    include_directories: public_headers,
    dependencies: threads,
  )
endforeach

foreach name : ['support', 'verdicts']
  test(
    'check-' + name,
    executable(
      'test-' + name,
      name + '.c',
      c_args: [
        '-DTEST_PLUGINS="@0@"'.format(meson.current_build_dir()),
        '-DSUPPORT_PAGE="@0@"'.format(meson.project_source_root() / 'docs/support.md'),
      ],
      dependencies: command_dep,
    ),
    env: test_env,
    suite: name == 'verdicts' ? ['slow'] : [],
    depends: [command_needs, checked_plugins],
    timeout: 600,
  )
endforeach

# The software drivers compile slowly, so they get a sample. Under the sanitizers, faulty runs
# a sample of cpu's cases.
conformance = executable('test-conformance', 'conformance.c', dependencies: command_dep)
foreach name, arguments : {
  'cpu': ['cpu', '--seed 0'],
  'reference': ['reference', '--cases 3'],
  'faulty': ['faulty:late=1', '--cases 12'],
  'vulkan': ['vulkan', '--cases 6'],
  'opencl': ['opencl', '--cases 2'],
}
  test(
    'check-' + name,
    conformance,
    args: arguments,
    suite: name in ['cpu', 'vulkan', 'opencl'] ? 'slow' : [],
    env: test_env,
    depends: command_needs,
    timeout: 900,
  )
endforeach

# The newest instruction set that the processor has is `cpu`'s default, checked above.
foreach name : host_machine.cpu_family() == 'x86_64' ? ['sse2', 'avx2'] : []
  test(
    'check-cpu-' + name,
    conformance,
    args: ['cpu:isa=' + name, '--seed 1 --cases 16'],
    suite: 'slow',
    env: test_env,
    depends: command_needs,
    timeout: 900,
  )
endforeach
