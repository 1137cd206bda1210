plugins += {
  'reference': {
    'sources': files(
      'attention.c',
      'expression.c',
      'indexed.c',
      'losses.c',
      'order.c',
      'plugin.c',
      'products.c',
      'reductions.c',
      'value.c',
      'windows.c',
    ),
    'include_directories': [public_headers, core_headers],
    'dependencies': [libm],
  },
}
