// The names that the manual's code uses without defining them. See scripts/check_docs.py.
#pragma once

#include <cmath>
#include <cstdio>
#include <iostream>
#include <lockstep/lockstep.hpp>

namespace given {

using namespace lockstep;

struct Mlp : Module<Mlp> {
  explicit Mlp(int64_t width = 0);
  Tensor forward(const Tensor& x);
};

extern Mlp model;
extern Engine engine, g, d;
extern Recipe recipe;
extern Layout layout;
extern Tensor x, y, loss, images, qkv, q, k, v;
extern std::vector<Tensor> matrices, biases;
extern int64_t heads, steps;

std::pair<Tensor, Tensor> load_samples(int64_t first, int64_t count);
Tensor loss_of(const MicroBatch& micro);
void take_turns(Engine& first, Engine& second);
Tensor cube(const Tensor& x);

}  // namespace given
