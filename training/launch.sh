# Runs this checkout's training code for `mlflow run`, whose process id is the first argument.
set -eu
checkout=$(dirname "$PWD")
export PYTHONPATH="$checkout/training:$checkout/serving:$checkout/monitoring${PYTHONPATH:+:$PYTHONPATH}"

# Take MLflow's own interpreter, so that its environment need not be activated.
python=python3
if [ -d "/proc/$1" ]; then
    cd -P "/proc/$1/cwd"
    IFS= read -r -d '' python <"/proc/$1/cmdline"
fi
exec "$python" -P -m ood_guard_training.project "$@"
