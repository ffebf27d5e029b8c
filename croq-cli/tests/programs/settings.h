#pragma once
#define WIDTH 4

__co__ s32 total(s32 [N] x) {
  s32 [1] sum;
  parallel b by N : block __atomic_add(sum.at(0), x.at(b));
  return sum.at(0);
}
