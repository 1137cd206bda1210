subdir('cpu')
subdir('gpu')
subdir('vulkan')
subdir('opencl')
