#include <algorithm>
#include <stdexcept>
#include <vector>

#include "croq.h"
#include "settings.h"

#define RANK 1
#define REQUIRE(test) \
  if (!(test)) throw std::invalid_argument(#test)

namespace stats {
static int pick(const croq::Tensor& x, int rank) { return std::min<int>(rank, x.size(-1) - 1); }

/// Writes the element of each row that has this rank, plus `offset`.
void ranked(const croq::TensorOf<int>& x, croq::TensorOf<long long> out, short offset) {
  REQUIRE(x.ndim() == 2);
  for (int row = 0; row < x.size(0); ++row) {
    std::vector<int> own(x.data() + row * x.size(1), x.data() + (row + 1) * x.size(1));
    std::sort(own.begin(), own.end());
    out[row] = own[pick(x, RANK)] + offset;
  }
}
}  // namespace stats
