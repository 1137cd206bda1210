/* Parsing a device list, such as "vulkan:1, cpu:threads=4". */
#include "device/request.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"

static char *trim(char *text)
{
    text += strspn(text, SPACES);
    for (size_t length = strlen(text); length && strchr(SPACES, text[length - 1]); length--)
        text[length - 1] = '\0';
    return text;
}

/* Not tolower, which follows the locale. */
static char *lower(char *text)
{
    for (char *letter = text; *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z')
            *letter += 'a' - 'A';
    return text;
}

static tn_status parse_option(arena *pool, char *text, device_request *request)
{
    char *key = lower(trim(strsep(&text, "=")));
    tn_option option = {key, trim(text)};
    REQUIRE(*key, "device %.64s: an option has no key before its '='", request->name);
    REQUIRE(request->options.count < MOST_OPTIONS, "device %.64s has more than %d options",
            request->name, MOST_OPTIONS);
    for (size_t i = 0; i < request->options.count; i++)
        REQUIRE(strcmp(request->options.items[i].key, key) != 0,
                "device %.64s: option %.64s is given twice", request->name, key);
    TRY_ALLOC(LIST_PUSH(pool, request->options, option));
    return TN_OK;
}

static tn_status parse_index(const char *text, device_request *request)
{
    size_t digits = strspn(text, "0123456789");
    REQUIRE(digits > 0 && digits <= 9 && !text[digits],
            "device %.64s: \"%.64s\" is neither an index nor KEY=VALUE", request->name, text);
    REQUIRE(request->index == ANY_INDEX, "device %.64s has two indices", request->name);
    request->index = strtol(text, NULL, 10);
    return TN_OK;
}

static tn_status parse_request(arena *pool, char *text, device_request *request)
{
    *request = (device_request){.name = lower(trim(strsep(&text, ":"))), .index = ANY_INDEX};
    REQUIRE(*request->name, "a device has no name before its ':'");
    REQUIRE(!strchr(request->name, '='),
            "\"%.64s\" is no device: options follow a ':', as in cpu:threads=4", request->name);
    while (text) {
        char *part = trim(strsep(&text, ":"));
        if (strchr(part, '='))
            TN_TRY(parse_option(pool, part, request));
        else
            TN_TRY(parse_index(part, request));
    }
    return TN_OK;
}

tn_status requests_parse(arena *pool, const char *text, request_list *requests)
{
    char *rest = arena_text(pool, text);
    TRY_ALLOC(rest);
    while (rest) {
        char *entry = trim(strsep(&rest, ","));
        if (!*entry)
            continue;
        REQUIRE(requests->count < MOST_DEVICES, "a list holds at most %d devices", MOST_DEVICES);
        device_request request;
        TN_TRY(parse_request(pool, entry, &request));
        TRY_ALLOC(LIST_PUSH(pool, *requests, request));
    }
    return TN_OK;
}
