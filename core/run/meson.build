core_sources += files('bind.c', 'describe.c', 'ports.c', 'prepare.c', 'run.c')
