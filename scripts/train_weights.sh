#!/usr/bin/env bash
# Trains a shipped network from single scans and other patients' landmarks:
#   scripts/train_weights.sh dlung|cdidn|cdidn_plus SCANS_DIR OUT_DIR MOTIONS_DIR
# Each stage is seeded, and resumes if it was stopped. OUT_DIR/real holds the finished weights. Without MOTIONS_DIR,
# Dlung and CDIDN learn from simulated breaths alone, and end in OUT_DIR/paper.
set -euo pipefail
network=$1 scans=$2 out=$3 motions=${4:-}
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
real_stage() {
  stage "$1" "$known, '$root/configs/real_motion.json', '$root/configs/muon.json'" \
    --motions "$motions" --breaths 9 --workers 0 "${@:2}"
}

if [ "$network" = cdidn_plus ]; then
  : "${motions:?cdidn_plus needs MOTIONS_DIR}"
  one_spacing=(--preprocessing#transforms#3#coarsen_to 0)
  real_stage first "${one_spacing[@]}" --preprocessing#spacing "[2.2,2.2,2.2]" --epochs 8 --steps 250 --total_steps 2500 \
    --learning_rate 5e-3 --final_rate 5e-5 --seed 1
  real_stage real "${one_spacing[@]}" --epochs 12 --steps 180 --turn_degrees 3 --learning_rate 3e-3 --final_rate 3e-5 --seed 2
elif [ "$network" = dlung ]; then
  stage known "$known" --epochs 36 --finest 1 --seed 1
  stage paper "" --epochs 1 --steps 300 --learning_rate 1e-5 --final_rate 1e-6 --seed 2
  [ -n "$motions" ] || exit 0
  real_stage real --epochs 12 --steps 350 --finest 1 --strength "[0,2]" --later_passes 0.35 \
    --learning_rate 1e-3 --final_rate 2e-5 --seed 4
else
  stage coarse "$known" --epochs 36 --finest 1 --learning_rate 4e-4 --seed 1
  stage known "$known" --epochs 2 --steps 300 --learning_rate 1e-4 --seed 2
  stage paper "" --epochs 1 --steps 150 --learning_rate 1e-5 --final_rate 1e-6 --seed 3
  [ -n "$motions" ] || exit 0
  real_stage real_coarse --epochs 10 --steps 350 --finest 1 --strength "[0,2]" --later_passes 0.35 \
    --network_def#squarings 3 --learning_rate 8e-4 --final_rate 5e-5 --seed 4
  real_stage real --epochs 2 --steps 250 --strength "[0,2]" --later_passes 0.5 \
    --network_def#squarings 3 --learning_rate 2e-4 --final_rate 1e-5 --seed 5
fi
