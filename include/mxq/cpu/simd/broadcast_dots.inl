// segment_dots for instruction sets that broadcast a word from memory at no cost. portable.hpp documents it.

template <class S, std::size_t Rows, std::size_t Vectors>
MXQ_INLINE void segment_dots(const U32 (&words)[Vectors][S::words], const ActivationGroup<S, 1>* activations,
                             I32 (&dots)[Rows][Vectors]) noexcept {
  MXQ_UNROLL
  for (std::size_t word = 0; word < S::words; ++word) {
    // With few registers the words are in memory, and compilers would load them again for every row.
    U32 weights[Vectors];
    MXQ_UNROLL
    for (std::size_t v = 0; v < Vectors; ++v)
      weights[v] = vector_registers == 16 ? keep_in_order(words[v][word]) : words[v][word];
    MXQ_UNROLL
    for (std::size_t i = 0; i < Rows * Vectors; ++i) {
      const ActivationGroup<S, 1>& row = activations[i / Vectors];
      I32& dot = dots[i / Vectors][i % Vectors];
      if (word == 0) dot = as<I32>(splat(row.compensation[0]));
      dot = dot_accumulate<S::width>(dot, weights[i % Vectors], splat(row.words[word]));
    }
  }
}
