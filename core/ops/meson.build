ops_sources = files(
  'attention.c',
  'attributes.c',
  'indexed.c',
  'losses.c',
  'operand.c',
  'order.c',
  'products.c',
  'record.c',
  'reductions.c',
  'validate.c',
  'validate_expr.c',
  'windows.c',
)
core_sources += ops_sources
