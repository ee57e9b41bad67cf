#!/usr/bin/env bash
# Trains a shipped network from single scans:  scripts/train_weights.sh dlung|cdidn SCANS_DIR OUT_DIR
# Each stage is seeded, and resumes if it was stopped. OUT_DIR/paper is the finished bundle.
set -euo pipefail
network=$1 scans=$2 out=$3
root=$(cd "$(dirname "$0")/.." && pwd)
weights=""

stage() {
  local name=$1 overlay=$2
  shift 2
  "${PYTHON:-python}" -m monai.bundle run training \
    --config_file "['$root/bundles/$network/configs/train.json', '$root/configs/simulated.json', $overlay]" \
    --dataset_dir "$scans" --output_dir "$out/$name" --initial_weights "$weights" \
    --fold all --val_pairs 3 --mixed_precision True --steps 500 --breaths 18 "$@"
  weights=$out/$name/models/model.pt
}

known="'$root/configs/known_fields.json'"
if [ "$network" = dlung ]; then
  stage known "$known" --epochs 36 --finest 1 --seed 1
  stage paper "" --epochs 1 --steps 300 --learning_rate 1e-5 --final_rate 1e-6 --seed 2
else
  stage coarse "$known" --epochs 36 --finest 1 --learning_rate 4e-4 --seed 1
  stage known "$known" --epochs 2 --steps 300 --learning_rate 1e-4 --seed 2
  stage paper "" --epochs 1 --steps 150 --learning_rate 1e-5 --final_rate 1e-6 --seed 3
fi
