// Elementary functions with the same bits on every CPU, compiler and C library, whose own differ
// in the last place. They use only operations that IEEE 754 rounds exactly, and treat zeros,
// infinities and NaNs as C does. A double is within 3 units in the last place, and one of exp, log
// or pow within 1. A float is computed in double, and so is nearly always the nearest.
#pragma once

namespace lockstep::portable {

double exp(double x);
double expm1(double x);
double log(double x);
double log1p(double x);
double pow(double base, double exponent);
double sin(double x);
double cos(double x);
double tanh(double x);

float exp(float x);
float log(float x);
float pow(float base, float exponent);
inline float expm1(float x) { return static_cast<float>(expm1(double{x})); }
inline float log1p(float x) { return static_cast<float>(log1p(double{x})); }
inline float tanh(float x) { return static_cast<float>(tanh(double{x})); }

struct SineAndCosine {
  float sine;
  float cosine;
};

SineAndCosine sin_cos(float x);
inline float sin(float x) { return sin_cos(x).sine; }
inline float cos(float x) { return sin_cos(x).cosine; }

}  // namespace lockstep::portable
