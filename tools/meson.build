subdir('tenon')
