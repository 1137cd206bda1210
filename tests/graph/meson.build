probes = static_library(
  'test-probes',
  'probe.c',
  'attention.c',
  'edges.c',
  'elementwise.c',
  'norms.c',
  'order.c',
  'products.c',
  'quantized.c',
  'recurrent.c',
  'sampling.c',
  'shapes.c',
  dependencies: test_dep,
)
probes_dep = declare_dependency(link_with: probes, dependencies: test_dep)

graph_ops = executable('test-graph-ops', 'ops.c', 'runs.c', dependencies: probes_dep)
foreach device, types : {
  'reference': ['f64'],
  'plain': ['f64', 'f32'],
  'cpu': ['f64', 'f32', 'f16', 'bf16'],
  'vulkan': ['f32'],
  'opencl': ['f32'],
}
  test(
    'graph-ops-' + device,
    graph_ops,
    args: [device] + types,
    env: test_env,
    depends: plugin_targets,
    suite: device in ['vulkan', 'opencl'] ? 'slow' : [],
    timeout: 1200,
  )
endforeach

graph_unsigned = executable('test-graph-unsigned', 'unsigned.c', dependencies: test_dep)
foreach device : ['reference', 'cpu', 'vulkan', 'opencl']
  test(
    'graph-unsigned-' + device,
    graph_unsigned,
    args: device,
    env: test_env,
    depends: plugin_targets,
    suite: device in ['vulkan', 'opencl'] ? 'slow' : [],
    timeout: 300,
  )
endforeach

foreach name : ['building', 'custom', 'recognize', 'recognize_quantized']
  test(
    'graph-' + name,
    executable('test-graph-' + name, name + '.c', dependencies: test_dep),
    env: test_env,
    depends: plugin_targets,
    timeout: 300,
  )
endforeach

test(
  'graph-evaluate',
  executable('test-evaluate', 'evaluate.c', dependencies: test_dep),
  depends: plugin_targets,
)
