// Nearly every change of a byte stops at JSON's parser, which is not ours. So where the input is
// JSON, or a safetensors file, most mutations change one of its values.
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t capacity);

namespace {

using Json = nlohmann::json;

void Collect(Json& value, std::vector<Json*>& all) {
  all.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& part : value) Collect(part, all);
}

void Mutate(Json& root, std::minstd_rand& random) {
  static const Json kOdd = Json::parse(
      R"([0, 1, 2, 3, -1, 0.5, 1023, 65536, 1048576, 2147483647, 4294967297, 1e30, -1e308,
          9223372036854775807, 18446744073709551615, null, true, false, "", " ", [], {}, [0]])");
  std::vector<Json*> all;
  Collect(root, all);
  Json& value = *all[random() % all.size()];
  const auto choice = random() % 4;
  if (choice == 0) {
    value = Json(*all[random() % all.size()]);
  } else if (choice == 1 || value.empty() || value.is_boolean()) {
    value = kOdd[random() % kOdd.size()];
  } else if (value.is_structured()) {
    value.erase(std::next(value.begin(), static_cast<int>(random() % value.size())));
  } else if (value.is_string()) {
    auto& text = value.get_ref<std::string&>();
    const size_t size = text.size();
    text.resize(size + 16);
    text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
  } else {
    value = choice == 2 ? Json(random() % 65) : kOdd[random() % 15];
  }
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t capacity, unsigned seed) {
  std::minstd_rand random(seed);
  std::string_view text(data, size);
  std::string_view elements;
  uint64_t length = 0;
  const bool tensors = size > sizeof length && text[sizeof length] == '{' && text[7] == '\0';
  if (tensors) {
    std::memcpy(&length, data, sizeof length);
    text = text.substr(sizeof length, length);
    elements = {text.end(), data + size};
  }
  Json json =
      random() % 4 > 0 && text.starts_with('{') ? Json::parse(text, nullptr, false) : Json();
  if (!json.is_object()) return LLVMFuzzerMutate(data, size, capacity);
  Mutate(json, random);
  std::string bytes = json.dump(-1, ' ', false, Json::error_handler_t::ignore);
  length = bytes.size();
  if (tensors)
    bytes.insert(0, reinterpret_cast<const char*>(&length), sizeof length).append(elements);
  return bytes.size() <= capacity ? bytes.copy(data, capacity) : size;
}
