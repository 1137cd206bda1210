core_sources += files(
  'choice.c',
  'decoder.c',
  'generate.c',
  'inputs.c',
  'outputs.c',
  'piece.c',
  'plans.c',
  'session.c',
)
