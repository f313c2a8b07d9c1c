#include <gtest/gtest.h>

#include <filesystem>
#include <numeric>
#include <random>

#include "tests/support/command.h"
#include "treadle/backend/host_memory.h"
#include "treadle/base/check.h"
#include "treadle/io/input_file.h"
#include "treadle/io/tensor_file.h"

namespace treadle::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string Fixture(const std::string& name) { return TREADLE_TEST_DATA "/tensors/" + name; }

std::vector<double> Values(const TensorView& tensor) {
  const Tensor wide =
      HostTensor(tensor.shape, IsFloat(tensor.dtype) ? DType::kFloat64 : DType::kInt64);
  CopyOnHost(wide, tensor);
  if (IsFloat(tensor.dtype)) return {wide.as<double>(), wide.as<double>() + wide.elements()};
  return {wide.as<int64_t>(), wide.as<int64_t>() + wide.elements()};
}

std::string MessageOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

void ExpectRefused(const std::string& bytes, const std::string& name, const std::string& cause) {
  const TempFolder folder;
  const std::string path = folder.Write("bad", bytes);
  const std::string message =
      MessageOf([&] { name.empty() ? ReadNpy(path) : TensorFile(path).Read(name); });
  EXPECT_TRUE(Contains(message, cause) && Contains(message, path)) << cause << "? " << message;
}

std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

void Save(const std::string& path, const std::vector<NamedTensor>& tensors,
          const TensorMetadata& metadata = {}) {
  OutputFile file(path);
  WriteTensors(file, TensorFormatOf(path), tensors, metadata);
  file.Commit();
}

TEST(TensorFileTest, ReadsWhatNumpyAndPyTorchWrote) {
  std::vector<double> expected(45);
  for (int i = 0; i < 45; ++i) {
    expected[i] = (7 * (i / 15) + 3 * (i / 5 % 3) + 5 * (i % 5)) % 11 / 4.0 - 1;
  }
  EXPECT_EQ(Values(ReadNpy(Fixture("logits.npy"))), expected);
  for (const char* name : {"stored.npz", "deflated.npz", "batch.safetensors"}) {
    const Tensor logits = TensorFile(Fixture(name)).Read("logits");
    EXPECT_EQ(logits.shape, Shape({1, 3, 3, 5})) << name;
    EXPECT_EQ(Values(logits), expected) << name;
    EXPECT_EQ(Values(TensorFile(Fixture(name)).Read("targets")), std::vector<double>({1, 2}));
  }
  EXPECT_EQ(TensorFile(Fixture("batch.safetensors")).metadata().at("note"), "你好");
}

TEST(TensorFileTest, ReadsEveryWidthAndByteOrder) {
  const TensorFile file(Fixture("types.npz"));
  ASSERT_EQ(file.names().size(), 22);
  for (const std::string& name : file.names()) {
    if (name == "scalar" || name == "empty") continue;
    const double last = Contains(name, "u") ? 7 : -7;
    EXPECT_EQ(Values(file.Read(name)), std::vector<double>({1, 2, 3, 100, 0, last})) << name;
  }
  EXPECT_EQ(Values(file.Read("scalar")), std::vector<double>({7}));
  EXPECT_EQ(file.Read("empty").shape, Shape({2, 0}));
}

TEST(TensorFileTest, ReadsBackWhatItWrote) {
  // Large enough for a checksum in several parts.
  std::vector<int32_t> numbers(3 << 20);
  std::iota(numbers.begin(), numbers.end(), -5);
  const std::vector<double> reals = {1, -2, 0.5, 4, 96, -0.25};
  std::vector<NamedTensor> tensors = {{"größe", ViewOf(numbers.data(), {3, 1 << 20})},
                                      {"turned", ViewOf(reals.data(), {2, 3}).Transposed()},
                                      {"none", ViewOf(reals.data(), {0, 3})}};
  std::vector<Tensor> storage;
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    CopyOnHost(storage.emplace_back(HostTensor({5}, dtype)), ViewOf(reals.data(), {5}));
    tensors.push_back({std::string(NameOf(dtype)), storage.back()});
  }
  const TempFolder folder;
  Save(folder.Path("a.npz"), tensors);
  Save(folder.Path("a.safetensors"), tensors, {{"step", "\"12\""}});
  for (const char* path : {"a.npz", "a.safetensors"}) {
    const TensorFile file(folder.Path(path));
    for (const auto& [name, tensor] : tensors) {
      EXPECT_EQ(file.Read(name).shape, tensor.shape) << path << name;
      EXPECT_EQ(Values(file.Read(name)), Values(tensor)) << path << name;
    }
    EXPECT_EQ(file.Read("größe").data, file.Read("größe").data) << "it is copied from " << path;
  }
  const TensorFile file(folder.Path("a.safetensors"));
  EXPECT_EQ(file.metadata().at("step"), "\"12\"");
  EXPECT_EQ(file.Read("bfloat16").dtype, DType::kBFloat16);
}

TEST(TensorFileTest, ChangingATensorLeavesItsFileAlone) {
  const TempFolder folder;
  const std::string bytes = ReadFile(Fixture("logits.npy"));
  *ReadNpy(folder.Write("a.npy", bytes)).as<float>() = 9;
  EXPECT_EQ(folder.Read("a.npy"), bytes);
}

TEST(TensorFileTest, NamesTheCauseOfARefusal) {
  const std::string npy = ReadFile(Fixture("logits.npy"));
  ExpectRefused(npy.substr(0, 200), "", "takes 180 bytes, but there are 72");
  ExpectRefused(Replaced(npy, "3, 5), }          ", "3, 50000000000), }"), "", "cut short");
  ExpectRefused(Replaced(npy, "(1, 3", "(1,-3"), "", "no tensor can have the shape");
  ExpectRefused(Replaced(npy, "<f4", "<c8"), "", "dtype is '<c8'");
  ExpectRefused(Replaced(npy, "'<f4'", "''   "), "", "dtype is ''");
  ExpectRefused(npy, "logits", "it is a .npy file");
  ExpectRefused("", "logits", "empty");
  ExpectRefused("version https://git-lfs.github.com/spec/v1\n", "logits", "git lfs pull");
  ExpectRefused("\xFF\0\0\0\0\0\0\0{\"a\":"s + std::string(250, '['), "a", "nested");
  ExpectRefused(ReadFile(Fixture("pickled.pt")), "logits", "torch.save");

  const std::string npz = ReadFile(Fixture("stored.npz"));
  ExpectRefused(npz, "notes", "pickled objects");
  ExpectRefused(npz, "bias", "has no tensor 'bias'; it has ids, logit_lengths, logits");
  ExpectRefused(npz.substr(0, npz.size() - 30), "logits", "cut short");
  ExpectRefused(Replaced(npz, "\0\0\x80\xBF"s, "\0\0\x80\x3F"s), "logits", "checksum");

  const std::string safe = ReadFile(Fixture("batch.safetensors"));
  ExpectRefused(safe, "mask", "dtype is BOOL");
  ExpectRefused(safe.substr(0, safe.size() - 1), "targets", "cut short");
  ExpectRefused("\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x7F{}", "logits", "header claims");
  ExpectRefused(Replaced(safe, "[1,3,3,5]", "[9,3,3,5]"), "logits", "takes 810 bytes");
  ExpectRefused(Replaced(safe, "[0,8]", "[0,9]"), "logits", "overlap");
}

TEST(TensorFileTest, RefusesAnArchiveBomb) {
  // Its directory and its array's header agree on 2 GB. Deflate can hold a block as it is.
  const std::string header =
      "\x93NUMPY\1\0\x76\0{'descr':'<f4','fortran_order':False,'shape':(536870880,)}"s;
  const std::string block = "\0\0\x80\xFF\x7F"s + header + std::string(0x8000 - header.size(), ' ');
  const std::string fields = "\x14\0\0\0\x08\0\0\0\0\0\0\0\0\0\x05\x80\0\0\0\0\0\x80\x05\0\0\0"s;
  const std::string archive = "PK\3\4" + fields + "a.npy" + block + "PK\1\2\x14\0"s + fields +
                              std::string(14, '\0') + "a.npy" +
                              "PK\5\6\0\0\0\0\1\0\1\0\x33\0\0\0\x28\x80\0\0\0\0"s;
  ExpectRefused(archive, "a", "archive bomb");
}

TEST(TensorFileTest, ADamagedFileIsReadOrRefused) {
  const TempFolder folder;
  std::mt19937 random(1);
  for (const std::string name : {"logits.npy", "stored.npz", "deflated.npz", "batch.safetensors"}) {
    const std::string whole = ReadFile(Fixture(name));
    const auto read = [&](const std::string& path) {
      return Values(name == "logits.npy" ? ReadNpy(path) : TensorFile(path).Read("logits"));
    };
    const std::vector<double> expected = read(Fixture(name));
    for (int trial = 0; trial < 300; ++trial) {
      std::string bytes = whole;
      bytes[random() % bytes.size()] = static_cast<char>(random());
      if (trial % 4 == 0) bytes.resize(random() % bytes.size());
      const std::string path = folder.Write(name + std::to_string(trial), bytes);
      try {
        const std::vector<double> values = read(path);
        EXPECT_NE(trial % 4, 0) << path;
        EXPECT_TRUE(values == expected || !name.ends_with(".npz")) << path;
      } catch (const InvalidArgument& error) {
        EXPECT_TRUE(Contains(error.what(), path)) << error.what();
      }
    }
  }
}

TEST(OutputFileTest, ReplacesAFileOnlyWhenItIsWhole) {
  const TempFolder folder;
  const std::string path = folder.Write("out", "old");
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  OutputFile(path).Write(std::string(1 << 20, 'x'));
  EXPECT_EQ(folder.Read("out"), "old");
  WriteFile(path, "new");
  EXPECT_EQ(folder.Read("out"), "new");
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(folder.List(), std::vector<std::string>({"out"}));
}

TEST(OutputFileTest, KeepsRunsOfZeros) {
  const TempFolder folder;
  std::mt19937 random(2);
  OutputFile file(folder.Path("out"));
  std::string whole;
  for (const size_t size : {1 << 17, 5, 300'001, 1 << 16, 5 << 20, 1 << 18}) {
    std::string bytes(size, '\0');
    for (int i = 0; i < 3 && size != 1 << 18; ++i) bytes[random() % size] = 'x';
    file.Write(bytes);
    whole += bytes;
  }
  file.Commit();
  EXPECT_TRUE(folder.Read("out") == whole);
}

TEST(OutputFileTest, WritesThroughLinks) {
  const TempFolder folder;
  fs::create_symlink("real", folder.Path("link"));
  for (const char* text : {"first", "second"}) {
    folder.Write("link", text);
    EXPECT_TRUE(fs::is_symlink(folder.Path("link")));
    EXPECT_EQ(folder.Read("real"), text);
  }
  fs::create_symlink("loop", folder.Path("loop"));
  EXPECT_TRUE(Contains(MessageOf([&] { folder.Write("loop", ""); }), "symbolic links"));
}

TEST(OutputFileTest, NamesTheCauseOfAFailure) {
  const TempFolder folder;
  EXPECT_TRUE(Contains(MessageOf([&] { folder.Write("no/a", ""); }), "no/a: No such file"));
  EXPECT_TRUE(Contains(MessageOf([&] { folder.Write(".", ""); }), "Is a directory"));
  EXPECT_TRUE(Contains(MessageOf([&] { folder.Read("."); }), "Is a directory"));
  EXPECT_TRUE(Contains(MessageOf([&] { folder.Read("a"); }), "a: No such file"));
}

}  // namespace
}  // namespace treadle::testing
