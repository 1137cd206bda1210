/* Fuzzes the reading of npy files. */
#include "fuzz.h"

void set_up_target(void)
{
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_tensors(tn_archive_read_npy, put_file("input", data, size), size);
    return 0;
}
