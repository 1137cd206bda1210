/* Finds the IDX files of MNIST and similar data sets, in the folder layouts of their authors,
 * torchvision and Kaggle. */
#include "train.h"

#include <glob.h>
#include <string.h>
#include <sys/stat.h>

/* These subfolders are searched in order. torchvision makes NAME/raw/. */
static const char *const subfolders[] = {"", "*/", "*/raw/"};

static char *escape_for_glob(const char *text)
{
    char *escaped = allocated(malloc(2 * strlen(text) + 1)), *next = escaped;
    for (; *text; *next++ = *text++)
        if (strchr("*?[]{},\\", *text))
            *next++ = '\\';
    *next = '\0';
    return escaped;
}

/* Returns the length of the start of `path` that the files of one data set share: for
 * "data/raw/emnist-digits-train-images-idx3-ubyte", that of "data/raw/emnist-digits-". */
static int stem_length(const char *path, const char *content)
{
    const char *name = strrchr(path, '/'), *end = NULL;
    name = name ? name + 1 : path;
    for (const char *found = name; (found = strstr(found, content)); found++)
        end = found - 1;
    while (end && end > name && end[-1] != '-')
        end--;
    return (int)((end ? end : name) - path);
}

/* Leaves `path` NULL if nothing matches, and fails if several data sets do. Of several forms of
 * one file, such as plain and compressed, the first is taken. */
static tn_status find_one(const char *pattern, const char *content, char **path)
{
    glob_t matches = {0};
    tn_status status = TN_OK;
    glob(pattern, GLOB_BRACE | GLOB_MARK, NULL, &matches);
    for (size_t i = 0; i < matches.gl_pathc && status == TN_OK; i++) {
        const char *match = matches.gl_pathv[i];
        int length = stem_length(match, content);
        if (match[strlen(match) - 1] == '/')
            continue;
        if (!*path)
            *path = format_text("%s", match);
        else if (length != stem_length(*path, content) ||
                 strncmp(match, *path, (size_t)length) != 0)
            status = tn_fail(
                TN_BAD_ARGUMENT,
                "there are several data sets, such as %s and %s; choose one, as in --data %.*s",
                *path, match, length - 1, match);
    }
    globfree(&matches);
    return status;
}

static tn_status search(const char *start, const char *prefix, const char *part,
                        const char *content, int rank, char **path)
{
    char *pattern =
        format_text("%s%s%s-%s[-.]idx%d-ubyte{,.gz}", start, prefix, part, content, rank);
    tn_status status = find_one(pattern, content, path);
    free(pattern);
    return status;
}

static bool is_folder(const char *path)
{
    struct stat about;
    return !stat(path, &about) && S_ISDIR(about.st_mode);
}

/* Searches a folder and its subfolders for names that start with a pattern in `prefixes`. */
static tn_status search_below(const char *folder, const char *const *prefixes, const char *part,
                              const char *content, int rank, char **path)
{
    char *escaped = escape_for_glob(folder);
    tn_status status = TN_OK;
    for (size_t depth = 0; depth < COUNT_OF(subfolders); depth++)
        for (const char *const *prefix = prefixes; *prefix && !*path && status == TN_OK; prefix++) {
            char *start = format_text("%s/%s", escaped, subfolders[depth]);
            status = search(start, *prefix, part, content, rank, path);
            free(start);
        }
    free(escaped);
    return status;
}

static tn_status find_training_images(const char *data, char **path)
{
    if (is_folder(data))
        return search_below(data, (const char *[]){"", "*-", NULL}, "train", "images", 3, path);
    char *escaped = escape_for_glob(data);
    tn_status status = search(escaped, "{,-}", "train", "images", 3, path);
    free(escaped);
    return status;
}

/* Finds another file of the training images' data set. It lies beside them with the same stem,
 * or in Kaggle's layout in a folder of its own. */
static tn_status find_companion(const char *data, const char *training_images, const char *part,
                                const char *content, int rank, char **path)
{
    char *stem = format_text("%.*s", stem_length(training_images, "images"), training_images);
    char *escaped = escape_for_glob(stem);
    tn_status status = search(escaped, "", part, content, rank, path);
    const char *slash = strrchr(escaped, '/');
    if (status == TN_OK && !*path && slash && is_folder(data)) {
        char *prefix = format_text("*-%s[-.]idx%d-ubyte/%s", content, rank, slash + 1);
        char *folder = escape_for_glob(data), *start = format_text("%s/", folder);
        status = search(start, prefix, part, content, rank, path);
        free(prefix);
        free(folder);
        free(start);
    }
    free(stem);
    free(escaped);
    return status;
}

tn_status find_image_file(const char *data, bool is_test, bool is_labels, char **path)
{
    const char *content = is_labels ? "labels" : "images";
    int rank = is_labels ? 1 : 3;
    char *training_images = *path = NULL;
    tn_status status = find_training_images(data, &training_images);
    if (status == TN_OK && training_images)
        status = find_companion(data, training_images, is_test ? "{t10k,test}" : "train", content,
                                rank, path);
    free(training_images);
    if (status == TN_OK && !*path)
        return tn_fail(TN_NOT_FOUND, "%s has no %s-%s-idx%d-ubyte, plain or as .gz", data,
                       is_test ? "t10k" : "train", content, rank);
    return status;
}
