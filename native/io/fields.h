// Typed reads from a JSON object that cannot be trusted: a caller's settings, or part of a model's header.
#pragma once

#include <initializer_list>

#include "io/json.h"
#include "kernels/kernels.h"
#include "runtime/error.h"

namespace seqsmith {

// Null counts as absent. A read without a default needs its field. Names must outlive it.
class Fields {
 public:
  // `fault` is Fault::setting or Fault::model.
  Fields(Json object, Fault fault);

  bool has(std::string_view name) { return !any(name).is_null(); }
  const Json& any(std::string_view name);

  Index whole(std::string_view name, Index least, Index most, std::optional<Index> usual = {});
  // Any whole number from `least`. One that no loop could reach stands for all larger ones.
  Index count(std::string_view name, Index least, std::optional<Index> usual = {});
  std::optional<std::uint64_t> seed(std::string_view name);
  double number(std::string_view name, double least, double most, std::optional<double> usual = {});
  double share(std::string_view name, double usual);  // above 0, and at most 1
  bool truth(std::string_view name, std::optional<bool> usual = {});
  // The value's place among `choices`.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices,
             std::optional<int> usual = {});
  const Json::Array& texts(std::string_view name);
  // Empty if it is absent.
  std::vector<float> numbers(std::string_view name, Index size);
  Fields object(std::string_view name);

  [[noreturn]] void refuse(std::string_view name, std::string_view wanted) const;
  // Refuses a field that nothing has asked for.
  void finish() const;

 private:
  Json object_;
  Fault fault_;
  std::vector<std::string_view> known_;
};

bool are_texts(const Json& value);

}  // namespace seqsmith
