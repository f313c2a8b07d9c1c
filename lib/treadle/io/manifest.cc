#include "treadle/io/manifest.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <limits>
#include <unordered_map>

#include "treadle/base/parallel.h"
#include "treadle/io/input_file.h"
#include "treadle/io/json.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

// Tools that hold a table's numbers as floats write 3.0.
bool IsToken(const Json& value) {
  const double number = value.is_number() ? value.get<double>() : -1;
  return number >= 0 && number <= std::numeric_limits<int>::max() && number == std::floor(number);
}

// Null if the row lacks the field, or has JSON's null in it.
const Json* Field(const Json& object, const char* name, bool (*fits)(const Json&),
                  std::string_view expected) {
  const auto found = object.find(name);
  if (found == object.end() || found->is_null()) return nullptr;
  if (!fits(*found)) Fail("its \"{}\" is not {}", name, expected);
  return &*found;
}

std::optional<std::string> Text(const Json& object, const char* name) {
  const Json* field = Field(
      object, name, [](const Json& value) { return value.is_string(); }, "a string");
  return field != nullptr ? std::optional(field->get<std::string>()) : std::nullopt;
}

std::optional<double> Seconds(const Json& object, const char* name) {
  const Json* field = Field(
      object, name, [](const Json& value) { return value.is_number() && value.get<double>() >= 0; },
      "a number of seconds, 0 or more");
  return field != nullptr ? std::optional(field->get<double>()) : std::nullopt;
}

std::string Locate(const fs::path& audio, const fs::path& folder) {
  std::error_code ignored;  // Opening the file reports it.
  const fs::path beside = folder / audio;
  return audio.is_relative() && !exists(beside, ignored) && exists(audio, ignored) ? audio : beside;
}

// The id is set first, so that a fault can be reported under it.
void Fill(ManifestRow& row, bool& named, std::string_view line, const fs::path& folder) {
  const Json object = ParseJson(line);
  Require(object.is_object(), "it is not a JSON object");
  const Json* id = Field(
      object, "id", [](const Json& value) { return value.is_string() || value.is_number(); },
      "a string or a number");
  if (id != nullptr) row.id = Printable(id->is_string() ? id->get<std::string>() : id->dump());
  named = !row.id.empty();
  const std::string path = Text(object, "audio_filepath").value_or("");
  Require(!path.empty(), "it has no \"audio_filepath\"");
  if (!named) row.id = RowOfAudio(path).id;
  row.audio = {Locate(path, folder), Seconds(object, "offset"), Seconds(object, "duration")};
  row.text = Text(object, "text");
  const Json* tokens = Field(
      object, "tokens",
      [](const Json& value) {
        return value.is_array() && std::all_of(value.begin(), value.end(), IsToken);
      },
      "a list of token ids, each a whole number from 0");
  if (tokens != nullptr) row.tokens = tokens->get<std::vector<int>>();
}

struct Line {
  std::string_view text;
  int64_t number = 0;
  bool named = false;  // It gives its own id.
};

ManifestRow Parse(Line& line, const std::string& path) {
  ManifestRow row{.source = fmt::format("{}, line {}", InputName(path), line.number)};
  try {
    Fill(row, line.named, line.text, fs::path(path).parent_path());
  } catch (const Json::parse_error& error) {
    const std::string_view rest = line.text.substr(std::min(error.byte - 1, line.text.size()));
    row.problem = fmt::format("it is not JSON in UTF-8, from byte {}: {}", error.byte,
                              rest.empty() ? "the line ends early" : Excerpt(rest, 20));
  } catch (const std::exception& error) {
    row.problem = error.what();
  }
  if (row.id.empty()) row.id = fmt::format("line-{}", line.number);
  return row;
}

// So many lines without an object show that the file is something else.
constexpr size_t kTrialLines = 1000;

bool IsInBraces(const Line& line) {
  return line.text[line.text.find_first_not_of(" \t")] == '{' &&
         line.text[line.text.find_last_not_of(" \t")] == '}';
}

void SeparateIds(std::vector<ManifestRow>& rows, const std::vector<Line>& lines) {
  std::unordered_map<std::string, int> uses;
  for (const ManifestRow& row : rows) ++uses[row.id];
  for (size_t index = 0; index < rows.size(); ++index) {
    if (lines[index].named || uses[rows[index].id] == 1) continue;
    rows[index].id += fmt::format("-{}", lines[index].number);
  }
}

}  // namespace

std::string ManifestRow::Blame(const std::string& fault) const {
  return source.empty() ? fmt::format("{}: {}", id, fault)
                        : fmt::format("{} ({}): {}", source, id, fault);
}

std::vector<ManifestRow> ReadManifest(const std::string& path) {
  const std::string text = ReadFile(path, kMaxListBytes);
  RequireText(text, InputName(path));
  LineReader reader(text);
  std::vector<Line> lines;
  const auto read = [&](size_t most) {
    for (std::optional<std::string_view> line;
         lines.size() < most && (line = reader.NextFilled());) {
      lines.push_back({*line, reader.number()});
    }
  };
  read(kTrialLines);
  Require(!lines.empty(), "{} has no rows", InputName(path));
  Require(std::ranges::any_of(lines, IsInBraces),
          "{} is not JSON Lines in UTF-8: each line must be one whole object, such as {}",
          InputName(path), R"({"audio_filepath": "a.wav", "text": "hello"})");
  read(lines.max_size());
  std::vector<ManifestRow> rows(lines.size());
  ParallelFor(std::ssize(rows),
              [&](int64_t index, int) { rows[index] = Parse(lines[index], path); });
  SeparateIds(rows, lines);
  return rows;
}

ManifestRow RowOfAudio(const std::string& path) {
  return {.id = Printable(fs::path(path).stem().string()), .audio = {path}};
}

}  // namespace treadle
