/* tn_onnx_decoder: describing an exported decoder to a tn_decoder. */
#include "onnx/decoder/decoder.h"

#include "base/float_mode.h"
#include "base/sized.h"

#include <stdlib.h>

enum { MOST_PROBED = 1 << 22 }; /* tokens in all sequences: a probe builds masks of that size */

static tn_status check_input(void *user, const tn_port_info *given)
{
    const onnx_decoder *self = user;
    TN_TRY(onnx_check_input(self->model, given->name, given->type, given->shape));
    for (const decoder_input *each = self->inputs; each < self->inputs + self->input_count; each++)
        REQUIRE(each->role == ROLE_FURTHER || strcmp(each->value->name, given->name) != 0,
                "input '%.200s' is fed by the decoder itself", given->name);
    return TN_OK;
}

static void free_decoder(void *user)
{
    arena_free(&((onnx_decoder *)user)->pool);
    free(user);
}

static tn_status describe(onnx_decoder *self, tn_decoder **decoder)
{
    tn_decoder_options *options = &self->options;
    options->batch = options->batch ? options->batch : 1;
    options->capacity = options->capacity ? options->capacity : TN_DECODER_CAPACITY;
    REQUIRE(options->capacity > 0 && options->capacity <= MOST_PROBED / options->batch,
            "%" PRIu32 " sequences of %" PRId64 " tokens are not from 1 to %d in all",
            options->batch, options->capacity, MOST_PROBED);
    TN_TRY(decoder_find_ports(self));
    if (self->has_caches)
        TN_TRY(decoder_survey(self));
    else
        self->obstacle = "it has no inputs for past keys and values";
    if (self->obstacle) {
        tn_log_message(TN_LOG_WARNING,
                       "the decoder takes a plan for each length, which is slow: %s",
                       self->obstacle);
        self->flags |= TN_DECODER_EACH_LENGTH;
        /* Its results may depend on where the prompt is cut. */
        options->piece = options->piece ? options->piece : options->capacity;
    }
    if (self->fixed_width || (self->obstacle && self->is_merged))
        options->piece = 1;
    tn_decoder_model model = {sizeof model, self->flags, self->vocabulary, decoder_build_piece,
                              self,         check_input, free_decoder};
    return tn_decoder_new(self->model->set, &model, options, decoder);
}

tn_status tn_onnx_decoder(const tn_onnx *model, const tn_decoder_options *options,
                          tn_decoder **decoder)
{
    if (decoder)
        *decoder = NULL;
    REQUIRE(model && decoder, "tn_onnx_decoder: an argument is NULL");
    REQUIRE(!options || TN_HAS(options, piece), "the size of the tn_decoder_options is not set");
    USE_DEFAULT_FLOAT_MODE();
    onnx_decoder *self = malloc(sizeof *self);
    TRY_ALLOC(self);
    *self = (onnx_decoder){.model = model, .options.size = sizeof self->options};
    if (options)
        copy_shared_fields(&self->options, options);
    tn_status status = describe(self, decoder);
    if (status != TN_OK)
        free_decoder(self);
    return status;
}
