io_sources += files('loader.c', 'shuffle.c')
