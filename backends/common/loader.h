/* Opening an API's loader library while running. A plugin that linked it could not go into a wheel,
 * which may link only what every Linux has. The rest of a plugin calls the API as usual. */
#pragma once

#include <tenon/plugin.h>

typedef struct loader_call {
    const char *name;
    void **address;
} loader_call;

/* Each plugin defines these two through LOADER. The list ends with a NULL name. */
extern const char loader_file[];
extern const loader_call loader_calls[];

/* Must succeed before any call of the API. One thread at a time may call it. */
tn_status loader_open(void);

/* A function that jumps through a pointer passes on any arguments, as the linker's own stubs do. */
#if defined(__x86_64__)
#define JUMP_THROUGH(pointer) "jmp *" #pointer "(%rip)"
#elif defined(__aarch64__)
#define JUMP_THROUGH(pointer) "adrp x16, " #pointer "\nldr x16, [x16, :lo12:" #pointer "]\nbr x16"
#endif

#define LOADER_STUB(name)                                                                          \
    __attribute__((used)) void *loaded_##name;                                                     \
    __asm__(".pushsection .text\n.balign 4\n.globl " #name "\n.hidden " #name "\n.type " #name     \
            ", %function\n" #name ":\n" JUMP_THROUGH(loaded_##name) "\n.popsection");
#define LOADER_ROW(name) {#name, &loaded_##name},

/* EACH_CALL(X) applies X to every function that the plugin calls. The link fails if it lacks one.
 */
#define LOADER(file, EACH_CALL)                                                                    \
    EACH_CALL(LOADER_STUB)                                                                         \
    const char loader_file[] = file;                                                               \
    const loader_call loader_calls[] = {EACH_CALL(LOADER_ROW){0}}
