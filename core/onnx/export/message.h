/* A sheet as ONNX's protobuf messages. */
#pragma once

#include "onnx.pb-c.h"
#include "onnx/export/emit.h"

/* A stored tensor, whose message has no data. */
typedef struct initializer {
    Onnx__TensorProto proto;
    value tensor;
    uint64_t bytes;
} initializer;

/* The model has no graph and the graph no initializers, so that those can be written in pieces. */
typedef struct model_messages {
    Onnx__ModelProto model;
    Onnx__GraphProto graph;
    LIST(initializer *) initializers;
} model_messages;

/* Names every value. The messages lie in the sheet's arena. */
tn_status make_messages(sheet *source, model_messages *messages);
