#!/usr/bin/env bash
# Train a bundled model again, into runs/. After an interruption, the same command resumes.
# Usage: recipes/train.sh {distillation,distillation-cpu,default,fine-tuning,dcf,dcf-paper,ddfd}
#        DATA [ARGUMENT ...]
# Further arguments go to `denseface train`, for example: --device cuda --workers 14
set -euo pipefail
target=${1:?name what to train}
DATA=$(realpath "${2:?name the data directory}")
export DATA
shift 2
recipes=$(dirname "$0")
manifest=${MANIFEST:-$recipes/distillation.toml}
common=(--holdout 0.05 --cache runs/cache --resume "$@")
labelled=("$DATA"/{wider,mafa,caltech,youtube-faces/training_frames_keypoints.csv} --backgrounds "$DATA/backgrounds")
screened=(--backgrounds "$DATA/unlabelled/dogs-cats" --backgrounds "$DATA/unlabelled/imagenet"
          --exclude "$recipes/photos-with-people.txt")
with_animals=("$recipes/supervised.toml" --exclude "$recipes/photos-with-people.txt")

case $target in
    distillation)
        # Writes both sizes, to runs/distillation/model and runs/distillation/large.
        # START names the starting model.
        denseface train distillation "$manifest" -o runs/distillation --dev "$DATA/wider" \
            --start-from "${START:-default}" "${common[@]}"
        ;;
    distillation-cpu)
        # The starting model teaches itself, fused over flips and scales. LARGE_START names the large size's start.
        start=${START:-default}
        denseface train distillation "$manifest" -o runs/distillation-cpu --dev "$DATA/wider" \
            --start-from "$start" --set "teacher.model=$start" --set "large_start_from=${LARGE_START:-$start}" \
            --set proposal_replay.batch_size=16 --set proposal_replay.chunk_size=16 \
            --set refinement_replay.batch_size=128 --set refinement_replay.chunk_size=1 --rate 0.1 "${common[@]}"
        ;;
    default)
        # The first six rounds of `default`. Each learns from the errors of the one before.
        broad_sampling=(
            --set hard_examples.proposal_size_exponent=0.85 --set hard_examples.false_positive_score_exponent=1.5
            --set hard_examples.dark_face_weight=1.6 --set hard_examples.dark_true_positive_weight=1
            --set patch_sampling.low_resolution_probability=0.17
            --set patch_sampling.jittered_faces=44 --set patch_sampling.true_positives=22
            --set patch_sampling.unquantized_angle_probability=0.42 --set patch_sampling.wrong_angle_probability=0.17
        )
        train_round() {
            denseface train default "${labelled[@]}" "$@" "${broad_sampling[@]}" "${common[@]}"
        }
        train_round -o runs/default-0 --steps 10400
        train_round -o runs/default-1 --start-from runs/default-0 --steps 73000 --rate 1 --seed 1 "${screened[@]}"
        train_round -o runs/default-2 --start-from runs/default-1 --steps 73000 --rate 1 --seed 2 "${screened[@]}"
        train_round -o runs/default-3 --start-from runs/default-2 --steps 73000 --rate 0.8 --seed 3 "${screened[@]}"
        train_round -o runs/default-4 --start-from runs/default-3 --steps 146000 --rate 0.8 --seed 4 "${screened[@]}"
        train_round -o runs/default-5 --start-from runs/default-4 --steps 75000 --rate 0.5 --seed 5 "${screened[@]}"
        ;;
    fine-tuning)
        # The rounds that follow those six. Each trains one network, and the last mean is the bundled model.
        # START names the starting model. The default is the six rounds' actual result, which the tests keep.
        fine_tune() {
            denseface train default "${with_animals[@]}" "$@" --backgrounds "$DATA/negatives/flowers" \
                --dev "$DATA/wider" "${common[@]}"
        }
        average_weights() {
            denseface train average "${with_animals[@]}" "$@" --dev "$DATA/wider" --seed 9 "${common[@]}"
        }
        proposal_only=(--set frozen_network=refinement --set max_mined_images=30000)
        refinement_only=(--set frozen_network=proposal --set max_mined_images=80000)
        fine_tune -o runs/default-6 --start-from "${START:-$recipes/../tests/fixtures/format1/model}" \
            "${refinement_only[@]}" --steps 8000 --rate 0.06 --seed 6
        fine_tune -o runs/default-7 --start-from runs/default-6 "${proposal_only[@]}" --steps 14000 --rate 0.1 --seed 7
        denseface train default "$recipes"/{supervised,self-training}.toml --exclude "$recipes/photos-with-people.txt" \
            --backgrounds "$DATA/negatives/flowers" -o runs/default-8 --dev "$DATA/wider" --start-from runs/default-7 \
            --set frozen_network=proposal --set self_training=true --set pseudo_labels.ignore_score=0.38 \
            --set max_mined_images=32000 --minutes 36 --rate 0.1 --seed 8 "${common[@]}"
        average_weights -o runs/default-9 --start-from runs/default-8 --set models=runs/default-6
        fine_tune -o runs/default-10 --start-from runs/default-9 "${proposal_only[@]}" --steps 18000 --rate 0.2 --seed 9
        fine_tune -o runs/default-11 --start-from runs/default-10 "${refinement_only[@]}" \
            --steps 16000 --rate 0.05 --seed 11
        average_weights -o runs/default --start-from runs/default-11 --set models=runs/default-10
        ;;
    ddfd)
        denseface train ddfd "${labelled[@]}" -o runs/ddfd-0 --set occlude=false "${common[@]}" --holdout 0
        denseface train ddfd "${with_animals[@]}" -o runs/ddfd --set occlude=false \
            --start-from runs/ddfd-0 --steps 4000 --rate 0.5 --seed 1 "${common[@]}"
        ;;
    dcf | dcf-paper) denseface train "$target" "${labelled[@]}" -o "runs/$target" "${common[@]}" ;;
    *)
        echo "$0: the target must be distillation, distillation-cpu, default, fine-tuning, dcf," \
            "dcf-paper or ddfd, got '$target'" >&2
        exit 2
        ;;
esac
