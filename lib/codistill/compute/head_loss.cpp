#include "codistill/compute/head_loss.hpp"

#include "codistill/compute/detail/reductions.hpp"

namespace codistill {
namespace {

template <class T>
struct HeadLossKernel {
  KOKKOS_FORCEINLINE_FUNCTION void operator()(const detail::Row& row) const {
    T* z = logits + row.index() * stride;
    const T* read = z;
    const std::int32_t label = classes[row.index()];
    if (label == kNoTarget)
      return row.for_each([](Index, T& gradient) { gradient = 0.0F; }, detail::written(z));

    const detail::Row::LogSum normalizer = row.log_sum_exp(read);
    const auto log_p = [&](float logit) { return logit - normalizer.largest - normalizer.of_rest; };
    const double of_all =
        spread > 0 ? spread * row.sum([&](Index, float logit) { return log_p(logit); }, read) : 0;
    // This comes first, since it reads the label's logit.
    row.once([&] {
      const double loss = -at_label * log_p(z[label]) - of_all;
      RowLoss& sum = sums[row.index()];
      sum.task += loss;
      if (loss * 0 != 0 && sum.steps_until_non_finite == 0) sum.steps_until_non_finite = step + 1;
    });
    row.for_each(
        [&](Index c, T& logit) {
          logit = scale * (detail::exponential(log_p(logit)) - spread) -
                  (static_cast<std::int32_t>(c) == label ? scale * at_label : 0);
        },
        z);
  }

  T* logits;
  Index stride;
  const std::int32_t* classes;
  RowLoss* sums;
  float at_label, spread;  ///< What the label has of the target distribution, and what every class has.
  float scale;
  Index step;
};

}  // namespace

void cross_entropy_in_place(const HeadLogits& logits, DeviceSpan<const std::int32_t> classes,
                            float label_smoothing, DeviceSpan<RowLoss> sums, float scale, Index step) {
  logits.values.data().visit([&]<class T>(T* values) {
    detail::for_each_row("loss", logits.rows.count, logits.width,
                         HeadLossKernel<T>{values, logits.stride, classes.data() + logits.rows.first,
                                           sums.data() + logits.rows.first, 1 - label_smoothing,
                                           label_smoothing / static_cast<float>(logits.width), scale, step});
  });
}

}  // namespace codistill
