/* The dialect for OpenCL C 1.2. */
#include "dialect.h"

const gpu_dialect gpu_opencl_c = {
    .api_name = "OpenCL",
    .prelude_file = "prelude.cl",
    .spellings = {.shared_array = "local ",
                  .shared_pointer = "local ",
                  .buffer_pointer = "global uchar *",
                  .no_alias = "restrict ",
                  .buffer_offset = "ulong ",
                  .entry_before_size = "kernel __attribute__((reqd_work_group_size(",
                  .entry_after_size = ", 1, 1))) void "},
    .shared_memory_multiple = 4,
};
