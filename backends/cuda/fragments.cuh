/* Fragments of 16 x 16 on the tensor cores of Ampere and later, under the names that
 * kernels/gpu/README.md lists. A product is two `mma` instructions, one for each eight columns.
 *
 * A fragment is four blocks of 8 x 8, and a thread holds two neighbours of each. For a sum and a
 * left factor the blocks go down first; for a right factor, along k first. */

template <bool is_left> struct factor_fragment {
    uint words[4];
};
#define fragment_left factor_fragment<true>
#define fragment_right factor_fragment<false>

struct fragment_sum {
    float values[8];
    FUNCTION float &operator[](int i) { return values[i]; }
    FUNCTION fragment_sum operator+(fragment_sum other) const
    {
        UNROLL for (int i = 0; i < 8; i++)
            other.values[i] += values[i];
        return other;
    }
};

#define zero_sum() fragment_sum{}
#define zero_factor(type) type{}
#define subgroup_barrier() __syncwarp()
#define PROTOTYPE(declaration) /* a member is known throughout its struct */

#if BF16
#define FACTOR_FORMAT "bf16"
#define join_pair pair_of_encode_bf16
#else
#define FACTOR_FORMAT "f16"
#define join_pair pair_of_encode_f16
#endif
#define pack_pair join_pair
#define round_pair join_pair

#define word_of(factor, i) factor.words[i]
#define set_word(factor, i, word) factor.words[i] = word
#define set_pair(factor, first, second, a, b) factor.words[(first) / 2] = join_pair(a, b)
#define LEFT_WORD(i) (i)

#define LOAD_BLOCKS(form)                                                                          \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"        \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                  \
                 : "r"(address)                                                                    \
                 : "memory")

/* Each thread names one line of one block. */
template <bool is_left>
FUNCTION void load_fragment(factor_fragment<is_left> &factor, uint at, uint pitch, bool by_columns)
{
    uint lane = subgroup_lane(), *words = factor.words;
    uint line = lane % 8u + (by_columns ? lane / 16u : lane / 8u % 2u) * 8u;
    uint half = by_columns ? lane / 8u % 2u : lane / 16u;
    uint address = __cvta_generic_to_shared(tiles + line * pitch + half * (8u / CHUNK)) +
                   at * (2u * CHUNK);
    if (is_left == by_columns)
        LOAD_BLOCKS(".trans");
    else
        LOAD_BLOCKS("");
}

FUNCTION void store_fragment(fragment_sum sum, uint at, uint pitch)
{
    UNROLL for (uint block = 0u; block < 4u; block++) {
        uint row = block % 2u * 8u + subgroup_lane() / 4u;
        vector2<float> *line = (vector2<float> *)(tiles + at + row * pitch);
        line[block / 2u * 4u + subgroup_lane() % 4u] =
            vector2<float>(sum[2 * block], sum[2 * block + 1]);
    }
}

FUNCTION fragment_sum multiply_fragments(fragment_left a, fragment_right b, fragment_sum sum)
{
    UNROLL for (int half = 0; half < 2; half++) {
        float *c = sum.values + 4 * half;
        asm("mma.sync.aligned.m16n8k16.row.col.f32." FACTOR_FORMAT "." FACTOR_FORMAT ".f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]),
              "r"(b.words[2 * half]), "r"(b.words[2 * half + 1]));
    }
    return sum;
}

FUNCTION fragment_sum multiply_elements(fragment_sum a, fragment_sum b)
{
    UNROLL for (int i = 0; i < 8; i++)
        a[i] *= b[i];
    return a;
}
