#include "attack/objective.h"

#include <algorithm>

#include "base/error.h"
#include "base/rounding.h"

namespace outerbound {

Misclassification::Misclassification(std::span<const std::int64_t> classes, int outputs, Loss loss,
                                     bool targeted)
    : classes_(classes), outputs_(outputs), loss_(loss), targeted_(targeted) {
  require(outputs > 1, "an attack needs a classifier with at least two outputs");
  require(std::ranges::all_of(classes, [&](std::int64_t y) { return y >= 0 && y < outputs; }),
          "a label is out of range");
}

Score Misclassification::score(std::int64_t sample, int aim, std::span<const double> y,
                               std::span<double> gradient) const {
  const auto own = static_cast<int>(classes_[sample]);
  const double sign = targeted_ ? -1 : 1;
  int strongest = own == 0 ? 1 : 0;
  for (int k = 0; k < outputs_; ++k) {
    if (k != own && y[k] > y[strongest]) strongest = k;
  }
  const double merit = sign * (y[strongest] - y[own]);
  const bool reached = merit > 1e-4 * std::abs(y[own]);
  const bool aimed = loss_ == Loss::kAuto && aim >= 0;
  std::ranges::fill(gradient, 0);
  gradient[own] = -sign;
  if (aimed || loss_ == Loss::kMargin) {
    const int rival = aimed ? aim + static_cast<int>(aim >= own) : strongest;
    gradient[rival] = sign;
    return {sign * (y[rival] - y[own]), merit, reached};
  }
  // The cross-entropy is log(1 + exp(s)), where s is the rivals' log-sum-exp less y[own]. The gradient
  // of s points the same way, and does not vanish when the network is confident.
  double sum = 0;
  for (int k = 0; k < outputs_; ++k) {
    if (k != own) sum += gradient[k] = std::exp(y[k] - y[strongest]);
  }
  for (int k = 0; k < outputs_; ++k) {
    if (k != own) gradient[k] *= sign / sum;
  }
  return {merit + sign * std::log(sum), merit, reached};
}

void Misclassification::guards(std::int64_t sample, Rows& rows) const {
  targeted_ ? rows.clear() : rows.set_margins(static_cast<int>(classes_[sample]), outputs_);
}

Score Deviation::score(std::int64_t sample, int /*aim*/, std::span<const double> y,
                       std::span<double> gradient) const {
  const double* const reference = references_ + sample * count_of(y);
  double largest = kTiny<double>;
  for (int k = 0; k < count_of(y); ++k) largest = std::max(largest, std::abs(y[k] - reference[k]));
  double sum = 0;
  for (int k = 0; k < count_of(y); ++k) {
    const double share = std::abs(y[k] - reference[k]) / largest;
    gradient[k] = std::copysign(std::pow(share, norm_ - 1), y[k] - reference[k]);
    sum += std::pow(share, norm_);
  }
  const double distance = largest * std::pow(sum, 1 / norm_);
  return {distance, distance, false};
}

}  // namespace outerbound
