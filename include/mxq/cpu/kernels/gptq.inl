// GPTQ's inner loop. The rows of a matrix are independent, so each lane takes one row.

/// Rounds the columns of a group from the last to the first, feeding each error back into the columns that remain. `T`
/// is always float: as a template, the kernel is compiled only where it is used.
template <class T>
void round_group(const GroupRounding& group) noexcept {
  const LaneSteps steps = LaneSteps::of(group.steps);
  for (std::size_t col = gptq_group_size; col-- != 0;) {
    const ScaledColumn column = group.columns[col];
    const T* const coefficients = group.coefficients + col * gptq_block_size;
    for (std::size_t row = 0; row < group.rows; row += lanes) {
      const std::size_t at = col * gptq_block_size + row;
      const F32 weight = load<F32>(column.weights + row);
      F32 feedback = load<F32>(group.feedback + at);
      for (std::size_t done = gptq_group_size - 1; done > col; --done) {
        feedback =
            multiply_add(splat(coefficients[done]), load<F32>(group.changes + done * gptq_block_size + row), feedback);
      }
      const F32 target = add(weight, feedback);
      const F32 element = steps.nearest(magnitudes(multiply(target, load<F32>(column.multipliers + row))));
      const U32 magnitude = as<U32>(multiply(element, load<F32>(column.factors + row)));
      const F32 value = as<F32>(magnitude | (as<U32>(target) & sign_bit));
      const F32 error = subtract(weight, value);
      store(group.changes + at, subtract(error, load<F32>(group.errors + at)));
      if (group.losses == nullptr) {
        store(group.errors + at, error);
      } else {
        const F32 residual = multiply(subtract(target, value), load<F32>(group.units + row));
        store(group.losses + row, multiply_add(multiply(residual, residual), splat(group.loss_weights[col]),
                                               load<F32>(group.losses + row)));
      }
    }
  }
}
