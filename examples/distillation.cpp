// Distillation. A large teacher learns three interleaved spirals from labels. It is then frozen,
// and stays sharded in its engine while a small student learns from its soft answers alone.
#include <numbers>

#include "example.hpp"

using namespace lockstep;

constexpr int64_t kArms = 3;
constexpr double kTemperature = 2;

struct Samples {
  explicit Samples(const MicroBatch& micro) : arms(randint(0, kArms, {micro.size})) {
    const Tensor radius = 0.3 + 2.2 * rand({micro.size});
    const Tensor twist = 1.5 * radius;
    const Tensor angle = arms * (2 * std::numbers::pi / kArms) + twist;
    const Tensor noise = 0.1 * randn({micro.size, 2});
    points = stack({radius * cos(angle), radius * sin(angle)}, 1) + noise;
  }

  Tensor arms;
  Tensor points;
};

double accuracy(Engine& engine, example::Mlp& model) {
  return engine.evaluate(960, [&](const MicroBatch& micro) {
    const Samples samples(micro);
    return example::accuracy(model(samples.points), samples.arms);
  });
}

void train(const example::Flags& flags, const Layout& layout) {
  const int64_t steps = example::integer(flags, "--steps", 1);
  const Recipe recipe{.global_batch = 96, .micro_batch = 32, .schedule = cosine_schedule({steps})};

  example::Mlp teacher({2, 96, 96, kArms});
  Engine teaching(teacher, AdamW({.lr = 2e-2}), recipe, layout);
  while (teaching.steps_taken() < steps) {
    for (const MicroBatch micro : teaching.micro_batches()) {
      const Samples samples(micro);
      cross_entropy(teacher(samples.points), samples.arms).backward();
    }
    example::log("teacher", teaching.step());
  }
  teacher.requires_grad_(false);
  teacher.eval();

  example::Mlp student({2, 16, 16, kArms});
  Engine learning(student, AdamW({.lr = 4e-2}), recipe, layout);
  while (learning.steps_taken() < steps) {
    for (const MicroBatch micro : learning.micro_batches()) {
      const Tensor points = Samples(micro).points;
      const Tensor wanted = softmax(teacher(points) / kTemperature, 1);
      const Tensor given = log_softmax(student(points) / kTemperature, 1);
      kl_div(given, wanted, {.reduction = Reduction::batchmean}).backward();
    }
    example::log("student", learning.step());
  }

  const double of_teacher = accuracy(teaching, teacher);
  const double of_student = accuracy(learning, student);
  example::print_json({{"teacher_accuracy", of_teacher}, {"student_accuracy", of_student}},
                      learning.weights_hash());
}

int main(int argc, char** argv) { return example::run(argc, argv, {{"--steps", "200"}}, train); }
