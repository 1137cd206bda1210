/* `tenon ops`: asks each device about the plainest case of each op, in each type. */
#include "check.h"

#include <string.h>

enum { NAME_WIDTH = 31, CELL_SIZE = 64 };

/* Whether the op is defined for the type and, given a device, whether that runs it. */
static bool supports(tn_device *device, tn_op_kind kind, tn_type type)
{
    static check_case c;
    start_plain_case(&c, kind, type);
    builder_of(kind)(&c);
    finish_case(&c);
    return c.type == type && (!device || tn_device_supports(device, &c.op) == TN_OK);
}

static json_t *supported_types(tn_device *device, tn_op_kind kind)
{
    json_t *types = allocated(json_array());
    for (tn_type type = 0; type <= TN_BOOL; type++)
        if (supports(device, kind, type))
            json_array_append_new(types, json_string(tn_type_name(type)));
    return types;
}

static tn_status ask_devices(const char *list, json_t *answers)
{
    tn_context *context;
    tn_open_options options = {.size = sizeof options, .flags = TN_OPEN_STRICT};
    TN_TRY(tn_open_with(list, &options, &context));
    for (size_t i = 0; i < tn_context_device_count(context); i++) {
        tn_device *device = tn_context_device(context, i);
        json_t *ops = allocated(json_object());
        for (tn_op_kind kind = 0; tn_op_name(kind); kind++)
            if (builder_of(kind))
                json_object_set_new(ops, tn_op_name(kind), supported_types(device, kind));
        json_array_append_new(
            answers, json_pack("{s:o, s:o}", "id", json_text(tn_device_id(device)), "ops", ops));
    }
    tn_close(context);
    return TN_OK;
}

static void note_device(void *ids, const char *id, const tn_device_info *info, const char *problem)
{
    (void)problem;
    if (info && strcmp(id, "reference:0") != 0 && strcmp(id, "faulty:0") != 0)
        json_array_append_new(ids, json_text(id));
}

/* One that is listed but does not open is left out, with a message. */
static tn_status ask_every_device(json_t *answers)
{
    json_t *ids = allocated(json_array()), *id;
    size_t index;
    tn_status status = tn_list_devices(NULL, note_device, ids);
    json_array_foreach (ids, index, id)
        if (status == TN_OK && ask_devices(json_string_value(id), answers) != TN_OK)
            say("%s", tn_last_error());
    json_decref(ids);
    return status;
}

static void format_types(const json_t *types, char cell[CELL_SIZE])
{
    size_t index, length = 0;
    json_t *type;
    snprintf(cell, CELL_SIZE, "-");
    json_array_foreach (types, index, type)
        length += (size_t)snprintf(cell + length, CELL_SIZE - length, "%s%s", index ? " " : "",
                                   json_string_value(type));
}

/* Rows are numbered by op; -1 is the heading. */
static int next_row(int row)
{
    return row + 1 == TN_OP_CUSTOM ? row + 2 : row + 1;
}

static void format_cell(const json_t *answer, int row, char cell[CELL_SIZE])
{
    if (row < 0) {
        snprintf(cell, CELL_SIZE, "%s", json_string_value(json_object_get(answer, "id")));
        return;
    }
    const json_t *types = json_object_get(json_object_get(answer, "ops"), tn_op_name(row));
    json_t *defined = supported_types(NULL, row);
    if (json_equal(types, defined))
        snprintf(cell, CELL_SIZE, "all");
    else
        format_types(types, cell);
    json_decref(defined);
}

static int column_width(const json_t *answer)
{
    size_t width = 0;
    for (int row = -1; row < OP_KIND_COUNT; row = next_row(row)) {
        char cell[CELL_SIZE];
        format_cell(answer, row, cell);
        width = strlen(cell) > width ? strlen(cell) : width;
    }
    return (int)width;
}

/* In Markdown, which reads well in a terminal too. */
static void print_table(const json_t *answers)
{
    static const char dashes[] = "----------------------------------------------------------------";
    size_t index;
    json_t *answer;
    int *widths = allocated(calloc(json_array_size(answers) + 1, sizeof *widths));
    json_array_foreach (answers, index, answer)
        widths[index] = column_width(answer);
    for (int row = -1; row < OP_KIND_COUNT; row = next_row(row)) {
        printf("| %-*s |", NAME_WIDTH, row < 0 ? "Op" : tn_op_name(row));
        json_array_foreach (answers, index, answer) {
            char cell[CELL_SIZE];
            format_cell(answer, row, cell);
            printf(" %-*s |", widths[index], cell);
        }
        putchar('\n');
        if (row >= 0)
            continue;
        printf("| %.*s |", NAME_WIDTH, dashes);
        json_array_foreach (answers, index, answer)
            printf(" %.*s |", widths[index], dashes);
        putchar('\n');
    }
    free(widths);
}

int command_ops(invocation *call)
{
    parse_flags(call, NULL, 0);
    json_t *answers = allocated(json_array());
    tn_status status = call->devices.count ? TN_OK : ask_every_device(answers);
    for (size_t i = 0; i < call->devices.count && status == TN_OK; i++)
        status = ask_devices(call->devices.items[i], answers);
    int result = exit_status(status);
    if (status == TN_OK && call->json)
        print_json(call, json_pack("{s:O}", "devices", answers));
    else if (status == TN_OK)
        print_table(answers);
    json_decref(answers);
    return result;
}
