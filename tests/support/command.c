/* Runs shell commands for tests and captures what they print. */
#include "support/command.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[] = "/tmp/tenon-test-XXXXXX";

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_folder(void)
{
    static bool made;
    if (!made) {
        assert_non_null(mkdtemp(folder));
        atexit(remove_folder);
        made = true;
    }
    return folder;
}

static char *read_and_close(int file)
{
    off_t length = lseek(file, 0, SEEK_END);
    char *text = length >= 0 ? calloc(length + 1, 1) : NULL;
    assert_non_null(text);
    assert_int_equal(pread(file, text, length, 0), length);
    close(file);
    return text;
}

outcome shell(const char *format, ...)
{
    static outcome latest;
    char *line, *script;
    va_list arguments;
    va_start(arguments, format);
    assert_true(vasprintf(&line, format, arguments) >= 0);
    va_end(arguments);
    assert_true(asprintf(&script, "cd '%s' && PATH='%s':$PATH || exit 127\n%s", scratch_folder(),
                         TENON_CLI_FOLDER, line) >= 0);

    int out = memfd_create("out", MFD_CLOEXEC), err = memfd_create("err", MFD_CLOEXEC), status;
    if (out < 0 || err < 0)
        fail_at(__FILE__, __LINE__);
    pid_t child = fork();
    if (child == 0) {
        dup2(out, STDOUT_FILENO);
        dup2(err, STDERR_FILENO);
        execl("/bin/sh", "sh", "-c", script, (char *)NULL);
        _exit(127);
    }
    assert_true(child > 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    free(script);
    free(line);

    free((void *)latest.out);
    free((void *)latest.err);
    json_decref(latest.json);
    latest.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    latest.out = read_and_close(out);
    latest.err = read_and_close(err);
    latest.json = json_loads(latest.out, 0, NULL);
    return latest;
}

outcome check_exit(outcome result, int expected, const char *file, int line)
{
    if (result.status != expected) {
        fprintf(stderr, "exit status %d, not %d\n%s%s", result.status, expected, result.out,
                result.err);
        fail_at(file, line);
    }
    return result;
}

const char *text_field(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    if (!json_is_string(value))
        fail_msg("the JSON has no text \"%s\"", key);
    return json_string_value(value);
}

double number_field(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    if (!json_is_number(value))
        fail_msg("the JSON has no number \"%s\"", key);
    return json_number_value(value);
}
