/* The list of suites: those of the tables and the instructions, and one for each primitive. */
#include "check.h"

#define CASES_ROW(kind, name) [kind] = &name##_cases,
static const op_cases *const cases[OP_KIND_COUNT] = {EACH_PRIMITIVE(CASES_ROW)};

case_builder *builder_of(tn_op_kind kind)
{
    return cases[kind] ? cases[kind]->build : NULL;
}

void list_suites(suite suites[SUITE_COUNT])
{
    *suites++ = (suite){"device", 17, .test = test_device_table};
    *suites++ = (suite){"buffer", 12, .test = test_buffer_table};
    *suites++ = (suite){"instructions", instruction_case_count(), .build = build_instruction,
                        .kind = TN_OP_MAP};
    *suites++ =
        (suite){"constants", constants_case_count(), .build = build_constants, .kind = TN_OP_MAP};
    for (tn_op_kind kind = 0; tn_op_name(kind); kind++)
        if (cases[kind])
            *suites++ = (suite){tn_op_name(kind), cases[kind]->usual_count,
                                .build = cases[kind]->build, .kind = kind};
}
