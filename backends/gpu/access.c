/* The functions by which kernels read and write operands, with prologues and epilogues inside. */
#include "generator.h"

#include <stdio.h>

/* One generated function. */
typedef struct accessor {
    gpu_builder *builder;
    const char *name;
    const tn_operand *operand;
    const gpu_view *view;
    bool wide;
} accessor;

static const char *type_of(const accessor *access, tn_type stored)
{
    return access->wide ? gpu_vector_name(stored) : gpu_value_name(stored);
}

static const char *width_of(const accessor *access)
{
    return access->wide ? "4" : "";
}

/* Writes `prefix` before each coordinate, and commas between them. */
static void emit_coordinates(const accessor *access, const char *prefix)
{
    for (uint32_t i = 0; i < access->view->count; i++)
        gpu_emit(access->builder, "%s%sc%u", i ? ", " : "", prefix, i);
}

/* Opens a function, and the macro that calls it without naming the context. `parameters` and
 * `names` list what follows the coordinates, each with a comma first. */
static void open_function(const accessor *access, const char *returned, const char *verb,
                          const char *parameters, const char *names)
{
    gpu_builder *builder = access->builder;
    const char *width = width_of(access);
    gpu_emit(builder, "#define %s%s_%s(", verb, width, access->name);
    emit_coordinates(access, "");
    gpu_emit(builder, "%s) %s%s_%s_at(PASS, ", names, verb, width, access->name);
    emit_coordinates(access, "");
    gpu_emit(builder, "%s)\nFUNCTION %s %s%s_%s_at(CONTEXT, ", names, returned, verb, width,
             access->name);
    emit_coordinates(access, "uint ");
    gpu_emit(builder, "%s)\n{\n", parameters);
}

static bool is_fetched(const tn_instruction *instruction)
{
    return instruction->code == TN_CODE_LOAD || instruction->code == TN_CODE_INDEX;
}

typedef struct type_name {
    char text[64];
} type_name;

static type_name fetched_type(const accessor *access)
{
    type_name type;
    snprintf(type.text, sizeof type.text, "fetched%s_%s", access->wide ? "" : "1", access->name);
    return type;
}

/* A struct for everything that the operand's expression loads. */
static void emit_fetched_type(const accessor *access)
{
    const tn_expr *expr = access->operand->expr;
    gpu_emit(access->builder, "STRUCT(%s) {\n    int unused;\n", fetched_type(access).text);
    for (uint32_t i = 0; expr && i < expr->length; i++)
        if (is_fetched(&expr->code[i]))
            gpu_emit(access->builder, "    %s in%u;\n", type_of(access, expr->code[i].type), i);
    gpu_emit(access->builder, "};\n");
}

static void emit_fetches(const accessor *access)
{
    gpu_builder *builder = access->builder;
    const tn_expr *expr = access->operand->expr;
    gpu_emit(builder, "    %s loaded;\n    loaded.unused = 0;\n", fetched_type(access).text);
    for (uint32_t i = 0; expr && i < expr->length; i++) {
        const tn_instruction *instruction = &expr->code[i];
        if (!is_fetched(instruction))
            continue;
        const tn_operand *input = builder->inputs[instruction->immediate.integer];
        char variable[32];
        snprintf(variable, sizeof variable, "loaded.in%u", i);
        if (instruction->code == TN_CODE_LOAD)
            gpu_emit_load(builder, variable, input, access->view, access->wide);
        else
            gpu_emit_index(builder, variable, instruction->type, input, access->view, access->wide);
    }
}

static void emit_evaluations(const accessor *access)
{
    static const char *const lanes[] = {".x", ".y", ".z", ".w"};
    for (int lane = 0; lane < (access->wide ? 4 : 1); lane++)
        gpu_evaluate(access->builder, access->operand->expr, access->wide ? lanes[lane] : "");
}

static void emit_reader(const accessor *access)
{
    const char *type = type_of(access, access->operand->type);
    if (access->operand->expr)
        emit_fetched_type(access);
    open_function(access, type, "load", "", "");
    gpu_emit(access->builder, "    %s result;\n", type);
    if (access->operand->expr) {
        emit_fetches(access);
        emit_evaluations(access);
    } else {
        gpu_emit_load(access->builder, "result", access->operand, access->view, access->wide);
    }
    gpu_emit(access->builder, "    return result;\n}\n");
}

static void emit_epilogue(const accessor *access)
{
    gpu_builder *builder = access->builder;
    const tn_expr *expr = access->operand->expr;
    uint32_t first_store = expr->length;
    while (first_store > 0 && expr->code[first_store - 1].code == TN_CODE_STORE)
        first_store--;
    for (uint32_t i = first_store; i < expr->length; i++)
        gpu_emit(builder, "    %s out%u;\n",
                 type_of(access, builder->outputs[expr->code[i].immediate.integer]->type), i);
    emit_evaluations(access);
    for (uint32_t i = first_store; i < expr->length; i++) {
        char variable[32];
        snprintf(variable, sizeof variable, "out%u", i);
        gpu_emit_store(builder, variable, builder->outputs[expr->code[i].immediate.integer],
                       access->view, access->wide);
    }
}

static void emit_fetcher(const accessor *access)
{
    emit_fetched_type(access);
    open_function(access, fetched_type(access).text, "fetch", "", "");
    emit_fetches(access);
    gpu_emit(access->builder, "    return loaded;\n}\n");
}

static void emit_writer(const accessor *access)
{
    gpu_builder *builder = access->builder;
    const char *type = type_of(access, access->operand->type), *width = width_of(access);
    type_name fetched = fetched_type(access);
    char parameters[128];

    emit_fetcher(access);
    snprintf(parameters, sizeof parameters, ", %s loaded, %s result", fetched.text, type);
    open_function(access, "void", "finish", parameters, ", loaded, result");
    if (access->operand->expr)
        emit_epilogue(access);
    else
        gpu_emit_store(builder, "result", access->operand, access->view, access->wide);
    gpu_emit(builder, "}\n");

    snprintf(parameters, sizeof parameters, ", %s result", type);
    open_function(access, "void", "store", parameters, ", result");
    gpu_emit(builder, "    finish%s_%s(", width, access->name);
    emit_coordinates(access, "");
    gpu_emit(builder, ", fetch%s_%s(", width, access->name);
    emit_coordinates(access, "");
    gpu_emit(builder, "), result);\n}\n");
}

/* They need nothing of a device that the others do not, so a mere question passes over them. */
static bool has_wide_forms(const gpu_builder *builder, const gpu_view *view)
{
    return builder->program && !view->is_scalar;
}

void gpu_reader(gpu_builder *builder, const char *name, const tn_operand *operand,
                const gpu_view *view)
{
    gpu_need_value(builder, operand->type);
    emit_reader(&(accessor){builder, name, operand, view, false});
    if (has_wide_forms(builder, view))
        emit_reader(&(accessor){builder, name, operand, view, true});
}

uint32_t gpu_row_reader(gpu_builder *builder, const char *name, const tn_operand *operand,
                        const gpu_view *view)
{
    uint32_t means = operand->expr ? gpu_count_row_means(operand->expr, operand->expr->length) : 0;
    if (means == 0) {
        gpu_reader(builder, name, operand, view);
        return 0;
    }
    accessor access = {builder, name, operand, view, true};
    char parameters[128];
    emit_fetcher(&access);
    snprintf(parameters, sizeof parameters, ", %s loaded, uint pass, float4 means",
             fetched_type(&access).text);
    open_function(&access, "float4", "evaluate", parameters, ", loaded, pass, means");
    gpu_emit(builder, "    float4 result;\n");
    emit_evaluations(&access);
    gpu_emit(builder, "    return result;\n}\n");
    return means;
}

void gpu_octet_reader(gpu_builder *builder, const char *name, const tn_operand *operand,
                      const gpu_view *view)
{
    open_function(&(accessor){builder, name, operand, view, false}, "uint4", "load8", "", "");
    gpu_emit(builder, "    return ");
    gpu_emit_octet(builder, operand, view);
    gpu_emit(builder, ";\n}\n");
}

void gpu_writer(gpu_builder *builder, const char *name, const tn_operand *operand,
                const gpu_view *view)
{
    gpu_need_value(builder, operand->type);
    emit_writer(&(accessor){builder, name, operand, view, false});
    if (has_wide_forms(builder, view))
        emit_writer(&(accessor){builder, name, operand, view, true});
}

void gpu_adder(gpu_builder *builder, const char *name, const tn_operand *operand,
               const gpu_view *view)
{
    char parameters[32];
    snprintf(parameters, sizeof parameters, ", %s addend", gpu_value_name(operand->type));
    open_function(&(accessor){builder, name, operand, view, false}, "void", "add", parameters,
                  ", addend");
    gpu_emit_atomic_add(builder, "addend", operand, view);
    gpu_emit(builder, "}\n");
}
