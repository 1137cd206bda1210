core_sources += files('bind.c', 'build.c', 'describe.c', 'ports.c', 'prepare.c', 'run.c')
