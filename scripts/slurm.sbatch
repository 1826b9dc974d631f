#!/usr/bin/env bash
# Trains under SLURM, over as many time limits as it takes. From the project's folder, with .venv active:
#
#   sbatch --ntasks=4 --gres=gpu:4 scripts/slurm.sbatch --config horse2zebra
#
# Each task is a Horovod rank. Set RUNNER=cyclegan-runner for an installed wheel, LAUNCHER to start ranks in your
# site's way, and RESTARTS=3 to go on after a crash within the job.
# Flags to sbatch override the lines below. --gres counts for each node, so more nodes take more GPUs.
# The warning must come early enough for one step, any scoring under way, and a save.
#SBATCH --job-name=cyclegan
#SBATCH --nodes=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}" # Since SLURM 22.05, srun does not inherit it.
read -ra runner <<<"${RUNNER:-python main.py}"
tasks="${SLURM_NTASKS:-1}"
if ((tasks == 1)); then
  command=("${runner[@]}")
else
  ((SLURM_JOB_NUM_NODES == 1)) && usual="horovodrun --gloo -np $tasks" || usual="srun --mpi=pmix"
  read -ra launcher <<<"${LAUNCHER:-$usual}"
  command=("${launcher[@]}" "${runner[@]}" --horovod)
fi
[[ -n "${RESTARTS:-}" ]] && command=("${runner[@]}" supervise --restarts "$RESTARTS" -- "${command[@]}")

# On scancel and preemption, SLURM may signal this script alone, and kills the rest as soon as it exits.
reason=""
trap 'reason="${reason:-time limit}"' USR1
trap 'reason=SIGTERM' TERM

run="$("${runner[@]}" --print-config "$@" |
  python -c 'import sys, yaml; exp = yaml.safe_load(sys.stdin)["exp"]; print(exp["experiment_dir"] + "/" + exp["name"])')" || exit 2

status() {
  python -c 'import json, sys; print(json.load(open(sys.argv[1]))[sys.argv[2]])' "$run/status.json" "$1" 2>/dev/null
}

has_begun() { [[ "$(status launch)" != "$earlier_launch" ]]; }

earlier_launch="$(status launch)"
[[ "$reason" == SIGTERM ]] && exit 143
# The last --chkpt wins. The user's own counts only before the first requeue, so a fork or an extension happens once.
((${SLURM_RESTART_COUNT:-0})) && again=(--chkpt auto) || again=()
"${command[@]}" --chkpt auto "$@" "${again[@]}" &
training=$!
while kill -0 "$training" 2>/dev/null; do
  if [[ -n "$reason" ]] && has_begun; then
    # A request that is already there is the user's, and stands.
    [[ -e "$run/.stop" ]] || "${runner[@]}" stop "$run" --reason "$reason"
  elif [[ "$reason" == SIGTERM ]]; then
    kill "$training"
  fi
  sleep 1
done
wait "$training"
exit_status=$?

# Ranks may outlive a launcher that was signalled too. The first one ends when it has saved, and the message is out.
if has_begun; then
  first_rank="$(status ranks | grep -oP "'pid': \K\d+" | head -1)"
  for _ in {1..120}; do
    grep -qs ' rank 0' "/proc/$first_rank/cmdline" || break
    sleep 1
  done
fi

# A launcher hides exit statuses, so status.json decides. A finished, failed or user-stopped run stays down.
if [[ "$reason" != SIGTERM && "$(status state)" == stopped ]] && has_begun; then
  case "$(status stop_reason)" in
    "time limit" | max_minutes) exec scontrol requeue "$SLURM_JOB_ID" ;;
  esac
fi
exit "$exit_status"
