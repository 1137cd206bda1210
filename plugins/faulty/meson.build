plugins += {
  'faulty': {
    'sources': files('buffers.c', 'ops.c', 'options.c', 'plugin.c', 'queue.c'),
    'include_directories': [public_headers, core_headers],
  },
}
