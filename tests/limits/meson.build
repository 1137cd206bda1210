# These measure the memory of the process, which a sanitizer would swell.
limit_tests = {'files': dependency('zlib'), 'graphs': []}
if have_onnx
  limit_tests += {'loading': onnx_draft_dep, 'onnx': onnx_draft_dep}
endif

foreach name, needs : limit_tests
  test(
    'limits-' + name,
    executable('test-limits-' + name, name + '.c', dependencies: [command_dep, tenon_io_dep, needs]),
    env: test_env,
    depends: plugin_targets,
    suite: 'unsanitized',
    timeout: 120,
  )
endforeach

growth_test = executable('test-growth', 'growth.c', dependencies: [test_dep, tenon_io_dep])
# glibc counts the freed blocks in its threads' caches as in use, and those fill for many cycles.
growth_env = test_env
growth_env.set('GLIBC_TUNABLES', 'glibc.malloc.tcache_count=0')
foreach device : ['cpu', 'vulkan', 'opencl']
  test(
    'limits-growth-' + device,
    growth_test,
    args: device,
    env: growth_env,
    depends: plugin_targets,
    suite: 'unsanitized',
    timeout: 3600,
  )
endforeach
