#!/bin/bash
# Trains in FOLDER on digits whose transcripts lack words, with RNN-T and with the topology that is
# made for each fault, and prints the error rates on held-out voices with whole transcripts.
set -euo pipefail
folder=${1:?usage: compare.sh FOLDER}
data=$folder/data
"$(dirname "$0")/make_data.sh" "$data"

# try NAME MANIFEST [options of treadle train]
try() {
  echo "== $1"
  treadle train --manifest "$data/$2.jsonl" --output "$folder/$1" --save-every 500 "${@:3}"
  for beam in 0 4; do
    echo -n "$1, beam $beam: "
    treadle transcribe --model "$folder/$1" --manifest "$data/test.jsonl" --beam $beam \
      -o "$folder/$1/beam-$beam.tsv" 2>&1
  done
}

try cut-rnnt cut
try cut-w cut --topology w
try dropped-rnnt dropped
try dropped-star-free dropped --topology star --skip-frame-penalty 0
try dropped-star dropped --topology star  # With the default penalty of -1.
