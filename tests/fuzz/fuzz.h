/* What the fuzz targets share. Each is one program, whose main is libFuzzer's or replay.c's. */
#pragma once

#include <stdint.h>
#include <tenon/io.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Ends the process, which is how a target reports a wrong result. */
#define MUST(condition) ((condition) ? (void)0 : broken(#condition, __FILE__, __LINE__))
_Noreturn void broken(const char *condition, const char *file, int line);

/* Defined by each target, and called once before any input. */
void set_up_target(void);

/* Writes a file in the scratch folder. Its path is valid until the next call. */
const char *put_file(const char *name, const void *data, size_t size);

/* Whether a call succeeded. If not, it must have a reason. */
bool succeeds(tn_status status);

/* Reads an input as a tensor file. It must give sound arrays, or none and a reason that names the
 * file. */
typedef tn_status tensor_reader(tn_archive *archive, const char *name, const char *path);
bool read_tensors(tensor_reader *read, const char *path, size_t most_bytes);
