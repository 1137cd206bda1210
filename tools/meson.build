subdir('tenon')
subdir('peers')
