// The command on models' folders, manifests and outputs, as people have them and when they are bad.
#include <gtest/gtest.h>

#include "tests/support/command.h"

namespace treadle::testing {
namespace {

// A Sun audio file is a short header and samples, for which any bytes will do.
constexpr std::string_view kPrelude = R"(set -e
sound() { printf '.snd\0\0\0\x18\xff\xff\xff\xff\0\0\0\x03\0\0\x3e\x80\0\0\0\x01'; seq "$1"; }
sound 3000 > été.au
echo '{"audio_filepath": "été.au", "text": "ten of clubs"}' > m.jsonl
rm -rf model; cp -r "$DATA"/speech/parakeet model; chmod -R u+w model
)";

class Files : public ::testing::Test {
 protected:
  Finished Run(std::string_view script) { return folder_.Run(std::string(kPrelude) += script); }

  void ExpectDone(std::string_view script) {
    const Finished outcome = Run(script);
    EXPECT_EQ(outcome.status, 0) << script << "\n" << outcome.out << outcome.err;
  }

  void ExpectRefused(std::string_view script, std::string_view cause, int status = 1) {
    const Finished outcome = Run(script);
    EXPECT_EQ(outcome.status, status) << script;
    EXPECT_PRED2(Contains, outcome.err, cause);
  }

  TempFolder folder_;
};

TEST_F(Files, AParakeetFolderAndItsInputsAreReadAsWindowsSavesThem) {
  ExpectDone(R"(
    all() {
      treadle loss --model model --manifest m.jsonl
      treadle transcribe --model model --manifest m.jsonl --beam 2
      treadle align --model model --audio été.au --text-file said.txt --words
    }
    printf 'ten of\nclubs\n' > said.txt
    all > clean
    test $(wc -l < clean) = 5
    sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' model/*.json m.jsonl said.txt
    all | diff clean -
    echo '{"audio_filepath": "été.au", "tokens": [42.0, 31.0, 33.0]}' |
      treadle loss --model model --manifest - | diff <(head -n 1 clean) -)");
}

TEST_F(Files, ADamagedParakeetFolderIsRefusedByName) {
  const std::string use = "; treadle loss --model model --manifest m.jsonl";
  ExpectRefused("truncate -s -1 model/*2-of*" + use, "00002.safetensors: its tensors take");
  ExpectRefused("truncate -s 99 model/*index.json" + use, "index.json: parse error at line");
  ExpectRefused("truncate -s 65M model/tokenizer.json" + use, "limit of 64 MiB");
  ExpectRefused(R"(sed -i 's/"hidden_size": 8/"hidden_size": 1048576/' model/config.json)" + use,
                "config.json calls for");
  ExpectRefused(R"(sed -i 's/"durations": \[/&1e30,/' model/config.json)" + use, "whole numbers");
  ExpectRefused(
      R"(cp $DATA/speech/version-1/config.json model; sed -i 's/on": 1/&e30/' model/config.json)" +
          use,
      "version 1e+30");
  ExpectRefused(R"(sed -i 's/}/, "offset": NaN}/' m.jsonl)" + use, "NaN}");
}

TEST_F(Files, NoOutputTakesAnInputsPlace) {
  ExpectRefused("echo 5 2 > a; treadle bench --shapes a --batch 1 --save a", "overwrite", 2);
  ExpectRefused("cp $DATA/tensors/stored.npz b; treadle loss - --blank 0 --grad b < b", "overwrite",
                2);
}

TEST_F(Files, ARunThatCannotBeWrittenLeavesTheOneThatItWasToReplace) {
  const std::string train = "treadle train --manifest m.jsonl -o run --steps 1 --layers 1 --width ";
  ExpectDone(train + "4; cp -r run kept");
  // ThreadSanitizer's own temporary file would pass the limit.
  ExpectRefused("ulimit -f 4; TMPDIR=none " + train + "8 --overwrite", "File too large");
  ExpectDone("diff -r run kept");
  ExpectRefused("treadle train --manifest m.jsonl -o big --width 4096 --layers 64", "2^30", 2);
}

}  // namespace
}  // namespace treadle::testing
