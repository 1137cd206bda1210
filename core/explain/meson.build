io_sources += files('explain.c')
