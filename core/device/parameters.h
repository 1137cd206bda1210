/* A parameter set's tensors, and their copies in the memory of each device that uses them. */
#pragma once

#include <tenon/parameters.h>

typedef struct parameter parameter;

/* The tensor of that name, which lives as long as the set, or NULL with the reason set. */
parameter *parameters_find(tn_parameters *set, const char *name);
tn_parameter_info parameter_describe(const parameter *tensor);
