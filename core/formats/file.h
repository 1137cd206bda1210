/* Reading regular files, and replacing them atomically. No reason given here names the file. */
#pragma once

#include <stdio.h>
#include <tenon/io.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Tenon's files are read and written as a little-endian host holds them"
#endif

typedef struct input_file {
    int descriptor;
    uint64_t size;
    uint64_t device, inode; /* the same for all names of one file */
} input_file;

/* The caller closes the descriptor. An empty file is refused. */
tn_status file_open(const char *path, input_file *file);
/* Opens a file that the file `first`, which messages call `what`, names. It must lie in that one's
 * folder or below. */
tn_status file_open_beside(const char *first, const char *location, const char *what,
                           input_file *file);
tn_status file_read(const input_file *file, uint64_t offset, void *data, size_t bytes);

/* Refuses the text that a failed download leaves in place of `wanted`. Raw data may be given: it
 * does not start like that by chance. */
tn_status file_refuse_placeholder(const input_file *file, const char *wanted);
/* Refuses a file that starts like something users often have in place of the format `wanted`,
 * those texts included. */
tn_status file_refuse_lookalike(const input_file *file, const char *wanted);

/* Opens `path` for a reader that adds to the archive; a failure names the file and adds nothing. */
typedef tn_status file_reader(tn_archive *archive, const char *name, const input_file *file);
tn_status file_read_into(tn_archive *archive, const char *name, const char *path,
                         file_reader *reader);

/* The writer need not check its writes: the stream remembers a failure. */
typedef tn_status file_writer(FILE *stream, const void *content);
tn_status file_replace(const char *path, file_writer *writer, const void *content);

/* A tn_take_chunk_fn that writes to such a stream. */
tn_status file_write_chunk(void *stream, uint64_t offset, const void *data, size_t bytes);

/* Changes the byte order of each element. */
void swap_bytes(void *data, size_t bytes, size_t element_size);
