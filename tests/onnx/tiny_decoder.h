/* A decoder of two words and twelve positions, as a draft. */
#pragma once

/* Its positions become a table, and its mask a length. */
static const char decoder_model[] =
    "opset 18; input input_ids i64[b,t]; input past f32[b,1,p,2]; output logits f32[b,1,t,2];"
    "output present f32[b,1,n,2]; tensor words f32[2,2] 0 1 2 0; tensor places f32[12,2];"
    "tensor zero i64[] 0; tensor one i64[] 1; tensor second i64[1] 1; tensor low f32[] -3e38;"
    "Shape past -> p start=2 end=3; Shape input_ids -> t start=1; Add p t -> n; Squeeze p -> first;"
    "Squeeze n -> end; Range first end one -> own; Range zero end one -> all;"
    "Unsqueeze own second -> column; LessOrEqual all column -> seen; Gather words input_ids -> e;"
    "Gather places own -> at; Add e at -> sum; Unsqueeze sum second -> x;"
    "Concat past x -> present axis=2; Transpose present -> keys perm=[0,1,3,2]; MatMul x keys -> s;"
    "Where seen s low -> m; Softmax m -> w; MatMul w present -> logits";
