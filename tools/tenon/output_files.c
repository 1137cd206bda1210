/* The files that `tenon run --output` writes: all outputs as safetensors, or one as npy. */
#include "output_files.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

static bool is_folder_of(const char *path)
{
    struct stat about;
    char *copy = format_text("%s", path);
    bool exists = strchr(path, '/') && !stat(dirname(copy), &about);
    free(copy);
    return exists;
}

static _Noreturn void ask_for_name(const tn_onnx *model, const char *flag_text)
{
    tn_onnx_port port = {.size = sizeof port};
    char names[400] = "";
    for (size_t i = 0; tn_onnx_output(model, i, &port) == TN_OK; i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? ", " : "",
                 port.name);
    wrong_usage("--output %s names no output; give NAME=FILE.npy with one of: %s", flag_text,
                names);
}

/* Names and paths may both hold '=', so the longest name of an output counts. */
static output_file understand(const tn_onnx *model, const char *flag_text)
{
    tn_onnx_port port = {.size = sizeof port};
    output_file file = {NULL, flag_text};
    size_t count = 0;
    for (; tn_onnx_output(model, count, &port) == TN_OK; count++) {
        size_t length = strlen(port.name);
        if (!strncmp(flag_text, port.name, length) && flag_text[length] == '=' &&
            flag_text + length >= file.path)
            file = (output_file){port.name, flag_text + length + 1};
    }
    if (file.name && (!*file.path || has_extension(file.path, ".safetensors")))
        wrong_usage("--output %s= takes an npy file", file.name);
    if (file.name || !has_extension(flag_text, ".npy"))
        return file;
    const char *equals = strchr(flag_text, '=');
    if (count > 1 || (equals && !is_folder_of(flag_text)))
        ask_for_name(model, flag_text);
    return (output_file){port.name, flag_text};
}

output_file *find_output_files(invocation *call, const tn_onnx *model, text_list flags)
{
    output_file *files = allocated(calloc(flags.count + 1, sizeof *files));
    for (size_t i = 0; i < flags.count; i++) {
        files[i] = understand(model, flags.items[i]);
        files[i].path = expand_home(call, files[i].path);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (same_file(files[earlier].path, files[i].path))
                wrong_usage("--output would write %s twice", files[i].path);
    }
    return files;
}

tn_status write_output_files(const output_file *files, const tn_archive *outputs)
{
    for (; files->path; files++)
        TN_TRY(files->name ? tn_archive_write_npy(outputs, files->name, files->path)
                           : tn_archive_write_safetensors(outputs, files->path));
    return TN_OK;
}
