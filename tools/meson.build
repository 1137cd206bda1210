subdir('tenon')
subdir('peers')
subdir('packaging')
