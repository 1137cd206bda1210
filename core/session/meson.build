core_sources += files('inputs.c', 'outputs.c', 'plans.c', 'session.c')
