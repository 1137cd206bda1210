/* Stands in for libFuzzer: gives a target each file that is named, once. */
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

int main(int argc, char **argv)
{
    MUST(argc > 1);
    LLVMFuzzerInitialize(&argc, &argv);
    for (int i = 1; i < argc; i++) {
        struct stat about;
        printf("%s\n", argv[i]);
        fflush(stdout);
        FILE *file = fopen(argv[i], "rb");
        MUST(file && fstat(fileno(file), &about) == 0);
        size_t size = (size_t)about.st_size;
        uint8_t *data = malloc(size ? size : 1);
        MUST(data && fread(data, 1, size, file) == size);
        fclose(file);
        LLVMFuzzerTestOneInput(data, size);
        free(data);
    }
    return 0;
}
